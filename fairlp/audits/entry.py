"""`audit`: measure any ranker's output against all of its candidates."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

from fairlp.audits.impressions import AuditSettings, read_ranks
from fairlp.audits.intervals import estimate_figures
from fairlp.audits.report import Audit
from fairlp.audits.tally import AuditTally, PartTally, tally_part
from fairlp.errors import InputError
from fairlp.inputs import (
    Cascade,
    Weights,
    as_choice,
    as_count,
    as_number,
    require_type,
)
from fairlp.problem import LocalParts, Parts
from fairlp.ranking import Rule, check_rules
from fairlp.tables.candidates import Weighting, check_rows
from fairlp.tables.columns import Name, as_columns, as_frame, as_names, within
from fairlp.tables.partitions import (
    REGROUPED,
    DaskParts,
    as_partitioned,
    by_partition,
    delayed,
    is_partitioned,
    no_rows,
    regroup,
)


def audit(
    table: Any,
    ranked: Any,
    *,
    query: Name | Sequence[Name] | None = None,
    item: Name | None = None,
    score: Name | None = "score",
    group: Name | Sequence[Name] = "group",
    rank: Name = "rank",
    repeat: Name | None = None,
    traffic: Name | None = None,
    candidates: str = "listed",
    k: int | None = None,
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    attention: Cascade | None = None,
    rules: Rule | Sequence[Rule] = (),
    missing: str = "raise",
    unknown: str = "raise",
    confidence: float = 0.95,
    progress: bool = True,
) -> Audit:
    """Measure how rankings share exposure among the groups of all candidates, shown or not.

    Parameters
    ----------
    table
        Every candidate, as for `rerank`: a pandas, Polars, PyArrow or Dask table.
    ranked
        The rows that any ranker showed, with the columns `query`, `item` and `rank`. A query that
        it lacks still counts, with no exposure. An item that a list repeats gets the exposure of
        each slot, and adds to utility once. A missing item, or -1 where that is no candidate,
        keeps its slot outside every group.
    query, item
        As for `rerank`. Without `item`, ranked rows are matched to candidates by their `score`
        and `group` columns.
    score
        The column of scores or grades. With None, the figures that need them are NaN.
    group
        The column of labels, or of lists of them; or several columns, for their intersection.
    rank
        The column of slots, from 1. Ranks may have gaps.
    repeat
        The column of `ranked` that tells apart several rankings of one query. The query's
        exposure is their mean.
    traffic
        The column that says how often each query is shown, which is constant within a query. It is
        read from `table`, or from `ranked` if `table` lacks it or is a catalogue; a query that
        `ranked` lacks then has none. Whole numbers give every figure that repeating the queries
        gives, so the intervals take each visit for an independent draw. A query without traffic
        is left out.
    candidates
        ``"listed"``: `table` lists each query's candidates. ``"all"``: it is a catalogue with no
        query column, and all of it could have been shown for every query of `ranked`.
    k
        The number of slots that count: by default as many as there are weights, else the
        greatest rank in any row.
    position_weights, exposure_weights, attention
        As for `solve`. Under a cascade, an unknown item or a negative score stops no one.
    rules
        Rules such as `AtMost`, to check in every list. They may be `on` any column of `table`.
        A list does not break a rule with ``relax=True`` if it gave way only as far as `solve` would
        have had to, with the same candidates and rules.
    missing
        ``"raise"``, or ``"ignore"`` to count items with a missing label outside every group.
    unknown
        ``"raise"``, or ``"ignore"`` to let ranked rows that are no candidates keep their slots,
        outside every group.
    confidence
        The coverage of the intervals.
    progress
        Whether long work on Dask shows a progress bar on a terminal.

    Raises
    ------
    InputError
        A column is absent or malformed, a query has a candidate twice, a list has a rank twice, a
        ranked row is no candidate, or traffic varies within a query. The message names the column
        and the first rows, by position from 0. Or a log of impressions alone was passed as both
        tables.

    Examples
    --------
    >>> import fairlp as fl, pandas as pd
    >>> table = pd.DataFrame({"film": [1, 2, 3], "score": [0.9, 0.6, 0.3], "group": list("aab")})
    >>> report = fl.audit(table, pd.DataFrame({"film": [1, 2], "rank": [1, 2]}), item="film")
    >>> report.by_group["share"], report.ratios["demographic_parity"], report.ndcg
    ([1.0, 0.0], 0.0, 1.0)
    """
    settings = AuditSettings(
        as_names(query, item, score, group, traffic, scored=False),
        as_columns(rank, "rank")[0],
        as_columns(repeat, "repeat", several=True, optional=True),
        as_choice(candidates, "candidates", ("listed", "all")) == "all",
        Weighting(k, position_weights, exposure_weights, attention),
        _as_rules(rules, k),
        as_choice(missing, "missing", ("raise", "ignore")),
        as_choice(unknown, "unknown", ("raise", "ignore")),
        as_number(confidence, "confidence", 0.5, 0.99),
    )
    if score is None and isinstance(attention, Cascade) and attention.stop:
        raise InputError("under this Cascade users stop at items by their scores, so name score=")

    if traffic is not None:
        absent = traffic not in as_frame(no_rows(table), "table").columns
        settings = settings._replace(traffic_logged=absent or settings.catalogue)
    _, log = settings.frames(no_rows(table), no_rows(ranked))
    if is_partitioned(table) or is_partitioned(ranked):
        last_rank, parts = _tally_on_dask(table, ranked, settings, progress)
    else:
        with within("ranked"):
            last_rank = _last_rank(rank, log)
        parts = LocalParts([tally_part(settings, last_rank, ranked, table)])
    tally = AuditTally(parts, settings)
    summary = tally.summary
    if traffic is not None and not summary.traffic.any():
        raise InputError(f"column {traffic!r} must be above 0 for at least one query")
    if summary.counts.exposure and not summary.counts.original:
        raise InputError(
            "table holds only the ranked rows, and none of them lies past k, so the groups would "
            "be measured only by what was shown, and look far fairer than they are. Pass every "
            'candidate as table, or pass the catalogue with candidates="all". If these rows are '
            f"all the candidates, drop the column {rank!r} from table."
        )
    reached = min(summary.slots.asked, max(last_rank, summary.slots.k))
    return Audit(summary, estimate_figures(tally, settings.confidence), settings, reached)


def _as_rules(given: Any, k: int | None) -> tuple[Rule, ...]:
    rules = tuple(given) if isinstance(given, list | tuple) else (given,)
    for rule in rules:
        require_type(rule, Rule, "rules must hold rules, such as AtMost(2)")
        if k is not None:
            check_rules([rule], as_count(k, "k"))
    return rules


def _tally_on_dask(
    table: object, ranked: object, settings: AuditSettings, progress: bool
) -> tuple[int, Parts]:
    """The greatest rank, and a `PartTally` for each part."""
    ruled = (settings.names.picked(rule.on) for rule in settings.rules)
    columns = {settings.rank, *chain(*settings.names, settings.repeat, *ruled)}
    offers, log = as_partitioned(table, columns), as_partitioned(ranked, columns)
    ranks = by_partition(partial(_last_rank, settings.rank), log[[settings.rank]], "ranked")
    last_rank = max(DaskParts(ranks).collect(int))
    tables = {"ranked": log} if settings.catalogue else {"ranked": log, "table": offers}

    def check(frame: object) -> None:
        settings.attribute(check_rows(frame, settings.listed)[1])

    def tally(regrouped: list[object], *catalogue: object) -> PartTally:
        with within(REGROUPED):
            return tally_part(settings, last_rank, *regrouped, *catalogue)

    parts = regroup(tables, settings.names.query, check, "auditing" if progress else None)
    if not settings.catalogue:
        return last_rank, parts.map(tally)
    return last_rank, parts.map(tally, LocalParts([delayed(offers.compute())] * log.npartitions))


def _last_rank(rank: Name, log: object, _partition: int = 0) -> int:
    return int(read_ranks(log, rank).max(initial=1))
