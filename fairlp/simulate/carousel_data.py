"""The users and playlists of the carousel experiment: given, synthetic, or from Deezer's files."""

from __future__ import annotations

import csv
import os
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import ArrayLike

from fairlp._jit import Array
from fairlp.carousel.bandit import sigmoid, with_intercept
from fairlp.carousel.cascade import as_integers, normalised
from fairlp.errors import InputError, explained
from fairlp.inputs import Rng, as_count, as_floats, as_generator, as_number, refuse
from fairlp.policy import read_only, require_entries
from fairlp.storage import FilePath
from fairlp.threads import even_chunks

# Far above any embedding's values, and far below what single precision can square.
LARGEST = 1e4

PLAYLISTS = "playlist_features.csv"
USERS = ("user_features.csv", "user_features_small.csv")
DELIMITERS = ",;\t"


class CarouselData:
    """Users and playlists, where relevance is ``sigmoid([user, 1]·playlist)``.

    Parameters
    ----------
    users
        Each user's features: (N, d). They are kept in single precision.
    playlists
        Each playlist's true weights, the intercept last: (n, d + 1).
    description
        What the data is, for printed results.

    Examples
    --------
    >>> CarouselData([[1.0], [-1.0]], [[2.0, -2.0]]).relevance([0, 1]).round(3)
    array([[0.5  ],
           [0.018]])
    """

    def __init__(
        self, users: ArrayLike, playlists: ArrayLike, description: str = "given data"
    ) -> None:
        self.users = _as_features(users, "users", np.float32)
        self.playlists = _as_features(playlists, "playlists", np.float64)
        self.description = str(description)
        if self.playlists.shape[1] != self.users.shape[1] + 1:
            raise InputError(
                f"users have {self.users.shape[1]} features, so playlists need that many weights "
                f"and an intercept, not {self.playlists.shape[1]} columns"
            )

    @classmethod
    def synthetic(
        cls, users: int = 100_000, playlists: int = 862, features: int = 96, *, rng: Rng = None
    ) -> CarouselData:
        """Wholly synthetic data, on the scale of Deezer's.

        Feature j and its weight are Gaussian, each with variance in proportion to 1/j. A user's
        mean squared length is 170, tastes add a deviation of 0.7 to the log-odds, and
        intercepts are ``N(−5, 0.75²)``.

        Examples
        --------
        >>> CarouselData.synthetic(1000, 50, 8, rng=0)
        CarouselData: 1,000 users, 50 playlists, 8 features; wholly synthetic
        """
        users, playlists = as_count(users, "users"), as_count(playlists, "playlists")
        features, generator = as_count(features, "features"), as_generator(rng)
        require_entries((users + playlists) * features, "the data", "fewer users or features")
        variance = 170 * normalised(1 / np.arange(1, features + 1))
        deviation = np.sqrt(variance)
        tastes = 0.7 * deviation / np.linalg.norm(variance)
        weights = generator.normal(0, tastes, (playlists, features))
        intercepts = generator.normal(-5, 0.75, playlists)
        drawn = _scatter(np.zeros((1, features)), deviation, users, generator)
        return cls(drawn, np.column_stack([weights, intercepts]), "wholly synthetic")

    def around(self, users: int, *, spread: float = 1.0, rng: Rng = None) -> CarouselData:
        """The same playlists, with `users` synthetic users drawn around the given ones.

        Each is a random given user plus Gaussian noise. In each feature, the noise has `spread`
        times the deviation of the given users.

        Examples
        --------
        >>> CarouselData([[1.0], [-1.0]], [[2.0, -2.0]]).around(500, rng=0).description
        'synthetic users around 2 from given data'
        """
        users, spread = as_count(users, "users"), as_number(spread, "spread", 0, 100)
        require_entries(users * self.users.shape[1], "the data", "fewer users")
        if len(self.users) < 2:
            raise InputError("around needs two users or more, to measure how much users differ")
        deviation = spread * self.users.std(axis=0, dtype=np.float64)
        drawn = _scatter(self.users, deviation, users, as_generator(rng))
        description = f"synthetic users around {len(self.users):,} from {self.description}"
        return CarouselData(drawn, self.playlists, description)

    def relevance(self, users: ArrayLike) -> np.ndarray:
        """The true relevance of every playlist to the users at these positions: (len(users), n)."""
        last = len(self.users) - 1
        fault = f"users must hold positions from 0 to {last}"
        rows = as_integers(as_floats(users, "users"), 0, last, fault)
        require_entries(len(rows) * len(self.playlists), "the relevance", "fewer users a call")
        return sigmoid(with_intercept(self.users[rows]) @ self.playlists.T)

    def __repr__(self) -> str:
        return (
            f"CarouselData: {len(self.users):,} users, {len(self.playlists):,} playlists, "
            f"{self.users.shape[1]:,} features; {self.description}"
        )


def _as_features(values: ArrayLike, name: str, dtype: type) -> Array:
    # A million users in single precision must not pass through a copy of twice the size.
    if not (type(values) is np.ndarray and values.dtype == np.float32 and values.ndim == 2):
        values = as_floats(values, name, 2)
    if not values.size:
        raise InputError(f"{name} is empty, with shape {values.shape}")
    in_range = (values >= -LARGEST) & (values <= LARGEST)  # NaN is not.
    refuse(~in_range, f"{name} must hold numbers within ±{LARGEST:g}", " do not")
    return read_only(values.astype(dtype))


def _scatter(
    centres: np.ndarray, deviation: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    drawn = np.empty((count, centres.shape[1]), np.float32)
    for part in even_chunks(*drawn.shape):
        rows = drawn[part]
        rows[:] = rng.choice(centres, len(rows)) + deviation * rng.standard_normal(rows.shape)
    return drawn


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
    for name in USERS:
        if Path(folder, name).exists():
            playlists = _read(Path(folder, PLAYLISTS), intercept=True)
            return CarouselData(_read(Path(folder, name), intercept=False), playlists, name)
    raise InputError(f"{folder} holds neither {' nor '.join(USERS)}")


def _read(path: Path, *, intercept: bool) -> Array:
    """A file's features, in order, and then its intercept if it has one."""
    with (
        explained(f"cannot read {path}", (TypeError, ValueError, OSError, csv.Error)),
        path.open(encoding="utf-8-sig") as file,
    ):
        return _parse(file, intercept)


@np.errstate(over="ignore")  # What single precision cannot hold is refused as too large.
def _parse(file: TextIO, intercept: bool) -> Array:
    blank = f"{DELIMITERS} \n"
    first = next((line for line in file if line.strip(blank)), "")
    file.seek(0)
    reader = csv.reader(file, delimiter=max(DELIMITERS, key=first.count))
    rows = (row for row in reader if "".join(row).strip(blank))
    header = [name.strip().lower() for name in next(rows, [])]
    names = _wanted_columns(header, intercept)
    columns = [header.index(name) for name in names]

    def numbers(row: list[str]) -> list[float]:
        try:
            if len(row) != len(header):
                raise ValueError(f"it has {len(row)} cells for {len(header)} names")
            return [float(row[column]) for column in columns]
        except ValueError as error:
            raise ValueError(f"line {reader.line_num:,}: {error}") from error

    table = np.fromiter(map(numbers, rows), (float if intercept else np.float32, len(names)))
    if not len(table):
        raise ValueError("it has no rows below the header")
    return table


def _wanted_columns(header: list[str], intercept: bool) -> list[str]:
    """The names dim_0, dim_1 and so on, and then that of the intercept."""
    features = [name for name in header if name.startswith("dim_")]
    wanted = [f"dim_{j}" for j in range(len(features))]
    if not features or set(features) != set(wanted):
        raise ValueError(
            f"its header must name dim_0, dim_1 and so on, once each, not {','.join(header)!r:.60}"
        )
    if not intercept:
        return wanted
    # Deezer's file names it by its position, which stays 96 if features are cut out.
    position = str(len(features))
    names = {"intercept"} if "intercept" in header else {"96", position}
    named = [name for name in header if name.removesuffix(".0") in names]
    if len(named) != 1:
        raise ValueError(f"its header must name one column 'intercept', or {position!r}")
    return wanted + named
