"""Whether pooled goals are met, in words.

A policy is measured from its own rankings, whatever method made it. Some promises are `ruled_out`
by arithmetic alone, before any method runs.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, segment_range
from fairlp.model import RATIO, SCORE, SHOWN, evaluate
from fairlp.policy import NAMED, Mixture, describe, describe_binding, describe_floor
from fairlp.problem import (
    Parts,
    Problem,
    Statistics,
    add_up,
    exact_sum,
    from_limbs,
    group_limbs,
    most_exposure,
    steps_for,
)
from fairlp.solvers.pooled_task import NEGLIGIBLE, PooledTask

# A shortfall under this part of a measure's range is rounding error, however small the bound is.
ROUNDING = 2e-12


class ListUtilities(NamedTuple):
    """An entry for each list of one part."""

    utility: np.ndarray
    greedy: np.ndarray
    traffic: np.ndarray


def measure_policies(
    parts: Parts, policies: Parts, utilities: Parts, statistics: Statistics
) -> list[np.ndarray]:
    """Each goal's pooled measures, NaN where a group has none.

    Those of a floor on utility are its `evaluate.floor_margins`.
    """
    measures = []
    for at, (goal, merits) in enumerate(zip(statistics.goals, statistics.merits, strict=True)):
        if goal.is_list_floor:
            measures.append(np.concatenate(parts.collect(partial(_margins, at=at), utilities)))
            continue
        if goal.is_share and statistics.slots.stop:
            merits = (merits > 0) * exact_sum(parts.map(_all_exposure, policies))
        own = evaluate.divide(group_totals(parts, policies, utilities, statistics, at), merits)
        measures.append(goal.upper - own if goal.is_floor else own)
    return measures


def _margins(problem: Problem, own: ListUtilities, at: int) -> np.ndarray:
    loss = own.greedy - own.utility
    return evaluate.floor_margins(problem.goals[at], problem.lists, loss, own.greedy)


def group_totals(
    parts: Parts, policies: Parts, utilities: Parts, statistics: Statistics, at: int
) -> np.ndarray:
    """Goal `at`'s totals. A ratio needs each to a relative precision, however small it is."""
    bounds, goal = statistics.reach[at], statistics.goals[at]
    if goal.is_floor:
        steps = steps_for(bounds)
        return from_limbs(add_up(parts, _loss_limbs, utilities, at=at, steps=steps), steps)
    while True:
        steps = steps_for(bounds)
        totals = from_limbs(add_up(parts, _limbs, policies, at=at, steps=steps), steps)
        coarse = (goal.kind == RATIO) & (totals > 0) & (steps_for(totals) < 1e-9 * steps)
        if not coarse.any():
            return totals
        bounds = np.where(coarse, totals, bounds)  # terms are rounded up, so these are bounds too


def _loss_limbs(problem: Problem, own: ListUtilities, at: int, steps: np.ndarray) -> np.ndarray:
    loss = (own.greedy - own.utility) * own.traffic * (not problem.goals[at].is_list_floor)
    return group_limbs(problem.goals[at].measures, loss, steps)


def _limbs(problem: Problem, policy: Mixture, at: int, steps: np.ndarray) -> np.ndarray:
    measures = problem.goals[at].measures
    items, exposure = _shown(problem, policy, measures.slot_weights(problem.lists.slots))
    gains = exposure * problem.lists.scores[items] if measures.gain == SCORE else exposure
    return group_limbs(measures.take(items), gains, steps)


def _all_exposure(problem: Problem, policy: Mixture) -> np.ndarray:
    return _shown(problem, policy, problem.lists.slots.exposure_weights)[1]


def utilities(problem: Problem, policy: Mixture, greedy: np.ndarray) -> ListUtilities:
    """Each list's utility under `policy`, beside its `greedy` utility."""
    lists = problem.lists
    items, attention = _filled_slots(
        policy, lists.scores, lists.slots.position_weights, lists.slots.stop
    )
    owners = np.arange(lists.size).repeat(np.diff(policy.first) * lists.filled())
    utility = np.bincount(owners, attention * lists.scores[items], lists.size)
    return ListUtilities(utility, greedy, lists.shown())


def _shown(problem: Problem, policy: Mixture, weights: Array) -> tuple[np.ndarray, np.ndarray]:
    # The items of a block are equal in score and in every goal, so a shuffle changes no total.
    lists = problem.lists
    policy = policy._replace(weights=policy.weights * lists.shown().repeat(np.diff(policy.first)))
    return _filled_slots(policy, lists.scores, weights, lists.slots.stop)


@kernel
def _filled_slots(policy: Mixture, scores: Array, w: Array, stop: float) -> tuple[Array, Array]:
    """The candidate in each filled slot of each of a `Mixture`'s rankings, and its exposure."""
    items, exposure = np.empty(policy.rankings.size, np.int64), np.empty(policy.rankings.size)
    count = 0
    for at in range(len(policy.starts) - 1):
        for row in segment_range(policy.first, at):
            reached = policy.weights[row]
            for j in range(len(w)):
                if policy.rankings[row, j] >= 0:
                    items[count] = policy.starts[at] + policy.rankings[row, j]
                    exposure[count] = reached * w[j]
                    if stop:
                        reached *= 1.0 - stop * scores[items[count]]
                    count += 1
    return items[:count], exposure[:count]


def shortfall(statistics: Statistics, measures: list[np.ndarray]) -> str | None:
    """Words for how `measures` miss the first goal that they do, if any."""
    for at, (goal, own) in enumerate(zip(statistics.goals, measures, strict=True)):
        if goal.is_floor:
            words = describe_floor(goal, own) if (own < -NEGLIGIBLE).any() else None
        else:
            words = describe(goal, own) if _is_missed(statistics, at, own) else None
        if words:
            earlier = any(not other.cap for other in statistics.goals[:at])
            after = "after the constraints before it, " if earlier else ""
            return f"Pooled over all lists, {after}{words}{_binding(statistics, measures, at)}"
    return None


def _binding(statistics: Statistics, measures: list[np.ndarray], at: int) -> str:
    """Words for the floors that bind ahead of goal `at`. Those on each list share one priority."""
    shared = any(goal.is_list_floor for goal in statistics.goals[:at])
    return "".join(
        describe_binding(goal, measures[other])
        for other, goal in enumerate(statistics.goals)
        if goal.is_floor and (other < at or (shared and goal.is_list_floor))
    )


def _is_missed(statistics: Statistics, at: int, measures: np.ndarray) -> bool:
    goal, unit, merits = statistics.goals[at], 1.0, statistics.merits[at]  # as in `evaluate.scale`
    if not evaluate.has_unit_scale(goal):
        rates = statistics.peaks[at][merits > 0] / merits[merits > 0]
        unit = rates.max(initial=0.0) * statistics.exposure or 1.0
    missed = evaluate.relative_shortfalls(goal, measures, unit) > NEGLIGIBLE
    return bool((evaluate.shortfalls(goal, measures)[missed] > ROUNDING * unit).any())


def loss(utilities: Parts) -> float:
    """The total utility given up."""
    return exact_sum(utilities, lambda own: own.traffic * (own.greedy - own.utility))


def overspending(utilities: Parts, task: PooledTask) -> str | None:
    """Words for how a policy with these `utilities` passes the task's budget, if it does."""
    lost, budget = loss(utilities), task.budget or 0.0
    size = exact_sum(utilities, lambda own: own.traffic * (abs(own.utility) + abs(own.greedy)))
    if lost <= budget + 2e-10 * size:  # an excess this small is rounding error
        return None
    return (
        f"Pooled over all lists, subject_to alone gives up {lost / task.statistics.size:.6g} "
        f"of the mean utility, and max_loss allows {budget / task.statistics.size:.6g}."
    )


def broken_rules(problem: Problem) -> str | None:
    """Words for a list that cannot obey its rules, if there is one."""
    rules = problem.rules
    return rules.explain(int(rules.broken.argmax())) if rules and rules.broken.any() else None


def ruled_out(parts: Parts, statistics: Statistics) -> str | None:
    """Words for the first share or quota that no policy could meet, if there is one."""
    for at, goal in enumerate(statistics.goals):
        if goal.is_promise and statistics.exposure and len(goal.measures.labels):
            reason = _out_of_reach(parts, statistics, at) or _out_of_sum(parts, statistics, at)
            if reason:
                return f"Pooled over all lists, {goal.name} cannot be met: {reason}."
    return None


def _most(statistics: Statistics, at: int) -> np.ndarray:
    """The greatest measure that each group could have."""
    if statistics.slots.stop and statistics.goals[at].is_share:  # the total varies too
        return statistics.peaks[at]
    return statistics.reach[at] / statistics.merits[at]


def _out_of_reach(parts: Parts, statistics: Statistics, at: int) -> str | None:
    goal, most = statistics.goals[at], _most(statistics, at)
    floors, name = np.broadcast_to(goal.lower, most.shape), goal.measure_name
    if not len(short := np.flatnonzero(floors - most > NEGLIGIBLE * floors)):
        return None
    # With one slot of weight 1, a group gets 1 from each list in which it has a candidate.
    lists = most_exposure(parts, statistics, at, np.eye(1, statistics.slots.k)[0])
    kind, words = goal.constraint.on if isinstance(goal.constraint.on, str) else "group", []
    for g in short[np.argsort((most - floors)[short], kind="stable")[:NAMED]]:
        label, floor = goal.measures.labels[g], f"{floors[g]:,.7g}"
        promise = (
            f"{kind} {label!r} is promised {floor} {name} and is a candidate in {lists[g]:,.12g} "
            "lists, where it"
            if goal.quota
            else f"the {name} of {label!r} must be at least {floor}, and its candidates"
        )
        words.append(f"{promise} could get at most {most[g]:,.7g}")
    if len(short) > NAMED:
        words.append(f"{len(short):,} groups in all have floors out of their reach")
    return "; ".join(words)


def _out_of_sum(parts: Parts, statistics: Statistics, at: int) -> str | None:
    goal, most = statistics.goals[at], _most(statistics, at)
    # Clicks have no fixed sum. Nor do weighted groups, or a cascade's exposure except as shares.
    varies = goal.measures.gain == SCORE or (goal.quota and statistics.slots.stop)
    if varies or goal.measures.members is not None:
        return None
    whole = exact_sum(parts, _impressions) if goal.measures.gain == SHOWN else statistics.exposure
    whole /= statistics.merits[at].max()
    everything = f"the {whole:,.8g} {goal.measure_name}" if goal.quota else "the exposure"
    floors = np.maximum(np.broadcast_to(goal.lower, most.shape), 0.0)
    if floors.sum() > whole * (1 + NEGLIGIBLE):
        highest = np.argsort(-floors, kind="stable")[: min(NAMED, np.count_nonzero(floors))]
        named = ", ".join(f"{goal.measures.labels[g]!r} ({floors[g]:,.7g})" for g in highest)
        return (
            f"its floors sum to {floors.sum():,.8g}, which is more than all {everything}. The "
            f"highest are those of {named}"
        )
    total = np.minimum(goal.upper, most).sum()
    if total < whole * (1 - NEGLIGIBLE) and not statistics.outside[at]:
        return f"its ceilings leave room for only {total:,.7g} of {everything}, and no item is free"
    return None


def _impressions(problem: Problem) -> np.ndarray:
    return problem.lists.by_traffic(problem.lists.filled())
