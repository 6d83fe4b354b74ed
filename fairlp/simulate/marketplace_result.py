"""What the marketplace experiment measures in one run, and its result."""

from collections.abc import Sequence
from operator import add
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import require
from fairlp.policy import Table, read_only


class Request(NamedTuple):
    """What one shown ranking gave to whom."""

    by_majority: bool  # whether the viewer is in the majority
    delta_dp: float
    utility: float
    majority_gain: float
    greedy_utility: float
    seconds: float


class Measures(NamedTuple):
    """The measures of one run; `MarketplaceResult` defines them."""

    delta_dp: float
    abs_delta_dp: float
    source_share: float
    destination_share: float
    utility_kept: float
    majority_utility: float
    minority_utility: float
    seconds: float


def measure(requests: Sequence[Request], majority: int, minority: int) -> Measures:
    """Sum up one run, for groups of these sizes. What the run never saw is NaN."""
    by_majority, delta, utility, gain, greedy, seconds = np.reshape(requests, (-1, 6)).T
    count = np.float64(len(requests))
    with np.errstate(invalid="ignore"):
        means = [utility @ viewers / viewers.sum() for viewers in (by_majority, 1 - by_majority)]
        return Measures(
            delta.sum() / count,
            abs(delta).sum() / count,
            means[0] / sum(means),
            gain.sum() / utility.sum(),
            utility.sum() / greedy.sum(),
            gain.sum() / majority,
            (utility - gain).sum() / minority,
            seconds.sum() / count,
        )


# The table in the slides on Basu et al., 2020: the first four measures, by k, refresh and method.
SLIDES = {
    (10, 50, "noReranker"): (-0.0216, 0.1964, 0.5100, 0.7051),
    (10, 50, "primal"): (0.0179, 0.1671, 0.5024, 0.5371),
    (10, 50, "dualNoDynamic"): (0.0055, 0.2125, 0.5100, 0.5860),
    (10, 50, "dualWithDynamic"): (0.0249, 0.2008, 0.5100, 0.5706),
    (20, 50, "noReranker"): (-0.0072, 0.1182, 0.5100, 0.7059),
    (20, 50, "primal"): (0.0109, 0.1002, 0.5023, 0.5269),
    (20, 50, "dualNoDynamic"): (0.0122, 0.1090, 0.5099, 0.5536),
    (20, 50, "dualWithDynamic"): (0.0155, 0.1099, 0.5099, 0.5371),
    (20, 20, "noReranker"): (-0.0072, 0.1182, 0.5100, 0.7059),
    (20, 20, "primal"): (0.0109, 0.1002, 0.5023, 0.5269),
    (20, 20, "dualNoDynamic"): (0.0177, 0.1105, 0.5099, 0.5210),
    (20, 20, "dualWithDynamic"): (0.0185, 0.1090, 0.5099, 0.5166),
}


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
    - ``seconds``: the processor time of ranking one request, without scoring it.
    """

    def __init__(
        self, rows: Sequence[tuple[int, int, str]], measured: np.ndarray, title: str
    ) -> None:
        self._rows, self._title = rows, title
        self._measured = read_only(measured)  # by row, seed and measure

    @property
    def by_seed(self) -> Table:
        """A row for each setting, method and seed."""
        seeds = self._measured.shape[1]
        columns = self._names(seeds) | {"seed": list(range(seeds)) * len(self._rows)}
        values = self._measured.reshape(-1, len(Measures._fields)).T
        return Table(columns | dict(zip(Measures._fields, values, strict=True)))

    def summary(self) -> Table:
        """Each measure's mean over seeds, with the margin of its 95% interval (Student's t)."""
        stdtrit = require("scipy.special").stdtrit
        seeds, columns = self._measured.shape[1], self._names()
        for name, values in zip(Measures._fields, self._measured.T, strict=True):
            columns[name] = values.mean(0)
            margins = stdtrit(seeds - 1, 0.975) * values.std(0, ddof=1) / np.sqrt(seeds)
            columns[f"{name}_margin"] = margins
        return Table(columns)

    def _names(self, repeats: int = 1) -> dict[str, Any]:
        columns = zip(*(row for row in self._rows for _ in range(repeats)), strict=True)
        return dict(zip(("k", "refresh", "method"), columns, strict=True))

    def __repr__(self) -> str:
        summary, theirs, ours = self.summary(), self._names(), self._names()

        def cells(name: str, style: str, scale: float = 1.0) -> list[str]:
            pairs = zip(summary[name], summary[f"{name}_margin"], strict=True)
            return [f"{mean * scale:{style}} ±{margin * scale:{style}}" for mean, margin in pairs]

        for at, name in enumerate(Measures._fields[:4]):
            printed = [f" [{SLIDES[row][at]:.4f}]" if row in SLIDES else "" for row in self._rows]
            theirs[name] = list(map(add, cells(name, ".4f"), printed))
        ours["utility_kept"] = cells("utility_kept", ".4f")
        ours |= {name: cells(name, ".4g") for name in ("majority_utility", "minority_utility")}
        ours["milliseconds"] = cells("seconds", ".3f", 1e3)
        return (
            f"MarketplaceResult: {self._title}\n"
            f"means of {self._measured.shape[1]} seeds, with 95% margins; in brackets, the slides' "
            f"figures from their own simulation\n{Table(theirs)!r}\n\n{Table(ours)!r}"
        )
