"""The reader of Deezer's carousel data."""

from __future__ import annotations

import csv
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np

from fairlp.errors import InputError
from fairlp.simulate.carousel_data import LARGEST, CarouselData
from fairlp.storage import FilePath

PLAYLISTS = "playlist_features.csv"
USERS = ("user_features.csv", "user_features_small.csv")
DELIMITERS = ",;\t"


def read_deezer(folder: FilePath) -> CarouselData:
    """Read the users and playlists that Deezer released, from the folder that holds both files.

    The data is by Bendada, Salha and Bontempelli, 2020: doi 10.5281/zenodo.4048678.

    Parameters
    ----------
    folder
        Holds ``playlist_features.csv``, and ``user_features.csv`` or else
        ``user_features_small.csv``. Both are UTF-8, separated by commas, semicolons or tabs, and
        have the columns ``dim_0``, ``dim_1`` and so on, in any order. The playlists also have
        ``intercept``, or else one named by the number of features, like ``96`` in Deezer's file.
        Other columns are ignored.

    Raises
    ------
    InputError
        If a file is missing or malformed.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "playlist_features.csv").write_text("dim_0,1\\n0.1,-5\\n0.2,-4\\n")
    ...     _ = Path(folder, "user_features.csv").write_text("segment,dim_0\\n0,1.5\\n")
    ...     read_deezer(folder)
    CarouselData: 1 users, 2 playlists, 1 features; user_features.csv
    """
    if not isinstance(folder, str | os.PathLike) or not os.path.isdir(folder):
        raise InputError(f"{folder!r:.200} is not a folder; name the one that holds {PLAYLISTS}")
    users = next((name for name in USERS if Path(folder, name).exists()), None)
    if users is None:
        raise InputError(f"{folder} holds neither {' nor '.join(USERS)}")
    playlists = _read(Path(folder, PLAYLISTS), intercept=True)
    return CarouselData(_read(Path(folder, users), intercept=False), playlists, users)


def _read(path: Path, *, intercept: bool) -> np.ndarray:
    """A file's features, in order, and then its intercept if it has one."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            names, table = _parse(file, intercept)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    if not -LARGEST <= table.min() <= table.max() <= LARGEST:
        row, column = np.unravel_index(np.argmin(abs(table) <= LARGEST), table.shape)
        raise InputError(
            f"{path} must hold numbers within ±{LARGEST:g}, but row {row + 1:,} below the header "
            f"has {table[row, column]} in {names[column]!r}"
        )
    return table


def _parse(file: TextIO, intercept: bool) -> tuple[list[str], np.ndarray]:
    lines: Iterator[tuple[int, str]]
    lines = ((at, line) for at, line in enumerate(file, 1) if line.strip(f"{DELIMITERS} \n"))
    number, first = next(lines, (0, ""))
    delimiter = max(DELIMITERS, key=first.count)

    def cells(line: str) -> list[str]:
        return next(csv.reader([line], delimiter=delimiter))

    def rows() -> Iterator[str]:
        nonlocal number
        for at, line in lines:
            number = at
            # Unused columns hide a ragged row from NumPy, though its cells may have shifted.
            count = len(cells(line)) if '"' in line else line.count(delimiter) + 1
            if count != len(header):
                raise ValueError(f"it has {count} cells for {len(header)} names")
            yield line

    header = [name.strip().lower() for name in cells(first)]
    columns, body = _columns(header, intercept), next(lines, None)
    if body is None:
        raise ValueError("it has no rows below the header")
    lines = chain([body], lines)
    dtype = np.float64 if intercept else np.float32
    try:
        table = np.loadtxt(
            rows(), dtype, comments=None, delimiter=delimiter, usecols=columns, quotechar='"',
            ndmin=2,
        )  # fmt: skip
    except UnicodeError:  # text is decoded ahead of the line being read
        raise
    except ValueError as error:
        # NumPy's own count of rows leaves out the header and blank lines.
        cause = str(error).partition(" at row ")[0]
        raise ValueError(f"line {number:,}: {cause}") from error
    return [header[column] for column in columns], table


def _columns(header: list[str], intercept: bool) -> list[int]:
    """Where dim_0, dim_1 and so on are, and then the intercept."""
    found = [name for name in header if name.startswith("dim_")]
    wanted = [f"dim_{j}" for j in range(len(found))]
    if not found or sorted(found) != sorted(wanted):
        raise ValueError(
            f"its header must name dim_0, dim_1 and so on, once each, not {','.join(header)!r:.60}"
        )
    if intercept:
        # Deezer's file names it by its position, which stays 96 if features are cut out.
        numbers = {"96", str(len(found))}
        names = {"intercept"} if "intercept" in header else numbers
        named = [name for name in header if name.removesuffix(".0") in names]
        if len(named) != 1:
            raise ValueError(f"its header must name one column 'intercept', or '{len(found)}'")
        wanted += named
    return [header.index(name) for name in wanted]
