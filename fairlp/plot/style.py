"""What every picture shares: its axes, its colours and its labels."""

from typing import Any

import numpy as np

from fairlp.errors import InputError, require
from fairlp.policy import cell

Axes = Any  # matplotlib's, which is imported only when something is drawn

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
GREY = "#8C8C8C"
_DASHES = ("-", "--", ":", "-.")


def axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """`ax`, or the axes of a new figure, with these labels."""
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(
            figsize=(6, 3.6), layout="constrained"
        )
    elif not isinstance(ax, require("matplotlib.axes", "plot").Axes):
        raise InputError(f"ax must be matplotlib axes or None, not {ax!r:.60}")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def line(index: int) -> dict[str, Any]:
    """The style of a picture's `index`-th line; dashes take over when the colours run out."""
    turn, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": _DASHES[turn % len(_DASHES)]}


def thinned(count: int) -> np.ndarray:
    """Enough of a sorted curve's points to draw it, with more where it is steep: at its end."""
    if count <= 1000:
        return np.arange(count)
    from_end = np.concatenate([np.linspace(1, count, 500), np.geomspace(1, count, 500)])
    return np.unique(count - from_end.round().astype(np.int64))


def text(label: Any) -> str:
    """A user's label as plain text, where matplotlib would read dollar signs as mathematics."""
    return cell(label).replace("$", r"\$")


def legend(ax: Axes, handles: list[Any], labels: list[Any]) -> None:
    """Name `handles` with users' labels, in this legend and in any that the user draws later."""
    for handle, name in zip(handles, map(text, labels), strict=True):
        # Matplotlib leaves out a label that is empty or starts with _.
        handle.set_label(f" {name}" if name[:1] in "_" else name)
    for entry in ax.legend(frameon=False).get_texts():
        entry.set_text(entry.get_text().removeprefix(" "))


def require_result(result: Any, kind: type, made_by: str) -> None:
    """Refuse to draw anything but the result that a picture is for."""
    if not isinstance(result, kind):
        raise InputError(f"this picture needs the result of {made_by}, not {type(result).__name__}")
