"""The shortlists of many lists, kept for a solver that returns to them."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, inline, kernel, step
from fairlp.ranking.shortlist.runs import (
    RunSorter,
    Shortlist,
    longest_list,
    new_run_sorter,
    select_shortlist,
)
from fairlp.ranking.state import RuleTables


class Shortlists(NamedTuple):
    """Every list's `Shortlist`, end to end; `shortlist_of` picks one out."""

    first: Array  # int64 (lists + 1,): where each list's runs begin
    base: Array  # int64 (lists + 1,): where its places begin
    item_class: Array
    edges: Array
    scores: Array
    items: Array
    codes: Array


@inline
def shortlist_of(shortlists: Shortlists, at: int) -> Shortlist:
    """The runs of list `at`."""
    first, last = shortlists.first[at], shortlists.first[at + 1]
    begin, end = shortlists.base[at], shortlists.base[at + 1]
    return Shortlist(
        shortlists.item_class[first:last],
        shortlists.edges[first + at : last + at + 1],
        shortlists.scores[begin:end],
        shortlists.items[begin:end],
        shortlists.codes[begin:end],
    )


@kernel
def build_shortlists(
    scores: Array,
    starts: Array,
    cells: Array,
    count: int,
    rules: RuleTables,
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
    sorter = new_run_sorter(longest, most, True)
    _fill(sorter, codes, scores, starts, cells, k, worst, room, blocks)
    runs, places = room.first[lists], room.base[lists]
    return (
        room.first, room.base, room.item_class[:runs], room.edges[: runs + lists],
        room.scores[:places],
        room.items[:places], room.codes[:places],
    )  # fmt: skip


@step
def _fill(
    sorter: RunSorter,
    codes: Array,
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
        room.first[at + 1], room.base[at + 1] = len(room.item_class), len(room.scores)
        runs = shortlist_of(room, at)
        count = select_shortlist(
            sorter,
            scores[begin:end],
            cells[begin:end],
            codes[begin:end],
            k,
            worst,
            runs,
            blocks[begin:end],
        )
        room.first[at + 1] = room.first[at] + count
        room.base[at + 1] = room.base[at] + runs.edges[count]


@kernel
def indices_to_items(base: Array, items: Array, first: Array, rankings: Array) -> None:
    """Turn places into items, in place. List i has ``rankings[first[i]:first[i + 1]]``."""
    for at in range(len(first) - 1):
        for row in range(first[at], first[at + 1]):
            for j in range(rankings.shape[1]):
                if rankings[row, j] >= 0:
                    rankings[row, j] = items[base[at] + rankings[row, j]]
