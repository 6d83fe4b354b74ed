"""A pandas, Polars or PyArrow table behind one interface, and the parts that its columns play."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from fairlp.errors import InputError, require
from fairlp.model.groups import On

Name = str | int
Roles = Iterable[tuple[str, Name]]  # each column, after the argument that named it


class Names(NamedTuple):
    """The columns that play each part; none, if the caller named none."""

    query: tuple[Name, ...]
    item: tuple[Name, ...]
    score: tuple[Name, ...]
    group: tuple[Name, ...]

    def roles(self, *wanted: str) -> Roles:
        """The columns of the `wanted` parts."""
        return [(role, name) for role in wanted for name in getattr(self, role)]

    def picked(self, on: On) -> tuple[Any, ...]:
        """The columns that a constraint's or a rule's `on` picks."""
        if on is not None:
            return on if isinstance(on, tuple) else (on,)
        if len(self.group) > 1:
            raise InputError(
                f"on=None picks no column of group={[*self.group]}. Give on= one of those, or a "
                "tuple of them for their intersection."
            )
        return self.group


def as_columns(
    names: Any, role: str, *, several: bool = False, optional: bool = False
) -> tuple[Name, ...]:
    """An argument that names a column or, where it may, `several`."""
    if names is None and optional:
        return ()
    found = tuple(names) if several and isinstance(names, list | tuple) else (names,)
    if not found or not all(isinstance(name, Name) for name in found):
        raise InputError(f"{role} must be the name of a column, not {names!r:.60}")
    return tuple(dict.fromkeys(found))


def as_names(query: Any, item: Any, score: Any, group: Any, *, scored: bool = True) -> Names:
    """The arguments that name columns. `score` may be None unless the table must be `scored`."""
    return Names(
        as_columns(query, "query", several=True, optional=True),
        as_columns(item, "item", optional=True),
        as_columns(score, "score", optional=not scored),
        as_columns(group, "group", several=True),
    )


def title(names: tuple[Name, ...]) -> str:
    """One column's name, or several, for a message."""
    return repr(names[0] if len(names) == 1 else names)


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where an input error arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {place}: {error}") from None


def as_frame(table: Any, name: str, roles: Roles = (), advice: Mapping[str, str] = {}) -> Any:
    """`table` as a narwhals frame that has these columns; `advice` is for one that lacks a role."""
    nw = require("narwhals")
    try:
        frame = nw.from_native(table, eager_only=True)
    except TypeError as error:
        raise InputError(
            f"{name} must be a pandas, Polars or PyArrow table in memory, not "
            f"{type(table).__name__}. Read, convert or collect it into one first."
        ) from error
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"{name} has two columns of one name. {error}") from error
    require_columns(frame, name, roles, advice)
    plain = _without_views(table)
    return frame if plain is table else nw.from_native(plain)


def require_columns(frame: Any, name: str, roles: Roles, advice: Mapping[str, str] = {}) -> None:
    """Refuse a frame that lacks one of these columns."""
    columns = frame.columns
    for role, column in roles:
        if column not in columns:
            raise InputError(
                f"{name} has no column {column!r} for {role}=. Its columns are {columns}."
                + advice.get(role, "")
            )


def _without_views(table: Any) -> Any:
    """Arrow can neither search nor take the rows of the view types, which Polars exports."""
    pa = sys.modules.get("pyarrow")
    if pa is not None and isinstance(table, pa.Table):
        fields = [field.with_type(_viewless(field.type)) for field in table.schema]
        schema = pa.schema(fields, table.schema.metadata)
        return table if schema == table.schema else table.cast(schema)
    for at, dtype in enumerate(getattr(table, "dtypes", ())):
        kind = getattr(dtype, "pyarrow_dtype", None)
        if kind is not None and (plain := _viewless(kind)) != kind:
            table, column = table.copy(deep=False), table.iloc[:, at].array
            table.isetitem(at, type(column)(require("pyarrow").array(column).cast(plain)))
    return table


def _viewless(kind: Any) -> Any:
    pa = require("pyarrow")
    if "_view" not in str(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_viewless(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_viewless(kind.key_type), _viewless(kind.item_type))
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _viewless(kind.value_type), kind.ordered)
    if hasattr(kind, "value_type"):
        return pa.large_list(_viewless(kind.value_type))
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(
        kind, kind
    )
