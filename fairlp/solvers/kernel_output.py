"""What the two simplex kernels write for each list, and return to Python."""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, record, routine, segment, step, unsigned
from fairlp.model import SOLVED
from fairlp.ranking import RunSorter, Shortlist, classes_tie

RUNAWAY = 3  # an outcome, beside SOLVED and the rest: a search under rules passed its limit

# How the solve of one list ended.
#   closest  The goals cannot all hold. Python sets this.
#   tied     Ties might allow a higher ratio at no cost in utility.
#   loss     The `greedy` ranking's utility less the policy's `utility`.
#   gap      A proven bound on the optimal utility less the policy's.
#   reached  The highest ratio or the least widening, where the simplex aimed at a goal. `gap` then
#            means nothing. Without an aim, the simplex keeps its scaled dual bound here.
RESULT = record("closest tied", "outcome", "utility greedy loss gap reached")

# A kernel returns the last four fields of a `Mixture`, the results, the multipliers, and whether
# any list is pending: unsolved or tied, so that it needs another stage.
Returned = tuple[tuple[Array, Array, Array, Array], Array, Array, bool]


class KernelOutput(NamedTuple):
    """The first four fields are those of a `Mixture`."""

    first: Array
    weights: Array
    rankings: Array  # these hold shortlist indices until `close_list`
    blocks: Array
    results: Array  # one `RESULT` a list
    multipliers: Array  # (lists, measures)


@routine
def new_output(starts: Array, k: int, max_rankings: int, measures: int) -> KernelOutput:
    """Room for `max_rankings` of each list. The pages that are never written take no memory."""
    lists = len(starts) - 1
    return KernelOutput(
        np.zeros(lists + 1, np.int64),
        np.empty(lists * max_rankings),
        np.empty((lists * max_rankings, k), np.int32),
        np.zeros(starts[lists], np.int32),
        np.zeros(lists, RESULT),
        np.zeros((lists, measures)),
    )


@step
def close_list(
    output: KernelOutput, at: int, k: int, sorter: RunSorter, shortlist: Shortlist, movable: bool
) -> None:
    """Turn the shortlist indices in the first `k` slots of list `at` into items.

    If a ratio is `movable` at no price, the list is tied when an item that it shows has the same
    score as one of another class.
    """
    shown = sorter.entry
    for index in range(len(shortlist.scores)):
        shown[index] = 0
    for ranking in output.rankings[segment(output.first, at)]:
        for j in range(k):
            index = unsigned(ranking[j])
            shown[index], ranking[j] = 1, shortlist.items[index]
        for j in range(k, len(ranking)):
            ranking[j] = -1
    if movable and classes_tie(sorter, shortlist, shown):
        output.results[at].tied = True


@routine
def returned(output: KernelOutput) -> Returned:
    """The `output` in plain tuples, without the room that no ranking needed."""
    used, pending = output.first[-1], False
    for result in output.results:
        pending |= (result.outcome != SOLVED) | result.tied
    mixture = output.first, output.weights[:used], output.rankings[:used], output.blocks
    return mixture, output.results, output.multipliers, pending
