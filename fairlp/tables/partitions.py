"""Dask data frames as `Parts` of whole queries. Only labels, prices and totals leave the workers.

Every task is a pure function of its partition, so Dask can repeat any that a lost worker held.

`regroup` is a hash shuffle by query, whose rows travel in pickled blocks. Dask's own shuffle would
pass them through Arrow in the types of the first partition, which loses lists, mixed ids and finer
times; and it keeps no order, so a repeated task would number the rows anew. Blocks also let
several tables share one shuffle.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial, reduce
from itertools import chain, compress, pairwise
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairlp.errors import require
from fairlp.hashing import splitmix64
from fairlp.inputs import as_objects, encode, starts_of
from fairlp.problem import Parts, Work
from fairlp.tables.columns import Name, as_frame, title, within
from fairlp.tables.ids import read_ids

if TYPE_CHECKING:
    from dask.dataframe import DataFrame as DaskFrame
    from dask.delayed import Delayed
    from pandas import DataFrame as PandasFrame

REGROUPED = "a partition, once regrouped by query"  # for errors whose rows have moved
FAN_IN = 8  # the results that one task combines


def is_partitioned(table: object) -> bool:
    """Whether `table` is a Dask data frame. If it is, Dask has been imported already."""
    dataframe = sys.modules.get("dask.dataframe")
    return dataframe is not None and isinstance(table, dataframe.DataFrame)


class _Opaque:
    """A result that Dask must not look into: it would walk through every label, at every call."""

    def __init__(self, work: Work, *parts: object) -> None:
        self.value = _run(work, *parts)

    def __sizeof__(self) -> int:  # which tells a worker when to spill
        return require("dask.sizeof").sizeof(self.value)


def _run(work: Work, *parts: object) -> object:
    return work(*map(_open, parts))


def _open(part: object) -> object:
    if type(part) is list:
        return [*map(_open, part)]
    return part.value if type(part) is _Opaque else part


def delayed(value: object) -> Delayed:
    """A function as a task; or a value, which a worker receives once however many tasks use it."""
    return require("dask").delayed(value, traverse=False)


class DaskParts(NamedTuple):
    """`Parts` as Dask's delayed objects. Each call waits for its work, so Ctrl-C leaves none."""

    parts: list[Delayed]
    progress: str | None = None  # the name of a bar that counts the parts which `map` has done

    def later(self, work: Work, *others: Parts, run: Work = _run) -> list[Delayed]:
        """The results of `work`, not yet computed. `others` may be parts in this process."""
        return list(map(delayed(partial(run, work)), self.parts, *(each.parts for each in others)))

    def map(self, work: Work, *others: Parts) -> DaskParts:
        distributed, tasks = require("distributed", "dask"), self.later(work, *others, run=_Opaque)
        tqdm, hidden = require("tqdm.auto").tqdm, None if self.progress else True
        with tqdm(None, self.progress, len(tasks), leave=False, delay=2, disable=hidden) as bar:
            # A local scheduler works within `persist`, and a cluster after it. All threads share
            # the former's callbacks, so there is one only for a bar that is shown.
            keys, callback = {task.key for task in tasks}, require("dask.callbacks").Callback
            counting = callback(posttask=lambda key, *_: bar.update(key in keys))
            with nullcontext() if bar.disable else counting:
                kept = list(require("dask").persist(*tasks))
            futures = distributed.futures_of(kept)
            try:
                for future in distributed.as_completed(futures) if futures else ():
                    if future.status == "error":
                        future.result()
                    bar.update()
            except BaseException:
                for future in futures:
                    future.release()
                raise
        return DaskParts(kept)

    def collect(self, work: Work, *others: Parts) -> list[Any]:
        return list(require("dask").compute(*self.later(work, *others)))

    def reduce(self, combine: Work, work: Work, *others: Parts) -> Any:
        results = self.later(work, *others)
        # The results come apart, since Dask is slow to plan a call with a list of them.
        fold = delayed(lambda *some: reduce(combine, some))
        while len(results) > 1:
            results = [*results[FAN_IN:], fold(*results[:FAN_IN])]
        return results[0].compute()

    def only(self, wanted: Sequence[object]) -> DaskParts:
        return DaskParts(list(compress(self.parts, wanted)))

    def like(self, parts: list[Delayed]) -> DaskParts:
        return DaskParts(parts)


def no_rows(table: object) -> Any:
    """An empty pandas frame with the columns of a Dask one. Any other table stays as it is."""
    return require("dask.dataframe").utils.make_meta(table) if is_partitioned(table) else table


def as_partitioned(table: Any, wanted: Collection[Name]) -> DaskFrame:
    """Any kind of table as a Dask frame, with only those of its columns that are `wanted`."""
    columns = [name for name in as_frame(no_rows(table), "table").columns if name in wanted]
    if not hasattr(table, "iloc"):
        # NumPy's types would turn dates into times, and integers into floats.
        arrow = as_frame(table, "table").select(columns).to_arrow()
        table = arrow.to_pandas(types_mapper=require("pandas").ArrowDtype)
    table = table[columns]
    return table if is_partitioned(table) else from_parts([delayed(table)], table[:0])


def from_parts(parts: list[Delayed], empty: PandasFrame) -> DaskFrame:
    """A Dask frame of shallow copies of delayed pandas ones, which have the columns of `empty`.

    `from_delayed` turns any columns of objects into text, unless a setting that all threads share
    says otherwise. So it is told of no columns, and `map_partitions` declares them.
    """
    dataframe, copy = require("dask.dataframe"), methodcaller("copy", deep=False)
    bare = dataframe.from_delayed(parts or [delayed(empty)], empty.iloc[:, :0], verify_meta=False)
    return bare.map_partitions(copy, meta=empty, enforce_metadata=False)


def merge_labels(
    parts: Sequence[Sequence[Hashable]], columns: tuple[Name, ...]
) -> tuple[Sequence[Hashable], list[np.ndarray]]:
    """The labels that all the parts read from `columns`, and where each part's are among them."""
    whole = encode(as_objects(chain(*parts)), f"column {title(columns)}")
    return whole.labels, np.split(whole.codes, np.cumsum([*map(len, parts)])[:-1])


def by_partition(work: Work, table: DaskFrame, name: str) -> list[Delayed]:
    """``work(frame, number)`` on each partition, not yet computed. Errors name the partition."""

    def task(partition: PandasFrame, number: int) -> object:
        with within(f"partition {number}" if name == "table" else f"partition {number} of {name}"):
            return work(as_frame(partition, name), number)

    return list(map(delayed(task), table.to_delayed(), range(table.npartitions)))


def regroup(
    tables: Mapping[str, DaskFrame], query: tuple[Name, ...], check: Work, progress: str | None
) -> DaskParts:
    """Parts, not yet computed, that each hold some whole queries as a list with a frame a table.

    `check` sees each partition of the one named "table", while errors can give its rows' positions.
    Ids that only look alike meet in one part, where they are refused.
    """
    count, blocks = max(table.npartitions for table in tables.values()), []
    for name, table in tables.items():
        blocks += by_partition(partial(_pack, name, query, check, count), table, name)
    shuffled = from_parts(blocks, _blocks([], [])).set_index("to", divisions=[*range(count + 1)])
    unpack = partial(_unpack, {name: no_rows(table) for name, table in tables.items()})
    return DaskParts(DaskParts(shuffled.to_delayed()).later(unpack), progress)


def _pack(
    name: str, query: tuple[Name, ...], check: Work, count: int, frame: Any, number: int
) -> PandasFrame:
    """Partition `number` of the table `name`, as a block for each of `count` parts."""
    keys = read_ids(frame, query).keys(loose=True)
    if name == "table":
        check(frame)
    # NumPy sorts the smallest integers by radix.
    targets = (splitmix64(keys.view(np.uint64)) % count).astype(np.min_scalar_type(count))
    rows, sizes = frame.to_native().take(np.argsort(targets, kind="stable")), np.bincount(targets)
    blocks = [(name, number, rows.iloc[a:b]) for a, b in pairwise(starts_of(sizes)) if a < b]
    return _blocks(np.flatnonzero(sizes), [pickle.dumps(block, 5) for block in blocks])


def _blocks(targets: ArrayLike, packed: list[bytes]) -> PandasFrame:
    columns = {"to": np.array(targets, np.int64), "block": np.array(packed, object)}
    return require("pandas").DataFrame(columns)


def _unpack(empties: Mapping[str, PandasFrame], shuffled: PandasFrame) -> list[PandasFrame]:
    """The rows of each table, in the order of the partitions that they came from."""
    blocks, frames = sorted(map(pickle.loads, shuffled["block"])), []
    for name, empty in empties.items():
        pieces = [rows for origin, _, rows in blocks if origin == name]
        rows = require("pandas").concat(pieces or [empty])
        # Pieces whose categories differ are joined as plain values.
        plain = [each for each in empty if empty[each].dtype == "category" != rows[each].dtype]
        frames.append(rows.astype(dict.fromkeys(plain, "category")) if plain else rows)
    return frames
