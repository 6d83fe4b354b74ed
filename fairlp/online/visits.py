"""One goal in one request: find its accounts, charge their prices, and enter their gains."""

import math

import numpy as np

from fairlp._jit import Array, step, unsigned
from fairlp.model import BOUNDS, COUNT, LEVEL, SCORE, TOTAL
from fairlp.online.guard import follow_bounds, follow_ratio, is_guarded, watch
from fairlp.online.prices import accrue, fade, is_clocked, learn, most_pressure, steer, worth_of
from fairlp.online.scales import counted_part
from fairlp.online.state import (
    COLUMNS,
    CUT_GAIN,
    CUT_MERIT,
    EARLY,
    EXPOSURE,
    HEAD,
    REQUESTS,
    SLOTS,
    STREAM,
    TINY,
    Record,
    Request,
    State,
    Work,
)


@step
def visit_accounts(state: State, request: Request, work: Work, f: int) -> None:
    """Copy the accounts of goal f that have a candidate, and bring the copies up to date."""
    goal, n, count = work.goals[f], len(request.scores), 1
    accounts, visits = work.accounts[work.starts[f] :], work.visits[work.starts[f] :]
    _begin(visits[0], HEAD + f)
    # Where merit is not a sum over candidates, such a sum still tells whether the group is here.
    compares_scores = goal.gains == SCORE and goal.merits != COUNT and goal.kind != BOUNDS
    scored = goal.merits == SCORE or compares_scores
    part = counted_part(state.scales[0], n)
    for i in range(n):
        merit = part * work.counted[i] if scored else part
        for entry in _entries(request, f, i):
            number, place = request.account[entry], 0
            if number >= 0:
                account = state.accounts[np.uint32(number)]
                place = account.place
                if place >= count or visits[np.uint32(place)].account != number:
                    account.place = place = count
                    _begin(visits[count], number)
                    count += 1
                visits[np.uint32(place)].merit += _weight(request, entry) * merit
            work.entries[entry] = place
    work.starts[f + 1] = work.starts[f] + count
    total = 0.0
    for j in range(count if scored else 0):
        total += visits[j].merit
    unit = 1 / max(total, TINY) if scored else 1.0
    for j in range(count):
        accounts[j] = state.accounts[visits[j].account]
        fade(goal, accounts[j])
        visits[j].presence = unit * visits[j].merit
        if j:
            accrue(goal, work.scales[0], accounts[j], visits[j])


@step
def charge(request: Request, work: Work, f: int) -> None:
    """Take goal f's prices from the keys."""
    goal, scales, (accounts, visits) = work.goals[f], work.scales[0], _of_goal(work, f)
    steer(goal, scales, _top(request), most_pressure(scales, work.goals[f:]), accounts, visits)
    spread, per_score = math.exp(scales.spread), math.exp(-scales.typical)
    outside, visits[0].price = visits[0].price, 0.0
    for i in range(len(request.scores)):
        gain = spread * min(work.counted[i] * per_score, 1e12) if goal.gains == SCORE else spread
        for entry in _entries(request, f, i):
            price = visits[np.uint32(work.entries[entry])].price
            work.keys[i] -= gain * price * _weight(request, entry)
    for i in range(len(request.scores) if outside else 0):
        work.keys[i] -= spread * outside if _is_outside(request, work, f, i) else 0.0


@step
def enter_goal(state: State, request: Request, work: Work, ranking: Array, f: int) -> None:
    """Count `ranking` as shown, and write goal f and its accounts back."""
    goal, scales, (accounts, visits) = work.goals[f], work.scales[0], _of_goal(work, f)
    whole = 0.0
    for j in range(len(ranking)):
        exposure = work.exposure[j]
        gain = exposure * work.counted[ranking[j]] if goal.gains == SCORE else exposure
        whole += exposure
        for entry in _entries(request, f, ranking[j]):
            if work.entries[entry]:
                visits[work.entries[entry]].gain += _weight(request, entry) * gain
                visits[work.entries[entry]].exposure += _weight(request, entry) * exposure
        if _is_outside(request, work, f, ranking[j]):
            visits[0].gain += exposure
        # What the greedy ranking gives the items outside every group is their entitlement.
        if j < request.filled and _is_outside(request, work, f, work.greedy[j]):
            accounts[0].merit += work.greedy_exposure[j]
            visits[0].merit += work.greedy_exposure[j]
    goal.exposure += whole
    watch(goal, scales, accounts, visits)
    if goal.kind == BOUNDS:
        impression = worth_of(goal, scales) * _top(request)
        follow_bounds(goal, scales, whole, impression, accounts, visits)
    elif is_guarded(goal, accounts):
        follow_ratio(goal, scales, _top(request), accounts, visits)
    else:
        goal.cost = 0.0  # it starts afresh with the next watch
    most = most_pressure(scales, work.goals[f:])
    kept = state.discount * learn(goal, scales, most, accounts, visits)
    for j in range(len(visits)):
        account, visit = accounts[j], visits[j]
        age = scales.requests - account.dated
        add_totals(state, visit.account, age, (visit.gain, visit.merit, visit.exposure))
        if j and not account.bound:
            _begin_bounds(state, goal, visit.account)
            account.bound = 1
        account.seen = account.dated = scales.requests
        state.accounts[visit.account] = account
    goal.requests += 1
    if kept < 1:
        _shrink(goal, kept)
    state.goals[f] = goal


@step
def add_totals(state: State, row: int, age: float, values: tuple[float, float, float]) -> None:
    """Add to a row of the totals, which was last up to date `age` requests ago."""
    at = unsigned(row)
    for column in range(len(values)):
        state.own[at, column] += values[column]
        state.pooled[at, column] += values[column]
    if state.discount < 1:
        kept = math.exp(age * math.log(state.discount))
        for column in range(COLUMNS):
            state.recent[at, column] *= kept
        for column in range(len(values)):
            state.recent[at, column] += values[column]


@step
def enter_cuts(state: State, request: Request, work: Work, ranking: Array, f: int) -> None:
    """Add to the totals what clipping has cut from goal f's gains and merits, for the audit."""
    goal, (_, visits), scores = work.goals[f], _of_goal(work, f), request.scores
    for j in range(len(ranking) if goal.gains == SCORE else 0):
        cut = work.exposure[j] * (scores[ranking[j]] - work.counted[ranking[j]])
        for entry in _entries(request, f, ranking[j]):
            _add(
                state, visits[work.entries[entry]].account, CUT_GAIN, _weight(request, entry) * cut
            )
    if is_clocked(goal) or goal.kind == LEVEL:
        return
    part = counted_part(state.scales[0], len(scores))
    for i in range(len(scores)):
        cut = scores[i] - part * work.counted[i] if goal.merits == SCORE else 1 - part
        for entry in _entries(request, f, i):
            account = visits[work.entries[entry]].account
            _add(state, account, CUT_MERIT, _weight(request, entry) * cut)


@step
def _add(state: State, row: int, column: int, value: float) -> None:
    state.own[row, column] += value
    state.pooled[row, column] += value
    if state.discount < 1:
        state.recent[row, column] += value


@step
def _begin_bounds(state: State, goal: Record, account: int) -> None:
    """Note how much was served before this request, which has the account's first candidate."""
    if is_clocked(goal) and goal.kind == BOUNDS:
        row, column = (SLOTS, EXPOSURE) if goal.merits == TOTAL else (STREAM, REQUESTS)
        state.pooled[account, EARLY] = state.pooled[row, column]
        if state.discount < 1:
            state.recent[account, EARLY] = state.recent[row, column] * state.discount


@step
def _top(request: Request) -> float:
    """The best slot's weight."""
    top = 0.0
    for weight in request.slots:
        top = max(top, weight)
    return top


@step
def _shrink(goal: Record, kept: float) -> None:
    """Its accounts follow when they are next visited."""
    goal.requests *= kept
    goal.exposure *= kept
    goal.gain *= kept
    goal.merit *= kept
    goal.others_requests *= kept
    goal.others_exposure *= kept
    goal.faded += math.log(max(kept, 1e-300))


@step
def _begin(visit: Record, account: int) -> None:
    visit.account = account
    visit.gain = visit.merit = visit.exposure = 0.0


@step
def _of_goal(work: Work, f: int) -> tuple[Array, Array]:
    start, stop = work.starts[f], work.starts[f + 1]
    return work.accounts[start:stop], work.visits[start:stop]


@step
def _entries(request: Request, f: int, item: int) -> range:
    row = f * len(request.scores) + item
    if len(request.first):
        return range(np.uint64(request.first[row]), np.uint64(request.first[row + 1]))
    return range(np.uint64(row), np.uint64(row + 1))


@step
def _weight(request: Request, entry: int) -> float:
    return request.weight[entry] if len(request.first) else 1.0


@step
def _is_outside(request: Request, work: Work, f: int, item: int) -> bool:
    """Whether goal f compares groups, and the item is in none of those that have a measure."""
    for entry in _entries(request, f, item):
        if work.entries[entry] and work.accounts[work.starts[f] + work.entries[entry]].merit > 0:
            return False
    return work.goals[f].kind != BOUNDS
