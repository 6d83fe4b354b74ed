"""How fair an online ranker has been."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fairlp._kernels.books import DISCOUNTED, EXPOSURE, GAIN, LOWER, MERIT, UPPER
from fairlp.model.constraints import ExposureShare
from fairlp.model.labels import sort_labels
from fairlp.model.rows import measure_ratio
from fairlp.results.solution import given_up
from fairlp.results.table import Table
from fairlp.serving.accounts import Accounts


@dataclass(frozen=True, repr=False)
class OnlineAudit:
    """The rankings that an `OnlineRanker` has really returned, pooled.

    Attributes
    ----------
    requests : int or float
        How many there were; a discounted audit has their discounted count.
    ratio : float
        The least group measure over the greatest; the worst such ratio, if there are several.
        Shares have none, so watch `violation` for them.
    violation : float
        The greatest shortfall in `by_group`.
    utility, greedy_utility : float
        The mean utility a request, and that of sorting by score.
    by_group : Table
        Each constraint's groups that have a measure: share of exposure, measure and shortfall,
        ``max(0, ratio − m / max m)``, or the distance from its share to its bounds.
    """

    requests: float
    ratio: float
    violation: float
    utility: float
    greedy_utility: float
    by_group: Table

    def __repr__(self) -> str:
        return (
            f"OnlineAudit: {self.requests:,.0f} requests, ratio {self.ratio:.4f}, "
            f"violation {self.violation:.4f}\n"
            f"mean {given_up(self.utility, self.greedy_utility)}\n\n{self.by_group!r}"
        )


def audit_book(accounts: Accounts, book: int) -> OnlineAudit:
    """The audit of one of the books."""
    totals, ratio = accounts.books[book], 1.0
    columns: dict[str, list[Any]] = {
        name: [] for name in ("constraint", "group", "share", "measure", "shortfall")
    }
    for constraint, index in zip(accounts.constraints, accounts.index, strict=True):
        labels = sort_labels(g for g, a in index.items() if g is not None and totals[a, MERIT] > 0)
        rows = [index[label] for label in labels]
        with np.errstate(over="ignore"):
            measures = np.minimum(totals[rows, GAIN] / totals[rows, MERIT], np.finfo(float).max)
        lower, upper = accounts.limits[rows, LOWER], accounts.limits[rows, UPPER]
        if isinstance(constraint, ExposureShare):
            shortfalls = np.maximum(lower - measures, measures - upper)
        else:
            ratio = min(ratio, float(measure_ratio(measures)))
            shortfalls = lower - (measures / measures.max() if measures.any() else 1.0)
        columns["constraint"] += [repr(constraint)] * len(rows)
        columns["group"] += labels
        exposure = totals[list(index.values()), EXPOSURE].sum()
        columns["share"] += (totals[rows, EXPOSURE] / exposure).tolist()
        columns["measure"] += measures.tolist()
        columns["shortfall"] += np.maximum(shortfalls, 0.0).tolist()
    requests, *sums = totals[0].tolist()
    utility, greedy = (total / requests if requests else 0.0 for total in sums)
    violation = max(columns["shortfall"], default=0.0)
    requests = requests if book == DISCOUNTED else int(requests)
    return OnlineAudit(requests, ratio, violation, utility, greedy, Table(columns))
