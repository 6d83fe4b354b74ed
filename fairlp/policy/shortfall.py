"""Words for how a policy misses its constraints."""

import numpy as np

from fairlp.model import BOUNDS, RATIO, Goal, evaluate
from fairlp.problem import Problem

ADVICE = (
    'Loosen it, or pass on_infeasible="closest" to accept the nearest policy, which is also this '
    "error's .closest."
)
OVER_BUDGET = "subject_to costs more utility than max_loss allows."
NAMED = 5  # groups in one message


def explain(problem: Problem, exposure: np.ndarray) -> str:
    """Say how the closest policy of one list, with this `exposure`, misses what it first misses."""
    if problem.rules is not None and problem.rules.broken[0]:
        return problem.rules.explain(0)
    missed = evaluate.violations(problem.goals, problem.lists, exposure, 0.0)[:, 0] > 2e-10
    if not missed.any():
        return OVER_BUDGET
    goal = problem.goals[missed.argmax()]
    after = "After the constraints before it, " if missed.argmax() else ""
    return after + describe(goal, evaluate.measure(goal, problem.lists, exposure)[0])


def describe(goal: Goal, values: np.ndarray, failure: str = "") -> str:
    """Name the constraint, the worst groups, and how near their measures, of shape (G,), come.

    A search that proves nothing gives its own words for the `failure`.
    """
    name, found = (failure, " found") if failure else (f"{goal.name} cannot be met", "")
    labels = goal.measures.labels
    over, under = np.ravel(values - goal.upper), np.ravel(goal.lower - values)
    high, low = int(np.nanargmax(over)), int(np.nanargmax(under))
    if goal.kind == RATIO:
        reached = _apart(float(evaluate.ratio(values)), float(np.max(goal.ratio)))
        return (
            f"{name}: the highest ratio{found} is {reached}, where "
            f"group {labels[low]!r} has {values[low]:.4g} and group {labels[high]!r} "
            f"has {values[high]:.4g} ({goal.measure_name})."
        )
    if goal.kind != BOUNDS:
        return (
            f"{name}: at the nearest{found}, group {labels[high]!r} still leads group "
            f"{labels[low]!r} by {over[high] + under[low]:.4g} ({goal.measure_name})."
        )
    misses = np.fmax(np.maximum(over, under), 0.0)
    worst, *others = np.argsort(-misses, kind="stable")[: np.sum(misses >= 1e-6 * misses.max())]
    side, bound = ("most", goal.upper) if over[worst] > under[worst] else ("least", goal.lower)
    limit = np.broadcast_to(np.ravel(bound), values.shape)[worst]
    words = (
        f"{name}: the {goal.measure_name} of {labels[worst]!r} must be at {side} {limit:.6g}, "
        f"and the nearest{found} is {_apart(values[worst], limit)}."
    )
    if not others or not misses.any():
        return words
    named = ", ".join(repr(labels[g]) for g in others[: NAMED - 1])
    return f"{words} In all, {len(others) + 1:,} groups miss their bounds; next come {named}."


def _apart(value: float, bound: float) -> str:
    """`value` in enough digits to tell it from `bound`."""
    digits = next((d for d in range(4, 17) if f"{value:.{d}g}" != f"{bound:.{d}g}"), 17)
    return f"{value:.{digits}g}"
