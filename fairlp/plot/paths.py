"""Pictures of `compare`: what γ, reuse and each path cost, and how well the solvers agree."""

import numpy as np

from fairlp.errors import InputError, require
from fairlp.inputs import as_choice
from fairlp.model import evaluate
from fairlp.plot.style import Axes, axes, entry, legend, line, require_result
from fairlp.policy import Table

_GAMMA, _REFRESH = "regularization γ", "refresh: lists that one solve serves"
_LABELS = {
    "utility": (_GAMMA, "utility below the exact optimum (%)"),
    "ratio": (_REFRESH, "pooled ratio (1 is fair)"),
    "violation": (_REFRESH, "pooled violation (0 is fair)"),
    "seconds": ("seconds a list", ""),
    "distance": (_GAMMA, "greatest difference from the primal matrix"),
}


def comparison(table: Table, measure: str | None = None, *, ax: Axes | None = None) -> Axes:
    """One `measure` of the result of `compare`. A solver's failure leaves a gap.

    - ``"utility"``: what each γ costs against the exact optimum, when every list is solved.
    - ``"ratio"`` or ``"violation"``, for many lists: what reusing the multipliers costs in
      fairness, beside `OnlineRanker`.
    - ``"seconds"``: the time that each path takes, with a dot for each γ.
    - ``"distance"``: how far each solver's matrix is from the primal's, down to 1e-16. A solver
      whose distance is always 0, as that of the primal itself is, has no line.

    By default, a new figure shows utility, fairness and time side by side, as far as the table has
    them, and the result is its first axes. A given `ax` gets the first of those.

    Examples
    --------
    >>> import fairlp as fl
    >>> table = fl.compare([0.9, 0.8, 0.5], ["a", "a", "b"], k=2, solvers=["CLARABEL"])
    >>> [ax.get_xlabel() for ax in fl.plot.comparison(table).figure.axes]
    ['regularization γ', 'seconds a list']
    >>> fl.plot.comparison(table, "distance").get_ylabel()
    'greatest difference from the primal matrix'
    """
    require_result(table, Table, "compare")
    if {"method", "solver", "regularization", "utility", "seconds"}.difference(table):
        raise InputError(f"this picture needs the result of compare, not a table of {list(table)}")
    if measure is not None:
        return _draw(table, as_choice(measure, "measure", _LABELS), ax)
    fairness = "ratio" if _lines(table, "ratio") else "violation"
    measures = [name for name in ("utility", fairness) if _lines(table, name)] + ["seconds"]
    if ax is not None:
        return _draw(table, measures[0], ax)
    size = 4 * len(measures), 3.6
    figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    for at, name in enumerate(measures, 1):
        _draw(table, name, figure.add_subplot(1, len(measures), at))
    return figure.axes[0]


def _draw(table: Table, measure: str, ax: Axes | None) -> Axes:
    if not (lines := _lines(table, measure)):
        raise InputError(
            f"the table has no {measure} to draw. Give compare some regularizations, and also a "
            'refresh of 1 for utility, many lists for fairness, or a solver such as "CLARABEL" for '
            "distance."
        )
    ax = axes(ax, *_LABELS[measure])
    ax.set_xscale("log")
    ax.minorticks_off()
    if measure == "seconds":
        for label, (_, y) in lines.items():
            ax.plot(y, [entry(label)] * len(y), marker="o", **line(0))
        ax.invert_yaxis()
        low, high = ax.get_xlim()
        ax.set_xlim(low / 4, high * 4)  # The axis then has a tick, however near the dots are.
        return ax
    for label, (x, y) in lines.items():
        if measure != "distance" or y.any():
            ax.plot(x, y.clip(1e-16), marker="o", label=entry(label), **line(len(ax.lines)))
    ax.set_xticks(x, map("{:g}".format, x))
    if measure == "distance":
        ax.set_yscale("log")
    elif measure != "utility":
        if (online := table[measure][-1]) is not None:
            ax.axhline(online, color="black", linestyle=":", label="OnlineRanker")
        ax.set_ylim(bottom=0)
    return legend(ax) if ax.lines else ax


def _lines(table: Table, measure: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The points of each line by its label, as rising x and their y."""
    lacking = [None] * len(table["method"])
    columns = [table.get(name, lacking) for name in ("regularization", "refresh", measure)]
    gamma, refresh, y = np.array(columns, float)  # None becomes NaN.
    labels = [*map("{}, {}".format, table["method"], table["solver"])]
    x, is_newton, is_reused = gamma, np.equal(table["solver"], "Newton"), refresh > 1
    if measure == "seconds":
        for row in np.flatnonzero(is_reused):
            labels[row] += f", refresh {refresh[row]:g}"
        drawn = y > 0
    elif measure == "distance":
        drawn = (gamma > 0) & ~is_reused
    elif measure == "utility":
        best = y[table["method"].index("exact")]
        y, drawn = 100 * evaluate.relative_loss(best - y, best), is_newton & ~is_reused
    else:
        x, labels, drawn = refresh, [*map("γ = {:g}".format, gamma)], is_newton & (refresh > 0)
    lines, rising = {}, np.argsort(x)
    for label in dict.fromkeys(labels):
        rows = rising[(drawn & np.equal(labels, label))[rising]]
        if np.isfinite(y[rows]).any():
            lines[label] = x[rows], y[rows]
    return lines
