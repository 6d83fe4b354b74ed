"""Cutting one list down to its runs."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, apart, routine, signed, step, unsigned
from fairlp.hashing import splitmix64, uniform
from fairlp.ranking.selection import top_k

GOLDEN = 0x61C8864680B583EB  # the top bits of its multiples spread evenly over a hash table
CELL_BITS = 31  # a run's key is its rule code, and then its cell in this many bits


class Shortlist(NamedTuple):
    """One shortlist. Run r is the places from ``edges[r]`` to ``edges[r + 1]``."""

    item_class: Array  # int32, one a run
    edges: Array  # int32, from 0
    scores: Array  # one a place, like the next two
    items: Array  # int32: positions in the list
    codes: Array  # int32: rule codes, or empty without rules


class RunSorter(NamedTuple):
    """Room in which to sort a list's candidates by run."""

    table: Array  # a hash table of keys, or -1
    size: Array  # for each of its entries: how many candidates, and later where the next goes
    shift: int
    shuffled: bool  # whether each list's own hash orders its runs
    entry: Array  # each candidate's
    found: Array  # the entries in use
    ends: Array  # run r's candidates end here in the next two
    scores: Array
    items: Array
    reals: Array  # scratch for `top`
    integers: Array


@routine
def new_run_sorter(longest: int, most: int, shuffled: bool) -> RunSorter:
    """For lists of up to `longest` candidates, in up to `most` runs."""
    bits = 1
    while 1 << bits < 2 * most:
        bits += 1
    table, small = np.zeros((2, 1 << bits), np.int64), np.empty((4, longest + 1), np.int32)
    reals, integers = np.empty((3, longest + 1)), np.empty((2, longest + 1), np.int64)
    for entry in range(1 << bits):
        table[0, entry] = -1
    return RunSorter(
        table[0], table[1], 64 - bits, shuffled, small[0], small[1], small[2], reals[2], small[3],
        reals, integers,
    )  # fmt: skip


@routine
def new_shortlist(places: int, ruled: bool) -> Shortlist:
    """Room for `cut` to write in."""
    small = np.empty((4, places + 1), np.int32)
    return Shortlist(small[0], small[1], np.empty(places), small[2], small[3, : places * ruled])


@step
def trim_shortlist(runs: Shortlist, count: int) -> Shortlist:
    """The `count` runs that `cut` wrote."""
    n = runs.edges[count]
    return Shortlist(
        runs.item_class[:count],
        runs.edges[: count + 1],
        runs.scores[:n],
        runs.items[:n],
        runs.codes[:n],
    )


@step
def longest_list(starts: Array) -> int:
    longest = 0
    for at in range(len(starts) - 1):
        longest = max(longest, starts[at + 1] - starts[at])
    return longest


@step
def select_shortlist(
    sorter: RunSorter,
    scores: Array,
    classes: Array,
    codes: Array,
    k: int,
    worst: bool,
    shortlist: Shortlist,
    blocks: Array,
) -> int:
    """Write one list's `shortlist` and the `blocks` of its ties. Returns the number of runs."""
    count = group(sorter, scores, classes, codes, shortlist)
    cut(sorter, count, codes, k, worst, shortlist, blocks)
    return count


@apart
def group(sorter: RunSorter, scores: Array, cells: Array, codes: Array, runs: Shortlist) -> int:
    """Sort a list's candidates by run, write each run's cell, and count the runs.

    Their order follows from their keys, so that the order of the candidates leaves no trace.
    """
    count = _enter(sorter, cells, codes)
    keys, order = sorter.scores[:count], sorter.integers[0, :count]
    for r in range(count):
        keys[r] = -sorter.table[sorter.found[r]]
    top_k(keys, order, sorter.reals[1], sorter.integers[1])
    if sorter.shuffled:
        _shuffle(sorter, scores, order)
    end = 0
    for r in range(count):
        entry = sorter.found[order[r]]
        runs.item_class[r] = sorter.table[entry] & (1 << CELL_BITS) - 1
        sorter.size[entry], end = end, end + sorter.size[entry]
        sorter.ends[r] = end
    for i in range(len(scores)):
        own = unsigned(sorter.entry[i])
        place = unsigned(sorter.size[own])
        sorter.scores[place], sorter.items[place], sorter.size[own] = scores[i], i, place + 1
    for entry in sorter.found[:count]:
        sorter.table[entry], sorter.size[entry] = -1, 0
    return count


@step
def _shuffle(sorter: RunSorter, scores: Array, order: Array) -> None:
    """The first run wins ties of priced scores, so it must not be the same group in every list."""
    luck = np.uint64(0)
    for score in scores:
        bits = np.float64(score).view(np.uint64)
        luck = np.add(luck, bits ^ bits >> np.uint64(29))
    for r in order:
        luck = splitmix64(luck ^ np.uint64(sorter.size[sorter.found[r]]))
    for r in range(1, len(order)):
        luck = splitmix64(luck)
        other = int(uniform(luck) * (r + 1))
        order[r], order[other] = order[other], order[r]


@step
def _enter(sorter: RunSorter, cells: Array, codes: Array) -> int:
    table, last, count = sorter.table, len(sorter.table) - 1, 0
    for i in range(len(cells)):
        key = signed(cells[i]) | (signed(codes[i]) << CELL_BITS if len(codes) else 0)
        entry = unsigned(key * GOLDEN >> sorter.shift & last)
        while table[entry] != key:
            if table[entry] < 0:
                table[entry], sorter.found[count] = key, entry
                count += 1
            else:
                entry = unsigned(entry + 1 & last)
        sorter.entry[i] = entry
        sorter.size[entry] += 1
    return count


@apart
def cut(
    sorter: RunSorter, count: int, codes: Array, k: int, worst: bool, runs: Shortlist, blocks: Array
) -> int:
    """After `group`: keep each run's k best candidates, and its k `worst` too. Count the places.

    `blocks` holds zeros, and gets the numbers of the ties that are kept, as in a `Mixture`.
    """
    begin = runs.edges[0] = 0
    for r in range(count):
        scores, items = sorter.scores[begin : sorter.ends[r]], sorter.items[begin : sorter.ends[r]]
        head, kept = signed(runs.edges[r]), min(len(scores), k * (1 + worst))
        order = sorter.integers[0, :kept]
        _choose(sorter, scores, order, k)
        tied = False
        for j in range(kept):
            place, own = unsigned(head + j), unsigned(order[j])
            runs.scores[place], runs.items[place] = scores[own], items[own]
            tied |= (j > 0) & (scores[own] == runs.scores[place - (j > 0)])
        for place in range(head, head + kept * (len(codes) > 0)):
            runs.codes[place] = codes[runs.items[place]]
        for place in range(head + 1, head + kept * tied):
            if runs.scores[place] == runs.scores[place - 1]:
                number = blocks[runs.items[place - 1]] or place
                blocks[runs.items[place - 1]] = blocks[runs.items[place]] = number
        # Candidates were dropped from just after the k-th best, so only its neighbours tie them.
        for place in range(head + k - 1, head + (k + worst) * (kept < len(scores))):
            _tie(scores, items, runs, place, blocks)
        begin, runs.edges[r + 1] = sorter.ends[r], head + kept
    return runs.edges[count]


@step
def _choose(sorter: RunSorter, scores: Array, order: Array, k: int) -> None:
    """Fill `order` with all of `scores` if they fit, else with the k best and then the worst."""
    n = len(scores)
    top_k(scores, order[: n if len(order) == n else k], sorter.reals[1], sorter.integers[1])
    if k < len(order) < n:
        # Read backwards, the two choices never pick the same candidate of a tie.
        keys, last = sorter.reals[0, :n], order[k:]
        for i in range(n):
            keys[i] = -scores[n - 1 - i]
        top_k(keys, last, sorter.reals[1], sorter.integers[1])
        for j in range((k + 1) // 2):
            last[j], last[k - 1 - j] = n - 1 - last[k - 1 - j], n - 1 - last[j]


@step
def _tie(scores: Array, items: Array, runs: Shortlist, place: int, blocks: Array) -> None:
    """Put the candidates that tie with a `place` in its block. Without any, touch no page of it."""
    score, equal = runs.scores[place], 0
    for i in range(len(scores)):
        equal += scores[i] == score
    if equal > 1:
        number = blocks[runs.items[place]] or place + 1
        for i in range(len(scores)):
            if scores[i] == score:
                blocks[items[i]] = number


@step
def score_sum(sorter: RunSorter, r: int) -> float:
    """After `group`: the sum of all of run r's scores.

    Knuth's two-sum carries each rounding error, so the order of the candidates leaves no trace.
    """
    total = carry = 0.0
    for score in sorter.scores[sorter.ends[r] - run_size(sorter, r) : sorter.ends[r]]:
        part = (total + score) - total
        carry += (total - ((total + score) - part)) + (score - part)
        total += score
    return total + carry


@step
def run_size(sorter: RunSorter, r: int) -> int:
    """After `group`: how many candidates run r has in all."""
    return signed(sorter.ends[r]) - (sorter.ends[r - 1] if r else 0)


@apart
def classes_tie(sorter: RunSorter, runs: Shortlist, shown: Array) -> int:
    """1 if a place that is `shown` has the same score as one of another cell, else 0."""
    order = sorter.integers[0, : len(runs.scores)]
    top_k(runs.scores, order, sorter.reals[1], sorter.integers[1])
    r, seen, mixed = 0, False, False
    for j in range(1, len(order)):
        if runs.scores[order[j - 1]] != runs.scores[order[j]]:
            r, seen, mixed = 0, False, False
            continue
        while runs.edges[r + 1] <= order[j - 1]:  # equal scores come by rising place
            r += 1
        cell = runs.item_class[r]
        while runs.edges[r + 1] <= order[j]:
            r += 1
        mixed |= runs.item_class[r] != cell
        seen |= shown[order[j - 1]] + shown[order[j]] > 0
        if seen and mixed:
            return 1
    return 0
