"""Shortlists under nested caps on the whole list.

A cell's candidates keep their order at any price. So one that the caps bar after the better ones
of its own cell is never needed, and a cell has one run of k, whatever their rule codes.
"""

from fairlp._jit import Array, apart, signed, step, unsigned
from fairlp.ranking.rules.greedy import ANY, greedy_pass
from fairlp.ranking.rules.matroid import is_matroid
from fairlp.ranking.shortlist.runs import Runs, Sorter, cut, group
from fairlp.ranking.state import Ranker, law_of

FEW_SLOTS = 128  # finding ties here takes k passes over a list


@step
def shorten(
    sorter: Sorter,
    ranker: Ranker,
    at: int,
    candidates: tuple[Array, Array, Array],
    k: int,
    worst: bool,
    runs: Runs,
    blocks: Array,
) -> int:
    """`group` and `cut` list `at`, given its scores, cells and rule codes. Counts the runs."""
    scores, cells, codes = candidates
    capped = not worst and k <= FEW_SLOTS and is_matroid(ranker, at)
    count = group(sorter, scores, cells, codes[: 0 if capped else len(codes)], runs)
    if capped:
        _cut_capped(sorter, ranker, at, count, codes, k, runs, blocks)
    else:
        cut(sorter, count, codes, k, worst, runs, blocks)
    return count


@apart
def _cut_capped(
    sorter: Sorter,
    ranker: Ranker,
    at: int,
    count: int,
    codes: Array,
    k: int,
    runs: Runs,
    blocks: Array,
) -> int:
    law = law_of(ranker, at)
    begin = runs.edges[0] = 0
    for r in range(count):
        scores, items = sorter.scores[begin : sorter.ends[r]], sorter.items[begin : sorter.ends[r]]
        head, order, own = signed(runs.edges[r]), sorter.integers[0], sorter.entry
        for i in range(len(scores)):
            own[i] = codes[unsigned(items[i])]
        order[0] = 0  # no run is empty, though its one place be barred
        kept = max(greedy_pass(ranker, law, scores, own, ANY, 0, order[: min(k, len(scores))]), 1)
        for j in range(kept):
            place, i = unsigned(head + j), unsigned(order[j])
            runs.scores[place], runs.items[place], runs.codes[place] = scores[i], items[i], own[i]
            if not blocks[items[i]]:
                _tie(scores, own, items, signed(i), head + j + 1, blocks)
        begin, runs.edges[r + 1] = sorter.ends[r], head + kept
    return runs.edges[count]


@step
def _tie(scores: Array, codes: Array, items: Array, one: int, number: int, blocks: Array) -> None:
    """Give this `number` to the candidates that equal `one` in score and code, if any does."""
    score, code, equal = scores[one], codes[one], 0
    for i in range(len(scores)):
        equal += scores[i] == score
    for i in range(len(scores) * (equal > 1)):
        if scores[i] == score and codes[i] == code and i != one:
            blocks[items[i]] = blocks[items[one]] = number
