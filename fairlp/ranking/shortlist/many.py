"""The shortlists of many lists, kept for a solver that returns to them."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, inline, kernel, step
from fairlp.ranking.shortlist.capped import shorten
from fairlp.ranking.shortlist.runs import Runs, Sorter, longest_list, new_sorter
from fairlp.ranking.state import Ranker, Rules, new_ranker


class Shortlists(NamedTuple):
    """Every list's `Runs`, end to end; `runs_of` picks one out."""

    first: Array  # int64 (lists + 1,): where each list's runs begin
    base: Array  # int64 (lists + 1,): where its places begin
    cell: Array
    edges: Array
    scores: Array
    items: Array
    codes: Array


@inline
def runs_of(shortlists: Shortlists, at: int) -> Runs:
    """The runs of list `at`."""
    first, last = shortlists.first[at], shortlists.first[at + 1]
    begin, end = shortlists.base[at], shortlists.base[at + 1]
    return Runs(
        shortlists.cell[first:last],
        shortlists.edges[first + at : last + at + 1],
        shortlists.scores[begin:end],
        shortlists.items[begin:end],
        shortlists.codes[begin:end],
    )


@kernel
def build(
    scores: Array,
    starts: Array,
    cells: Array,
    count: int,
    rules: Rules,
    k: int,
    worst: bool,
    blocks: Array,
) -> tuple[Array, ...]:
    """The fields of the `Shortlists` of candidates that lie in `count` cells, under `rules`.

    The `worst` matter under a cascade, and where a price can outweigh utility. `blocks` holds a
    zero for each candidate, and becomes the `Mixture`'s; it is written only where there are ties.
    """
    lists, longest, codes = len(starts) - 1, longest_list(starts), rules.codes
    most = longest if len(codes) else min(longest, count)
    runs = min(len(scores), lists * most)
    places = min(len(scores), runs * k * (1 + worst))
    room = Shortlists(
        np.zeros(lists + 1, np.int64), np.zeros(lists + 1, np.int64), np.empty(runs, np.int32),
        np.empty(runs + lists, np.int32), np.empty(places), np.empty(places, np.int32),
        np.empty(places * (len(codes) > 0), np.int32),
    )  # fmt: skip
    ranker = new_ranker(scores[:0], scores[:0], 0.0, longest, rules)  # its slots play no part
    _fill(new_sorter(longest, most, True), ranker, scores, starts, cells, k, worst, room, blocks)
    runs, places = room.first[lists], room.base[lists]
    return (
        room.first, room.base, room.cell[:runs], room.edges[: runs + lists], room.scores[:places],
        room.items[:places], room.codes[:places],
    )  # fmt: skip


@step
def _fill(
    sorter: Sorter,
    ranker: Ranker,
    scores: Array,
    starts: Array,
    cells: Array,
    k: int,
    worst: bool,
    room: Shortlists,
    blocks: Array,
) -> None:
    for at in range(len(starts) - 1):
        begin, end = starts[at], starts[at + 1]
        room.first[at + 1], room.base[at + 1] = len(room.cell), len(room.scores)
        runs = runs_of(room, at)
        candidates = scores[begin:end], cells[begin:end], ranker.rules.codes[begin:end]
        count = shorten(sorter, ranker, at, candidates, k, worst, runs, blocks[begin:end])
        room.first[at + 1] = room.first[at] + count
        room.base[at + 1] = room.base[at] + runs.edges[count]


@kernel
def locate(base: Array, items: Array, first: Array, rankings: Array) -> None:
    """Turn places into items, in place. List i has ``rankings[first[i]:first[i + 1]]``."""
    for at in range(len(first) - 1):
        for row in range(first[at], first[at + 1]):
            for j in range(rankings.shape[1]):
                if rankings[row, j] >= 0:
                    rankings[row, j] = items[base[at] + rankings[row, j]]
