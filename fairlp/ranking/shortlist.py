"""The few candidates of a list that can be in its best ranking at any prices.

Candidates of one item class and one rule code differ in nothing but their scores. With the rest of
a ranking fixed, what one of them earns is linear in its score, so only the k best and the k worst
can be chosen. They form a *run*, by falling score, and a list's runs form its *shortlist*. The
worst matter only under a cascade, and where a price on clicks can outweigh utility.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import (
    Array,
    apart,
    inline,
    kernel,
    routine,
    segment,
    segment_range,
    signed,
    step,
    unsigned,
)
from fairlp.hashing import KEY, VALUE, find_entry, hash_list, new_hash_table, splitmix64, uniform
from fairlp.ranking.ranker import Ranker, new_ranker
from fairlp.ranking.rules.greedy import ALL_QUEUES, greedy_pass, has_nested_caps
from fairlp.ranking.rules.table import RuleTables, table_of
from fairlp.ranking.selection import top_k_has_tie
from fairlp.ranking.ties import CLASS_BITS, class_and_code, find_ties, longest_list


class Shortlist(NamedTuple):
    """One shortlist. Run r has the indices from ``edges[r]`` up to ``edges[r + 1]``."""

    item_class: Array  # int32, one a run
    edges: Array  # int32, from 0
    scores: Array  # one an index, like the next two
    items: Array  # int32: positions in the list
    codes: Array  # int32: rule codes, or empty without rules


class RunSorter(NamedTuple):
    """The workspace in which a list's candidates are sorted into runs, by a counting sort."""

    table: Array  # a hash table from a class and code to its count of candidates
    shuffled: bool  # whether a hash of each list orders its runs
    entry: Array  # each candidate's row in the table
    used: Array  # the rows that are in use
    edges: Array  # where each run begins in the next two
    scores: Array
    items: Array
    reals: Array  # two spare rows, like the next
    integers: Array


@routine
def new_run_sorter(longest: int, max_runs: int, shuffled: bool) -> RunSorter:
    """For lists of up to `longest` candidates."""
    small = np.empty((4, longest + 1), np.int32)
    reals, integers = np.empty((3, longest + 1)), np.empty((2, longest + 1), np.int64)
    table = new_hash_table(max_runs)
    return RunSorter(
        table, shuffled, small[0], small[1], small[2], reals[2], small[3], reals, integers
    )


@routine
def new_shortlist(size: int, has_rules: bool) -> Shortlist:
    """Arrays in which `select_shortlist` can write up to `size` candidates."""
    small = np.empty((4, size + 1), np.int32)
    return Shortlist(small[0], small[1], np.empty(size), small[2], small[3, : size * has_rules])


@step
def trim_shortlist(out: Shortlist, runs: int) -> Shortlist:
    """The part of `out` that `select_shortlist` wrote."""
    n = out.edges[runs]
    return Shortlist(
        out.item_class[:runs],
        out.edges[: runs + 1],
        out.scores[:n],
        out.items[:n],
        out.codes[:n],
    )


@apart
def select_shortlist(
    sorter: RunSorter,
    scores: Array,
    classes: Array,
    codes: Array,
    k: int,
    worst: bool,
    out: Shortlist,
    blocks: Array,
) -> int:
    """Write one list's shortlist in `out`, and return the number of its runs.

    Each run keeps its k best candidates, and its k `worst` too. `blocks` holds zeros, and gets the
    ties of the candidates that are kept, whatever their rule codes.
    """
    runs = _sort_into_runs(sorter, scores, classes, codes, out.item_class)
    out.edges[0], tied = 0, False
    for r in range(runs):
        kept = min(run_size(sorter, r), 2 * k if worst else k)
        tied |= _select_ends(sorter, sorter.scores[segment(sorter.edges, r)], k, kept)
        _keep(sorter, r, sorter.integers[0, :kept], codes, out)
    if tied or len(codes):  # Under rules, a tie may span several runs.
        find_ties(scores, classes, codes[:0], out.items[: out.edges[runs]], blocks)
    return runs


@apart
def select_ruled_shortlist(
    sorter: RunSorter,
    ranker: Ranker,
    at: int,
    scores: Array,
    classes: Array,
    codes: Array,
    k: int,
    worst: bool,
    out: Shortlist,
    blocks: Array,
) -> int:
    """As `select_shortlist` for list `at`, but shorter if its rules are nested caps.

    An item class keeps its order at any price. So in a matroid, a candidate that the greedy pass
    over its own class bars is never needed, and a class has one run, whatever the rule codes.
    """
    if worst or not has_nested_caps(ranker, at):
        return select_shortlist(sorter, scores, classes, codes, k, worst, out, blocks)
    runs = _sort_into_runs(sorter, scores, classes, codes[:0], out.item_class)
    out.edges[0], order, table = 0, sorter.integers[0], table_of(ranker.rules, at)
    for r in range(runs):
        run = segment(sorter.edges, r)
        for i, item in enumerate(sorter.items[run]):
            sorter.entry[i] = codes[unsigned(item)]
        order[0] = 0  # No run may be empty, so it keeps one candidate even if that is barred.
        kept = greedy_pass(
            ranker, table, sorter.scores[run], sorter.entry, ALL_QUEUES, 0, order[:k]
        )
        _keep(sorter, r, order[: max(kept, 1)], codes, out)
    find_ties(scores, classes, codes[:0], out.items[: out.edges[runs]], blocks)
    return runs


@step
def _keep(sorter: RunSorter, r: int, order: Array, codes: Array, out: Shortlist) -> None:
    """Write the candidates of run r that are in `order` as that run of the shortlist."""
    out.edges[r + 1] = out.edges[r] + len(order)
    for j in range(len(order)):
        source, index = unsigned(sorter.edges[r] + order[j]), unsigned(out.edges[r] + j)
        out.scores[index], out.items[index] = sorter.scores[source], sorter.items[source]
        if len(codes):
            out.codes[index] = codes[unsigned(sorter.items[source])]


@step
def _sort_into_runs(
    sorter: RunSorter, scores: Array, classes: Array, codes: Array, run_classes: Array
) -> int:
    """Sort the candidates into the `sorter`, write each run's class, and count the runs."""
    table, runs = sorter.table, 0
    for i in range(len(scores)):
        key = class_and_code(classes, codes, i)
        row = sorter.entry[i] = unsigned(find_entry(table, key))
        if not table[row, VALUE]:
            table[row, KEY], sorter.used[runs] = key, row
            runs += 1
        table[row, VALUE] += 1
    # Each count becomes the position of its run's next candidate.
    sorter.edges[0] = 0
    for r, chosen in enumerate(_order_runs(sorter, scores, runs)):
        row = sorter.used[chosen]
        run_classes[r] = table[row, KEY] % (1 << CLASS_BITS)
        sorter.edges[r + 1] = sorter.edges[r] + table[row, VALUE]
        table[row, VALUE] = sorter.edges[r]
    for i in range(len(scores)):
        row = unsigned(sorter.entry[i])
        at = unsigned(table[row, VALUE])
        sorter.scores[at], sorter.items[at], table[row, VALUE] = scores[i], i, at + 1
    for row in sorter.used[:runs]:
        table[row, VALUE] = 0
    return runs


@inline
def _order_runs(sorter: RunSorter, scores: Array, runs: int) -> Array:
    """Order the rows in use by rising key, or by a hash. The candidates' order leaves no trace.

    The first run wins ties of priced scores. A pooled solver shuffles the runs, so that this is not
    the same group in every list.
    """
    table, keys, order = sorter.table, sorter.reals[0, :runs], sorter.integers[0, :runs]
    for r in range(runs):
        keys[r] = -table[sorter.used[r], KEY]
    _select(sorter, keys, order)
    if sorter.shuffled:
        # The hash sees only the order of the keys, as their values differ from part to part.
        state = hash_list(scores)
        for r in order:
            state = splitmix64(state ^ np.uint64(table[sorter.used[r], VALUE]))
        for r in order:
            state = splitmix64(state)
            keys[r] = uniform(state)
        _select(sorter, keys, order)
    return order


@step
def _select_ends(sorter: RunSorter, scores: Array, k: int, kept: int) -> bool:
    """Order all of a run if all are `kept`, or else its k best and then its worst.

    The order is ``sorter.integers[0]``. Returns whether one that is kept equals another of the run.
    """
    n, order = len(scores), sorter.integers[0]
    # One more than is kept shows whether a tie goes on past the cut.
    tied = _select(sorter, scores, order[: n if kept == n else k + 1])
    if k < kept < n:
        # Read backwards, the two selections never pick the same candidate of a tie.
        keys, worst = sorter.reals[0, :n], order[k : kept + 1]
        for i in range(n):
            keys[i] = -scores[n - 1 - i]
        tied |= _select(sorter, keys, worst)
        for j in range((k + 1) // 2):
            worst[j], worst[k - 1 - j] = n - 1 - worst[k - 1 - j], n - 1 - worst[j]
    return tied


@step
def _select(sorter: RunSorter, keys: Array, order: Array) -> bool:
    """Fill `order` with the indices of the greatest `keys`. Returns whether two are equal."""
    return top_k_has_tie(keys, order, sorter.reals[1], sorter.integers[1])


@step
def run_size(sorter: RunSorter, r: int) -> int:
    """After `select_shortlist`: how many candidates run r had before it was cut."""
    return signed(sorter.edges[r + 1] - sorter.edges[r])


@step
def score_sum(sorter: RunSorter, r: int) -> float:
    """After `select_shortlist`: the sum of run r's scores before it was cut.

    Knuth's two-sum carries each rounding error, so the order of the candidates leaves no trace.
    """
    total = carry = 0.0
    for score in sorter.scores[segment(sorter.edges, r)]:
        added = (total + score) - total
        carry += (total - ((total + score) - added)) + (score - added)
        total += score
    return total + carry


@step
def score_origin(shortlist: Shortlist) -> float:
    """The point of the scores' range nearest to 0. Counting from it loses the fewest digits."""
    low, high = np.inf, -np.inf
    for r in range(len(shortlist.item_class)):
        high = max(high, shortlist.scores[unsigned(shortlist.edges[r])])
        low = min(low, shortlist.scores[unsigned(shortlist.edges[r + 1] - 1)])
    return min(max(0.0, low), high)


@apart
def classes_tie(sorter: RunSorter, shortlist: Shortlist, shown: Array) -> int:
    """1 if a candidate that is flagged in `shown` has the score of one of another class, else 0."""
    scores, classes = shortlist.scores, sorter.items
    for r in range(len(shortlist.item_class)):
        for index in segment_range(shortlist.edges, r):
            classes[index] = shortlist.item_class[r]
    order = sorter.integers[0, : len(scores)]
    _select(sorter, scores, order)
    any_shown = mixed = False
    for j in range(1, len(order)):
        one, other = order[j - 1], order[j]
        equal = scores[one] == scores[other]
        mixed = equal and (mixed or classes[one] != classes[other])
        any_shown = equal and (any_shown or shown[one] + shown[other] > 0)
        if mixed and any_shown:
            return 1
    return 0


class Shortlists(NamedTuple):
    """Every list's `Shortlist`, end to end, and then unused room."""

    first: Array  # int64 (lists + 1,): where each list's runs begin
    base: Array  # int64 (lists + 1,): where its candidates begin
    item_class: Array
    edges: Array
    scores: Array
    items: Array
    codes: Array


@inline
def shortlist_of(shortlists: Shortlists, at: int) -> Shortlist:
    """The shortlist of list `at`."""
    first, last = shortlists.first[at], shortlists.first[at + 1]
    own = segment(shortlists.base, at)
    return Shortlist(
        shortlists.item_class[first:last],
        shortlists.edges[first + at : last + at + 1],
        shortlists.scores[own],
        shortlists.items[own],
        shortlists.codes[own],
    )


@kernel
def build_shortlists(
    scores: Array,
    starts: Array,
    classes: Array,
    class_count: int,
    rules: RuleTables,
    k: int,
    worst: bool,
    blocks: Array,
) -> tuple[Array, ...]:
    """`select_ruled_shortlist` for every list. Returns the fields of their `Shortlists`."""
    lists, longest, codes = len(starts) - 1, longest_list(starts), rules.codes
    max_runs = longest if len(codes) else min(longest, class_count)
    runs = min(len(scores), lists * max_runs)
    size = min(len(scores), runs * (2 * k if worst else k))
    first, base = np.zeros(lists + 1, np.int64), np.zeros(lists + 1, np.int64)
    out = Shortlists(
        first, base, np.empty(runs, np.int32), np.empty(runs + lists, np.int32), np.empty(size),
        np.empty(size, np.int32), np.empty(size if len(codes) else 0, np.int32),
    )  # fmt: skip
    sorter = new_run_sorter(longest, max_runs, True)
    ranker = new_ranker(scores[:0], scores[:0], 0.0, 0.0, longest, rules)  # No slot plays a part.
    for at in range(lists):
        own = segment(starts, at)
        first[at + 1], base[at + 1] = runs, size  # Each list may use all the room that is left.
        shortlist = shortlist_of(out, at)
        count = select_ruled_shortlist(
            sorter, ranker, at, scores[own], classes[own], codes[own], k, worst, shortlist,
            blocks[own],
        )  # fmt: skip
        first[at + 1], base[at + 1] = first[at] + count, base[at] + shortlist.edges[count]
    return out[:]
