"""Bring the rows of each query together, wherever Dask holds them.

Rows travel as pickled parcels. Dask's own shuffle would pass them through Arrow in the types of
the first partition, which loses lists, mixed ids and finer times; and it keeps no order, so a
repeated task would number the rows anew. Parcels also let several tables share one shuffle.
"""

import pickle
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import require
from fairlp.inputs import scatter, starts_of
from fairlp.problem import LocalParts, Work
from fairlp.tables.candidates import read_ids
from fairlp.tables.columns import Name, as_frame, within
from fairlp.tables.partitions import DaskParts, from_parts, no_rows


class Source(NamedTuple):
    """A Dask frame to regroup."""

    table: Any
    name: str
    check: Callable[[Any], object] | None = None  # sees the partitions while rows can be named


def regroup(sources: Sequence[Source], query: tuple[Name, ...]) -> DaskParts:
    """Parts, not yet computed, that each hold some whole queries as a frame for each source.

    Ids that only look alike meet in one part, where they are refused.
    """
    count, parcels = max(source.table.npartitions for source in sources), []
    for side, (table, name, check) in enumerate(sources):
        pack = partial(_pack, side=side, name=name, check=check, query=query, count=count)
        parts = DaskParts(table.to_delayed())
        parcels += parts.later(pack, LocalParts([*range(len(parts.parts))]))
    post = from_parts(parcels, _parcels([], 0, 0, []))
    parts = DaskParts(post.set_index("to", divisions=[*range(count + 1)]).to_delayed())
    return DaskParts(parts.later(partial(_unpack, empty=[no_rows(each.table) for each in sources])))


def regrouped(work: Work, tables: Sequence[Any], *others: Any) -> Any:
    """`work` on one of those parts, with a warning in its errors that the rows have moved."""
    with within("a partition, once regrouped by query"):
        return work(*tables, *others)


def _pack(
    table: Any, at: int, side: int, name: str, check: Any, query: tuple[Name, ...], count: int
) -> Any:
    """Partition `at` of a source, as a parcel for each of `count` parts."""
    with within(f"partition {at}" + f" of {name}" * (name != "table")):
        frame = as_frame(table, name)
        keys = read_ids(frame, query).keys(loose=True)
        if check:
            check(frame)
    # NumPy sorts the smallest integers by radix.
    targets = (scatter(keys.view(np.uint64)) % count).astype(np.min_scalar_type(count))
    rows, sizes = frame.to_native().take(np.argsort(targets, kind="stable")), np.bincount(targets)
    packed = [pickle.dumps(rows.iloc[a:b], 5) for a, b in pairwise(starts_of(sizes)) if a < b]
    return _parcels(np.flatnonzero(sizes), side, at, packed)


def _parcels(targets: Any, side: int, at: int, packed: list[bytes]) -> Any:
    columns = {"to": np.array(targets, np.int64), "rows": np.array(packed, object)}
    return require("pandas").DataFrame(columns | {"side": side, "origin": at})


def _unpack(parcels: Any, empty: list[Any]) -> list[Any]:
    parcels, frames = parcels.sort_values("origin"), []
    for side, none in enumerate(empty):
        pieces = [*map(pickle.loads, parcels["rows"][parcels["side"] == side])]
        rows = require("pandas").concat(pieces or [none])
        # Pieces whose categories differ are joined as plain values.
        plain = [name for name in none if none[name].dtype == "category" != rows[name].dtype]
        frames.append(rows.astype(dict.fromkeys(plain, "category")) if plain else rows)
    return frames
