"""The best ranking under window caps on disjoint groups, by a depth-first branch and bound.

Under falling weights a group's candidates appear in order of key. So "at most c in any w slots"
*links* each candidate to the c-th before it in its group: it must come at least w slots later.
That is a problem of scheduling unit jobs in chains, with delays.

1. A node of the search gives the next slot a job.
2. Its bound keeps only the jobs' release times, where a job is *released* w slots after the release
   of the one that it is linked to. It is then optimal for each job, in order of key, to take the
   first free slot that it may. If that keeps the links too, it is the node's best ranking.
3. The search starts with the best few candidates, and without the links that are far from binding.
   It takes more of both until its answer is that of the whole problem.

It also heeds the other caps that the greedy pass does. If its answer breaks any other bound, it
gives up, and the general search takes over.
"""

import numpy as np

from fairlp._jit import Array, apart, record, routine, signed, step, unsigned
from fairlp.hashing import splitmix64
from fairlp.ranking.ranker import Ranker, select
from fairlp.ranking.rules.greedy import first_open_slot
from fairlp.ranking.rules.search import GAVE_UP, OUTLYING
from fairlp.ranking.rules.table import GREEDY, UNCAPPED, UNSHOWN, move, obeys

MAX_STEPS = 10**9  # A search may schedule this many jobs: a few seconds.
MAX_SEEN = 2**18  # This keeps the transposition table to 4 MB.
# A search of the best s·k candidates leaves out each link that has s·MARGIN slots to spare.
MARGIN = 3
TOO_FEW = -3  # This stands in place of a length if the relaxation must be made closer.
ROUNDING = 1e-12  # A ranking must save more than this part of the best one's loss.

# Jobs are numbered from 1 by falling key, and job 0 stands for none. A job may take the slots from
# its `opening` on. In its group it follows the `previous` job, and the `earlier` one is c places
# before it. Its `delay` is w if it is some job's earlier one, and else 0.
JOB = record("placed", "candidate opening delay previous earlier release slot", "key")
# A slot's `job` loses against the `reference` key there. `loss` is that of all the slots before it.
SLOT = record("", "job", "reference loss")
# The least `loss` with which the search has reached the `state` with this hash.
SEEN = record("", "state", "loss")


@apart
def space_out(ranker: Ranker, table: Array, keys: Array, codes: Array, ranking: Array) -> int:
    """As `best_feasible_ranking`, under falling weights."""
    return _deepen(ranker, table, keys, codes, ranking)


@routine
def _deepen(ranker: Ranker, table: Array, keys: Array, codes: Array, ranking: Array) -> int:
    """Double the candidates and the margin until the answer is exact."""
    k, scale = len(ranking), 2
    while True:
        order = select(ranker, keys, min(scale * k, len(keys)))
        jobs, slots = np.zeros(len(order) + 1, JOB), np.zeros(k + 1, SLOT)
        jobs = jobs[: _list_jobs(ranker, table, keys, codes, order, jobs, k)]
        seen = np.zeros(min(k * k * k // 32 + 1, MAX_SEEN), SEEN)
        has_more = len(order) < len(keys)
        length = _search(jobs, slots, ranker.v, seen, has_more, MARGIN * scale, ranking)
        if length == k and not obeys(table, codes, ranking, ranker.counts):
            length = TOO_FEW if MARGIN * scale < k else GAVE_UP
        if length != TOO_FEW:
            return length
        scale *= 2


@step
def _list_jobs(
    ranker: Ranker, table: Array, keys: Array, codes: Array, order: Array, jobs: Array, k: int
) -> int:
    """Write a job for each candidate in `order` that no cap bars. Returns where the jobs end."""
    latest, count = ranker.pool, 1  # each window's latest job
    ranker.counts[: len(table)] = latest[: len(table)] = 0
    jobs[0].slot = jobs[0].release = -UNCAPPED
    for i in order:
        job, link = jobs[count], signed(codes[i])
        job.candidate, job.key, job.slot = i, keys[i], max(count, k)  # until it is scheduled
        job.opening = first_open_slot(table, link, ranker.counts, 0)
        if job.opening < k:
            move(table, codes[i], UNSHOWN, 0, ranker.counts)
            while link and not (table[link].slides and table[link].method == GREEDY):
                link = table[link].parent
            row = table[link]
            if row.most < row.end:
                job.previous, job.earlier, latest[row.bound] = latest[row.bound], count, count
                for _ in range(row.most):
                    job.earlier = jobs[job.earlier].previous
                jobs[job.earlier].delay = row.end
            count += 1
    return count


@step
def _search(
    jobs: Array, slots: Array, v: Array, seen: Array, has_more: bool, margin: int, ranking: Array
) -> int:
    """Offer slot j to each job in turn. The list may have more candidates than `jobs`.

    It leaves out each link that has a `margin` of slots to spare in the root's schedule.

    A job is bounded under the release times that held before it took the slot. That bound falls
    with the job's key, so the first job that is pruned, or solved, is the last for that slot.
    """
    filled, loss, is_spaced = _schedule(jobs, slots, v, 0, 0)
    k, j, at, best = len(ranking), 0, 0, np.inf
    if filled < k:
        return TOO_FEW if has_more else filled
    # Losses count from the root's schedule, so an outlier that keeps its slot blurs nothing.
    for slot in slots:
        slot.reference = jobs[slot.job].key
    for job in jobs[1:]:
        earlier = jobs[job.earlier]
        if job.slot - earlier.slot >= earlier.delay + margin:
            job.earlier = earlier.delay = 0
    for _ in range(MAX_STEPS // len(jobs)):
        # These stand if no job is left for slot j. If it never had one, the ranking is short, and
        # more candidates may help. Otherwise the infinite loss only makes the search backtrack.
        filled, loss, is_spaced = k if at else 0, np.inf, False
        at = _next_job(jobs, at, j)
        job = jobs[at]
        if at:
            job.placed, job.slot, slots[j].job = True, j, at
            slots[j + 1].loss = slots[j].loss + (slots[j].reference - job.key) * v[j]
            filled, loss, is_spaced = _schedule(jobs, slots, v, j, j + 1)
        if filled < k and has_more:
            return TOO_FEW
        if filled == k and loss < best:
            if not is_spaced:
                job.placed = _is_new(jobs, slots, j + 1, seen)
                j, at = (j + 1, 0) if job.placed else (j, at)
                continue
            best = loss * (1 - ROUNDING)
            for t in range(k):
                ranking[t] = jobs[slots[t].job].candidate
        if j == 0:
            return _length(slots, best)
        j, at = j - 1, slots[j - 1].job
        job.placed = jobs[at].placed = False
    return GAVE_UP


@step
def _length(slots: Array, loss: float) -> int:
    """What a search returns if its best ranking has this `loss`.

    A loss that dwarfs some slot's key has rounded that key away, and so the general search must
    take over. An infinite loss means that no ranking fills all k slots, so k − 1 bounds the length.
    """
    for slot in slots:
        if OUTLYING * OUTLYING * (abs(slot.reference) or np.inf) < loss < np.inf:
            return GAVE_UP
    k = len(slots) - 1
    return k if loss < np.inf else k - 1


@step
def _next_job(jobs: Array, after: int, j: int) -> int:
    """The first job `after` this one that may take slot j, or 0.

    A job that delays none never goes before a better one that may: swapping them would gain.
    """
    for at in range(after + 1, len(jobs)):
        job = jobs[at]
        if not job.placed and (job.delay or not after):
            earlier = jobs[job.earlier]
            if (earlier.placed or not job.earlier) and max(
                job.opening, earlier.slot + earlier.delay
            ) <= j:
                return at
    return 0


@step
def _schedule(jobs: Array, slots: Array, v: Array, j: int, free: int) -> tuple[int, float, bool]:
    """Fill the slots from `free` on, under the release times that hold at slot j.

    Returns how many slots are then filled, their loss, and whether they keep the windows.
    """
    k, loss, is_spaced = len(slots) - 1, slots[free].loss, True
    for slot in slots[free:]:
        slot.job = 0
    for at in range(1, len(jobs)):
        if free == k:
            break
        job = jobs[at]
        if job.placed:
            job.release = job.slot
            continue
        earlier = jobs[unsigned(job.earlier)]
        job.release = max(j, job.opening, earlier.release + earlier.delay)
        t = min(max(job.release, free), k)
        while slots[unsigned(t)].job:
            t += 1
        job.slot = t
        if t < k:
            slot = slots[unsigned(t)]
            slot.job = at
            loss += (slot.reference - job.key) * v[unsigned(t)]
            is_spaced &= earlier.slot + earlier.delay <= t
            while slots[unsigned(free)].job:
                free += 1
    return free, loss, is_spaced


@step
def _is_new(jobs: Array, slots: Array, j: int, seen: Array) -> bool:
    """Whether no prefix that was searched has the state of the first j slots, and no more loss.

    A state is the set of jobs, and for how many more slots each delays another. `seen` is a
    transposition table, in which a new state replaces an old one.
    """
    state = np.uint64(0)
    for t in range(j):
        at = slots[t].job
        state ^= splitmix64(np.uint64(at * UNCAPPED + max(t + jobs[at].delay - j, 0)))
    key = signed(state >> np.uint64(1))
    entry = seen[key % len(seen)]
    if entry.state == key and entry.loss <= slots[j].loss:
        return False
    entry.state, entry.loss = key, slots[j].loss
    return True
