"""The report on how a set of rankings shared exposure."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fairlp.audits.change import Basis, Change, Figure, compare_figures
from fairlp.audits.findings import TOP, TOP_SHARE, Findings, ratio, top_count
from fairlp.audits.tally import MEASURES
from fairlp.errors import InputError
from fairlp.inputs import as_number
from fairlp.locks import cached_property
from fairlp.model import evaluate
from fairlp.policy import PRINTED, GroupReport, Table, cell
from fairlp.ranking import Rule

QUANTILES = {"min": 0.0, "10%": 0.1, "median": 0.5, "90%": 0.9, "max": 1.0}
LOSS = "expected_exposure_loss"
PARTS = "expected_exposure_disparity", "expected_exposure_relevance"
FEW = 5  # the groups or queries that a report names


class Audit:
    """What `audit` found. Print it, or read its parts.

    A ratio is the least group measure over the greatest, as in the constraint of that name. A
    figure that has no value is NaN: every ratio if no group was shown, treatment and impact if a
    score is negative, and whatever needs scores if there are none.

    Attributes
    ----------
    by_group : Table
        Each group's candidates, exposure, share of all exposure, and three pooled measures.
    exposure : ndarray
        Each group's total, in that order.
    ratios : dict of str to float
        The pooled ratios ``"demographic_parity"``, ``"disparate_treatment"`` and
        ``"disparate_impact"``.
    intervals : dict of str to (float, float)
        For each ratio, an interval for the queries that these were drawn from; NaN for a single
        query. It can reach 1, and a rare group makes it wide.
    gini : float
        The Gini index of the groups' totals.
    coverage : float
        The part of the groups that were shown at all.
    by_query : Table
        Each query's own three ratios and nDCG; NaN where it has no two groups to compare.
    spread : Table
        Quantiles of those ratios and of nDCG, and how many queries have one.
    ndcg : float
        The mean over queries of the utility shown, as a part of the greedy ranking's. A negative
        score counts as 0.
    utility, greedy_utility : float
        Their means over queries.
    expected_exposure_loss, expected_exposure_disparity, expected_exposure_relevance : float
        The means over queries of ``‖x − t‖²``, ``‖x‖²`` and ``x·t``, where x is each group's
        exposure and t its exposure in the greedy ranking, with ties shared (Diaz et al., 2020).
    by_rule : Table
        For each of the `rules`, how many lists break it, and the queries of the first few.
    unranked : int
        The number of queries for which nothing was shown.
    unknown : int
        The number of ranked rows that are no candidates, placeholders included.

    Examples
    --------
    >>> import fairlp as fl, pandas as pd
    >>> table = pd.DataFrame({"film": [1, 2, 3], "score": [0.9, 0.6, 0.3], "group": list("abc")})
    >>> report = fl.audit(table, pd.DataFrame({"film": [2], "rank": [1]}), item="film")
    >>> round(report.gini, 3), round(report.coverage, 3), report.expected_exposure_loss
    (0.667, 0.333, 2.0)
    """

    def __init__(self, findings: Findings, basis: Basis, rules: Sequence[Rule]) -> None:
        self._findings, self._basis, whole = findings, basis, findings.whole
        scored = basis.score is not None
        self._each = dict(whole.each)
        lacking = [
            name for name, (_, merit) in MEASURES.items() if whole.signed and merit == "scores"
        ]
        for name in lacking if scored else ("utility", "greedy_utility", LOSS, PARTS[1]):
            self._each[name] = np.full(len(whole.queries.codes), np.nan)
        self.exposure = whole.totals.exposure
        self.ratios = {name: ratio(each) for name, each in findings.measures.items()}
        self.intervals = findings.intervals
        self.gini = float(evaluate.gini(self.exposure))
        self.coverage = _mean(self.exposure > 0)
        self.ndcg, self.utility, self.greedy_utility = map(
            self._mean, ("ndcg", "utility", "greedy_utility")
        )
        self.expected_exposure_loss = self._mean(LOSS)
        self.expected_exposure_disparity, self.expected_exposure_relevance = map(self._mean, PARTS)
        self.unranked, self.unknown = int(self._each["unranked"].sum()), whole.unknown
        broken = [self._each[f"rule {at}"] for at in range(len(rules))]
        self.by_rule = Table(
            {
                "rule": [*map(repr, rules)],
                "broken": [int(each.sum()) for each in broken],
                "first": [whole.queries.take(np.flatnonzero(e)[:FEW]).tolist() for e in broken],
            }
        )

    def top_share(self, part: float) -> float:
        """The share of all exposure held by the most exposed `part` of the groups, rounded up.

        An item in several groups counts in the whole as often as it does in them.
        """
        count = top_count(as_number(part, "part", 0, 1), len(self.exposure))
        total = self._findings.whole.exposure + self._findings.whole.overlap
        return float(np.sort(self.exposure)[::-1][:count].sum() / total) if total else math.nan

    def compare(self, before: Audit) -> Change:
        """Each figure's change since `before`, with an interval at this audit's confidence.

        Queries that both audits have are paired, which narrows the intervals where their rankings
        agree. Any others count as independent.

        Raises
        ------
        InputError
            The audits differ in `k`, weights, `attention`, `group`, `score`, `candidates` or
            `confidence`, or have no group in common. Without `k`, each has its greatest rank.
        """
        if not isinstance(before, Audit):
            raise InputError(f"before must be the result of audit, not {type(before).__name__}")
        before._basis.require_same(self._basis)
        queries = [report._findings.whole.queries for report in (before, self)]
        return compare_figures(before._figures(), self._figures(), queries, self._basis.confidence)

    @cached_property
    def by_group(self) -> Table:
        return self._groups().table()

    @cached_property
    def by_query(self) -> Table:
        figures = {name: self._each[name] for name in (*MEASURES, "ndcg")}
        return Table({"query": self._findings.whole.queries.tolist(), **figures})

    @cached_property
    def spread(self) -> Table:
        names = [*MEASURES, "ndcg"]
        known = [values[~np.isnan(values)] for values in map(self._each.__getitem__, names)]
        quantiles = {
            name: [float(np.quantile(values, at)) if len(values) else math.nan for values in known]
            for name, at in QUANTILES.items()
        }
        return Table({"per query": names, "queries": [*map(len, known)], **quantiles})

    def _mean(self, name: str) -> float:
        return _mean(self._each[name])

    def _groups(self) -> GroupReport:
        """The worst groups are those furthest below the mean exposure of so many candidates."""
        whole, exposure = self._findings.whole, self.exposure
        counts = whole.totals.candidates
        columns = {
            "candidates": counts if (counts % 1).any() else counts.astype(np.int64),
            "exposure": exposure,
            "share": exposure / (whole.exposure or 1.0),
            **self._findings.measures,
        }
        due = counts * (exposure.sum() / (counts.sum() or 1.0))
        return GroupReport("", whole.labels, columns, due - exposure)

    def _figures(self) -> dict[str, Figure]:
        pooled = {"gini": self.gini, "coverage": self.coverage, TOP_SHARE: self.top_share(TOP)}
        figures = {}
        for name, value in (self.ratios | pooled).items():
            moves = self._findings.moves[name]
            figures[name] = Figure(value, moves - _mean(moves), self.intervals.get(name))
        for name in ("ndcg", "utility", LOSS):
            values, mean = self._each[name], self._mean(name)
            known = max(np.count_nonzero(~np.isnan(values)), 1)
            figures[name] = Figure(mean, np.nan_to_num(values - mean) / known)
        return figures

    def _heading(self) -> str:
        whole, count = self._findings.whole, len(self.exposure)
        size = len(whole.queries.codes)
        lines = [
            f"Audit: {size:,} queries, {whole.k:,} slots, nDCG {cell(self.ndcg)}",
            f"{count:,} groups: Gini {cell(self.gini)}, coverage {cell(self.coverage)}",
        ]
        if count * TOP >= 1:
            lines[-1] += f", share of the top {TOP:.0%} {cell(self.top_share(TOP))}"
        if not math.isnan(self.utility):
            lines.insert(1, f"mean utility {self.utility:.6g}, greedy {self.greedy_utility:.6g}")
            loss, disparity, relevance = (cell(self._mean(name)) for name in (LOSS, *PARTS))
            lines.append(
                f"expected exposure loss {loss}: disparity {disparity}, relevance {relevance}"
            )
        if whole.exhausted and whole.exposure:
            lines.append(
                "every candidate was shown: if the table has only impressions, these figures are "
                'too fair; pass the catalogue with candidates="all"'
            )
        if self.unranked:
            lines.append(f"nothing was shown for {self.unranked:,} of the queries")
        if self.unknown:
            lines.append(f"{self.unknown:,} ranked rows are no candidates, and count in no group")
        if len(unshown := np.flatnonzero(self.exposure == 0)):
            names = "; ".join(cell(whole.labels[at]) for at in unshown[:FEW])
            more = f", and {len(unshown) - FEW:,} more" if len(unshown) > FEW else ""
            lines.append(f"no exposure for: {names}{more}")
        if whole.signed:
            lines.append("some scores are negative: nDCG counts them as 0, and they are no merit")
        return "\n".join(lines)

    def _sections(self) -> list[str | Table]:
        groups = self.by_group if len(self.exposure) <= PRINTED else self._groups().brief()
        low, high = zip(*self.intervals.values(), strict=True)
        level, pooled = f"{100 * self._basis.confidence:g}%", [*self.ratios.values()]
        ratios: dict[str, Any] = {
            "pooled": [*MEASURES],
            "ratio": pooled,
            f"{level} low": low,
            f"{level} high": high,
        }
        rules = [self.by_rule] if self.by_rule["rule"] else []
        return [self._heading(), groups, Table(ratios), self.spread, *rules]

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self._sections()))

    def _repr_html_(self) -> str:
        return "".join(
            f"<pre>{html.escape(part)}</pre>" if isinstance(part, str) else part._repr_html_()
            for part in self._sections()
        )


def _mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan
