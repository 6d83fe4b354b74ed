"""FA*IR: enough of a protected group in every prefix."""

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import On, as_count, as_number
from fairlp.ranking.rules.rule import Bound, Rule

MAX_PREFIXES = 4000  # the table, and a ranking under it, take time as the square of this
SAME = 1 - 1e-11  # probabilities nearer than this ratio differ only by rounding


@dataclass(frozen=True, repr=False)
class FairPrefixes(Rule):
    """No prefix of any ranking has significantly fewer of `group` than chance would give it.

    This is FA*IR (Zehlike et al., 2017; corrected in 2020). The first t slots must hold at least
    the `alpha` quantile of a binomial count of t trials with chance `p`.

    Parameters
    ----------
    group : label
        The protected group.
    p : float
        Its chance at each slot of a fair ranking, in (0, 1].
    alpha : float
        The chance, in (0, 1), that a fair ranking may fail.
    adjust : bool
        Whether `alpha` is for all k prefixes together. Each is then tested at the greatest level
        at which a fair ranking fails any with probability at most `alpha`.
    on, missing, absent
        As for `AtMost`.

    Examples
    --------
    >>> FairPrefixes("women", p=0.5, alpha=0.1).minimums(10)
    array([0, 0, 0, 0, 1, 1, 1, 2, 2, 3])
    """

    group: Hashable
    p: float
    alpha: float = 0.1
    _: KW_ONLY
    adjust: bool = True
    on: On = None
    missing: str = "raise"
    absent: str = "raise"

    lapses = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_group()
        object.__setattr__(self, "p", as_number(self.p, "p", 0, 1, open_low=True))
        object.__setattr__(self, "alpha", as_number(self.alpha, "alpha", 0, 1, open_low=True))
        if self.alpha == 1:
            raise InputError("alpha must be below 1")
        if not isinstance(self.adjust, bool | np.bool_):
            raise InputError(f"adjust must be True or False, not {self.adjust!r}")
        object.__setattr__(self, "adjust", bool(self.adjust))

    def minimums(self, k: int) -> np.ndarray:
        """The fewest of the group that the first 1, 2, … `k` slots of a ranking of `k` may hold."""
        if as_count(k, "k") > MAX_PREFIXES:
            raise InputError(
                f"FairPrefixes takes up to {MAX_PREFIXES:,} slots, not {k:,}. Pass a smaller k."
            )
        return _table(int(k), self.p, self.alpha, self.adjust).copy()

    def bounds(self, k: int) -> list[Bound]:
        table = self.minimums(k)
        rises = np.flatnonzero(np.diff(table, prepend=0)).tolist()
        return [Bound(0, t + 1, int(table[t])) for t in rises]


@lru_cache(maxsize=64)
def _table(k: int, p: float, alpha: float, adjust: bool) -> np.ndarray:
    # A quantile counts the values of the distribution function below its level. The level
    # alpha/k is always low enough, so the table can only change at the values between.
    chances, lowest, between = np.ones(1), np.zeros(k, np.int64), []
    for t in range(k):
        chances = np.convolve(chances, (1 - p, p))
        below = np.cumsum(chances[:-1])
        lowest[t], high = np.searchsorted(below, (SAME * alpha / k, SAME * alpha))
        between.append(below[lowest[t] : high].copy())
    values, prefix = np.concatenate(between), np.repeat(np.arange(k), list(map(len, between)))

    def quantiles(level: float) -> np.ndarray:
        return lowest + np.bincount(prefix[values < SAME * level], minlength=k)

    if not adjust:
        return quantiles(alpha)
    levels = np.append(np.unique(values), alpha)
    strict = bisect_left(levels, True, 1, key=lambda at: SAME * _failing(quantiles(at), p) > alpha)
    return quantiles(levels[strict - 1])


def _failing(table: np.ndarray, p: float) -> float:
    """The chance that a fair ranking has less than `table` asks in some prefix."""
    chances, failed = np.ones(1), 0.0  # of each count, having passed so far
    for least in table:
        chances = np.convolve(chances, (1 - p, p))
        failed += chances[:least].sum()
        chances[:least] = 0
    return failed
