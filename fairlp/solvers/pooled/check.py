"""What a pooled policy delivers, measured from its own rankings, whatever method made it."""

import numpy as np

from fairlp.model import COUNT, RATIO, SCORE, TOTAL, evaluate
from fairlp.policy import Mixture, describe
from fairlp.problem import (
    Parts,
    Problem,
    Statistics,
    add_up,
    by_group,
    exact_sum,
    from_limbs,
    shown,
    steps_for,
    utility,
)
from fairlp.solvers.pooled.task import NEGLIGIBLE, Task

# A shortfall under this part of a measure's range is rounding error, however small the bound is.
ROUNDING = 2e-12


def measure_policies(parts: Parts, policies: Parts, statistics: Statistics) -> list[np.ndarray]:
    """Each goal's pooled measures, NaN where a group has none. An objective's are its totals."""
    found = []
    for at, (goal, merits) in enumerate(zip(statistics.goals, statistics.merits, strict=True)):
        if goal.is_objective:
            merits = (merits > 0) * 1.0
        elif goal.is_share and statistics.slots.stop:
            merits = (merits > 0) * exact_sum(parts.keep(_all_exposure, policies))
        totals = _totals(parts, policies, at, statistics.reach[at], goal.kind == RATIO)
        with np.errstate(over="ignore"):
            found.append(np.divide(totals, merits, out=totals * np.nan, where=merits > 0))
    return found


def _totals(
    parts: Parts, policies: Parts, at: int, bounds: np.ndarray, relative: bool
) -> np.ndarray:
    """A ratio needs the `relative` precision of each total, however far below its bound."""
    while True:
        steps = steps_for(bounds)
        totals = from_limbs(add_up(parts, _limbs, policies, at=at, steps=steps), steps)
        coarse = relative & (totals > 0) & (steps_for(totals) < 1e-9 * steps)
        if not coarse.any():
            return totals
        bounds = np.where(coarse, totals, bounds)  # terms are rounded up, so these are bounds too


def _limbs(problem: Problem, policy: Mixture, at: int, steps: np.ndarray) -> np.ndarray:
    (items, exposure), measures = _shown(problem, policy), problem.goals[at].measures
    gains = exposure * problem.lists.scores[items] if measures.gain == SCORE else exposure
    return by_group(measures.take(items), gains, steps)


def _all_exposure(problem: Problem, policy: Mixture) -> np.ndarray:
    return _shown(problem, policy)[1]


def utilities(problem: Problem, policy: Mixture, greedy: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each list's utility under `policy`, beside its `greedy` utility."""
    scores, slots = problem.lists.scores, problem.lists.slots
    return utility(policy, scores, slots.position_weights, slots.stop), greedy


def _shown(problem: Problem, policy: Mixture) -> tuple[np.ndarray, np.ndarray]:
    # The items of a block are equal in score and in every goal, so a shuffle changes no total.
    scores, slots = problem.lists.scores, problem.lists.slots
    return shown(policy, scores, slots.exposure_weights, slots.stop)


def shortfall(statistics: Statistics, measures: list[np.ndarray]) -> str | None:
    """Words for how `measures` miss the first goal that they do, if any."""
    for at, goal in enumerate(statistics.goals):
        unit, merits = 1.0, statistics.merits[at]  # as in `Goal.units`
        if goal.kind != RATIO and (goal.measures.gain, goal.measures.merit) != (COUNT, TOTAL):
            rates = statistics.peaks[at][merits > 0] / merits[merits > 0]
            unit = rates.max(initial=0.0) * statistics.exposure or 1.0
        missed = evaluate.relative_shortfalls(goal, measures[at], unit) > NEGLIGIBLE
        if (evaluate.shortfalls(goal, measures[at])[missed] > ROUNDING * unit).any():
            earlier = any(not other.cap for other in statistics.goals[:at])
            after = "after the constraints before it, " if earlier else ""
            return f"Pooled over all lists, {after}{describe(goal, measures[at])}"
    return None


def loss(utilities: Parts) -> float:
    """The total utility given up."""
    return exact_sum(utilities, lambda each: each[1] - each[0])


def overspending(utilities: Parts, task: Task) -> str | None:
    """Words for how a policy with these `utilities` passes the task's budget, if it does."""
    lost, budget = loss(utilities), task.budget or 0.0
    size = exact_sum(utilities, lambda each: abs(each[0]) + abs(each[1]))
    if lost <= budget + 2e-10 * size:  # an excess this small is rounding error
        return None
    return (
        f"Pooled over all lists, subject_to alone gives up {lost / task.statistics.size:.6g} "
        f"of the mean utility, and max_loss allows {budget / task.statistics.size:.6g}."
    )


def broken_rules(parts: Parts, size: int) -> str | None:
    """Words for the lists, among `size`, that cannot obey their rules, if there are any."""
    found = [each for each in parts.collect(_broken) if each]
    if not found:
        return None
    count = sum(count for count, _ in found)
    return f"{count:,} of {size:,} lists cannot obey their rules. In one of them: {found[0][1]}"


def _broken(problem: Problem) -> tuple[int, str] | None:
    rules = problem.rules
    if rules is None or not rules.broken.any():
        return None
    return int(rules.broken.sum()), rules.explain(int(rules.broken.argmax()))
