"""One goal in one request: find its accounts, charge their prices, and enter their gains."""

import math

import numpy as np

from fairlp._kernels.jit import step
from fairlp._kernels.kinds import BOUNDS, COUNT, SCORE
from fairlp._kernels.online.prices import accrue, fade, learn, most_pressure, steer
from fairlp._kernels.online.scales import counted_part
from fairlp._kernels.online.state import HEAD, Array, Record, Request, State, Work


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
    for j in range(count):
        accounts[j] = state.accounts[visits[j].account]
        fade(goal, accounts[j])
        if j:
            accrue(goal, work.scales[0], accounts[j], visits[j])


@step
def charge(request: Request, work: Work, f: int) -> None:
    """Take goal f's prices from the keys."""
    goal, scales, (accounts, visits) = work.goals[f], work.scales[0], _of_goal(work, f)
    top = 0.0
    for weight in request.slots:
        top = max(top, weight)
    steer(goal, scales, top, most_pressure(scales, work.goals[f:]), accounts, visits)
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
    for j in range(len(ranking)):
        exposure = work.exposure[j]
        gain = exposure * work.counted[ranking[j]] if goal.gains == SCORE else exposure
        goal.exposure += exposure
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
    most = most_pressure(scales, work.goals[f:])
    kept = state.discount * learn(goal, scales, most, accounts, visits)
    for j in range(len(visits)):
        account, visit = accounts[j], visits[j]
        age = scales.requests - account.dated
        add_totals(state, visit.account, age, (visit.gain, visit.merit, visit.exposure))
        account.seen = account.dated = scales.requests
        state.accounts[visit.account] = account
    goal.requests += 1
    if kept < 1:
        _shrink(goal, kept)
    state.goals[f] = goal


@step
def add_totals(state: State, row: int, age: float, values: tuple[float, float, float]) -> None:
    """Add to a row of the totals, which was last up to date `age` requests ago."""
    kept = math.exp(age * math.log(state.discount)) if state.discount < 1 else 0.0
    for column in range(3):
        state.own[row, column] += values[column]
        state.pooled[row, column] += values[column]
        if state.discount < 1:
            state.recent[row, column] = kept * state.recent[row, column] + values[column]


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
