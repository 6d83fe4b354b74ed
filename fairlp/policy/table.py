"""Small tables of results, which print well in a terminal and in a notebook."""

import html
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fairlp.errors import require


class Table(Mapping[str, list[Any]]):
    """Named columns of one length. ``table["utility"]`` is a column.

    ``table.to_pandas()`` and ``polars.DataFrame(dict(table))`` make a data frame of it.
    """

    def __init__(self, columns: Mapping[str, Sequence[Any] | np.ndarray]) -> None:
        self._columns = {
            name: column.tolist() if isinstance(column, np.ndarray) else list(column)
            for name, column in columns.items()
        }

    def __getitem__(self, name: str) -> list[Any]:
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def to_pandas(self) -> Any:
        """The table as a pandas data frame."""
        return require("pandas").DataFrame(self._columns)

    def __repr__(self) -> str:
        columns = []
        for name, values in self.items():
            cells = [cell(name), *map(cell, values)]
            width = max(map(len, cells))
            numeric = all(isinstance(value, int | float | None) for value in values)
            columns.append([text.rjust(width) if numeric else text.ljust(width) for text in cells])
        return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))

    def _repr_html_(self) -> str:
        def row(tag: str, values: Sequence[Any]) -> str:
            cells = "".join(f"<{tag}>{html.escape(cell(value))}</{tag}>" for value in values)
            return f"<tr>{cells}</tr>"

        body = "".join(row("td", values) for values in zip(*self.values(), strict=True))
        # The classes keep notebooks from typesetting a label with dollar signs as mathematics.
        return (
            '<table class="tex2jax_ignore mathjax_ignore">'
            f"<thead>{row('th', list(self))}</thead><tbody>{body}</tbody></table>"
        )


def cell(value: Any) -> str:
    """A value as one line of text, with no character that could steer a terminal."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.2e}"
    if isinstance(value, tuple):
        return ", ".join(map(cell, value))
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
