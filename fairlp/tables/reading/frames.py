"""A pandas, Polars or PyArrow table behind one interface, and the parts that its columns play."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from fairlp.errors import InputError, require
from fairlp.inputs import On, as_arrow, selectable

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
    plain = _selectable(table)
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


def _selectable(table: Any) -> Any:
    """`table` with each of its Arrow columns in a type whose rows can be selected."""
    if hasattr(table, "set_column"):
        for at, column in enumerate(table.columns):
            if (plain := selectable(column)) is not column:
                table = table.set_column(at, table.field(at).with_type(plain.type), plain)
    for at, dtype in enumerate(getattr(table, "dtypes", ())):
        if hasattr(dtype, "pyarrow_dtype"):
            column = as_arrow(table.iloc[:, at])
            if (plain := selectable(column)) is not column:
                table = table.copy(deep=False)
                table.isetitem(at, require("pandas").arrays.ArrowExtensionArray(plain))
    return table
