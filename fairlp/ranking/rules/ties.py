"""Sharing a tie among candidates that the rules tell apart.

A *tie* is the candidates equal to a shown one in score and cell. Exchanging them changes no total,
but might break a rule, so they cannot simply be shuffled. They stand in a circle instead. At each
*turn* the tie's slots are dealt from one step further round, passing over any that a rule bars.
A member that the circle misses gets a turn of its own, by one exchange or else by a search.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array, apart, kernel, record, routine, signed, step, unsigned
from fairlp.hashing import splitmix64, uniform
from fairlp.ranking.rules.law import BEGIN, BOUND, END, LEAST, MOST, PARENT, PASSED, ROLE, obeys
from fairlp.ranking.rules.substitutes import (
    Tied,
    any_unseen,
    balance,
    block_of,
    mark_seen,
    show_unseen,
)
from fairlp.ranking.selection import top_k
from fairlp.ranking.shortlist.runs import longest_list
from fairlp.ranking.state import RuleTables

TRIES = 64  # of a tie's members, for one slot
FEW_TURNS = 24  # up to so many are worth it for ties of unlike sizes to come out exactly even

# A tie has `length` members from `first` on, such as its `example`; `mixed`, if of several codes.
TIE = record("mixed", "example first length cursor", "")
# What a tie has of one rule code: how many, of which so many are `seen`, and their `block`.
KIND = record("", "length seen block", "")


class Candidates(NamedTuple):
    """Of one list, or of all. With no `cells`, all are in one."""

    scores: Array
    bits: Array  # the scores, read as unsigned integers
    cells: Array
    codes: Array


class Work(NamedTuple):
    """Room for any one of the lists."""

    table: Array  # a hash table of ties, or -1
    ties: Array
    kinds: Array
    counts: Array  # one a row of a law
    tie: Array  # each candidate's, or -1
    block: Array  # each candidate's, as in a `Mixture`
    slot: Array  # each candidate's, or -1
    members: Array  # tie after tie, each in the order of its circle
    unseen: Array  # one a block, or a candidate outside any: whether it has yet to be shown
    dealt: Array  # the rankings of the turns, end to end
    reals: Array  # scratch, like the next
    integers: Array


@kernel
def spread(given: Any, rules: RuleTables, policy: Any) -> Any:
    """The arrays of a `Mixture` in which each ranking of this one takes its turns."""
    every, (starts, first, weights, rankings, blocks) = Candidates(*given), policy
    work, more = _new_work(starts, rules), np.zeros(len(first), np.int64)
    copies, tied = np.ones(len(weights), np.int64), np.zeros(len(first) - 1, np.bool_)
    for at in range(len(first) - 1):
        own = _one(every, starts, at)
        count = _find(own, rankings[first[at] : first[at + 1]], work)
        turns, more[at + 1] = _turns(work.ties[:count]), more[at]
        tied[at] = turns > 1
        for row in range(first[at], first[at + 1]):
            if tied[at]:
                copies[row] = min(turns, math.ceil(_most(own, rankings[row]) * weights[row]) or 1)
            more[at + 1] += copies[row]
    if not tied.any():
        return starts, first, weights, rankings, blocks
    shares, dealt = np.empty(more[-1]), np.empty((more[-1], rankings.shape[1]), np.int32)
    blocks, place = blocks.copy(), 0
    for at in range(len(first) - 1):
        own, law = _one(every, starts, at), rules.table[rules.first[at] : rules.first[at + 1]]
        count = _find(own, rankings[first[at] : first[at + 1]], work) if tied[at] else 0
        if count:
            _arrange(own, count, work)
            for i in range(len(own.scores)):
                blocks[starts[at] + i] = work.block[i]
        for row in range(first[at], first[at + 1]):
            ranking = rankings[row, : filled_slots(rankings[row])]
            _copy(ranking, work.dealt)
            turns = _take_turns(own, law, work, count, len(ranking), copies[row]) if count else 1
            if place + turns > len(shares):
                shares, dealt = _doubled(shares, dealt, place + turns)
            for turn in range(turns):
                for j in range(rankings.shape[1]):
                    shown = j < len(ranking)
                    dealt[place, j] = work.dealt[turn * len(ranking) + j] if shown else -1
                shares[place], place = weights[row] / turns, place + 1
        more[at + 1] = place
    return starts, more, shares[:place], dealt[:place], blocks


@routine
def _doubled(shares: Array, dealt: Array, rows: int) -> tuple[Array, Array]:
    """Copies with room for twice as many `rows`."""
    longer, taller = np.empty(2 * rows), np.empty((2 * rows, dealt.shape[1]), np.int32)
    _copy(shares, longer)
    _copy(dealt.reshape(-1), taller.reshape(-1))
    return longer, taller


@kernel
def exposure(given: Any, rules: RuleTables, starts: Array, best: Array, weights: Array) -> Array:
    """Each candidate's part of `weights` as the rankings in a `Rulebook`'s `best` take turns."""
    every, work, result = Candidates(*given), _new_work(starts, rules), np.zeros(len(best))
    for at in range(len(starts) - 1):
        own, law = _one(every, starts, at), rules.table[rules.first[at] : rules.first[at + 1]]
        n, out = len(own.scores), result[starts[at] : starts[at + 1]]
        ranking = best[starts[at] : starts[at] + min(n, len(weights))]
        ranking = ranking[: filled_slots(ranking)]
        count = _find(own, ranking.reshape(1, -1), work)
        turns, shared = min(_turns(work.ties[:count]), _most(own, ranking)), False
        for tie in work.ties[:count]:
            shared |= tie.length > 1
        if shared:
            _arrange(own, count, work)
        _copy(ranking, work.dealt)
        if turns > 1:
            turns = _take_turns(own, law, work, count, len(ranking), turns)
        for turn in range(turns):
            for j in range(len(ranking)):
                out[work.dealt[turn * len(ranking) + j]] += weights[j] / turns
        if shared:
            even_out(out, work.block[:n], n)
    return result


@routine
def _new_work(starts: Array, rules: RuleTables) -> Work:
    n = longest_list(starts) + 1
    small = np.empty((4, n), np.int32)
    return Work(
        np.empty(16 * n, np.int32), np.empty(n, TIE), np.empty(rules.max_rows + 1, KIND),
        np.empty(rules.max_rows + 1, np.int64), small[0], small[1], small[2], small[3],
        np.empty(n, np.bool_), np.empty(2 * _entries(n), np.int32),
        np.empty((2, n)), np.empty((2, n), np.int64),
    )  # fmt: skip


@routine
def _one(every: Candidates, starts: Array, at: int) -> Candidates:
    own = slice(starts[at], starts[at + 1])
    return Candidates(every.scores[own], every.bits[own], every.cells[own], every.codes[own])


@step
def _most(own: Candidates, ranking: Array) -> int:
    """The most turns that one ranking may take round the circle. As many may be added."""
    return _entries(len(own.scores)) // max(filled_slots(ranking), 1)


@step
def _entries(candidates: int) -> int:
    """The most slots in those turns, so that memory grows in step with the candidates."""
    return 16 * candidates + 1024


@apart
def _find(own: Candidates, rankings: Array, work: Work) -> int:
    """Number the ties of the candidates in `rankings`, and count them."""
    size, count = 16, 0
    while size < 8 * min(len(own.scores), rankings.size):
        size *= 2
    table = work.table[:size]
    for bucket in range(size):
        table[bucket] = -1
    for ranking in rankings:
        for i in ranking[: filled_slots(ranking)]:
            bucket = _bucket(own, table, work.ties, signed(i))
            if table[bucket] < 0:
                tie = work.ties[count]
                table[bucket], tie.example, tie.length, tie.mixed = count, i, 0, False
                count += 1
    for i in range(len(own.scores)):
        work.tie[i] = table[_bucket(own, table, work.ties, i)]
        if work.tie[i] >= 0:
            tie = work.ties[unsigned(work.tie[i])]
            tie.length += 1
            tie.mixed |= own.codes[i] != own.codes[tie.example]
    return count


@step
def _bucket(own: Candidates, table: Array, ties: Array, i: int) -> int:
    """That of candidate i's tie, or else an empty one. The hash ignores the sign, for -0."""
    cell = own.cells[i] if len(own.cells) else 0
    key = np.multiply(own.bits[i] << np.uint64(1) ^ np.uint64(cell), np.uint64(0x9E3779B97F4A7C15))
    bucket = signed((key >> np.uint64(32)) * np.uint64(len(table)) >> np.uint64(32))
    while table[unsigned(bucket)] >= 0:
        other = ties[unsigned(table[bucket])].example
        if own.scores[other] == own.scores[i] and (not len(own.cells) or own.cells[other] == cell):
            break
        bucket = (bucket + 1) & (len(table) - 1)
    return bucket


@step
def _turns(ties: Array) -> int:
    """Enough for the greatest tie to go once round."""
    greatest = common = 1
    for tie in ties:
        if tie.mixed:
            greatest = max(greatest, tie.length)
            common *= tie.length // math.gcd(common, tie.length)
            common *= common <= FEW_TURNS
    return max(greatest, common)


@apart
def _arrange(own: Candidates, count: int, work: Work) -> int:
    """After `_find`: put each tie's members in their circle, and number the blocks."""
    end, luck = 0, np.uint64(0)
    for tie in work.ties[:count]:
        tie.first = tie.cursor = end
        end += tie.length
    for i in range(len(own.scores)):
        work.block[i], luck = 0, splitmix64(luck ^ own.bits[i] ^ np.uint64(own.codes[i]))
        if work.tie[i] >= 0:
            tie = work.ties[work.tie[i]]
            work.members[tie.cursor], tie.cursor = i, tie.cursor + 1
            work.unseen[i] = tie.mixed  # any other tie is one block, which some ranking shows
    for tie in work.ties[:count]:
        if tie.length > 1:
            _circle(own.codes, work.members[tie.first : tie.cursor], luck, work)
    return 0


@step
def _circle(codes: Array, members: Array, luck: np.uint64, work: Work) -> None:
    """Space each code's members evenly, so that a cap seldom bars one.

    Where each code begins is the list's own `luck`, so no position is favoured in every list.
    """
    keys, order = work.reals[0, : len(members)], work.integers[0, : len(members)]
    for i in members:
        kind = work.kinds[codes[i]]
        kind.length, kind.seen, kind.block = 0, 0, i + 1
    for i in members:
        work.kinds[codes[i]].length += 1
    for m, i in enumerate(members):
        kind = work.kinds[codes[i]]
        keys[m] = (kind.seen + uniform(splitmix64(luck ^ np.uint64(codes[i])))) / kind.length
        work.block[i], kind.seen = kind.block * (kind.length > 1), kind.seen + 1
    top_k(keys, order, work.reals[1], work.integers[1])
    for m in range(len(members)):
        order[m] = members[order[m]]
    for m in range(len(members)):
        members[m] = order[m]


@apart
def _take_turns(own: Candidates, law: Array, work: Work, count: int, k: int, turns: int) -> int:
    """Replace the feasible ranking in the first `k` of `dealt` by at least so many `turns` of it.

    It follows `_arrange`, for `count` ties. Returns how many turns it wrote.
    """
    _start_from(work, law, own.codes, work.dealt[:k])
    for turn in range(turns):
        current = work.dealt[turn * k : (turn + 1) * k]
        if turn:
            _copy(work.dealt[(turn - 1) * k : turn * k], current)
        # The first ranking is far off, and may bar what would fit, so it is dealt twice.
        for _ in range(1 if turn else 2):
            for tie in work.ties[:count]:
                tie.cursor = turn * tie.length // turns
            _fill(work, law, own.codes, current)
    return _complete(own, law, work, count, k, turns)


@routine
def _complete(own: Candidates, law: Array, work: Work, count: int, k: int, turns: int) -> int:
    """Mend the circle's `turns` if they missed a member that could be shown, and count them."""
    last, room = work.ties[count - 1], 2 * _entries(len(own.scores)) // k
    members = work.members[: last.first + last.length]
    tied = Tied(law, own.codes, members, work.tie, work.block, work.unseen)
    rankings = work.dealt[: room * k].reshape(room, k)
    total = _add_missed(tied, work, rankings, turns)
    if total > turns and law[0, ROLE] != PASSED and balance(tied, rankings[:turns]):
        for item in members:
            work.unseen[item] = work.ties[work.tie[item]].mixed
        total = _add_missed(tied, work, rankings, turns)
    return total


@routine
def _add_missed(tied: Tied, work: Work, rankings: Array, turns: int) -> int:
    """Add a turn for each member that the first `turns` miss. Returns how many there then are."""
    for turn in range(turns):
        mark_seen(tied, rankings[turn])
    if not any_unseen(tied, tied.members):
        return turns
    _start_from(work, tied.law, tied.codes, rankings[turns - 1])
    for item in tied.members:
        if turns < len(rankings) and work.unseen[block_of(tied, item)]:
            current = rankings[turns]
            _copy(rankings[turns - 1], current)
            for j in range(len(current)):
                fits = work.tie[current[j]] == work.tie[item]
                if fits and _exchange(work, tied.law, tied.codes, current, j, item):
                    mark_seen(tied, current)
                    turns += 1
                    break
    # Nested caps form a matroid, in which one exchange finds every member of a best set.
    return turns if tied.law[0, ROLE] == PASSED else show_unseen(tied, rankings, turns)


@step
def _start_from(work: Work, law: Array, codes: Array, ranking: Array) -> None:
    """Set the `counts` and each candidate's `slot`, which exchanges then keep up to date."""
    obeys(law, codes, ranking, work.counts)
    for i in range(len(codes)):
        work.slot[i] = -1
    for j in range(len(ranking)):
        work.slot[ranking[j]] = j


@step
def _copy(source: Array, target: Array) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@step
def _fill(work: Work, law: Array, codes: Array, ranking: Array) -> None:
    """Give each slot to the first of its tie, from the cursor on, that may have it."""
    for j in range(len(ranking)):
        tie = work.ties[work.tie[ranking[j]]]
        for passed in range(min(tie.length, TRIES) * tie.mixed):
            item = work.members[tie.first + (tie.cursor + passed) % tie.length]
            if not 0 <= work.slot[item] < j and _exchange(work, law, codes, ranking, j, item):
                # One that was barred from this slot is still first in line for the next.
                tie.cursor += max(passed - TRIES // 2, int(passed == 0))
                break


@step
def _exchange(work: Work, law: Array, codes: Array, ranking: Array, j: int, item: int) -> bool:
    """Let `item` change places with the one in slot j, unless that breaks a rule."""
    old, other = ranking[j], signed(work.slot[item])
    if codes[old] != codes[item]:
        _move(law, codes[old], j, other, work.counts)
        kept = _move(law, codes[item], other, j, work.counts)
        if not (kept and _move(law, codes[old], j, j, work.counts)):
            _move(law, codes[old], other, j, work.counts)
            _move(law, codes[item], j, other, work.counts)
            return False
    if other >= 0:
        ranking[other] = old
    ranking[j], work.slot[old], work.slot[item] = item, other, j
    return True


@step
def _move(law: Array, code: int, source: int, slot: int, counts: Array) -> bool:
    """Move a candidate from a slot, or -1, to another. Says whether its bounds then hold."""
    link, kept = unsigned(code), True
    while link:
        row = unsigned(law[link, BOUND])
        begin, end = law[row, BEGIN], law[row, END]
        counts[row] += int(begin <= slot < end) - int(begin <= source < end)
        kept &= law[row, LEAST] <= counts[row] <= law[row, MOST]
        link = unsigned(law[link, PARENT])
    return kept


@routine
def even_out(e: Array, block: Array, last: int) -> None:
    """Give the members of each block, up to number `last`, their mean exposure."""
    total, size = np.zeros(last + 1), np.zeros(last + 1)
    for i in range(len(e)):
        if 0 < block[i] <= last:
            total[block[i]] += e[i]
            size[block[i]] += 1
    for i in range(len(e)):
        if 0 < block[i] <= last:
            e[i] = total[block[i]] / size[block[i]]


@step
def filled_slots(ranking: Array) -> int:
    filled = len(ranking)
    while filled and ranking[filled - 1] < 0:
        filled -= 1
    return filled
