"""Carry a ranker's accounts over to other constraints.

An update does that to the ranker's own accounts. A merge does it to a copy of another worker's, if
that worker has not yet had the same update, or has had a later one.

A new constraint takes over from an old one that measures the same thing, and a rule from an equal
rule. Each group keeps its exposure and its price. If its bounds are as they were, it keeps all else
too. Otherwise its gain and its merit start again, since a bound counts from when it began to apply.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fairlp.model import BOUNDS
from fairlp.online.accounts import Accounts, Snapshot, first_snapshot, labels_of
from fairlp.online.controller import is_clocked
from fairlp.online.settings import ConstraintSet, constraint_identity
from fairlp.online.state import (
    BUDGET_LOSS,
    COLUMNS,
    DISCOUNTED,
    EXPOSURE,
    HEAD,
    PAST,
    POOLED,
    REQUESTS,
    SLOTS,
    STREAM,
    RankerState,
    bring_up_to_date,
    by_account,
    groups_of,
    is_blank,
    past_clocks,
    swap_early_and_since,
)

_BOUND_FIELDS = ["lower", "upper", "population"]


def carry_over(snapshot: Snapshot, after: ConstraintSet) -> Snapshot:
    """The accounts of a `snapshot`, which this uses up, as they stand under other constraints."""
    before = snapshot.constraints
    old = snapshot.state
    bring_up_to_date(old)
    swap_early_and_since(old)
    accounts = Accounts(first_snapshot(after, old.discount, old.seed))
    budgeted = accounts.state.goals["has_budget"].copy()
    new_rows = _match_accounts(snapshot, before, accounts)
    state = accounts.state._replace(scales=old.scales, sizes=old.sizes)
    # `asked` keeps the new bounds, while `records` takes the old accounts whole.
    records, asked, rows = state.accounts, state.accounts.copy(), new_rows[new_rows >= 0]
    records["seen"] = records["dated"] = old.scales["requests"]
    records[rows], state.totals[rows] = old.accounts[new_rows >= 0], old.totals[new_rows >= 0]
    is_active = asked["is_active"] | (records["is_active"] & ~is_blank(state.totals[:, POOLED]))
    is_reset = records[_BOUND_FIELDS] != asked[_BOUND_FIELDS]
    is_reset |= records["is_active"] != is_active
    records["goal"], records["is_active"] = asked["goal"], is_active
    # A ratio that loses its budget becomes a new bound. An objective is never reset, as it is
    # judged by the totals of the whole stream.
    is_reset |= by_account(state, state.goals["has_budget"]) > 0
    is_reset &= by_account(state, budgeted) == 0
    is_reset[np.setdiff1d(np.arange(len(records)), rows)] = True
    _restart_past(state, is_reset, asked["population"], snapshot.sharing)
    kept = ~is_reset[:, None] | (np.arange(COLUMNS) == EXPOSURE)  # by account and column
    if before.max_loss != after.max_loss:
        kept[STREAM, BUDGET_LOSS:] = False
        state.goals["unspent"] = 0.0
        # Loss grows as the multiplier's square. If either budget is 0 or none, this gives 0, which
        # `start_budget` replaces with its first guess.
        state.goals["settled"] *= np.sqrt((after.max_loss or 0) / (before.max_loss or np.inf))
    if before.max_list_loss != after.max_list_loss:  # A ratio may now be within reach.
        state.goals["relaxed"] = 0.0
    state.totals[:] *= kept[:, None]
    swap_early_and_since(state)
    bring_up_to_date(state)
    team = snapshot.team.moved(new_rows)
    for name, worker in team.workers.items():
        totals = worker.totals * kept[worker.rows]
        team.workers[name] = worker._replace(totals=totals, is_partial=worker.is_active)
    return Snapshot(after, accounts.labels, state, team, snapshot.sharing)


def pair_goals(before: ConstraintSet, after: ConstraintSet) -> list[tuple[int, int]]:
    """Each old goal that a new one takes over from, and that one. The closest matches go first."""
    return _pairs(
        before.grouped,
        after.grouped,
        constraint_identity,
        lambda constraint: (_what_is_measured(constraint), set(constraint.named)),
        _what_is_measured,
    )


def _match_accounts(snapshot: Snapshot, before: ConstraintSet, accounts: Accounts) -> np.ndarray:
    """Each old account's row among the new `accounts`, or -1. These also get the old goals."""
    after, new_rows = accounts.constraints, np.full(len(snapshot.labels), -1)
    new_rows[:HEAD] = range(HEAD)
    for f, g in pair_goals(before, after):
        rows = groups_of(snapshot.state, f)
        # A `NashWelfare` with weights refuses any group that has none, so those are dropped.
        if isinstance(weights := after.grouped[g].merit, dict):
            rows = rows[[label in weights for label in labels_of(snapshot.labels, rows)]]
        labels = labels_of(snapshot.labels, rows)
        new_rows[HEAD + f], new_rows[rows] = HEAD + g, accounts.resolve(g, labels, apart=labels)
        accounts.state.goals[g] = snapshot.state.goals[f]
    for r, s in _pairs(before.outright, after.outright, constraint_identity):
        new_rows[HEAD + len(before.grouped) + r] = HEAD + len(after.grouped) + s
    return new_rows


def _restart_past(
    state: RankerState, is_reset: np.ndarray, population: np.ndarray, sharing: int
) -> None:
    """Clear the controller's past for some accounts, and for each goal that has no others."""
    served = state.totals[[STREAM, SLOTS], DISCOUNTED, [REQUESTS, EXPOSURE]]
    for f, goal in enumerate(state.goals):
        if is_reset[groups_of(state, f)].all():
            # Shares and rates run on the clock of all requests, since a merge may bring some that
            # another worker served under them earlier.
            own = served / sharing if goal.kind == BOUNDS and is_clocked(goal) else np.zeros(2)
            goal.requests, goal.exposure = own
            goal.others_requests, goal.others_exposure = own * (sharing - 1)
            goal.relaxed = 0.0
    for field in PAST:
        state.accounts[field][is_reset] = 0.0
    state.accounts["early"][is_reset] = (population * past_clocks(state))[is_reset]


def _what_is_measured(constraint: Any) -> object:
    """A constraint's class and options, without those that only set its bounds."""
    name, options = constraint_identity(constraint)
    if type(constraint).measures.__module__.startswith("fairlp."):
        return name, constraint._units(), *map(options.get, ("on", "missing", "value", "ledger"))
    return name, options  # Any option may change what a user's own `measures` does.


def _pairs(
    before: Sequence[Any], after: Sequence[Any], *keys: Callable[[Any], object]
) -> list[tuple[int, int]]:
    """Positions in `before` and `after` that agree in one of the `keys`, by the first that can."""
    pairs: dict[int, int] = {}
    for key in keys:
        for new, wanted in enumerate(map(key, after)):
            for old, candidate in enumerate(map(key, before)):
                if candidate == wanted and old not in pairs and new not in pairs.values():
                    pairs[old] = new
    return list(pairs.items())
