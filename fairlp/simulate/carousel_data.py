"""The users and playlists of the carousel experiment, and synthetic ones."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fairlp.carousel.bandit.thompson import sigmoid
from fairlp.errors import InputError
from fairlp.inputs import Rng, as_count, as_floats, as_generator, as_number, locate
from fairlp.policy import read_only, require_entries
from fairlp.threads import even_chunks

# Far above any embedding's values, and far below what single precision can square.
LARGEST = 1e4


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
        variance = 1 / np.arange(1, features + 1)
        variance *= 170 / variance.sum()
        weights = generator.normal(
            0, 0.7 * np.sqrt(variance / (variance @ variance)), (playlists, features)
        )
        intercepts = generator.normal(-5, 0.75, playlists)
        drawn = _scatter(np.zeros((1, features)), np.sqrt(variance), users, generator)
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
        rows = as_floats(users, "users")
        wrong = (rows < 0) | (rows >= len(self.users)) | (rows != np.floor(rows))
        if wrong.any():
            last = len(self.users) - 1
            raise InputError(f"users must hold positions from 0 to {last}: {locate(wrong)} do not")
        require_entries(len(rows) * len(self.playlists), "the relevance", "fewer users a call")
        scores = self.users[rows.astype(np.int64)].astype(np.float64) @ self.playlists[:, :-1].T
        scores += self.playlists[:, -1]
        return sigmoid(scores, scores)

    def __repr__(self) -> str:
        return (
            f"CarouselData: {len(self.users):,} users, {len(self.playlists):,} playlists, "
            f"{self.users.shape[1]:,} features; {self.description}"
        )


def _as_features(values: ArrayLike, name: str, dtype: type) -> np.ndarray:
    # A million users in single precision must not pass through a copy of twice the size.
    if type(values) is np.ndarray and values.dtype == np.float32 and values.ndim == 2:
        array = values
    else:
        array = as_floats(values, name, 2)
    if not array.size:
        raise InputError(f"{name} is empty, with shape {array.shape}")
    if not -LARGEST <= array.min() <= array.max() <= LARGEST:
        wrong = locate(~(abs(array) <= LARGEST))
        raise InputError(f"{name} must hold numbers within ±{LARGEST:g}: {wrong} do not")
    return read_only(array.astype(dtype))


def _scatter(
    centres: np.ndarray, deviation: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    drawn = np.empty((count, centres.shape[1]), np.float32)
    for part in even_chunks(*drawn.shape):
        rows = drawn[part]
        rows[:] = rng.choice(centres, len(rows)) + deviation * rng.standard_normal(rows.shape)
    return drawn
