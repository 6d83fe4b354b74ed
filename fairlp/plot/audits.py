"""Pictures of exposure before and after."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fairlp.audits.report import Audit, Change
from fairlp.errors import InputError
from fairlp.model import evaluate
from fairlp.plot.style import COLOURS, GREY, Axes, axes, legend, line, require_result, thinned
from fairlp.policy import Measured, cell

# The range of each figure of an audit that need not lie from 0 to 1.
_RANGES = {"utility": (-np.inf, np.inf), "expected_exposure_loss": (0, np.inf)}


def lorenz(
    before: Measured | Audit | Mapping[Any, Measured | Audit],
    after: Measured | Audit | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The share of all exposure that the least exposed groups hold. Equality is the diagonal.

    ``lorenz(batch)`` draws a result beside its greedy ranking, ``lorenz(before, after)`` two audits
    or results, and ``lorenz({name: audit, ...})`` any number. The legend gives each one's Gini.

    Examples
    --------
    >>> import fairlp as fl
    >>> batch = fl.solve_batch([[0.9, 0.5], [0.8, 0.7]], ["a", "b"], k=1, scope="pooled")
    >>> [text.get_text() for text in fl.plot.lorenz(batch).get_legend().get_texts()]
    ['greedy, Gini 0.500', 'policy, Gini 0.000']
    """
    if after is not None:
        curves = {"before": _totals(before), "after": _totals(after)}
    elif isinstance(before, Measured):
        curves = {"greedy": before.totals(greedy=True), "policy": before.totals()}
    else:
        named = before if isinstance(before, Mapping) and before else {"audit": before}
        curves = {name: _totals(result) for name, result in named.items()}
    ax = axes(ax, "groups, from the least exposed (%)", "their share of exposure (%)")
    lines = []
    for at, totals in enumerate(curves.values(), -1 if len(curves) == 2 else 0):
        held = np.append(0.0, np.cumsum(np.sort(totals)))
        kept, style = thinned(len(held)), line(at) if at >= 0 else {"color": GREY}
        lines += ax.plot(100 * kept / len(totals), 100 * held[kept] / (held[-1] or np.nan), **style)
    ax.plot([0, 100], [0, 100], color=GREY, linestyle=":", linewidth=0.8)
    legend(
        ax,
        lines,
        [f"{cell(name)}, Gini {evaluate.gini(each):.3f}" for name, each in curves.items()],
    )
    return ax


def _totals(result: Any) -> np.ndarray:
    if isinstance(result, Measured):
        return result.totals()
    require_result(result, Audit, "audit, solve_batch or fairest")
    return result.exposure


def change(change: Change, *, ax: Axes | None = None) -> Axes:
    """Each figure of ``after.compare(before)``, with the change's interval drawn around `after`.

    Utility and expected exposure loss are drawn as parts of their greater value. An interval
    ends where its figure does: a ratio's at 0 and 1.

    Examples
    --------
    >>> import fairlp as fl, pandas as pd
    >>> table = pd.DataFrame({"film": [1, 2], "score": [0.9, 0.6], "group": ["a", "b"]})
    >>> logs = table[:1].assign(rank=1), table.assign(rank=[1, 2])
    >>> before, after = (fl.audit(table, log, item="film", k=2) for log in logs)
    >>> fl.plot.change(after.compare(before)).get_xlabel()
    'value, with the 95% interval of the change'
    """
    require_result(change, Change, "after.compare(before)")
    figures = np.array([change[name] for name in ("before", "after", "low", "high")], float)
    rows = np.flatnonzero(~np.isnan(figures[:2]).all(axis=0))
    if not len(rows):
        raise InputError("neither audit has a figure to draw")
    names = [change["figure"][row] for row in rows]
    greater = np.fmax(*abs(figures[:2, rows]))
    scaled = np.isin(names, list(_RANGES)) & (greater > 0)
    before, after, low, high = figures[:, rows] / np.where(scaled, greater, 1.0)

    ax = axes(ax, f"value, with the {100 * change.confidence:g}% interval of the change", "")
    places = np.arange(len(rows))
    ax.hlines(places, before, after, GREY, linewidth=0.8)
    least, most = np.transpose([_RANGES.get(name, (0, 1)) for name in names])
    low, high = np.clip([before + low, before + high], least, most)
    ax.hlines(places, low, high, COLOURS[0], linewidth=7, alpha=0.35)
    ax.plot(before, places, "o", color=GREY, markerfacecolor="white", label="before")
    ax.plot(after, places, "o", color=COLOURS[0], markersize=4, label="after")
    units = [f" ÷ {size:.3g}" * bool(over) for size, over in zip(greater, scaled, strict=True)]
    ax.set_yticks(places, [name.replace("_", " ") + units[at] for at, name in enumerate(names)])
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax
