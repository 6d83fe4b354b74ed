"""Shares that arithmetic alone rules out, found without a sweep."""

import numpy as np

from fairlp.model import COUNT
from fairlp.policy import NAMED
from fairlp.problem import Statistics
from fairlp.solvers.pooled.task import NEGLIGIBLE


def ruled_out(statistics: Statistics) -> str | None:
    """Words for the first goal whose shares no policy could meet, if there is one."""
    for at, goal in enumerate(statistics.goals):
        if goal.is_share and goal.measures.gain == COUNT and statistics.exposure:
            reason = _out_of_reach(statistics, at) or _out_of_sum(statistics, at)
            if reason:
                return f"Pooled over all lists, {goal.name} cannot be met: {reason}."
    return None


def _most(statistics: Statistics, at: int) -> np.ndarray:
    """The greatest share that each group could have."""
    if statistics.slots.stop:  # the total varies too
        return statistics.peaks[at]
    return statistics.reach[at] / statistics.exposure


def _out_of_reach(statistics: Statistics, at: int) -> str | None:
    goal, most = statistics.goals[at], _most(statistics, at)
    floors = np.broadcast_to(goal.lower, most.shape)
    short = np.flatnonzero(floors - most > NEGLIGIBLE)
    worst = short[np.argsort((most - floors)[short], kind="stable")[:NAMED]]
    words = [
        f"the {goal.measure_name} of {goal.measures.labels[g]!r} must be at least {floors[g]:.7g}, "
        f"and its candidates could get at most {most[g]:.7g}"
        for g in worst.tolist()
    ]
    if len(short) > NAMED:
        words.append(f"{len(short):,} groups in all have floors out of their reach")
    return "; ".join(words)


def _out_of_sum(statistics: Statistics, at: int) -> str | None:
    goal, most = statistics.goals[at], _most(statistics, at)
    if goal.measures.members is not None:  # overlapping shares have no fixed sum
        return None
    floors = np.maximum(np.broadcast_to(goal.lower, most.shape), 0.0)
    if floors.sum() > 1 + NEGLIGIBLE:
        highest = np.argsort(-floors, kind="stable")[: min(NAMED, np.count_nonzero(floors))]
        named = ", ".join(
            f"{goal.measures.labels[g]!r} ({floors[g]:.4g})" for g in highest.tolist()
        )
        return (
            f"its floors sum to {floors.sum():.8g}, which is more than all the exposure. The "
            f"highest are those of {named}"
        )
    room = np.minimum(goal.upper, most).sum()
    if room < 1 - NEGLIGIBLE and not statistics.outside[at]:
        return f"its ceilings leave room for only {room:.7g} of the exposure, and no item is free"
    return None
