"""Price the groups of one request, rank it, and enter what was shown."""

from typing import NamedTuple

import numpy as np

from fairlp._kernels.jit import inline, kernel, step
from fairlp._kernels.kinds import SCORE
from fairlp._kernels.luck import advance
from fairlp._kernels.online.scales import clip, follow
from fairlp._kernels.online.state import (
    ACCOUNT,
    RECENT,
    SLOTS,
    STREAM,
    TINY,
    VISIT,
    Array,
    Request,
    State,
    Work,
)
from fairlp._kernels.online.visits import add_totals, charge, enter_goal, visit_accounts
from fairlp._kernels.ranker import Ranker, Rules, best_ranking, new_ranker, slot_exposure


class _Deck(NamedTuple):
    """The candidates in random order, since the ranker gives ties to the first."""

    order: Array
    codes: Array
    scores: Array
    worth: Array
    bonus: Array


class _Size(NamedTuple):
    total: float  # of the scores
    greedy: float  # utility
    last: float  # the least score that the greedy ranking shows
    clipped: int


@kernel
def serve(
    state: State, request: Request, rules: Rules, ranking: Array, choose: bool, record: bool
) -> bool:
    """Fill `ranking` if it is to `choose`, and count it as shown if it is to `record`.

    Returns False, with the state unchanged, if a search under `rules` passed its limit.
    """
    scores, slots = request.scores, request.slots
    ranker = new_ranker(slots, slots, request.stop, len(scores), rules)
    deck, work = _allocate(state, request, rules)
    work.scales[0].requests += 1
    _shuffle(
        deck, scores, rules, np.uint64(state.seed) ^ advance(np.uint64(work.scales[0].requests))
    )
    if not _rank(ranker, deck, work.costs, 0.0, work.greedy):
        return False
    greedy = work.greedy[: len(ranking)]
    slot_exposure(ranker, slots, scores, greedy, work.greedy_exposure)
    size = _size_up(state, scores, greedy, work)
    for f in range(len(work.goals)):
        visit_accounts(state, request, work, f)
        charge(request, work, f)
    # Where a shift of all scores changes nothing, it keeps the digits of small prices.
    if choose and not _rank(ranker, deck, work.costs, 0.0 if request.stop else size.last, ranking):
        return False
    if record:
        slot_exposure(ranker, slots, scores, ranking, work.exposure)
        for f in range(len(work.goals)):
            enter_goal(state, request, work, ranking, f)
        _enter_stream(state, scores, ranking, work, size)
    return True


@inline
def _allocate(state: State, request: Request, rules: Rules) -> tuple[_Deck, Work]:
    n, goals, entries = len(request.scores), len(state.goals), len(request.account)
    visits = min(entries + goals, len(state.accounts))
    reals, by_slot = np.zeros((5, n)), np.zeros((2, len(request.slots)))
    codes = np.empty(len(rules.codes), np.int32)
    return _Deck(np.zeros(n, np.int64), codes, reals[0], reals[1], reals[2]), Work(
        goals=state.goals.copy(),
        scales=state.scales.copy(),
        accounts=np.empty(visits, ACCOUNT),
        visits=np.empty(visits, VISIT),
        starts=np.zeros(goals + 1, np.int64),
        entries=np.empty(entries, np.int32),
        counted=reals[3],
        costs=reals[4],
        greedy=np.empty(request.filled, np.int64),
        greedy_exposure=by_slot[0],
        exposure=by_slot[1],
    )


@step
def _shuffle(deck: _Deck, scores: Array, rules: Rules, luck: np.uint64) -> None:
    order, half = deck.order, np.uint64(32)
    for i in range(len(order)):
        j = (advance(np.add(luck, np.uint64(i))) >> half) * np.uint64(i + 1) >> half
        order[i] = order[j]
        order[j] = i
    for i in range(len(order)):
        deck.scores[i] = scores[np.uint64(order[i])]
    for i in range(len(deck.codes)):
        deck.codes[i] = rules.codes[order[i]]


@step
def _rank(ranker: Ranker, deck: _Deck, costs: Array, origin: float, ranking: Array) -> bool:
    """The best ranking by score less cost."""
    for i in range(len(costs)):
        deck.worth[i] = deck.scores[i] - origin - costs[np.uint64(deck.order[i])]
    found = best_ranking(ranker, 0, deck.worth, deck.bonus, deck.scores, deck.codes, ranking)
    for j in range(len(ranking)):
        ranking[j] = deck.order[ranking[j]]
    return found


@step
def _size_up(state: State, scores: Array, greedy: Array, work: Work) -> _Size:
    """Follow the scales of the scores, and clip them."""
    utility = exposure = total = 0.0
    top, last, lowest = -np.inf, np.inf, np.inf
    for j in range(len(greedy)):
        utility += scores[greedy[j]] * work.greedy_exposure[j]
        exposure += work.greedy_exposure[j]
        top, last = max(top, scores[greedy[j]]), min(last, scores[greedy[j]])
    below, level = -np.inf, 0
    for score in scores:
        total += score
        lowest = score if score < lowest else lowest
        under = score if score < last else -np.inf
        below = under if under > below else below
        level += score >= last
    following = last if level > len(greedy) or below == -np.inf else below
    gains = merits = False
    for f in range(len(work.goals)):
        gains, merits = (
            gains or work.goals[f].gains == SCORE,
            merits or work.goals[f].merits == SCORE,
        )
    scales, clipped = work.scales[0], 0
    if exposure > 0:  # holding a group's clicks back may take a price above its scores
        follow(
            scales, top - following, utility / exposure, top if gains else top - lowest, exposure
        )
    if gains or merits:
        sizes, size = (state.sizes[1], utility) if gains else (state.sizes[0], total)
        clipped = clip(scales, sizes, size, scores, work.counted)
    return _Size(total, utility, last if len(greedy) else 0.0, clipped)


@step
def _enter_stream(state: State, scores: Array, ranking: Array, work: Work, size: _Size) -> None:
    scales, utility, exposure = work.scales[0], 0.0, 0.0
    for j in range(len(ranking)):
        utility += scores[ranking[j]] * work.exposure[j]
        exposure += work.exposure[j]
    add_totals(state, STREAM, 1.0, (1.0, utility, size.greedy))
    add_totals(state, SLOTS, 1.0, (float(size.clipped), 0.0, exposure))
    if min(size.total, size.greedy) > TINY:
        at = int(scales.sized) % RECENT
        state.sizes[0, at], state.sizes[1, at] = size.total, size.greedy
        scales.sized += 1
    state.scales[0] = scales
