"""`rerank` on a Dask data frame. Rows stay on the workers; only labels and totals come back.

Every task is a pure function of its partition, so Dask can repeat any that a lost worker held.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import require
from fairlp.model.attention import Slots, as_slots
from fairlp.model.labels import require_distinct, sort_labels
from fairlp.solvers.pooled.parts import Part, Plan, Shard, hash_keys, leave_out
from fairlp.solvers.pooled.stages import compile_pooled, solve_pooled
from fairlp.tables.candidates import Candidates, read_candidates
from fairlp.tables.columns import read_ids, within
from fairlp.tables.job import Job, Labels, Shortfall, no_rows


class DaskParts(NamedTuple):
    """The pooled solver's `Parts`, as Dask's delayed objects."""

    parts: list[Any]

    def later(self, work: Callable[[Any], Any]) -> list[Any]:
        """The results of `work`, not yet computed."""
        return list(map(require("dask", "dask").delayed(work, traverse=False), self.parts))

    def keep(self, work: Callable[[Any], Any]) -> "DaskParts":
        return DaskParts(list(require("dask", "dask").persist(*self.later(work))))

    def collect(self, work: Callable[[Any], Any]) -> list[Any]:
        return list(require("dask", "dask").compute(*self.later(work)))

    def only(self, wanted: Sequence[object]) -> "DaskParts":
        return DaskParts(list(compress(self.parts, wanted)))


class Partitioned(NamedTuple):
    """A job, with what each partition must know of the whole table."""

    job: Job
    slots: Slots
    labels: Labels

    def rank_each(self, table: Any) -> tuple[Any, Shortfall]:
        """A partition's ranked rows under the scope "query"."""
        frame = self.job.frame(table)
        candidates = read_candidates(frame, self.job.names)
        lists, groups = self.job.lists(frame, candidates, self.slots, self.labels)
        return self.job.rank_each(frame, candidates, lists, groups)

    def part(self, table: Any) -> Part:
        """A partition as the pooled solver takes it."""
        return self._read(self.job.frame(table))[1]

    def follow(self, table: Any, plan: Plan, compared: list[Any], closest: bool) -> Any:
        """A partition's ranked rows under the pooled `plan`.

        It starts again from the rows, so that the workers need keep nothing else until now.
        """
        frame = self.job.frame(table)
        candidates, part = self._read(frame)
        part, blocks = leave_out(part, compared), np.zeros(len(frame), np.int32)
        policy, *_ = Shard(part, len(plan.weights)).follow(plan, part.problem, blocks)
        return self.job.draw(frame, candidates, policy, closest)

    def _read(self, frame: Any) -> tuple[Candidates, Part]:
        candidates = read_candidates(frame, self.job.names)
        lists, groups = self.job.lists(frame, candidates, self.slots, self.labels)
        problem = compile_pooled(lists, groups, self.job.constraints)
        return candidates, Part(problem, hash_keys(candidates.queries.keys()))


def rerank_partitions(table: Any, job: Job) -> tuple[Any, str | None]:
    """The ranked rows, held by the workers; and how they fall short, if they do."""
    dataframe = require("dask.dataframe", "dask")
    empty = no_rows(job.frame(dataframe.utils.make_meta(table)))
    labels = _labels(table, job)
    query = job.names.query
    table = table.repartition(npartitions=1) if query is None else table.shuffle(query)
    everything = DaskParts(table.persist().to_delayed())
    longest = everything.collect(partial(_longest, job=job))
    parts = everything.only(longest)
    if not parts.parts:
        return dataframe.from_pandas(empty), None

    whole = Partitioned(job._replace(progress=False), as_slots(*job.weights, max(longest)), labels)
    if job.pooled:
        pooled = solve_pooled(parts.keep(whole.part), job.tolerance, job.progress)
        shortfall, plan, compared = pooled.shortfall, pooled.plan, pooled.compared
        follow = partial(whole.follow, plan=plan, compared=compared, closest=bool(shortfall))
        ranked = parts.keep(follow).parts
    else:
        results = parts.keep(whole.rank_each)
        shortfall = _merge(results.collect(itemgetter(1))).describe(job.names)
        ranked = results.later(itemgetter(0))
    return dataframe.from_delayed(ranked, empty, verify_meta=False), shortfall


def _labels(table: Any, job: Job) -> Labels:
    """Check the partitions as the caller has them, and find the labels of the whole table."""
    dask = require("dask", "dask")
    survey = dask.delayed(partial(_survey, job=job), traverse=False)
    found = dask.compute(*(survey(part, at) for at, part in enumerate(table.to_delayed())))
    labels = {}
    for constraint in job.constraints:
        known = sort_labels({label for each in found for label in each.get(constraint.on, ())})
        require_distinct(known, f"column {', '.join(map(repr, job.columns(constraint)))}")
        labels[constraint.on] = known
    return labels


def _survey(table: Any, at: int, job: Job) -> Labels:
    frame = job.frame(table)
    if not len(frame):
        return {}
    with within(f"partition {at}"):
        for name in (job.names.query, job.names.item):
            read_ids(frame, name)
        return {on: attribute.labels for on, attribute in job.read(frame)[1].items()}


def _longest(table: Any, job: Job) -> int:
    with within("a partition, once regrouped by query"):
        return read_candidates(job.frame(table), job.names).longest if len(table) else 0


def _merge(shortfalls: list[Shortfall]) -> Shortfall:
    reasons = {each.first[0]: each.reason for each in shortfalls if each.closest}
    first = sort_labels(query for each in shortfalls for query in each.first)[:5]
    return Shortfall(
        sum(each.total for each in shortfalls),
        sum(each.closest for each in shortfalls),
        first,
        reasons.get(first[0], "") if first else "",
    )
