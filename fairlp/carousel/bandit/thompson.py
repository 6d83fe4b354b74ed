"""A contextual bandit: one Bayesian logistic regression an arm, explored by Thompson sampling."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp import storage
from fairlp.carousel.bandit import feedback
from fairlp.carousel.bandit.laplace import posterior
from fairlp.carousel.bandit.noise import perturb
from fairlp.carousel.cascade_kernels import tops
from fairlp.errors import InputError
from fairlp.inputs import Rng, as_count, as_floats, as_number, as_seed, locate
from fairlp.locks import Lock, hold_across_forks
from fairlp.policy import read_only, require_entries
from fairlp.threads import even_chunks

# An arm's update solves a dense system in its features.
MAX_FEATURES = 2_000
MAX_WEIGHTS = 20_000_000
# The most that one feature may add to a score's prior deviation. Past it, updates lose digits.
MAX_DEVIATION = 1e3


class ThompsonBandit:
    """Learn each arm's relevance to a context from clicks, with delayed batch updates.

    Arm a has relevance ``sigmoid(θ_a·[x, 1])`` in context x, and its weights are independent
    Gaussians. `sample` draws relevance for any selection rule, such as `ears` or `solve`, and
    `rank` sorts it. `record` holds feedback until `update`. Threads may share one bandit.

    From Jeunen and Goethals, "Top-K Contextual Bandits with Equity of Exposure", 2021,
    Algorithms 1 to 3.

    Parameters
    ----------
    arms, features
        The number of items, and the length of a context (up to 2,000), without the intercept.
    prior_precision
        One over the prior variance of each weight, whose mean is 0. The default suits a few
        standardised features; the paper takes 2,000 for Deezer's 96.
    intercept, intercept_precision
        The intercept's prior. Put its mean near the log-odds of a click; the paper takes −5.
    rng
        A seed or a NumPy generator, which seeds the bandit's own stream of draws.

    Examples
    --------
    >>> bandit = ThompsonBandit(arms=3, features=1, rng=0)
    >>> for _ in range(20):
    ...     contexts = np.ones((50, 1))
    ...     rankings = bandit.rank(contexts, k=2)
    ...     bandit.record(contexts, rankings, clicks=rankings == 2)
    ...     bandit.update()
    >>> bandit.rank([1.0], k=1)
    array([2])
    """

    def __init__(
        self,
        arms: int,
        features: int,
        *,
        prior_precision: float = 1.0,
        intercept: float = 0.0,
        intercept_precision: float = 1.0,
        rng: Rng = None,
    ) -> None:
        self.arms, self.features = as_count(arms, "arms"), as_count(features, "features", 0)
        shape = (self.arms, self.features + 1)
        if self.features > MAX_FEATURES or shape[0] * shape[1] > MAX_WEIGHTS:
            raise InputError(
                f"{arms:,} arms with {features:,} features are past the limits: "
                f"{MAX_FEATURES:,} features, and {MAX_WEIGHTS:,} weights in all"
            )
        self._prior_precision = as_number(prior_precision, "prior_precision", 1e-6, 1e12)
        mean, precision = np.zeros(shape), np.full(shape, self._prior_precision)
        mean[:, -1] = as_number(intercept, "intercept", -100, 100)
        precision[:, -1] = as_number(intercept_precision, "intercept_precision", 1e-6, 1e12)
        self._belief = _Belief(mean, precision)
        self._pending: list[feedback.Feedback] = []
        self._rng = np.random.Generator(np.random.PCG64(as_seed(rng)))
        self._lock = Lock()
        hold_across_forks(self._rng.bit_generator.lock)

    @property
    def mean(self) -> np.ndarray:
        """Each arm's expected weights, the intercept last: (arms, features + 1)."""
        return self._belief.mean

    @property
    def precision(self) -> np.ndarray:
        """One over the variance of each weight: (arms, features + 1)."""
        return self._belief.precision

    @property
    def pending(self) -> int:
        """The number of visits recorded since the last update."""
        return sum(len(part.seen) for part in self._pending)

    def sample(self, contexts: ArrayLike) -> np.ndarray:
        """Draw every arm's relevance: (arms,) for a context (features,), or (N, arms) for N.

        Each score is drawn directly as ``N(mean·x, Σ x²/precision)``. That is the distribution
        that drawing every weight afresh for each context would give.
        """
        return self._relevance(contexts, self._rng)

    def predict(self, contexts: ArrayLike) -> np.ndarray:
        """Every arm's relevance at its expected weights, without exploration; as in `sample`."""
        return self._relevance(contexts, None)

    def rank(self, contexts: ArrayLike, *, k: int) -> np.ndarray:
        """The `k` arms of greatest sampled relevance, best first: (k,) or (N, k).

        With fewer arms than slots, all are ranked.
        """
        given, k = self._as_contexts(contexts), min(as_count(k, "k"), self.arms)
        x, belief = np.atleast_2d(given), self._belief
        require_entries(len(x) * k, "the rankings", "fewer contexts a call")
        order, ranked = np.empty((len(x), k), np.int32), np.empty((len(x), k))
        for part in even_chunks(len(x), self.arms):
            tops(belief.scores(x[part], self._rng), order[part], ranked[part])
        return (order[0] if given.ndim == 1 else order).astype(np.int64)

    def record(
        self,
        contexts: ArrayLike,
        rankings: ArrayLike,
        clicks: ArrayLike,
        *,
        seen: ArrayLike | None = None,
    ) -> None:
        """Hold the feedback of one visit, or of N, until `update`.

        Parameters
        ----------
        contexts
            Shape (features,) or (N, features).
        rankings, clicks
            The arm in each slot, and 1 where it was clicked, else 0: each (k,) or (N, k).
            A ranking that ends early is padded with -1.
        seen
            How many slots each user examined, if that is known: a number, or (N,). By default a
            user examined the slots up to the last click, or all of them if there was none.
            The other slots teach nothing.

        Raises
        ------
        InputError
            If any part is malformed. Nothing is then recorded.
        """
        part = feedback.as_feedback(self._as_contexts(contexts), rankings, clicks, seen, self.arms)
        with self._lock:
            self._pending.append(part)

    def update(self) -> None:
        """Learn from all recorded feedback, by a diagonal Laplace approximation for each arm.

        Meanwhile other threads sample from the old weights, and their `record` waits. An update
        that is interrupted changes nothing.
        """
        with self._lock:
            if not self._pending:
                return
            mean, precision = self.mean.copy(), self.precision.copy()
            for arm, x, clicks in feedback.join(self._pending).by_arm():
                mean[arm], precision[arm] = posterior(mean[arm], precision[arm], x, clicks)
            self._belief, self._pending = _Belief(mean, precision), []

    def save(self, path: storage.File) -> None:
        """Write the weights, the pending feedback and the random stream as JSON.

        `path` is a file's name, which is replaced atomically, or a binary file object.
        """
        storage.save(path, "bandit", self.__getstate__())

    @classmethod
    def load(cls, path: storage.File) -> ThompsonBandit:
        """The bandit saved in a file, which continues exactly as the original would have.

        Raises
        ------
        InputError
            If the file is missing, damaged, of another kind or from a newer fairlp.
        """
        bandit = cls.__new__(cls)
        storage.load(path, "bandit", bandit.__setstate__)
        return bandit

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            belief, pending, stream = self._belief, self._pending[:], self._rng.bit_generator.state
        columns = feedback.join(pending)._asdict() if pending else {}
        return {
            "prior_precision": self._prior_precision,
            "mean": belief.mean.tolist(),
            "precision": belief.precision.tolist(),
            "pending": {name: column.tolist() for name, column in columns.items()},
            "rng": stream,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        mean, precision = (as_floats(state[name], name, 2) for name in ("mean", "precision"))
        arms, weights = mean.shape
        ThompsonBandit.__init__(self, arms, weights - 1, prior_precision=state["prior_precision"])
        if precision.shape != mean.shape or (precision < 1e-6).any():
            raise InputError("precision must hold a number of at least 1e-06 for each weight")
        if abs(mean).max() > 1e9:
            raise InputError("mean has weights beyond ±1e+09, which no update gives")
        self._belief = _Belief(mean, precision)
        self._rng.bit_generator.state = state["rng"]
        if state["pending"] != {}:
            contexts = np.atleast_2d(self._as_contexts(state["pending"]["contexts"]))
            self._pending = [feedback.restored(contexts, state["pending"], arms)]

    def __repr__(self) -> str:
        return (
            f"ThompsonBandit: {self.arms:,} arms, {self.features:,} features, "
            f"{self.pending:,} visits awaiting update()"
        )

    def _relevance(self, contexts: ArrayLike, rng: np.random.Generator | None) -> np.ndarray:
        given = self._as_contexts(contexts)
        x, belief = np.atleast_2d(given), self._belief
        require_entries(len(x) * self.arms, "the relevance", "fewer contexts a call")
        relevance = np.empty((len(x), self.arms))
        for part in even_chunks(len(x), self.arms):
            sigmoid(belief.scores(x[part], rng), relevance[part])
        return relevance[0] if given.ndim == 1 else relevance

    def _as_contexts(self, contexts: ArrayLike) -> np.ndarray:
        x = as_floats(contexts, "contexts", (1, 2))
        if x.shape[-1] != self.features:
            raise InputError(f"contexts must have {self.features} features, not shape {x.shape}")
        limit = MAX_DEVIATION * self._prior_precision**0.5
        if abs(x).max(initial=0.0) > limit:
            raise InputError(
                f"contexts has values beyond ±{limit:g}: {locate(abs(x) > limit)}. "
                "Standardise the features, or raise prior_precision."
            )
        return x


class _Belief:
    """All arms' weights. An update replaces this whole, so a reader never sees half of one."""

    def __init__(self, mean: np.ndarray, precision: np.ndarray) -> None:
        self.mean, self.precision = read_only(mean), read_only(precision)
        # Single precision is ample for the size of random noise, and twice as fast.
        self._variance = (1 / precision).T.astype(np.float32)

    def scores(self, contexts: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """Each arm's log-odds in each context: drawn with `rng`, or else expected."""
        x = np.column_stack([contexts, np.ones(len(contexts))])
        scores = x @ self.mean.T
        if rng is not None:
            variance = np.square(x, dtype=np.float32) @ self._variance
            with rng.bit_generator.lock:
                perturb(scores, variance, rng)
        return scores


def sigmoid(scores: np.ndarray, out: np.ndarray) -> np.ndarray:
    """``1/(1 + exp(−scores))``. NumPy's vector exp makes this several times faster than expit."""
    with np.errstate(over="ignore"):
        np.exp(np.negative(scores, out=out), out=out)
    out += 1
    return np.reciprocal(out, out=out)
