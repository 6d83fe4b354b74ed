"""Serve one request: price its groups, rank it, and add what was shown to the totals.

The kernel works on copies of the accounts that the request visits, and writes them back only if it
is to record. So a request costs what its candidates cost, and counts wholly or not at all.

An *entry* is one candidate's membership of one group. A *visit* sums a request's entries for one
group. Each goal's visit 0 is for the items outside its groups.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, inline, kernel, routine, segment, segment_range, step, unsigned
from fairlp.hashing import splitmix64
from fairlp.inputs import Lists, Members, starts_of
from fairlp.model import BOUNDS, COUNT, RATIO, SCORE, SHOWN, TOTAL
from fairlp.online.choice import SLACK, rank_above_floor, rank_by
from fairlp.online.controller import (
    copy_accounts,
    is_clocked,
    set_prices,
    shrink_past,
    update,
)
from fairlp.online.objective import aim_within_budget, spend
from fairlp.online.recording import fingerprint
from fairlp.online.scales import counted_part, measure_request, record_request
from fairlp.online.signals import signal_limit
from fairlp.online.state import (
    ACCOUNT,
    COLUMNS,
    DISCOUNTED,
    EARLY,
    EXPOSURE,
    GREEDY,
    HEAD,
    POOLED,
    REQUESTS,
    SLOTS,
    STREAM,
    TINY,
    VISIT,
    RankerState,
)
from fairlp.ranking import (
    BROKEN,
    NO_RULES,
    RELAXED,
    Ranker,
    Rule,
    Rulebook,
    RuleTables,
    copy_ranking,
    new_ranker,
    slot_exposure,
    top_k,
)

# Under one goal, these are each candidate's account, or its row of accounts and weights.
Entries = np.ndarray | Members

NO_ACCOUNTS = np.empty(0, np.int32)
_PLAIN = np.empty(0, np.int64), np.empty(0)  # A request's `first` and `weight`, for plain labels.
_NO_RULE_COUNTS = np.empty((0, 3))


class OnlineRequest(NamedTuple):
    """Under goal f, candidate i has the entries from ``first[f·n + i]`` up to the next row's.

    Plain labels have one entry a row, of weight 1, and so no `first` or `weight`.
    """

    scores: Array
    account: Array  # int32, one an entry; -1 is no group
    first: Array
    weight: Array
    slots: Array  # their weights
    stop: float  # as in `Slots`: 0 unless attention is a cascade
    filled: int  # the slots of the best feasible ranking
    delay: float  # the requests that have been recorded since it was ranked
    rule_counts: Array  # (rules, 3): whether it BROKE each rule, had it PRESENT, and it GAVE_WAY
    max_loss: float  # the part of the greedy utility that it may give up; infinite without a floor


class RequestWorkspace(NamedTuple):
    """Copies of what a request changes, and its scratch arrays."""

    goals: Array
    scales: Array
    accounts: Array
    visits: Array  # goal f has those from starts[f], the first for the items outside its groups
    starts: Array
    entries: Array  # each entry's visit, counted from its goal's first
    clipped: Array  # the scores, clipped
    keys: Array  # the scores less their prices; and then any prices of impressions, as in a bonus
    greedy: Array  # the best feasible ranking by score
    greedy_exposure: Array  # by slot
    exposure: Array  # by slot, of the ranking shown


def serve(
    state: RankerState,
    lists: Lists,
    entries: list[Entries],
    rules: Rulebook | None,
    ranking: np.ndarray,
    choose: bool = True,
    record: bool = True,
    delay: float = 0.0,
    outcomes: Sequence[int] = (),
    max_loss: float = np.inf,
) -> int:
    """Fill `ranking` if it is to `choose`, and count it as shown if it is to `record`.

    `outcomes` has an entry for each of the rules. Returns the request's `fingerprint`, which
    covers its entries only if it was recorded. Or, with the state unchanged, it returns -1 if no
    ranking of that length was found that obeys the rules.

    A ranking that it chooses gives up at most `max_loss` of the greedy utility. Any other that
    gives up more is counted as under the floor.
    """
    tables, filled, counts = NO_RULES, len(ranking), _NO_RULE_COUNTS
    if rules is not None:
        tables = rules.tables
        filled = rules.filled.item()
        counts = _rule_counts(rules.rules, rules.absent, *outcomes)
    slots = lists.slots
    joined = join_entries(entries, len(lists.scores))
    weights = slots.position_weights
    request = lists.scores, *joined, weights, slots.stop, filled, delay, counts, max_loss
    # Numba takes plain tuples in half the time of named ones.
    return _serve(state[:], request, tables[:], ranking, choose, record)


@lru_cache(maxsize=256)  # Most requests have the same ones.
def _rule_counts(rules: tuple[Rule, ...], absent: tuple[Rule, ...], *outcomes: int) -> np.ndarray:
    """An `OnlineRequest`'s `rule_counts`."""
    pairs = zip(rules, outcomes, strict=True)
    return np.array([(o == BROKEN, rule not in absent, o == RELAXED) for rule, o in pairs], float)


def join_entries(entries: list[Entries], n: int) -> tuple[np.ndarray, ...]:
    """An `OnlineRequest`'s `account`, `first` and `weight`, from each goal's entries."""
    if len(entries) == 1 and type(entries[0]) is np.ndarray:
        return entries[0], *_PLAIN
    if Members not in map(type, entries):
        return np.concatenate([NO_ACCOUNTS, *entries]), *_PLAIN
    rows = [as_members(each, n) for each in entries]
    return (
        np.concatenate([each.group for each in rows]),
        starts_of(np.concatenate([np.diff(each.first) for each in rows])),
        np.concatenate([each.weight for each in rows]),
    )


def as_members(entries: Entries, n: int) -> Members:
    """A row for each of the `n` candidates."""
    return (
        entries if isinstance(entries, Members) else Members(np.arange(n + 1), entries, np.ones(n))
    )


@kernel
def _serve(
    state_fields: tuple,
    request_fields: tuple,
    rule_fields: tuple,
    ranking: Array,
    choose: bool,
    record: bool,
) -> int:
    state = RankerState(*state_fields)
    request = OnlineRequest(*request_fields)
    scores = request.scores
    slots = request.slots
    top, impression, rules = max(slots), 0.0, RuleTables(*rule_fields)
    for goal in state.goals:
        impression = top if goal.gains == SHOWN else impression
    ranker = new_ranker(slots, slots, request.stop, 0.0, len(scores), rules)
    work = _new_workspace(state, request, 2 if impression else 1)
    scales = work.scales[0]
    seed = np.uint64(state.seed) ^ splitmix64(np.uint64(scales.requests))
    scales.requests += 1
    if not rank_by(ranker, seed, scores, scores, work.greedy):
        return -1
    greedy = work.greedy[: len(ranking)]
    slot_exposure(ranker, slots, scores, greedy, work.greedy_exposure)
    size = measure_request(state, scales, scores, greedy, work.greedy_exposure, work.clipped)
    # Keys are measured from the last score shown, so that huge scores do not round small prices
    # away. Under a cascade such a shift would change the best ranking.
    origin = size.last if len(greedy) and not request.stop else 0.0
    for i in range(len(scores)):
        work.keys[i] = scores[i] - origin
    for f in range(len(work.goals)):
        _visit_accounts(state, request, work, f)
        _charge_prices(request, work, f, top, state.sample)
    if impression:
        ranker = new_ranker(slots, slots, 0.0, impression, len(scores), rules)
    if choose and not rank_by(ranker, seed, scores, work.keys, ranking):
        return -1
    has_floor = request.max_loss < np.inf
    allowed = request.max_loss * abs(size.greedy) if has_floor else np.inf
    # A budget is a part of the absolute value of all the greedy utility.
    budgeted = size.greedy * math.copysign(1, state.totals[STREAM, POOLED, GREEDY] + size.greedy)
    if choose:
        # The budget caps this ranking only if the objective is the first goal. Any constraint on
        # groups comes before it, and may overspend.
        for goal in work.goals[:1]:
            if goal.has_budget:
                allowed = min(allowed, max(goal.unspent + goal.max_loss * budgeted, 0.0))
        if allowed < np.inf:
            _hold_floor(ranker, seed, request, work, size.last, allowed, ranking)
    elif has_floor and _loss(ranker, request, work, ranking) > allowed:
        row = HEAD + len(work.goals) + len(request.rule_counts)
        _add_totals(state, row, scales.requests, (1.0, 0.0, 0.0, 0.0, 0.0))
    if not record:
        return fingerprint(scores, request.account[:0])
    slot_exposure(ranker, slots, scores, ranking, work.exposure)
    utility = exposure = 0.0
    for j in range(len(ranking)):
        utility += scores[ranking[j]] * work.exposure[j]
        exposure += work.exposure[j]
    now, loss = scales.requests, size.greedy - utility
    for f, goal in enumerate(work.goals):
        goal.exposure += exposure
        _count_gains(request, work, ranking, f)
        if goal.has_budget:
            spend(goal, scales, loss, budgeted)
            goal.unspent *= state.discount
        _write_back(state, work, f, top, has_floor)
    _add_totals(state, STREAM, now, (1.0, utility, size.greedy, loss, size.greedy))
    _add_totals(state, SLOTS, now, (float(size.clipped), 0.0, exposure, 0.0, 0.0))
    for at, (broke, present, gave_way) in enumerate(request.rule_counts):
        _add_totals(state, HEAD + len(work.goals) + at, now, (broke, present, gave_way, 0.0, 0.0))
    record_request(state.sizes, scales, size, len(scores), request.delay)
    state.scales[0] = scales
    return fingerprint(scores, request.account)


@inline
def _new_workspace(state: RankerState, request: OnlineRequest, layers: int) -> RequestWorkspace:
    n, goals, entries = len(request.scores), len(state.goals), len(request.account)
    visits = min(entries + goals, len(state.accounts))
    slots = len(request.slots)
    return RequestWorkspace(
        goals=state.goals.copy(),
        scales=state.scales.copy(),
        accounts=np.empty(visits, ACCOUNT),
        visits=np.zeros(visits, VISIT),
        starts=np.zeros(goals + 1, np.int64),
        entries=np.empty(entries, np.int32),
        clipped=np.empty(n),
        keys=np.zeros(layers * n),
        greedy=np.empty(request.filled, np.int64),
        greedy_exposure=np.empty(slots),
        exposure=np.empty(slots),
    )


@routine
def _hold_floor(
    ranker: Ranker,
    seed: np.uint64,
    request: OnlineRequest,
    work: RequestWorkspace,
    last: float,
    allowed: float,
    ranking: Array,
) -> None:
    """Make `ranking` give up at most `allowed`. The greedy ranking's least score is `last`.

    A search often stops short of the floor, because the next candidate to come in costs too much.
    A second one, from its answer, leaves that candidate out and spends the rest on the others.
    """
    if _loss(ranker, request, work, ranking) <= allowed:
        return
    affordable = last - allowed / max(min(work.greedy_exposure[: len(ranking)]), TINY)
    if request.stop:  # A cascade may favour the lowest scores, which would shortlist everything.
        top_k(work.keys, ranking, ranker.spare_keys, ranker.spare_indices)
    for _ in range(2):
        rank_above_floor(
            ranker, seed, request.scores, work.keys, work.greedy, allowed, affordable, ranking
        )
        loss = _loss(ranker, request, work, ranking)
        if loss >= (1 - SLACK) * allowed:
            break
    if loss > allowed:
        copy_ranking(work.greedy, ranking)


@step
def _loss(ranker: Ranker, request: OnlineRequest, work: RequestWorkspace, ranking: Array) -> float:
    """The utility that `ranking` gives up, taken slot by slot so that a huge score hides none."""
    scores, loss = request.scores, 0.0
    slot_exposure(ranker, request.slots, scores, ranking, work.exposure)
    for j, item in enumerate(ranking):
        best = scores[work.greedy[j]] * work.greedy_exposure[j] if j < request.filled else 0.0
        loss += best - scores[item] * work.exposure[j]
    return loss


@step
def _visit_accounts(
    state: RankerState, request: OnlineRequest, work: RequestWorkspace, f: int
) -> None:
    """Sum the merit of each of goal f's groups, and copy their accounts, up to date."""
    goal, scales, start = work.goals[f], work.scales[0], work.starts[f]
    accounts, visits, count = work.accounts[start:], work.visits[start:], 1
    visits[0].account = HEAD + f
    # Where merit is not a sum over candidates, `catch_up` still asks whether that sum is positive.
    # A group whose scores are all 0 can get no clicks, so it must not be compared by them.
    compares_clicks = goal.gains == SCORE and goal.merits != COUNT and goal.kind != BOUNDS
    sums_scores = goal.merits == SCORE or compares_clicks
    part = counted_part(scales, len(request.scores))
    for i in range(len(request.scores)):
        served, merit = (request.scores[i], part * work.clipped[i]) if sums_scores else (1.0, part)
        for entry in _entries_of(request, f, i):
            row = request.account[entry]
            j = 0
            if row >= 0:
                # This is a sparse set: an index is believed only if it points back to the account.
                account = state.accounts[unsigned(row)]
                j = account.visit
                if j >= count or visits[unsigned(j)].account != row:
                    account.visit = j = count
                    visits[j].account = row
                    count += 1
                visit = visits[unsigned(j)]
                weight = _weight_of(request, entry)
                visit.merit += weight * merit
                visit.cut_merit += weight * (served - merit)
                visit.value = max(visit.value, weight)
            work.entries[entry] = j
    work.starts[f + 1] = start + count
    copy_accounts(state.accounts, goal, scales, accounts, visits[:count])


@step
def _charge_prices(
    request: OnlineRequest, work: RequestWorkspace, f: int, top: float, sample: Array
) -> None:
    """Have the controller set goal f's prices, and take them from the keys."""
    goal, scales, (accounts, visits) = work.goals[f], work.scales[0], _visits_of(work, f)
    set_prices(goal, scales, top, signal_limit(scales, work.goals[f:]), accounts, visits, sample)
    spread = math.exp(scales.spread)
    per_score = math.exp(-scales.typical)
    outside_price = visits[0].price
    visits[0].price = 0.0  # Entries of no group point here, but their item may have another.
    keys = work.keys[len(request.scores) if goal.gains == SHOWN else 0 :]
    for i in range(len(request.scores)):
        # A price on clicks is charged in proportion to the item's score, over the typical one.
        unit = spread * min(work.clipped[i] * per_score, 1e12) if goal.gains == SCORE else spread
        for entry in _entries_of(request, f, i):
            price = visits[unsigned(work.entries[entry])].price
            keys[i] -= unit * price * _weight_of(request, entry)
        if outside_price and _is_outside(request, work, f, i):
            work.keys[i] -= spread * outside_price


@step
def _count_gains(request: OnlineRequest, work: RequestWorkspace, ranking: Array, f: int) -> None:
    """Sum what `ranking` gives each of goal f's visits."""
    goal = work.goals[f]
    accounts, visits = _visits_of(work, f)
    for slot, item in enumerate(ranking):
        exposure = work.exposure[slot]
        gain = served = 1.0 if goal.gains == SHOWN else exposure
        if goal.gains == SCORE:
            gain = exposure * work.clipped[item]
            served = exposure * request.scores[item]
        for entry in _entries_of(request, f, item):
            if work.entries[entry]:
                visit = visits[work.entries[entry]]
                weight = _weight_of(request, entry)
                visit.gain += weight * gain
                visit.cut_gain += weight * (served - gain)
                visit.exposure += exposure if goal.has_value else weight * exposure
        if _is_outside(request, work, f, item):
            visits[0].gain += exposure
        if slot < request.filled and _is_outside(request, work, f, work.greedy[slot]):
            visits[0].merit += work.greedy_exposure[slot]  # This is their ceiling.
    accounts[0].merit += visits[0].merit


@step
def _write_back(
    state: RankerState, work: RequestWorkspace, f: int, top: float, has_floor: bool
) -> None:
    """Update goal f's controller, and write its accounts and their totals to the state."""
    goal, scales, (accounts, visits) = work.goals[f], work.scales[0], _visits_of(work, f)
    limit = signal_limit(scales, work.goals[f:])
    kept = update(goal, scales, top, limit, accounts, visits, has_floor)
    if goal.has_budget and goal.kind == RATIO and len(visits) > 1:
        aim_within_budget(goal, state.accounts[visits[1].account].lower, accounts, visits)
    goal.requests += 1
    shrink_past(goal, state.discount * kept)
    state.goals[f] = goal
    for j in range(len(visits)):
        account, visit, row = accounts[j], visits[j], visits[j].account
        is_new = j > 0 and not account.is_active
        account.seen = scales.requests
        account.is_active = j > 0
        account.latest = visit.gain + visit.cut_gain
        account.lower = state.accounts[row].lower
        state.accounts[row] = account
        added = visit.gain, visit.merit, visit.exposure, visit.cut_gain, visit.cut_merit
        _add_totals(state, row, scales.requests, added)
        if is_new and goal.kind == BOUNDS and is_clocked(goal):
            # Its bounds apply from this request, which the totals' clock has not yet counted.
            clock, column = (SLOTS, EXPOSURE) if goal.merits == TOTAL else (STREAM, REQUESTS)
            totals = state.totals
            for layer in range(totals.shape[1]):
                totals[row, layer, EARLY] = totals[clock, layer, column]
            totals[row, DISCOUNTED, EARLY] *= state.discount


@step
def _add_totals(state: RankerState, row: int, now: float, added: tuple[float, ...]) -> None:
    """Discount a row of the totals up to `now`, and add to the first columns of each layer."""
    account = state.accounts[row]
    totals = state.totals[row]
    if state.discount < 1:
        kept = math.exp((now - account.dated) * math.log(state.discount))
        for column in range(COLUMNS):
            totals[DISCOUNTED, column] *= kept
    account.dated = now
    for layer in range(len(totals)):
        for column in range(len(added)):
            totals[layer, column] += added[column]


@step
def _visits_of(work: RequestWorkspace, f: int) -> tuple[Array, Array]:
    """Goal f's accounts and visits."""
    own = segment(work.starts, f)
    return work.accounts[own], work.visits[own]


@step
def _entries_of(request: OnlineRequest, f: int, item: int) -> range:
    row = f * len(request.scores) + item
    if len(request.first):
        return segment_range(request.first, row)
    return range(unsigned(row), unsigned(row + 1))


@step
def _weight_of(request: OnlineRequest, entry: int) -> float:
    return request.weight[entry] if len(request.first) else 1.0


@step
def _is_outside(request: OnlineRequest, work: RequestWorkspace, f: int, item: int) -> bool:
    """Whether goal f compares groups, and the item is in none of those that have a measure."""
    for entry in _entries_of(request, f, item):
        if work.entries[entry] and work.accounts[work.starts[f] + work.entries[entry]].merit > 0:
            return False
    return work.goals[f].kind != BOUNDS
