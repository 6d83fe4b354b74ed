"""The report on how a set of rankings shared exposure, and how two such reports differ."""

from __future__ import annotations

import html
import math
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from fairlp.audits.impressions import AuditSettings
from fairlp.audits.intervals import TOP, Figure, mean
from fairlp.audits.tally import DISPARITY, LOSS, MEASURES, RELEVANCE, AuditSummary
from fairlp.errors import InputError
from fairlp.inputs import as_number
from fairlp.locks import cached_property
from fairlp.model.evaluate import relative_loss
from fairlp.policy import PRINTED, GroupReport, Table, cell, losses_in_words
from fairlp.tables.columns import within
from fairlp.tables.ids import Ids, align

QUANTILES = {"min": 0.0, "10%": 0.1, "median": 0.5, "90%": 0.9, "max": 1.0}
FEW = 5  # the groups or queries that a report names
COMPARED_SLOTS = 100_000  # a log may have a rank in the millions, whose weights would fill memory


class SectionedReport:
    """A report made of paragraphs and tables, which it shows as text or in a notebook."""

    def _sections(self) -> list[str | Table]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self._sections()))

    def _repr_html_(self) -> str:
        return "".join(
            f"<pre>{html.escape(each)}</pre>" if isinstance(each, str) else each._repr_html_()
            for each in self._sections()
        )


class Audit(SectionedReport):
    """The result of `audit`. Print it, or read its parts.

    A ratio is the least group measure over the greatest, as in the constraint of that name. A
    figure that has no value is NaN: every ratio if no group was shown, treatment and impact if a
    score is negative, and whatever needs scores if there are none. Under `traffic`, every total,
    mean, quantile and count takes a query that many times.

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
    loss, traffic : ndarray
        The part of its greedy utility that each query gave up, and how many times the query
        counts, in the order of `by_query`.
    expected_exposure_loss, expected_exposure_disparity, expected_exposure_relevance : float
        The means over queries of ``‖x − t‖²``, ``‖x‖²`` and ``x·t``, where x is each group's
        exposure and t its exposure in the greedy ranking, with ties shared (Diaz et al., 2020).
    by_rule : Table
        For each of the `rules`, how many lists break it, and the queries of the first few. If a
        rule may relax, ``relaxed`` counts the lists in which each gave way.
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

    def __init__(
        self, summary: AuditSummary, figures: dict[str, Figure], settings: AuditSettings, k: int
    ) -> None:
        self._summary, self._figures, self._settings, self._k = summary, figures, settings, k
        by_query, self.traffic = summary.by_query, summary.traffic
        average = partial(mean, weights=self.traffic)
        self.exposure = summary.by_group["exposure"]
        self.ratios = {name: figures[name].value for name in MEASURES}
        self.intervals = {name: (figures[name].low, figures[name].high) for name in MEASURES}
        self.gini, self.coverage = figures["gini"].value, figures["coverage"].value
        self.ndcg, self.utility = average(by_query["ndcg"]), average(by_query["utility"])
        greedy = by_query["greedy_utility"]
        self.greedy_utility = average(greedy)
        self.loss = relative_loss(greedy - by_query["utility"], greedy)
        self.expected_exposure_loss = average(by_query[LOSS])
        self.expected_exposure_disparity = average(by_query[DISPARITY])
        self.expected_exposure_relevance = average(by_query[RELEVANCE])
        self.unranked = _as_counts(self.traffic @ by_query["unranked"]).item()
        self.unknown = _as_counts(summary.counts.unknown).item()
        broken, relaxed = (
            [by_query[f"{name} {at}"] for at in range(len(settings.rules))]
            for name in ("broken", "relaxed")
        )
        by_rule: dict[str, list | np.ndarray] = {
            "rule": [*map(repr, settings.rules)],
            "broken": _as_counts([self.traffic @ each for each in broken]),
            "first": [summary.queries.take(each > 0).tolist()[:FEW] for each in broken],
        }
        if any(rule.relax for rule in settings.rules):
            by_rule["relaxed"] = _as_counts([self.traffic @ each for each in relaxed])
        self.by_rule = Table(by_rule)

    def top_share(self, part: float) -> float:
        """The share of all exposure held by the most exposed `part` of the groups, rounded up.

        An item in several groups counts in the whole as often as it does in them.
        """
        return self._summary.top_share(as_number(part, "part", 0, 1))

    def compare(self, before: Audit) -> Change:
        """Each figure's change since `before`, with an interval at this audit's confidence.

        Queries that both audits have are paired, which narrows the intervals where their rankings
        agree. Any others count as independent, as does the traffic that a query has in only one.

        Raises
        ------
        InputError
            The audits differ in `k`, weights, `attention`, `group`, `score`, `traffic`,
            `candidates` or `confidence`, or have no group in common. Without `k`, each has its
            greatest rank.
        """
        if not isinstance(before, Audit):
            raise InputError(f"before must be the result of audit, not {type(before).__name__}")
        self._require_comparable(before)
        early, late = _pair(before._summary.queries, self._summary.queries)
        _, *pairs = np.intersect1d(early.codes, late.codes, return_indices=True)
        paired = np.minimum(before.traffic[pairs[0]], self.traffic[pairs[1]])
        rows = [
            (name, *_difference(old, self._figures[name], paired, *pairs))
            for name, old in before._figures.items()
        ]
        names = "figure", "before", "after", "change", "low", "high"
        change = Change(dict(zip(names, zip(*rows, strict=True), strict=True)))
        change.confidence = self._settings.confidence
        change.paired = _as_counts(paired.sum()).item()
        return change

    def _arguments(self) -> dict[str, object]:
        """Those that decide what the figures mean, apart from the weights."""
        settings = self._settings
        return {
            "confidence": settings.confidence,
            "k": self._summary.slots.asked,
            "group": [*settings.names.group],
            "score": next(iter(settings.names.score), None),
            "traffic": next(iter(settings.names.traffic), None),
            "candidates": "all" if settings.catalogue else "listed",
        }

    def _require_comparable(self, before: Audit) -> None:
        """Refuse an audit whose figures would differ even if its rankings did not."""
        for name, old in before._arguments().items():
            if old != (new := self._arguments()[name]):
                raise InputError(
                    f"the two audits must have one {name}, not {old!r} and {new!r}. Pass the "
                    f"same {name}= to both."
                )
        slots = np.arange(min(before._k, self._k, COMPARED_SLOTS))
        weights = before._settings.weights(slots), self._settings.weights(slots)
        same = np.isclose(*weights, rtol=1e-6, atol=0).all(axis=1)
        if not same.all() or before._summary.slots.stop != self._summary.slots.stop:
            name = ("position_weights", "exposure_weights")[same.argmin()]
            raise InputError(f"the two audits must have the same {name} and attention")
        old, new = before._summary.labels, self._summary.labels
        if old and new and set(old).isdisjoint(new):
            raise InputError(
                f"the two audits have no group in common: one has {old[0]!r:.60}, and the other "
                f"{new[0]!r:.60}. Audit both by one attribute."
            )

    @cached_property
    def by_group(self) -> Table:
        return self._groups().table()

    @cached_property
    def by_query(self) -> Table:
        return Table({"query": self._summary.queries.tolist()} | self._per_query())

    @cached_property
    def spread(self) -> Table:
        figures = self._per_query()
        known = [(each[each >= 0], self.traffic[each >= 0]) for each in figures.values()]
        counts = _as_counts([traffic.sum() for _, traffic in known])
        quantiles = zip(QUANTILES, np.transpose([_quantiles(*each) for each in known]), strict=True)
        return Table({"per query": [*figures], "queries": counts, **dict(quantiles)})

    def _per_query(self) -> dict[str, np.ndarray]:
        return {name: self._summary.by_query[name] for name in (*MEASURES, "ndcg")}

    def _groups(self) -> GroupReport:
        """The worst groups are those furthest below the mean exposure of this many candidates."""
        summary, exposure = self._summary, self.exposure
        counts = summary.by_group["candidates"]
        columns = {
            "candidates": _as_counts(counts),
            "exposure": exposure,
            "share": exposure / (summary.counts.exposure or 1.0),
        } | {name: summary.measures(name) for name in MEASURES}
        expected = counts * exposure.sum() / (counts.sum() or 1.0)
        return GroupReport("", summary.labels, columns, expected - exposure)

    def _heading(self) -> str:
        summary, count = self._summary, len(self.exposure)
        counts, scored = summary.counts, not math.isnan(self.utility)
        top = (
            f", share of the top {TOP:.0%} {cell(self.top_share(TOP))}" if count * TOP >= 1 else ""
        )
        unshown = np.flatnonzero(self.exposure == 0)
        names = "; ".join(cell(summary.labels[at]) for at in unshown[:FEW])
        more = f", and {len(unshown) - FEW:,} more" if len(unshown) > FEW else ""
        queries = f"{self.traffic.sum():,.12g} queries"
        queries += " by traffic" if self._settings.names.traffic else ""
        # Each line comes with the condition on which it is printed.
        lines = {
            f"Audit: {queries}, {self._k:,} slots, nDCG {cell(self.ndcg)}": True,
            f"mean utility {self.utility:.6g}, greedy {self.greedy_utility:.6g}": scored,
            losses_in_words(self.loss, self.traffic) if scored else "": scored,
            f"{count:,} groups: Gini {cell(self.gini)}, coverage {cell(self.coverage)}{top}": True,
            f"expected exposure loss {cell(self.expected_exposure_loss)}: "
            f"disparity {cell(self.expected_exposure_disparity)}, "
            f"relevance {cell(self.expected_exposure_relevance)}": scored,
            "every candidate was shown: if the table has only impressions, these figures are too "
            'fair; pass the catalogue with candidates="all"': (
                counts.exposure and not (counts.unshown or self._settings.catalogue)
            ),
            f"nothing was shown for {self.unranked:,.12g} of the queries": self.unranked,
            f"{self.unknown:,.12g} ranked rows are no candidates, and count in no group": (
                self.unknown
            ),
            f"no exposure for: {names}{more}": len(unshown),
            "some scores are negative: nDCG counts them as 0, and they are no merit": (
                counts.negative
            ),
        }
        return "\n".join(filter(lines.get, lines))

    def _sections(self) -> list[str | Table]:
        groups = self.by_group if len(self.exposure) <= PRINTED else self._groups().brief()
        low, high = zip(*self.intervals.values(), strict=True)
        level = f"{100 * self._settings.confidence:g}%"
        ratios = [*self.ratios.values()]
        pooled = Table(
            {"pooled": [*MEASURES], "ratio": ratios, f"{level} low": low, f"{level} high": high}
        )
        rules = [self.by_rule] if self._settings.rules else []
        return [self._heading(), groups, pooled, self.spread, *rules]


def _as_counts(counts: ArrayLike) -> np.ndarray:
    """Counts as integers unless traffic or weights have made fractions."""
    counts = np.asarray(counts, float)
    whole = np.all((counts % 1 == 0) & (counts < 2**53))
    return counts.astype(np.int64 if whole else float)


def _quantiles(values: np.ndarray, traffic: np.ndarray) -> np.ndarray:
    """The `QUANTILES` that `np.quantile` gives if each value is repeated by its `traffic`.

    In sorted order, a value holds the positions from its first copy to its last, and the quantiles
    are linear between those. Traffic below 1 is counted in units of the least.
    """
    if not len(values):
        return np.full(len(QUANTILES), math.nan)
    order = np.argsort(values)
    ends = traffic[order].cumsum()
    positions = np.column_stack([ends - traffic[order], ends - traffic.min(initial=1)]).ravel()
    return np.interp(
        positions[-1] * np.array([*QUANTILES.values()]), positions, values[order].repeat(2)
    )


class Change(SectionedReport, Table):
    """The result of `Audit.compare`: a row for each figure.

    The columns are ``figure``, its values ``before`` and ``after``, their difference ``change``,
    and that difference's interval from ``low`` to ``high``. `fairlp.plot.change` draws it.

    Attributes
    ----------
    confidence : float
        The coverage of each interval.
    paired : int
        The number of queries that both audits have.

    Examples
    --------
    >>> import fairlp as fl, pandas as pd
    >>> table = pd.DataFrame({"score": [0.9, 0.6], "group": ["a", "b"]})
    >>> before = fl.audit(table, table[:1].assign(rank=1), k=2)
    >>> change = fl.audit(table, table.assign(rank=[1, 2])).compare(before)
    >>> change["change"][change["figure"].index("coverage")]
    0.5
    """

    confidence: float
    paired: int

    def _sections(self) -> list[str | Table]:
        heading = (
            f"Change, with {100 * self.confidence:g}% intervals; {self.paired:,.12g} queries are "
            "in both audits"
        )
        return [heading, Table(self)]


def _pair(before: Ids, after: Ids) -> list[Ids]:
    """The queries of two audits, with shared codes. Columns pair by name, and the rest in order."""
    if len(before.names) != len(after.names):
        raise InputError("the two audits must name their queries by as many columns")
    columns = dict(zip(after.names, after.values, strict=True))
    renamed = (name for name in after.names if name not in before.names)
    values = [columns[name if name in columns else next(renamed)] for name in before.names]
    with within("the two audits"):
        return align(before, after._replace(values=tuple(values)))


def _difference(
    old: Figure, new: Figure, paired: np.ndarray, early: np.ndarray, late: np.ndarray
) -> tuple[float, ...]:
    """Both values, the change, and its interval.

    The queries at `early` in the old audit are those at `late` in the new one, and `paired` is the
    traffic that each has in both.
    """
    # The two intervals combine as independent ones would, less what pairing takes away.
    apart = old.variance + new.variance
    together = max(apart - 2 * (paired @ (old.influence[early] * new.influence[late])), 0)
    narrowing = math.sqrt(together / apart) if apart > 1e-24 * old.value**2 else 1.0
    change = new.value - old.value
    below = narrowing * math.hypot(new.value - new.low, old.high - old.value)
    above = narrowing * math.hypot(new.high - new.value, old.value - old.low)
    return old.value, new.value, change, change - below, change + above
