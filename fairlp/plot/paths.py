"""Pictures of `compare`: what each path costs, and how well the solvers agree."""

from __future__ import annotations

import numpy as np

from fairlp.errors import InputError
from fairlp.plot.style import (
    Axes,
    axes,
    entry,
    legend,
    line,
    require_result,
)
from fairlp.policy import Table


def comparison(table: Table, *, ax: Axes | None = None) -> Axes:
    """Each solver's distance from the primal matrix, over γ. A failure leaves a gap in its line.

    A distance below 1e-16 is drawn there. A solver whose distance is always 0, as that of the
    primal itself is, has no line.

    Examples
    --------
    >>> import fairlp as fl
    >>> table = fl.compare([0.9, 0.8, 0.5], ["a", "a", "b"], k=2, solvers=["CLARABEL"])
    >>> fl.plot.comparison(table).get_xlabel()
    'regularization γ'
    """
    require_result(table, Table, "compare")
    names = ("method", "solver", "regularization", "distance")
    if set(names).difference(table):
        raise InputError(f"this picture needs the result of compare, not a table of {list(table)}")
    methods, solvers, *numbers = map(table.__getitem__, names)
    labels = np.array(list(map("{}, {}".format, methods, solvers)))
    gammas, distances = np.array(numbers, float)  # None becomes NaN.
    if np.isnan(gammas + distances).all():
        raise InputError(
            "the table has no distance at any γ: give compare some regularizations, and a solver "
            'that succeeds on them, such as "CLARABEL"'
        )
    ax = axes(ax, "regularization γ", "greatest difference from the primal matrix")
    ax.loglog()
    rising = np.argsort(gammas)[: np.isfinite(gammas).sum()]
    for label in dict.fromkeys(labels):
        rows = rising[labels[rising] == label]
        if distances[rows].any():
            curve, style = distances[rows].clip(1e-16), line(len(ax.lines))
            ax.plot(gammas[rows], curve, marker="o", label=entry(label), **style)
    return legend(ax) if ax.lines else ax
