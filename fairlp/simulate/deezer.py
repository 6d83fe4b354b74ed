"""The reader of Deezer's carousel data."""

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


def read_deezer(folder: FilePath) -> CarouselData:
    """Read the users and playlists that Deezer released, from the folder that holds both files.

    The data is by Bendada, Salha and Bontempelli, 2020: doi 10.5281/zenodo.4048678.

    Parameters
    ----------
    folder
        Holds ``playlist_features.csv``, and ``user_features.csv`` or else
        ``user_features_small.csv``. Both are comma-separated UTF-8. The users' columns are
        ``segment``, which is not used, and ``dim_0``, ``dim_1`` and so on. The playlists' are the
        same ``dim_`` columns, and then the intercept.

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
    playlists = _read(Path(folder, PLAYLISTS), slice(0, -1), np.float64)
    return CarouselData(
        _read(Path(folder, users), slice(1, None), np.float32)[:, 1:], playlists, users
    )


def _read(path: Path, features: slice, dtype: type) -> np.ndarray:
    """The numbers of a file whose header names the `features` columns dim_0, dim_1 and so on."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            header, table = _parse(file, features, dtype)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    if table.shape[1] != len(header):
        raise InputError(f"{path} has {len(header)} names, but rows of {table.shape[1]} numbers")
    if not -LARGEST <= table.min() <= table.max() <= LARGEST:
        row, column = np.unravel_index(np.argmin(abs(table) <= LARGEST), table.shape)
        raise InputError(
            f"{path} must hold numbers within ±{LARGEST:g}, but row {row + 1:,} below the header "
            f"has {table[row, column]} in {header[column]!r}"
        )
    return table


def _parse(file: TextIO, features: slice, dtype: type) -> tuple[list[str], np.ndarray]:
    number = 0

    def filled() -> Iterator[str]:
        nonlocal number
        for line in file:
            number += 1
            if line.strip(", \t\n"):
                yield line

    lines = filled()
    header, first = next(csv.reader(lines), []), next(lines, None)
    names = [name.strip().lower() for name in header[features]]
    if not names or names != [f"dim_{j}" for j in range(len(names))]:
        wanted = "segment,dim_0,dim_1,…" if features.start else "dim_0,dim_1,…,intercept"
        raise ValueError(f"its header must be {wanted}, not {','.join(header)!r:.60}")
    if first is None:
        raise ValueError("it has no rows below the header")
    rows = chain([first], lines)
    try:
        return header, np.loadtxt(rows, dtype, comments=None, delimiter=",", quotechar='"', ndmin=2)
    except UnicodeError:  # text is decoded ahead of the line being read
        raise
    except ValueError as error:
        # NumPy's own count of rows leaves out the header and blank lines.
        cause = str(error).partition(" at row ")[0]
        raise ValueError(f"line {number:,}: {cause}") from error
