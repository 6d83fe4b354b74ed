"""What the experiments report: their progress, their measures, and their results."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fairlp._jit import Array
from fairlp.carousel.cascade import distributions, hellinger, normalised
from fairlp.errors import InputError, require
from fairlp.inputs import as_count
from fairlp.policy import Table, cell, read_only

if TYPE_CHECKING:
    from tqdm import tqdm

CAROUSEL_MEASURES = ("reward", "regret", "disparity", "user_disparity")
Z_95 = 1.959964  # 95% of a Gaussian lies within this many deviations.


def progress_bar(name: str, total: int, unit: str, wanted: bool) -> "tqdm":
    """A bar that shows, if it is `wanted`, in a terminal or a notebook."""
    return require("tqdm.auto").tqdm(None, name, total, unit=unit, disable=None if wanted else True)


def require_list(values: object, fault: str) -> None:
    """Refuse anything but a list of one thing or more, such as the runs to make or to draw."""
    if isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise InputError(f"{fault}, not {values!r:.60}")


def _long_table(
    keys: Mapping[str, Sequence[Any]],
    repeat: str,
    numbers: range,
    names: Sequence[str],
    values: Array,
) -> Table:
    """A row for each row of `keys` and each `repeat`; `values` is by name, key and repeat."""
    columns = {name: np.repeat(column, len(numbers)) for name, column in keys.items()}
    columns[repeat] = np.tile(numbers, values.shape[1])
    return Table(columns | dict(zip(names, map(np.ravel, values), strict=True)))


def _summary(
    keys: Mapping[str, Sequence[Any]], names: Sequence[str], values: Array, margins: Array
) -> Table:
    """The mean of `values`, as in `_long_table`, and its margin, for each row of `keys`."""
    columns = dict(keys)
    for name, mean, margin in zip(names, values.mean(axis=2), margins, strict=True):
        columns[name], columns[f"{name}_margin"] = mean, margin
    return Table(columns)


def _printed(summary: Table, name: str, style: str = ".4f", scale: float = 1.0) -> list[str]:
    """A measure of a `_summary`, as ``mean ±margin``."""
    pairs = zip(summary[name], summary[f"{name}_margin"], strict=True)
    return [f"{mean * scale:{style}} ±{margin * scale:{style}}" for mean, margin in pairs]


def measure_round(ranked: Array, exposure: Array, reward: Array, best: Array) -> Array:
    """The means of `CAROUSEL_MEASURES` in one round, and then their 95% margins: (2, measures).

    `ranked` is the relevance of each user's true top k, `exposure` is what the policy gives those
    items, and `best` is the oracle's reward.
    """
    shares = np.array(distributions(ranked, exposure))
    totals = shares.sum(axis=1, keepdims=True)
    # The paper's disparity is not a mean, so its margin is the jackknife's: leave each user out.
    # Times n − 1, those disparities vary as the terms of a mean with that margin would.
    jackknife = (len(reward) - 1) * hellinger(*normalised(totals - shares))
    by_user = np.array([reward, best - reward, jackknife, hellinger(*shares)])
    means = by_user.mean(axis=1)
    means[2:3] = hellinger(*normalised(totals))
    return np.array([means, Z_95 * by_user.std(axis=1, ddof=1) / len(reward) ** 0.5])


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

    def __init__(self, policies: tuple[str, ...], means: Array, margins: Array, title: str) -> None:
        """`means` and `margins` are by measure, policy and round."""
        self.policies, self.rounds, self._title = policies, means.shape[2], title
        self._keys, self._means, self._margins = {"policy": policies}, means, margins
        self._curves = read_only(np.stack([means, means - margins, means + margins], axis=1))
        self.reward, self.regret, self.disparity, self.user_disparity = (
            dict(zip(policies, map(Curve, *ends), strict=True)) for ends in self._curves
        )

    @property
    def by_round(self) -> Table:
        """A row for each policy and round, with each measure and the ends of its interval."""
        names = [name + end for name in CAROUSEL_MEASURES for end in ("", "_low", "_high")]
        rounds = range(1, self.rounds + 1)
        return _long_table(self._keys, "round", rounds, names, np.concatenate(self._curves))

    def summary(self, start: int | None = None) -> Table:
        """Each policy's mean measures from round `start` on, each with its 95% margin.

        By default that is from two fifths of the way in, as the paper takes round 20 of 50.
        """
        skipped = self._start(start) - 1
        margins = np.linalg.norm(self._margins[..., skipped:], axis=2) / (self.rounds - skipped)
        return _summary(self._keys, CAROUSEL_MEASURES, self._means[..., skipped:], margins)

    def _start(self, start: int | None) -> int:
        if start is not None and as_count(start, "start") > self.rounds:
            raise InputError(f"start is {start:,}, but the last round is {self.rounds:,}")
        return start or max(self.rounds * 2 // 5, 1)

    def __repr__(self) -> str:
        columns = {name: _printed(self.summary(), name) for name in CAROUSEL_MEASURES}
        return (
            f"CarouselResult: {cell(self._title)}\n"
            f"means of rounds {self._start(None)} to {self.rounds}, with 95% margins\n"
            f"{Table(self._keys | columns)!r}"
        )


class Run(NamedTuple):
    """A method of `marketplace`, in one setting."""

    k: int
    refresh: int
    method: str


class ShownRanking(NamedTuple):
    """What one request of `marketplace` gave to whom."""

    by_majority: bool  # whether the viewer is in the majority
    delta_dp: float
    utility: float
    majority_gain: float
    greedy_utility: float
    seconds: float


RUN_MEASURES = (
    "delta_dp",
    "abs_delta_dp",
    "source_share",
    "destination_share",
    "utility_kept",
    "majority_utility",
    "minority_utility",
    "seconds",
)


@np.errstate(invalid="ignore")
def measure_run(requests: Sequence[ShownRanking], sizes: Array) -> list[float]:
    """The `RUN_MEASURES` of one run, for two groups of these `sizes`. What it never saw is NaN."""
    columns = np.reshape(requests, (-1, len(ShownRanking._fields))).T
    each: Any = ShownRanking._make(columns)
    total = ShownRanking._make(columns.sum(axis=1))
    count = len(requests)
    viewers = np.array([each.by_majority, 1 - each.by_majority])
    source = viewers @ each.utility / viewers.sum(axis=1)
    return [
        total.delta_dp / count,
        np.abs(each.delta_dp).sum() / count,
        source[0] / source.sum(),
        total.majority_gain / total.utility,
        total.utility / total.greedy_utility,
        total.majority_gain / sizes[0],
        (total.utility - total.majority_gain) / sizes[1],
        each.seconds[1:].sum() / len(requests[1:]),
    ]


class MarketplaceResult:
    """The measures of `marketplace`, for each setting, method and seed.

    The majority is the largest group, and the minority is everyone else. All measures are of the
    rankings really shown. The slides name the first four, but do not define them.

    - ``delta_dp``: the majority's share of a request's exposure less its share of the
      candidates, averaged over requests; 0 is demographic parity.
    - ``abs_delta_dp``: the mean size of that difference.
    - ``source_share``: ``a/(a + b)``, where a and b are the mean utilities of the majority's and
      the minority's requests; 0.5 is equality. NaN if either made none.
    - ``destination_share``: the majority's share of all gains ``u_i·e_i``.
    - ``utility_kept``: the total utility over that of sorting the same requests by score.
    - ``majority_utility``, ``minority_utility``: the group's total gain a member.
    - ``seconds``: the processor time of ranking one request, without scoring it. A run's first
      request is left out, since it may compile kernels.
    """

    def __init__(self, runs: Sequence[Run], measured: Array, title: str) -> None:
        """`measured` is by measure, run and seed."""
        self._measured, self._title = measured, title
        self._keys = dict(zip(Run._fields, zip(*runs, strict=True), strict=True))
        self._seeds = measured.shape[2]

    @property
    def by_seed(self) -> Table:
        """A row for each setting, method and seed."""
        return _long_table(self._keys, "seed", range(self._seeds), RUN_MEASURES, self._measured)

    def summary(self) -> Table:
        """Each measure's mean over seeds, with the margin of its 95% interval (Student's t)."""
        t = require("scipy.special").stdtrit(self._seeds - 1, 0.975)
        margins = t * self._measured.std(axis=2, ddof=1) / self._seeds**0.5
        return _summary(self._keys, RUN_MEASURES, self._measured, margins)

    def __repr__(self) -> str:
        summary = self.summary()
        shares = {name: _printed(summary, name) for name in RUN_MEASURES[:5]}
        costs = {name: _printed(summary, name, ".4g") for name in RUN_MEASURES[5:7]}
        costs["milliseconds"] = _printed(summary, "seconds", ".3f", 1e3)
        return (
            f"MarketplaceResult: {self._title}\n"
            f"means of {self._seeds} seeds, with 95% margins\n"
            f"{Table(self._keys | shares)!r}\n\n{Table(self._keys | costs)!r}"
        )
