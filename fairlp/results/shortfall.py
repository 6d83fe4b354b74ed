"""Words for how a policy misses its constraints."""

import numpy as np

from fairlp._kernels.kinds import BOUNDS, RATIO
from fairlp.model.rows import Rows, measure_ratio

ADVICE = (
    'Loosen it, or pass on_infeasible="closest" to accept the nearest policy, which is also this '
    "error's .closest."
)


def describe(rows: Rows, measures: np.ndarray) -> str:
    """Name the constraint, the groups, and how near their `measures`, shape (G,), come."""
    name = f"{rows.constraint!r} cannot be met"
    over, under = np.ravel(measures - rows.upper), np.ravel(rows.lower - measures)
    high, low = int(np.nanargmax(over)), int(np.nanargmax(under))
    if rows.rule == RATIO:
        reached = float(measure_ratio(measures))
        return (
            f"{name}: the highest ratio is {_apart(reached, float(np.max(rows.ratio)))}, where "
            f"group {rows.labels[low]!r} has {measures[low]:.4g} and group {rows.labels[high]!r} "
            f"has {measures[high]:.4g} ({rows.constraint.measure_name})."
        )
    if rows.rule != BOUNDS:
        return (
            f"{name}: at the nearest, group {rows.labels[high]!r} still leads group "
            f"{rows.labels[low]!r} by {over[high] + under[low]:.4g} "
            f"({rows.constraint.measure_name})."
        )
    if over[high] > under[low]:
        group, side, bound = high, "most", measures[high] - over[high]
    else:
        group, side, bound = low, "least", measures[low] + under[low]
    return (
        f"{name}: the {rows.constraint.measure_name} of {rows.labels[group]!r} must be at {side} "
        f"{bound:.6g}, and the nearest is {_apart(measures[group], bound)}."
    )


def _apart(value: float, bound: float) -> str:
    """`value` in enough digits to tell it from `bound`."""
    digits = next((d for d in range(4, 17) if f"{value:.{d}g}" != f"{bound:.{d}g}"), 17)
    return f"{value:.{digits}g}"
