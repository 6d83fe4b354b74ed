"""Dask data frames as `Parts`. Rows stay on the workers; only labels, prices and totals move.

Every task is a pure function of its partition, so Dask can repeat any that a lost worker held.
"""

import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import partial, reduce
from itertools import chain, compress
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import require
from fairlp.inputs import decoded, encode
from fairlp.problem import Work
from fairlp.tables.columns import Name, as_frame

_FAN_IN = 8  # results that one task combines


def is_partitioned(table: Any) -> bool:
    """Whether `table` is a Dask data frame. If it is, Dask has been imported already."""
    dataframe = sys.modules.get("dask.dataframe")
    return dataframe is not None and isinstance(table, dataframe.DataFrame)


class _Kept:
    """A result that Dask must not look into: it would walk through every label, at every call."""

    def __init__(self, work: Work, *parts: Any) -> None:
        self.value = work(*map(_open, parts))

    def __sizeof__(self) -> int:  # which tells a worker when to spill
        return require("dask.sizeof").sizeof(self.value)


def _open(part: Any) -> Any:
    if type(part) is list:
        return [*map(_open, part)]
    return part.value if type(part) is _Kept else part


def _run(work: Work, *parts: Any) -> Any:
    return _Kept(work, *parts).value


def _fold(combine: Callable[[Any, Any], Any], *results: Any) -> Any:
    """The results come apart, since Dask is slow to plan a call with a list of them."""
    return reduce(combine, results)


class DaskParts(NamedTuple):
    """`Parts` as Dask's delayed objects. Each call waits for its work, so Ctrl-C leaves none."""

    parts: list[Any]
    progress: str | None = None  # the name of a bar that counts the parts which `keep` has done

    def later(self, work: Work, *others: Any, run: Work = _run) -> list[Any]:
        """The results of `work`, not yet computed. `others` may be parts in this process."""
        task = _dask().delayed(partial(run, work), traverse=False)
        return list(map(task, self.parts, *(each.parts for each in others)))

    def keep(self, work: Work, *others: Any) -> "DaskParts":
        distributed, tasks = require("distributed", "dask"), self.later(work, *others, run=_Kept)
        keys, hidden = {task.key for task in tasks}, None if self.progress else True
        tqdm, callback = require("tqdm.auto").tqdm, require("dask.callbacks").Callback
        bar = tqdm(None, self.progress, len(keys), leave=False, delay=2, disable=hidden)
        # A local scheduler works within `persist`, and a cluster after it. All threads share the
        # former's callbacks, so there is one only for a bar that is shown.
        counting = callback(posttask=lambda key, *_: bar.update(key in keys))
        with bar, nullcontext() if bar.disable else counting:
            kept = list(_dask().persist(*tasks))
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

    def collect(self, work: Work, *others: Any) -> list[Any]:
        return list(_dask().compute(*self.later(work, *others)))

    def reduce(self, combine: Callable[[Any, Any], Any], work: Work, *others: Any) -> Any:
        results, fold = self.later(work, *others), _dask().delayed(partial(_fold, combine))
        while len(results) > 1:
            results = [fold(*results[at : at + _FAN_IN]) for at in range(0, len(results), _FAN_IN)]
        return results[0].compute()

    def only(self, wanted: Sequence[object]) -> "DaskParts":
        return self._replace(parts=list(compress(self.parts, wanted)))

    def named(self, progress: str, shown: bool) -> "DaskParts":
        """The same parts, on which long work has a progress bar of that name, if it is `shown`."""
        return DaskParts(self.parts, progress if shown else None)


def _dask() -> Any:
    return require("dask", "dask")


def shared(value: Any) -> Any:
    """`value` as a delayed object, which a worker receives once however many tasks use it."""
    return _dask().delayed(value, traverse=False)


def no_rows(table: Any) -> Any:
    """An empty pandas frame with the columns of a Dask one. Any other table stays as it is."""
    if not is_partitioned(table):
        return table
    return require("dask.dataframe", "dask").utils.make_meta(table)


def as_partitioned(table: Any, names: Sequence[Name]) -> Any:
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
    return from_parts([shared(whole)], whole[:0])


def from_parts(parts: list[Any], meta: Any) -> Any:
    """A Dask frame of shallow copies of delayed pandas ones.

    `from_delayed` turns any columns of objects into text, unless a setting that all threads share
    says otherwise. So it is told of no columns, and `map_partitions` declares them.
    """
    dataframe, copy = require("dask.dataframe", "dask"), methodcaller("copy", deep=False)
    bare = dataframe.from_delayed(parts or [shared(meta)], meta.iloc[:, :0], verify_meta=False)
    return bare.map_partitions(copy, meta=meta, enforce_metadata=False)


def merge_labels(found: Sequence[Sequence[Hashable]], name: str) -> tuple[Any, list[np.ndarray]]:
    """The labels of all the parts, and where each part's own are among them."""
    if len(found) == 1:
        return found[0], [np.arange(len(found[0]))]
    whole = encode(np.fromiter(chain.from_iterable(found), object), name)
    return whole.labels, np.split(whole.codes, np.cumsum([*map(len, found)])[:-1])
