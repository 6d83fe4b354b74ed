"""The best ranking under floors and pins on disjoint groups, and under caps within those.

Under falling weights, a group's candidates appear in order of key. So each such group is a queue,
all other candidates are queue 0, and what is left to choose is how the queues merge. The bounds
concern only the first slots, the *head*. The slots after it, the *tail*, take what the head leaves
of the greedy pass's ranking.

It is a problem of scheduling unit jobs. A floor gives a queue's first entries a deadline, and a cap
gives its later entries a release time. With deadlines alone, Smith's backward rule is optimal.
Otherwise a dynamic program finds the merge; its *state* is how many entries each queue has given.
"""

from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, apart, record, routine, signed, step, unsigned
from fairlp.ranking.ranker import Ranker
from fairlp.ranking.rules.greedy import greedy_pass
from fairlp.ranking.rules.search import OUTLYING
from fairlp.ranking.rules.table import QUEUES, UNCAPPED

MAX_STATES = 2**24  # This keeps the dynamic program's memory to about 150 MB.
MAX_RESCALINGS = 8
UNPINNED = -1

# A queue has `depth` entries that the head might take, of which the first `due` must be in it. It
# has `pins` there. It has `given` this many so far, and each adds `stride` to the state's number.
QUEUE = record("", "depth due pins given stride", "")
# An entry of a queue may fill the slots from its `release` up to its `deadline`.
ENTRY = record("", "candidate release deadline", "key")
# A slot may be `pinned` to a queue, and keys count there from its `reference`. The greedy pass gave
# it the `candidate` with this `key`, which is at that `depth` of its `queue`.
SLOT = record("", "pinned candidate queue depth", "key reference")


class QueueMerge(NamedTuple):
    """The queues of one list."""

    v: Array
    head: int
    queues: Array  # QUEUE
    entries: Array  # ENTRY (queues, 1 + k): each queue's from 1, after one that fits no slot
    slots: Array  # SLOT


@apart
def merge_queues(ranker: Ranker, table: Array, keys: Array, codes: Array, ranking: Array) -> int:
    """Turn the greedy pass's `ranking` into the best one under the queues' bounds too.

    Returns 0 if they cannot hold, or if a search would be quicker.
    """
    return _merge(ranker, table, keys, codes, ranking)


@routine
def _merge(ranker: Ranker, table: Array, keys: Array, codes: Array, ranking: Array) -> bool:
    k, count, head = len(ranking), 1, 0
    for row in table[1:]:
        if row.method == QUEUES:
            count, head = max(count, row.queue + 1), max(head, min(row.end, k))
    entries = np.zeros((count, k + 1), ENTRY)
    merge = QueueMerge(ranker.v, head, np.zeros(count, QUEUE), entries, np.empty(k, SLOT))
    _split_ranking(table, keys, codes, merge, ranking)
    only_floors = _set_depths(table, merge)
    states = _fill_queues(ranker, table, keys, codes, merge, ranking)
    _set_windows(table, merge)
    if only_floors:
        return _by_deadlines(merge, ranking)
    if states > min(20.0 * k * k * k + 256, MAX_STATES):  # A search takes about 20·k³ steps.
        return False
    values, last_queues = np.empty(int(states)), np.empty(int(states), np.int8)
    return _by_states(merge, keys, values, last_queues, ranking)


@step
def _split_ranking(
    table: Array, keys: Array, codes: Array, merge: QueueMerge, ranking: Array
) -> None:
    """Start each queue with the candidates that it has in the greedy pass's `ranking`."""
    for j in range(len(ranking)):
        slot, i = merge.slots[j], unsigned(ranking[j])
        slot.pinned, slot.candidate = UNPINNED, i
        slot.key = slot.reference = keys[i]
        slot.queue = q = unsigned(table[unsigned(codes[i])].queue)
        queue = merge.queues[q]
        slot.depth = queue.given = queue.given + 1
        queue.depth += j < merge.head
        merge.entries[q, unsigned(queue.given)].candidate = i


@step
def _set_depths(table: Array, merge: QueueMerge) -> bool:
    """Find how deep into each queue the head may reach. Returns whether there are only floors.

    Unless a cap holds others back, a candidate that neither the greedy pass nor a floor puts in the
    head gets there only by a pin.
    """
    capped = pinned = False
    for row in table[1:]:
        if row.method == QUEUES:
            queue = merge.queues[row.queue]
            capped |= row.most < UNCAPPED
            if row.begin == 0:
                queue.due = max(queue.due, row.least)
            elif row.least and row.begin < merge.head:
                merge.slots[row.begin].pinned, pinned = row.queue, True
                queue.pins += 1
    for queue in merge.queues:
        needed = merge.head if capped else max(queue.depth, queue.due) + queue.pins
        queue.depth = min(needed, merge.head)
    return not (capped or pinned)


@step
def _fill_queues(
    ranker: Ranker, table: Array, keys: Array, codes: Array, merge: QueueMerge, spare: Array
) -> float:
    """Fetch the entries that the queues still lack. Returns the number of states."""
    states = 1.0
    for q, queue in enumerate(merge.queues):
        entries = merge.entries[q]
        if queue.given < queue.depth:
            queue.depth = greedy_pass(ranker, table, keys, codes, q, 0, spare[: queue.depth])
            for i in range(queue.depth):
                entries[i + 1].candidate = spare[i]
        for entry in entries[1 : queue.depth + 1]:
            entry.key, entry.deadline = keys[unsigned(entry.candidate)], merge.head
        queue.given, queue.stride = 0, int(states)
        states = min(states * (queue.depth + 1), 2 * MAX_STATES)
    return states


@step
def _set_windows(table: Array, merge: QueueMerge) -> None:
    """Turn each bound on the first slots into deadlines and release times."""
    for row in table[1:]:
        if row.method == QUEUES and row.begin == 0:
            entries = merge.entries[row.queue, 1:]
            for entry in entries[: row.least]:
                entry.deadline = min(entry.deadline, row.end)
            for entry in entries[row.most :]:
                entry.release = max(entry.release, row.end)


@step
def _by_deadlines(merge: QueueMerge, ranking: Array) -> bool:
    """Smith's rule: from the last slot back, each takes the worst entry that may come so late.

    The queues hold more entries than there are slots in the head. So the first steps, with j at or
    past `head`, only discard the surplus, and use the head's last slot as scratch.
    """
    total = 0
    for queue in merge.queues:
        queue.given = queue.depth
        total += queue.depth
    for j in range(total - 1, -1, -1):
        if j == merge.head - 1:
            _write_tail(merge, ranking)
        worst, last = np.inf, -1
        for q, queue in enumerate(merge.queues):
            entry = merge.entries[q, unsigned(queue.given)]
            if ((queue.given > queue.due) | (j < entry.deadline)) & (entry.key < worst):
                worst, last = entry.key, q
        if last < 0:
            return False
        _take_back(merge, last, ranking, min(j, merge.head - 1))
    return True


@step
def _by_states(
    merge: QueueMerge, keys: Array, values: Array, last_queues: Array, ranking: Array
) -> bool:
    """Run the dynamic program, and trace its best ranking back.

    Keys count from those of the previous ranking, so an outlier that stays in its slot does not
    round away the differences of the others. If one moves, the program runs again.
    """
    for _ in range(MAX_RESCALINGS):
        state = _best_state(merge, values, last_queues, ranking)
        if state < 0:
            return False
        for queue in merge.queues:
            queue.given = state // queue.stride % (queue.depth + 1)
        _write_tail(merge, ranking)
        for j in range(merge.head - 1, -1, -1):
            _take_back(merge, signed(last_queues[state]), ranking, j)
            state -= merge.queues[last_queues[state]].stride
        moved, smallest = 0.0, np.inf
        for j, slot in enumerate(merge.slots):
            key = keys[unsigned(ranking[j])]
            moved, slot.reference = max(moved, abs(key - slot.reference)), key
            smallest = min(smallest, abs(key) or np.inf)
        if moved <= OUTLYING * smallest:
            break
    return True


@step
def _best_state(merge: QueueMerge, values: Array, last_queues: Array, spare: Array) -> int:
    """Write the most that each state can earn, and the queue that then fills its last slot.

    Returns the best state that fills the head, or -1.
    """
    values[0], state, filled, best, best_state = 0.0, 0, 0, -np.inf, -1
    while True:
        for queue in merge.queues:  # Count up to the next state, as an odometer does.
            if (filled < merge.head) & (queue.given < queue.depth):
                queue.given += 1
                state, filled = state + queue.stride, filled + 1
                break
            state, filled = state - queue.given * queue.stride, filled - queue.given
            queue.given = 0
        else:
            return best_state
        j = filled - 1
        slot, value, last, floors_met = merge.slots[unsigned(j)], -np.inf, 0, True
        for q, queue in enumerate(merge.queues):
            entry = merge.entries[q, unsigned(queue.given)]
            floors_met &= queue.given >= queue.due
            allowed = (slot.pinned == UNPINNED) | (slot.pinned == q)
            if allowed & (entry.release <= j) & (j < entry.deadline):
                before = values[unsigned(state - queue.stride)]
                earned = before + (entry.key - slot.reference) * merge.v[unsigned(j)]
                if earned > value:
                    value, last = earned, q
        values[unsigned(state)], last_queues[unsigned(state)] = value, last
        if filled == merge.head and floors_met and value > -np.inf:
            value += _write_tail(merge, spare)
            if value > best:
                best, best_state = value, state


@step
def _write_tail(merge: QueueMerge, ranking: Array) -> float:
    """Fill the tail with what the queues have not `given`. Returns what it earns."""
    value, at, j = 0.0, 0, merge.head
    while j < len(ranking):
        offered, slot = merge.slots[unsigned(at)], unsigned(j)
        is_left = offered.depth > merge.queues[unsigned(offered.queue)].given
        ranking[slot] = offered.candidate
        value += (offered.key - merge.slots[slot].reference) * merge.v[slot] * is_left
        at, j = at + 1, j + is_left
    return value


@step
def _take_back(merge: QueueMerge, q: int, ranking: Array, j: int) -> None:
    """Put in slot j the last entry that queue q has given, and step that queue back."""
    queue = merge.queues[unsigned(q)]
    ranking[j] = merge.entries[unsigned(q), unsigned(queue.given)].candidate
    queue.given -= 1
