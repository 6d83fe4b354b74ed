"""The order in which every method optimises: the goals in turn, then utility, then ties.

This is lexicographic optimisation. Each stage is one program, and keeps what the stages before it
reached.

1. Maximise utility under the goals. If they cannot all hold, loosen each in turn, as little as
   those before it allow, and maximise utility under the loosened goals.
2. With a budget, the last goal is an objective. Optimise it within the budget, and then win back
   what utility can be had at that value.
3. Where tied scores leave a choice, raise each ratio in turn as far as it goes at no cost. A share
   has no ratio of its own, so its ties go to parity among its groups. A quota counts as a share.

A method supplies the programs, as `Stages`, and this module runs them.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

import numpy as np

from fairlp.inputs import Members, starts_of
from fairlp.model import COUNT, RATIO, Goal, Measures
from fairlp.problem import Problem


class OutOfReach(Exception):
    """A stage raises this to skip the rest: a goal is missed, and no closest policy is wanted."""


class Stages(Protocol):
    """The programs of one method. It holds the goals as they now stand, and the best policy so far.

    A goal is named by its position `at`. A method that solves many lists apart runs each program
    only on the lists that need it.
    """

    def maximise_utility(self) -> bool:
        """Maximise utility under the held goals, and say whether they could all be met."""

    def relax(self, at: int) -> None:
        """Hold a goal, loosened as little as those before it allow. Later ones are not yet held."""

    def spend_budget(self) -> None:
        """Optimise the last goal within the budget and then utility, and hold what it reached."""

    def may_rise(self, at: int) -> bool:
        """Whether ties might raise the ratio of a goal, or the parity of a share, at no cost."""

    def add_parities(self, shares: Sequence[int]) -> None:
        """Hold the goals that `with_parities` adds for these shares, and keep the policy."""

    def raise_ratio(self, at: int) -> None:
        """Raise a goal's ratio as far as it goes at no cost in utility, and hold it there."""


def solve(stages: Stages, goals: Sequence[Goal], budgeted: bool) -> None:
    """Run all the `stages` for these `goals`, of which the last is the objective if `budgeted`."""
    with suppress(OutOfReach):
        optimise(stages, len(goals) - budgeted, budgeted)
        break_ties(stages, goals, budgeted)


def optimise(stages: Stages, conditions: int, budgeted: bool) -> None:
    """The first two stages, for this many goals that are `conditions`."""
    if not stages.maximise_utility():
        for at in range(conditions):
            stages.relax(at)
        stages.maximise_utility()
    if budgeted:
        stages.spend_budget()


def break_ties(stages: Stages, goals: Sequence[Goal], budgeted: bool) -> None:
    """The last stage. The objective has the first claim on ties, and shares have the last."""
    order = list(range(len(goals)))
    if budgeted:
        order.insert(0, order.pop())
    ratios = [at for at in order if goals[at].kind == RATIO and stages.may_rise(at)]
    shares = [at for at in order if goals[at].is_promise and stages.may_rise(at)]
    if shares:
        stages.add_parities(shares)
    for at in [*ratios, *range(len(goals), len(goals) + len(shares))]:
        stages.raise_ratio(at)


def with_parities(problem: Problem, shares: Sequence[int]) -> Problem:
    """`problem` with one more goal for each of these `shares`: parity, at a ratio of 0 for now."""
    parities = (parity_of(problem.goals[at]) for at in shares)
    return problem._replace(goals=(*problem.goals, *parities))


def parity_of(share: Goal) -> Goal:
    """Parity among a share's groups and one more group, of the items that are in none."""
    own = share.measures.unweighted() if share.quota else share.measures  # A value may be negative.
    labels, members = own.labels, own.members
    if members is not None:
        sizes = np.diff(members.first)
        rest = members.first[:-1][sizes == 0]
        group = np.insert(members.group, rest, len(labels))
        weight = np.insert(members.weight, rest, 1)
        members = Members(starts_of(np.maximum(sizes, 1)), group, weight)
    measures = Measures((*labels, None), own.codes, members, COUNT, COUNT)
    return Goal(share.constraint, measures, RATIO, 0.0, 0.0, 0.0)
