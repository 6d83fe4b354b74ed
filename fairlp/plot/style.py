"""What every picture shares: its axes, its colours and its labels."""

from types import UnionType
from typing import Any, TypeAlias

import numpy as np

from fairlp.errors import InputError, require
from fairlp.inputs import require_type
from fairlp.policy import cell

Axes: TypeAlias = Any  # These are matplotlib's, which is imported only when something is drawn.

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
BLUE, ORANGE, *_ = COLOURS
GREY = "#8C8C8C"
# Dashes take over when the colours run out.
_LINES = [
    {"color": colour, "linestyle": dash} for dash in ("-", "--", ":", "-.") for colour in COLOURS
]


def axes(ax: Axes | None, xlabel: str, ylabel: str, *, whole_x: bool = False) -> Axes:
    """`ax`, or the axes of a new figure, with these labels; `whole_x` keeps the ticks whole."""
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(
            figsize=(6, 3.6), layout="constrained"
        )
    require_type(ax, require("matplotlib.axes", "plot").Axes, "ax must be matplotlib axes or None")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    if whole_x:
        ax.locator_params("x", integer=True, min_n_ticks=1)
    return ax


def line(index: int) -> dict[str, str]:
    """The style of a picture's `index`-th line."""
    return _LINES[index % len(_LINES)]


def thinned(count: int) -> np.ndarray:
    """Enough of a sorted curve's points to draw it, with more where it is steep: at its end."""
    from_end = (count - 1) * np.linspace(0, 1, 1000) ** 2
    return np.unique(count - 1 - from_end.astype(int))[:count]


def text(label: object) -> str:
    """A user's label as plain text, where matplotlib would read dollar signs as mathematics."""
    return cell(label).replace("$", r"\$")


def entry(label: object) -> str:
    """A user's label for a legend. A space saves one that is empty or starts with _."""
    name = text(label)
    return f" {name}" if name[:1] in "_" else name


def legend(ax: Axes, **layout: object) -> Axes:
    """`ax`, with a legend of all that has a label, less the space that `entry` adds."""
    for name in ax.legend(frameon=False, **layout).get_texts():
        name.set_text(name.get_text().removeprefix(" "))
    return ax


def require_result(result: object, kind: type | UnionType, made_by: str) -> None:
    """Refuse to draw anything but the result that a picture is for."""
    if not isinstance(result, kind):
        raise InputError(f"this picture needs the result of {made_by}, not {type(result).__name__}")
