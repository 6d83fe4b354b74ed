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
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import partial, reduce
from itertools import chain, compress, pairwise
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fairlp.errors import require
from fairlp.inputs import decoded, encode, scatter, starts_of
from fairlp.problem import LocalParts, Parts, Work
from fairlp.tables.candidates import read_ids
from fairlp.tables.columns import Name, as_frame, title, within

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


def _fold(combine: Work, *results: object) -> object:
    """The results come apart, since Dask is slow to plan a call with a list of them."""
    return reduce(combine, results)


def delayed(value: object) -> Delayed:
    """A function as a task; or a value, which a worker receives once however many tasks use it."""
    return require("dask").delayed(value, traverse=False)


class DaskParts(NamedTuple):
    """`Parts` as Dask's delayed objects. Each call waits for its work, so Ctrl-C leaves none."""

    parts: list[Delayed]
    progress: str | None = None  # the name of a bar that counts the parts which `keep` has done

    def later(self, work: Work, *others: Parts, run: Work = _run) -> list[Delayed]:
        """The results of `work`, not yet computed. `others` may be parts in this process."""
        return list(map(delayed(partial(run, work)), self.parts, *(each.parts for each in others)))

    def keep(self, work: Work, *others: Parts) -> DaskParts:
        distributed, tasks = require("distributed", "dask"), self.later(work, *others, run=_Opaque)
        keys, hidden = {task.key for task in tasks}, None if self.progress else True
        tqdm, callback = require("tqdm.auto").tqdm, require("dask.callbacks").Callback
        bar = tqdm(None, self.progress, len(keys), leave=False, delay=2, disable=hidden)
        # A local scheduler works within `persist`, and a cluster after it. All threads share the
        # former's callbacks, so there is one only for a bar that is shown.
        counting = callback(posttask=lambda key, *_: bar.update(key in keys))
        with bar, nullcontext() if bar.disable else counting:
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
        results, fold = self.later(work, *others), delayed(partial(_fold, combine))
        while len(results) > 1:
            results = [fold(*results[at : at + FAN_IN]) for at in range(0, len(results), FAN_IN)]
        return results[0].compute()

    def only(self, wanted: Sequence[object]) -> DaskParts:
        return self.like(list(compress(self.parts, wanted)))

    def like(self, parts: list[Delayed]) -> DaskParts:
        return DaskParts(parts)


def no_rows(table: object) -> Any:
    """An empty pandas frame with the columns of a Dask one. Any other table stays as it is."""
    return require("dask.dataframe").utils.make_meta(table) if is_partitioned(table) else table


def as_partitioned(table: Any, names: Sequence[Name]) -> DaskFrame:
    """Only these columns of any kind of table, as a Dask frame."""
    columns = list(dict.fromkeys(names))
    if is_partitioned(table):
        return table[columns]
    frame = as_frame(table, "table")
    if frame.implementation.is_pandas():
        whole = frame.to_native()[columns]
    else:  # in Arrow's types, since NumPy's would turn dates into times, and integers into floats
        pd, arrow = require("pandas"), frame.select(columns).to_arrow()
        whole = pd.DataFrame({n: pd.arrays.ArrowExtensionArray(decoded(arrow[n])) for n in columns})
    return from_parts([delayed(whole)], whole[:0])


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
    if len(parts) == 1:
        return parts[0], [np.arange(len(parts[0]))]
    whole = encode(np.fromiter(chain.from_iterable(parts), object), f"column {title(columns)}")
    return whole.labels, np.split(whole.codes, np.cumsum([*map(len, parts)])[:-1])


class ShuffleInput(NamedTuple):
    """A Dask frame to regroup."""

    table: DaskFrame
    name: str
    check: Callable[[Any], object]  # sees each partition while errors can give its rows' positions


def regroup(inputs: Sequence[ShuffleInput], query: tuple[Name, ...]) -> list[Delayed]:
    """Parts, not yet computed, that each hold some whole queries as a frame for each input.

    Ids that only look alike meet in one part, where they are refused.
    """
    count, blocks = max(each.table.npartitions for each in inputs), []
    for side, each in enumerate(inputs):
        pack = partial(_pack, each.name, each.check, side, query, count)
        partitions = DaskParts(each.table.to_delayed())
        blocks += partitions.later(pack, LocalParts([*range(len(partitions.parts))]))
    shuffled = from_parts(blocks, _blocks([], [])).set_index("to", divisions=[*range(count + 1)])
    empties = [no_rows(each.table) for each in inputs]
    return DaskParts(shuffled.to_delayed()).later(partial(_unpack, empties))


def _pack(
    name: str,
    check: Callable[[Any], object],
    side: int,
    query: tuple[Name, ...],
    count: int,
    partition: PandasFrame,
    at: int,
) -> PandasFrame:
    """Partition `at` of the input `side`, as a block for each of `count` parts."""
    with within(f"partition {at}" if name == "table" else f"partition {at} of {name}"):
        frame = as_frame(partition, name)
        keys = read_ids(frame, query).keys(loose=True)
        check(frame)
    # NumPy sorts the smallest integers by radix.
    targets = (scatter(keys.view(np.uint64)) % count).astype(np.min_scalar_type(count))
    rows, sizes = frame.to_native().take(np.argsort(targets, kind="stable")), np.bincount(targets)
    packed = [pickle.dumps(rows.iloc[a:b], 5) for a, b in pairwise(starts_of(sizes)) if a < b]
    return _blocks(np.flatnonzero(sizes).tolist(), packed, side, at)


def _blocks(targets: list[int], packed: list[bytes], side: int = 0, origin: int = 0) -> PandasFrame:
    columns = {"to": np.array(targets, np.int64), "rows": np.array(packed, object)}
    return require("pandas").DataFrame(columns | {"side": side, "origin": origin})


def _unpack(empties: list[PandasFrame], blocks: PandasFrame) -> list[PandasFrame]:
    """The rows of each input, in the order of the partitions that they came from."""
    blocks, frames = blocks.sort_values("origin"), []
    for side, empty in enumerate(empties):
        pieces = [*map(pickle.loads, blocks["rows"][blocks["side"] == side])]
        rows = require("pandas").concat(pieces or [empty])
        # Pieces whose categories differ are joined as plain values.
        plain = [name for name in empty if empty[name].dtype == "category" != rows[name].dtype]
        frames.append(rows.astype(dict.fromkeys(plain, "category")) if plain else rows)
    return frames
