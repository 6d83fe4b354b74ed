"""The picture of `compare`'s table."""

import numpy as np

from fairlp.errors import InputError
from fairlp.plot.style import Axes, axes, line, require_result, text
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
    if not all(name in table for name in names):
        raise InputError(f"this picture needs the result of compare, not a table of {list(table)}")
    curves: dict[str, list[tuple[float, float]]] = {}
    for method, solver, gamma, distance in zip(*(table[name] for name in names), strict=True):
        if gamma is not None:
            point = gamma, np.nan if distance is None else distance
            curves.setdefault(f"{method}, {solver}", []).append(point)
    if all(np.isnan(distance) for points in curves.values() for _, distance in points):
        raise InputError(
            "the table has no distance at any γ: give compare some regularizations, and a solver "
            'that succeeds on them, such as "CLARABEL"'
        )
    ax = axes(ax, "regularization γ", "greatest difference from the primal matrix")
    ax.set(xscale="log", yscale="log")
    for name, points in curves.items():
        gammas, distances = np.transpose(sorted(points))
        if distances.any():
            style = line(len(ax.lines))
            ax.plot(gammas, np.maximum(distances, 1e-16), marker="o", label=text(name), **style)
    if ax.lines:
        ax.legend(frameon=False)
    return ax
