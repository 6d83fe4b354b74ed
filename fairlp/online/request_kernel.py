"""Price the groups of one request, rank it, and enter what was shown."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, inline, kernel, step, unsigned
from fairlp.hashing import splitmix64
from fairlp.model import COUNT, SCORE
from fairlp.online.lookup import fingerprint
from fairlp.online.scales import clip, counted_part, follow, follow_delay, follow_length
from fairlp.online.state import ACCOUNT, RECENT, SLOTS, STREAM, TINY, VISIT, Request, State, Work
from fairlp.online.visits import add_totals, charge, enter_cuts, enter_goal, visit_accounts
from fairlp.ranking import Ranker, RuleTables, best_ranking, new_ranker, slot_exposure


class _Deck(NamedTuple):
    """The candidates in random order, since the ranker gives ties to the first."""

    luck: np.uint64
    order: Array  # begins with -1 until it is shuffled
    codes: Array
    scores: Array
    keys: Array
    zeros: Array


class _Size(NamedTuple):
    total: float  # of the scores
    greedy: float  # utility
    last: float  # the least score that the greedy ranking shows
    clipped: int


@kernel
def serve(
    held: tuple, asked: tuple, laws: tuple, ranking: Array, choose: bool, record: bool
) -> int:
    """Fill `ranking` if it is to `choose`, and count it as shown if it is to `record`.

    The first arguments are the fields of a `State`, a `Request` and `RuleTables`: numba takes plain
    tuples in half the time. Returns the `fingerprint` of the scores, and of the accounts if it
    records. Or, with the state unchanged, it returns -1 if no ranking of that length obeys the
    rules.
    """
    state, request = State(*held), Request(*asked)
    scores, slots = request.scores, request.slots
    ranker = new_ranker(slots, slots, request.stop, len(scores), RuleTables(*laws))
    deck, work = _allocate(state, request, len(ranker.rules.codes))
    work.scales[0].requests += 1
    if not _rank(ranker, deck, scores, scores, work.greedy):
        return -1
    greedy = work.greedy[: len(ranking)]
    slot_exposure(ranker, slots, scores, greedy, work.greedy_exposure)
    size = _size_up(state, scores, greedy, work)
    # Where a shift of all scores changes nothing, it keeps the digits of small prices.
    origin = 0.0 if request.stop else size.last
    for i in range(len(scores)):
        work.keys[i] = scores[i] - origin
    for f in range(len(work.goals)):
        visit_accounts(state, request, work, f)
        charge(request, work, f)
    if choose and not _rank(ranker, deck, scores, work.keys, ranking):
        return -1
    if record:
        slot_exposure(ranker, slots, scores, ranking, work.exposure)
        for f in range(len(work.goals)):
            enter_goal(state, request, work, ranking, f)
            if size.clipped:
                enter_cuts(state, request, work, ranking, f)
        follow_delay(work.scales[0], request.delay)
        _enter_stream(state, scores, ranking, work, size)
    return fingerprint(scores, request.account[: len(request.account) if record else 0])


@inline
def _allocate(state: State, request: Request, codes: int) -> tuple[_Deck, Work]:
    n, goals, entries = len(request.scores), len(state.goals), len(request.account)
    visits = min(entries + goals, len(state.accounts))
    reals, by_slot = np.empty((5, n)), np.empty((2, len(request.slots)))
    longs, shorts = np.empty(2 * n + goals + 1, np.int64), np.empty(entries + codes, np.int32)
    longs[0], longs[2 * n] = -1, 0
    for i in range(n):
        reals[2, i] = 0.0
    luck = np.uint64(state.seed) ^ splitmix64(np.uint64(state.scales[0].requests))
    return _Deck(luck, longs[:n], shorts[entries:], reals[0], reals[1], reals[2]), Work(
        goals=state.goals.copy(),
        scales=state.scales.copy(),
        accounts=np.empty(visits, ACCOUNT),
        visits=np.empty(visits, VISIT),
        starts=longs[2 * n :],
        entries=shorts[:entries],
        counted=reals[3],
        keys=reals[4],
        greedy=longs[n : n + request.filled],
        greedy_exposure=by_slot[0],
        exposure=by_slot[1],
    )


@step
def _rank(ranker: Ranker, deck: _Deck, scores: Array, keys: Array, ranking: Array) -> bool:
    """The best ranking by `keys`. A sort that meets no tie needs no shuffle."""
    if deck.order[0] < 0:
        if ranker.by_one_key and ranker.falling:
            best_ranking(ranker, 0, keys, deck.zeros, scores, deck.codes, ranking)
            if not _has_tie(keys, ranking):
                return True
        _shuffle(deck, scores, ranker.rules.codes)
    for i in range(len(keys)):
        deck.keys[i] = keys[unsigned(deck.order[i])]
    found = best_ranking(ranker, 0, deck.keys, deck.zeros, deck.scores, deck.codes, ranking)
    for j in range(len(ranking)):
        ranking[j] = deck.order[ranking[j]]
    return found


@step
def _has_tie(keys: Array, ranking: Array) -> bool:
    last, ties = keys[ranking[-1]], -1
    for i in range(len(keys)):
        ties += keys[i] == last
    for j in range(1, len(ranking)):
        ties += keys[ranking[j - 1]] == keys[ranking[j]]
    return ties > 0


@step
def _shuffle(deck: _Deck, scores: Array, codes: Array) -> None:
    order, half = deck.order, np.uint64(32)
    for i in range(len(order)):
        j = (splitmix64(np.add(deck.luck, np.uint64(i))) >> half) * np.uint64(i + 1) >> half
        order[i] = order[j]
        order[j] = i
    for i in range(len(order)):
        deck.scores[i] = scores[unsigned(order[i])]
    for i in range(len(codes)):
        deck.codes[i] = codes[order[i]]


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
    for i in range(len(scores)):
        score = scores[i]
        total += score
        lowest = score if score < lowest else lowest
        under = score if score < last else -np.inf
        below = under if under > below else below
        level += score >= last
    following = last if level > len(greedy) or below == -np.inf else below
    gains = merits = counts = False
    for f in range(len(work.goals)):
        gains |= work.goals[f].gains == SCORE
        merits |= work.goals[f].merits == SCORE
        counts |= work.goals[f].merits == COUNT
    scales, clipped = work.scales[0], 0
    if exposure > 0:  # holding a group's clicks back may take a price above its scores
        follow(
            scales, top - following, utility / exposure, top if gains else top - lowest, exposure
        )
    if gains or merits:
        sizes, size = (state.sizes[1], utility) if gains else (state.sizes[0], total)
        clipped = clip(scales, sizes, size, scores, work.counted)
    if (merits or counts) and counted_part(scales, len(scores)) < 1:
        clipped = max(clipped, 1)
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
    state.sizes[2, int(scales.lists) % RECENT] = len(scores)
    follow_length(scales, len(scores))
    state.scales[0] = scales
