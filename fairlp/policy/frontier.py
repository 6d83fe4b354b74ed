"""The trade-off between utility and fairness."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fairlp.errors import InputError
from fairlp.policy.report import Table
from fairlp.policy.result import read_only


class Frontier:
    """Policies from the greedy one to the fairest. ``frontier[i]`` is point i's result.

    Attributes
    ----------
    utility : ndarray
        Each point's utility, falling; for a batch, its mean over lists.
    loss : ndarray
        The part of the greedy utility that it gives up: the `max_loss` that it needs. With
        ``scope="query"``, that is the greatest of any list.
    ratio : ndarray
        Its least measure over its greatest; with ``scope="query"``, the mean over lists.
    gini, welfare, distance : ndarray or None
        Its value of `Gini`, `NashWelfare` (which has `gini` too) or `IndividualFairness`.
    measure : str
        The name of the attribute that was optimised.
    table : Table
        The same columns, for printing or for a data frame.
    """

    utility: np.ndarray
    ratio: np.ndarray
    gini = welfare = distance = None

    def __init__(self, results: Sequence[Any], measures: Sequence[str], loss: np.ndarray) -> None:
        self._results, self.measure = tuple(results), measures[0]
        self.greedy_utility, self.loss = _mean(results[0].greedy_utility), read_only(loss.round(14))
        for name in ("utility", "ratio", *measures):
            means = [_mean(getattr(result, name)) for result in results]
            setattr(self, name, read_only(np.array(means)))
        self.table = Table({name: getattr(self, name) for name in ("loss", "utility", *measures)})

    def __len__(self) -> int:
        return len(self._results)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._results)

    def __getitem__(self, index: int) -> Any:
        if not isinstance(index, int | np.integer):
            raise InputError(f"a frontier is indexed by one integer, not {index!r}")
        return self._results[index]

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def _mean(values: Any) -> float:
    return float(np.nan if np.isnan(values).all() else np.nanmean(values))
