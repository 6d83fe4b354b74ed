"""Small tables of results, which print well in a terminal and in a notebook."""

import html
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fairlp.errors import require

# A longer table prints its first rows alone.
PRINTED = 300


class Table(dict[str, list[Any]]):
    """Named columns of one length. ``table["utility"]`` is a column.

    ``table.to_pandas()`` and ``polars.DataFrame(table)`` make a data frame of it.
    """

    def __init__(self, columns: Mapping[str, Sequence[Any] | np.ndarray]) -> None:
        super().__init__(
            (name, column.tolist() if isinstance(column, np.ndarray) else list(column))
            for name, column in dict(columns).items()
        )

    def copy(self) -> "Table":
        return Table(self)

    def to_pandas(self) -> Any:
        """The table as a pandas data frame."""
        return require("pandas").DataFrame(self)

    def _rest(self) -> list[str]:
        more = max(map(len, self.values()), default=0) - PRINTED
        return [f"and {more:,} more rows"] if more > 0 else []

    def __repr__(self) -> str:
        columns = []
        for name, values in self.items():
            cells = [cell(name), *map(cell, values[:PRINTED])]
            width = max(map(len, cells))
            numeric = all(isinstance(value, int | float | None) for value in values)
            columns.append([text.rjust(width) if numeric else text.ljust(width) for text in cells])
        lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        return "\n".join(lines + self._rest())

    def _repr_html_(self) -> str:
        def row(tag: str, values: Sequence[Any]) -> str:
            cells = "".join(f"<{tag}>{html.escape(cell(value))}</{tag}>" for value in values)
            return f"<tr>{cells}</tr>"

        rows = zip(*(values[:PRINTED] for values in self.values()), strict=True)
        body = "".join(row("td", values) for values in rows)
        # The classes keep notebooks from typesetting a label with dollar signs as mathematics.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f"<thead>{row('th', list(self))}</thead><tbody>{body}</tbody></table>"
        ) + "".join(self._rest())


def cell(value: Any) -> str:
    """A value as one line of text, with no character that could steer a terminal."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.2e}"
    if isinstance(value, tuple):
        return ", ".join(map(cell, value))
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
