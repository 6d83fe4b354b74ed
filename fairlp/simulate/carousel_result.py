"""What the carousel experiment measures each round, and its result."""

from typing import NamedTuple

import numpy as np

from fairlp.carousel.cascade import distributions, hellinger, normalised
from fairlp.errors import InputError
from fairlp.inputs import as_count
from fairlp.policy import Table, cell, read_only

MEASURES = ("reward", "regret", "disparity", "user_disparity")
_Z = 1.959964  # 95% of a Gaussian lies within this many deviations


class Curve(NamedTuple):
    """One measure of one policy in each round, with its 95% interval. Each has shape (rounds,)."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


class CarouselResult:
    """The curves of `carousel`. Each measure maps a policy's name to its `Curve`.

    An interval covers the draw of that round's users. It leaves out how much the bandit would
    differ in another run: compare seeds for that.

    Attributes
    ----------
    reward
        Expected clicks a user, under true relevance.
    regret
        The oracle's reward less the policy's, for the same users.
    disparity
        The paper's: each user's distributions of relevance and of clicks over their true top k
        are averaged by true rank, and this is the Hellinger distance between the two averages.
    user_disparity
        The mean of each user's own Hellinger distance.
    policies : tuple of str
    rounds : int
    """

    def __init__(self, policies: tuple[str, ...], measured: np.ndarray, title: str) -> None:
        self.policies, self.rounds, self._title = policies, measured.shape[2], title
        # By measure, policy and round.
        self._means, self._margins = read_only(measured[..., 0]), measured[..., 1]
        self.reward, self.regret, self.disparity, self.user_disparity = (
            {name: Curve(m, m - d, m + d) for name, m, d in zip(policies, *both, strict=True)}
            for both in zip(self._means, self._margins, strict=True)
        )

    @property
    def by_round(self) -> Table:
        """A row for each policy and round, with each measure and the ends of its interval."""
        columns = {
            "policy": np.repeat(self.policies, self.rounds),
            "round": np.tile(np.arange(self.rounds) + 1, len(self.policies)),
        }
        for name, mean, margin in zip(MEASURES, self._means, self._margins, strict=True):
            for end, sign in (("", 0), ("_low", -1), ("_high", 1)):
                columns[name + end] = (mean + sign * margin).ravel()
        return Table(columns)

    def summary(self, start: int | None = None) -> Table:
        """Each policy's mean measures from round `start` on, each with its 95% margin.

        By default that is from two fifths of the way in, as the paper takes round 20 of 50.
        """
        rounds = slice(self._start(start) - 1, None)
        columns: dict[str, tuple[str, ...] | np.ndarray] = {"policy": self.policies}
        for name, mean, margin in zip(MEASURES, self._means, self._margins, strict=True):
            columns[name] = mean[:, rounds].mean(axis=1)
            margins = margin[:, rounds]
            columns[f"{name}_margin"] = np.linalg.norm(margins, axis=1) / margins.shape[1]
        return Table(columns)

    def _start(self, start: int | None) -> int:
        if start is not None and as_count(start, "start") > self.rounds:
            raise InputError(f"start is {start:,}, but the last round is {self.rounds:,}")
        return start or max(self.rounds * 2 // 5, 1)

    def __repr__(self) -> str:
        summary = self.summary()
        columns = {"policy": summary["policy"]}
        for name in MEASURES:
            pairs = zip(summary[name], summary[f"{name}_margin"], strict=True)
            columns[name] = [f"{mean:.4f} ±{margin:.4f}" for mean, margin in pairs]
        span = f"means of rounds {self._start(None)} to {self.rounds}, with 95% margins"
        return f"CarouselResult: {cell(self._title)}\n{span}\n{Table(columns)!r}"


def measure(
    ranked: np.ndarray, exposure: np.ndarray, reward: np.ndarray, best: np.ndarray
) -> list[tuple[float, float]]:
    """The mean and the 95% margin of each of `MEASURES` in one round.

    `ranked` is the relevance of each user's true top k, `exposure` is what the policy gives those
    items, and `best` is the oracle's reward.
    """
    pair = distributions(ranked, exposure)
    totals = [shares.sum(axis=0) for shares in pair]
    # The paper's disparity is not a mean, so its margin is the jackknife's: leave each user out.
    without = hellinger(*(normalised(t - shares) for t, shares in zip(totals, pair, strict=True)))
    disparity = float(hellinger(*map(normalised, totals)))
    margin = _Z * np.sqrt((len(without) - 1) * without.var())
    return [_mean(reward), _mean(best - reward), (disparity, margin), _mean(hellinger(*pair))]


def _mean(values: np.ndarray) -> tuple[float, float]:
    return values.mean(), _Z * values.std(ddof=1) / np.sqrt(len(values))
