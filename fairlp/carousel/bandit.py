"""A contextual bandit: one Bayesian logistic regression an arm, explored by Thompson sampling.

1. `Belief` holds each arm's independent Gaussian weights, and draws scores from them.
2. `Feedback` holds the slots that users examined, until the next update.
3. `posterior` updates one arm's weights, by Laplace's approximation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairlp import storage
from fairlp._jit import Array
from fairlp.carousel.cascade import as_integers, as_rankings, as_shaped
from fairlp.errors import InputError, SolverError
from fairlp.inputs import Rng, as_count, as_floats, as_number, as_seed, refuse
from fairlp.locks import Lock, hold_across_forks
from fairlp.policy import read_only, require_entries
from fairlp.threads import even_chunks

# An arm's update solves a dense system in its features.
MAX_FEATURES = 2_000
MAX_WEIGHTS = 20_000_000
# The most that one feature may add to a score's prior deviation. Past it, updates lose digits.
MAX_DEVIATION = 1e3
# Newton's method stops when its step would save this part of the loss, and then takes that step.
TOLERANCE = 1e-10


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
        if features > MAX_FEATURES or shape[0] * shape[1] > MAX_WEIGHTS:
            raise InputError(
                f"{arms:,} arms with {features:,} features are past the limits: "
                f"{MAX_FEATURES:,} features, and {MAX_WEIGHTS:,} weights in all"
            )
        self._prior_precision = as_number(prior_precision, "prior_precision", 1e-6, 1e12)
        mean, precision = np.zeros(shape), np.full(shape, self._prior_precision)
        mean[:, -1] = as_number(intercept, "intercept", -100, 100)
        precision[:, -1] = as_number(intercept_precision, "intercept_precision", 1e-6, 1e12)
        self._belief = Belief(mean, precision)
        self._pending: list[Feedback] = []
        self._rng, self._lock = np.random.default_rng(as_seed(rng)), Lock()
        hold_across_forks(self._rng.bit_generator.lock)

    @property
    def mean(self) -> Array:
        """Each arm's expected weights, the intercept last: (arms, features + 1)."""
        return self._belief.mean

    @property
    def precision(self) -> Array:
        """One over the variance of each weight: (arms, features + 1)."""
        return self._belief.precision

    @property
    def pending(self) -> int:
        """The number of visits recorded since the last update."""
        return sum(len(part.seen) for part in self._pending)

    def sample(self, contexts: ArrayLike) -> Array:
        """Draw every arm's relevance: (arms,) for a context (features,), or (N, arms) for N.

        Each score is drawn directly as ``N(mean·x, Σ x²/precision)``. That is the distribution
        that drawing every weight afresh for each context would give.
        """
        return self._from_scores(contexts, self._rng, sigmoid, self.arms)

    def predict(self, contexts: ArrayLike) -> Array:
        """Every arm's relevance at its expected weights, without exploration; as in `sample`."""
        return self._from_scores(contexts, None, sigmoid, self.arms)

    def rank(self, contexts: ArrayLike, *, k: int) -> Array:
        """The `k` arms of greatest sampled relevance, best first: (k,) or (N, k).

        With fewer arms than slots, all are ranked.
        """
        k = min(as_count(k, "k"), self.arms)

        def best(scores: Array) -> Array:
            top = np.argpartition(scores, -k)[:, -k:]
            return np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1)), 1)

        return self._from_scores(contexts, self._rng, best, k)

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
        feedback = _as_feedback(self._as_contexts(contexts), rankings, clicks, seen, self.arms)
        with self._lock:
            self._pending.append(feedback)

    def update(self) -> None:
        """Learn from all recorded feedback, by a diagonal Laplace approximation for each arm.

        Meanwhile other threads sample from the old weights, and their `record` waits. An update
        that is interrupted changes nothing.
        """
        with self._lock:
            if self._pending:
                mean, precision = self.mean.copy(), self.precision.copy()
                for arm, x, clicks in _joined(self._pending).by_arm():
                    mean[arm], precision[arm] = posterior(mean[arm], precision[arm], x, clicks)
                self._belief, self._pending = Belief(mean, precision), []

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

    def __getstate__(self) -> dict[str, object]:
        with self._lock:
            pending = _joined(self._pending)._asdict() if self._pending else {}
            return {
                "prior_precision": self._prior_precision,
                "mean": self.mean.tolist(),
                "precision": self.precision.tolist(),
                "pending": {name: column.tolist() for name, column in pending.items()},
                "rng": self._rng.bit_generator.state,
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        mean, precision = (as_floats(state[name], name, 2) for name in ("mean", "precision"))
        arms, weights = mean.shape
        ThompsonBandit.__init__(self, arms, weights - 1, prior_precision=state["prior_precision"])
        if precision.shape != mean.shape or precision.min() < 1e-6:
            raise InputError("precision must hold a number of at least 1e-06 for each weight")
        refuse(abs(mean) > 1e9, "mean has weights beyond ±1e+09, which no update gives")
        self._belief, self._rng.bit_generator.state = Belief(mean, precision), state["rng"]
        if (pending := state["pending"]) != {}:
            contexts = np.atleast_2d(self._as_contexts(pending["contexts"]))
            seen = _as_counts(pending["seen"], "seen", contexts.shape[:1], arms)
            slots = (int(seen.sum()),)
            shown = _as_counts(pending["arms"], "arms", slots, arms - 1)
            clicks = _as_counts(pending["clicks"], "clicks", slots, 1)
            self._pending = [Feedback(contexts, seen, shown, clicks)]

    def __repr__(self) -> str:
        return (
            f"ThompsonBandit: {self.arms:,} arms, {self.features:,} features, "
            f"{self.pending:,} visits awaiting update()"
        )

    def _from_scores(
        self,
        contexts: ArrayLike,
        rng: np.random.Generator | None,
        convert: Callable[[Array], Array],
        width: int,
    ) -> Array:
        """`convert` each context's scores to a row of this `width`, a few contexts at a time."""
        given = self._as_contexts(contexts)
        x, belief = with_intercept(np.atleast_2d(given)), self._belief
        require_entries(len(x) * width, "the answer", "fewer contexts a call")
        # No contexts still make one part, which gives the answer its shape.
        parts = even_chunks(len(x) or 1, self.arms)
        rows = np.concatenate([convert(belief.scores(x[part], rng)) for part in parts])
        return rows[0] if given.ndim == 1 else rows

    def _as_contexts(self, contexts: ArrayLike) -> Array:
        x = as_floats(contexts, "contexts", (1, 2))
        if x.shape[-1] != self.features:
            raise InputError(f"contexts must have {self.features} features, not shape {x.shape}")
        limit = MAX_DEVIATION * self._prior_precision**0.5
        advice = ". Standardise the features, or raise prior_precision."
        refuse(abs(x) > limit, f"contexts has values beyond ±{limit:g}", advice)
        return x


class Belief:
    """All arms' weights. An update replaces this whole, so a reader never sees half of one."""

    def __init__(self, mean: Array, precision: Array) -> None:
        self.mean, self.precision = read_only(mean), read_only(precision)
        # Single precision is ample for the size of random noise, and twice as fast.
        self._variance = (1 / precision).T.astype(np.float32)

    def scores(self, x: Array, rng: np.random.Generator | None) -> Array:
        """Each arm's log-odds in each context, which ends in 1: drawn with `rng`, or expected."""
        scores = x @ self.mean.T
        if rng:
            variance = np.square(x, dtype=np.float32) @ self._variance
            scores += rng.standard_normal(scores.shape) * np.sqrt(variance)
        return scores


@np.errstate(over="ignore")
def sigmoid(scores: Array) -> Array:
    """The logistic function. SciPy's would take longer to import than a first answer does."""
    return 1 / (1 + np.exp(-scores))


def with_intercept(contexts: Array) -> Array:
    """The contexts, each with a last feature of 1."""
    return np.column_stack([contexts, np.ones(len(contexts))])


class Feedback(NamedTuple):
    """Some visits. Each has a context, and a run of examined slots in `arms` and `clicks`."""

    contexts: Array  # float64 (visits, features)
    seen: Array  # int64 (visits,): the length of each run
    arms: Array  # int64 (slots,)
    clicks: Array  # int64 (slots,): 0 or 1

    def by_arm(self) -> Iterator[tuple[int, Array, Array]]:
        """Each examined arm, its contexts with a last column of ones, and its clicks."""
        x, visits = with_intercept(self.contexts), np.arange(len(self.seen)).repeat(self.seen)
        order = np.argsort(self.arms, kind="stable")
        for arm, slots in enumerate(np.split(order, np.bincount(self.arms).cumsum())):
            if len(slots):
                yield arm, x[visits[slots]], self.clicks[slots]


def _joined(parts: Sequence[Feedback]) -> Feedback:
    return Feedback._make(map(np.concatenate, zip(*parts, strict=True)))


def _as_feedback(
    contexts: Array, rankings: ArrayLike, clicks: ArrayLike, seen: ArrayLike | None, arms: int
) -> Feedback:
    """The examined slots of one visit or of a batch, whose `contexts` are already checked."""
    visits = contexts.shape[:-1]
    shown = as_rankings(rankings, (*visits, arms), contexts.ndim)
    clicked, k = _as_counts(clicks, "clicks", shown.shape, 1), shown.shape[-1]
    refuse((clicked > 0) & (shown < 0), "clicks has one on an empty slot")
    last_click = (clicked * np.arange(1, k + 1)).max(axis=-1)
    if seen is None:
        depth = np.where(last_click, last_click, k)
    else:
        depth = _as_counts(seen, "seen", visits, k)
        refuse(depth < last_click, "seen stops short of a click")
    examined = (np.arange(k) < depth[..., None]) & (shown >= 0)
    lengths = examined.sum(axis=-1).ravel()
    return Feedback(np.atleast_2d(contexts), lengths, shown[examined], clicked[examined])


def _as_counts(values: ArrayLike, name: str, shape: tuple[int, ...], most: int) -> Array:
    fault = f"{name} must hold whole numbers from 0 to {most}"
    return as_integers(as_shaped(values, name, shape), 0, most, fault)


def posterior(mean: Array, precision: Array, x: Array, clicks: Array) -> tuple[Array, Array]:
    """One arm's weights and their precision, after `clicks` (m,) in the contexts `x` (m, d).

    The weights θ minimise ``Σ precision·(θ − mean)²/2 + Σ ln(1 + exp(∓θ·x))``, with a minus for
    a click. Newton's method finds them, with a backtracking line search. Each precision then
    grows by ``Σ x²·p·(1 − p)``, where ``p = sigmoid(θ·x)``.
    """
    # In units of each weight's deviation the prior is ‖shift‖²/2, and a miss mirrors a click.
    deviation, mirrored = precision**-0.5, x * (1 - 2 * clicks)[:, None]
    z, prior_margins = mirrored * deviation, mirrored @ mean

    def loss(shift: Array) -> float:
        return shift @ shift / 2 + np.logaddexp(0, prior_margins + z @ shift).sum()

    shift, converged = np.zeros_like(mean), False
    for _ in range(1000):
        surprise = sigmoid(prior_margins + z @ shift)
        a = z * np.sqrt(surprise * (1 - surprise))[:, None]  # The Hessian is I + a'a.
        if converged:
            return mean + deviation * shift, precision * (1 + np.einsum("ij,ij->j", a, a))
        gradient, before = shift + surprise @ z, loss(shift)
        step = _newton_step(a, gradient)
        converged = abs(gradient @ step) <= TOLERANCE * max(before, 1.0)
        # Armijo's rule halves the step until it saves a quarter of what its slope promises.
        while not converged and loss(shift - step) > before - gradient @ step / 4:
            step /= 2
        shift -= step
    raise SolverError("the bandit's update did not converge: standardise the features")


def _newton_step(a: Array, gradient: Array) -> Array:
    """``(I + a'a)⁻¹·gradient``, by Woodbury's identity where `a` has few rows."""
    rows, columns = a.shape
    if rows < columns:
        return gradient - np.linalg.solve(a @ a.T + np.eye(rows), a @ gradient) @ a
    return np.linalg.solve(a.T @ a + np.eye(columns), gradient)
