"""The report on how a set of rankings shared exposure."""

import html
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fairlp.model.groups import Attribute
from fairlp.model.lists import Lists
from fairlp.model.rows import measure_ratio
from fairlp.results.table import Table, cell
from fairlp.threads import chunks

MEASURES = ("demographic_parity", "disparate_treatment", "disparate_impact")
QUANTILES = {"min": 0.0, "10%": 0.1, "median": 0.5, "90%": 0.9, "max": 1.0}
RESAMPLES = 1000
# More queries than this are dealt at random into this many blocks, and the blocks resampled.
BLOCKS = 4096


class Shown(NamedTuple):
    """Every candidate of every query, and where it was shown."""

    lists: Lists
    groups: Attribute
    slot: np.ndarray  # from 0; k if the candidate was not shown
    queries: np.ndarray  # each list's name


class Audit:
    """What `audit` found. Print it, or read its parts.

    A ratio is the least group measure over the greatest, as in the constraint of that name.
    Treatment, impact and nDCG read scores as merit, so they are NaN if any score is negative.
    Every ratio is NaN if no group was shown.

    Attributes
    ----------
    by_group : Table
        Each group's candidates, exposure, share of all exposure, and three pooled measures.
    ratios : dict of str to float
        The pooled ratios ``"demographic_parity"``, ``"disparate_treatment"`` and
        ``"disparate_impact"``.
    intervals : dict of str to (float, float)
        For each ratio, a bootstrap interval over queries; NaN for a single query. It covers every
        pair of groups at once, so it can reach 1, and a group that is rarely shown makes it wide.
    spread : Table
        Quantiles of each ratio and of nDCG within single queries, and how many queries have one.
    ndcg : float
        The mean over queries of the utility shown, as a part of the greedy ranking's.
    utility, greedy_utility : float
        Their means over queries.
    unranked : int
        The number of queries for which nothing was shown.
    """

    def __init__(self, shown: Shown, confidence: float, rng: np.random.Generator) -> None:
        lists, (v, w, _) = shown.lists, shown.lists.slots
        self._queries, self._k, self._confidence = shown.queries, lists.slots.k, confidence
        self._signed = bool((lists.scores < 0).any())
        exposure = np.append(w, 0.0)[shown.slot]
        blocks, ratios = self._tally(shown, exposure, rng)
        totals = blocks.sum(0)
        measures = self._measures(totals)
        self.by_group = Table(
            {
                "group": shown.groups.labels,
                "candidates": totals[0].astype(np.int64),
                "exposure": totals[2],
                "share": totals[2] / (exposure.sum() or 1.0),
            }
            | dict(zip(MEASURES, measures, strict=True))
        )
        pooled = _ratio(measures)
        self.ratios = dict(zip(MEASURES, pooled.tolist(), strict=True))
        hoped = _ratio(np.where(measures == 0, self._unseen(totals, w.max()), measures))
        intervals = self._bootstrap(blocks, pooled, hoped, rng)
        self.intervals = dict(zip(MEASURES, intervals, strict=True))

        utility = lists.sums(lists.scores * np.append(v, 0.0)[shown.slot])
        greedy = lists.sums(lists.scores * lists.greedy(v))
        ndcg = _divide(utility, greedy * (not self._signed))
        self._each = dict(zip(MEASURES, ratios, strict=True)) | {"ndcg": ndcg}
        self.utility, self.greedy_utility, self.ndcg = _mean(utility), _mean(greedy), _mean(ndcg)
        self.unranked = int(np.count_nonzero(lists.sums(shown.slot < self._k) == 0))
        self.spread = self._spread()

    @cached_property
    def by_query(self) -> Table:
        """Each query's own three ratios and nDCG; NaN where it has no two groups to compare."""
        return Table({"query": self._queries} | self._each)

    def _tally(
        self, shown: Shown, exposure: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each block's candidates, scores, exposure and clicks by group; each query's ratios."""
        size, width = shown.lists.size, len(shown.groups.labels) + 1
        block = rng.permutation(size) % BLOCKS
        blocks, ratios = np.zeros((min(size, BLOCKS), 4, width - 1)), np.empty((3, size))
        for which in chunks(shown.lists.starts, 1_000_000 // width):
            lists, items = shown.lists.take(which)
            bins, u, e = (
                lists.owners() * width + shown.groups.codes[items],
                lists.scores,
                exposure[items],
            )
            sums = [np.bincount(bins, each, lists.size * width) for each in (None, u, e, u * e)]
            totals = np.reshape(sums, (4, -1, width))[..., :-1].swapaxes(0, 1)
            np.add.at(blocks, block[which], totals)
            measures = self._measures(totals)
            compared = np.count_nonzero(~np.isnan(measures), axis=-1) > 1
            ratios[:, which] = np.where(compared, _ratio(measures), np.nan).T
        return blocks, ratios

    def _measures(self, totals: np.ndarray) -> np.ndarray:
        """From totals of shape (..., 4, G), the measures: (..., 3, G)."""
        merits = totals[..., [0, 1, 1], :]
        merits[..., 1:, :] *= not self._signed
        return _divide(totals[..., [2, 2, 3], :], merits)

    def _unseen(self, totals: np.ndarray, weight: float) -> np.ndarray:
        """The most that each measure could be for a group that chance never showed: (3, G).

        Resampling says nothing of such a group, so this counts its showings as Poisson.
        """
        exposure = -math.log((1 - self._confidence) / 2) * weight
        count, merit = totals[:2]
        hoped = np.array([count, merit, np.full(len(count), exposure), exposure * merit / count])
        top = np.fmax.reduce(self._measures(totals), axis=-1, initial=0.0, keepdims=True)
        return np.minimum(self._measures(hoped), top)

    def _bootstrap(
        self, blocks: np.ndarray, ratios: np.ndarray, hoped: np.ndarray, rng: np.random.Generator
    ) -> list[tuple[float, float]]:
        """Widen each ratio by how far resampling moves any pair of groups against each other.

        Quantiles of the resampled ratio itself would never reach 1, however fair the ranker.
        """
        size = len(blocks)
        if size < 2:
            return [(math.nan, math.nan)] * len(ratios)
        draws = [
            np.bincount(rng.integers(size, size=size), minlength=size) for _ in range(RESAMPLES)
        ]
        resampled = np.tensordot(np.array(draws, float), blocks, 1)
        moved = measure_ratio(_divide(self._measures(resampled), self._measures(blocks.sum(0))))
        factors = np.quantile(moved, 1 - self._confidence, axis=0)
        high = np.where(hoped >= factors, 1.0, _divide(hoped, factors))
        return list(zip((ratios * factors).tolist(), high.tolist(), strict=True))

    def _spread(self) -> Table:
        known = [values[~np.isnan(values)] for values in self._each.values()]
        quantiles = {
            name: [float(np.quantile(values, at)) if len(values) else math.nan for values in known]
            for name, at in QUANTILES.items()
        }
        return Table({"per query": [*self._each], "queries": [*map(len, known)], **quantiles})

    def _sections(self) -> list[str | Table]:
        lines = [
            f"Audit: {len(self._queries):,} queries, {self._k:,} slots, nDCG {self.ndcg:.4f}",
            f"mean utility {self.utility:.6g}, greedy {self.greedy_utility:.6g}",
        ]
        if self.unranked:
            lines.append(f"nothing was shown for {self.unranked:,} of the queries")
        groups = zip(self.by_group["group"], self.by_group["exposure"], strict=True)
        if unshown := [cell(group) for group, exposure in groups if not exposure]:
            more = f", and {len(unshown) - 5} more" if len(unshown) > 5 else ""
            lines.append(f"no exposure for: {'; '.join(unshown[:5])}{more}")
        if self._signed:
            lines.append("some scores are negative, so treatment, impact and nDCG have no value")
        low, high = zip(*self.intervals.values(), strict=True)
        level = f"{100 * self._confidence:g}%"
        pooled = list(self.ratios.values())
        ratios = Table(
            {"pooled": MEASURES, "ratio": pooled, f"{level} low": low, f"{level} high": high}
        )
        return ["\n".join(lines), self.by_group, ratios, self.spread]

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self._sections()))

    def _repr_html_(self) -> str:
        return "".join(
            f"<pre>{html.escape(part)}</pre>" if isinstance(part, str) else part._repr_html_()
            for part in self._sections()
        )


def _divide(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """The quotient, or NaN where `bottom` is not positive."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)


def _ratio(measures: np.ndarray) -> np.ndarray:
    """`measure_ratio`, but showing no group at all does not count as fair."""
    return np.where((measures > 0).any(axis=-1), measure_ratio(measures), np.nan)


def _mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan
