"""`audit`: measure any ranker's output against all of its candidates."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from fairlp.audits.change import Basis
from fairlp.audits.findings import add_up
from fairlp.audits.report import Audit
from fairlp.audits.showings import Reading, read_ranks
from fairlp.audits.tally import Summary, take_tally
from fairlp.errors import InputError
from fairlp.inputs import Cascade, Weights, as_choice, as_count, as_number
from fairlp.problem import LocalParts, Parts
from fairlp.ranking import Rule, check_rules
from fairlp.tables.candidates import Weighting, check_rows
from fairlp.tables.columns import Name, as_columns, as_frame, as_names, within
from fairlp.tables.partitions import (
    REGROUPED,
    DaskParts,
    ShuffleInput,
    as_partitioned,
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
        The column of `ranked` that tells apart several showings of one query. The query's
        exposure is their mean.
    candidates
        ``"listed"``: `table` lists each query's candidates. ``"all"``: it is a catalogue with no
        query column, and all of it could have been shown for every query of `ranked`.
    k
        The number of slots that count: by default as many as there are weights, else the
        greatest rank.
    position_weights, exposure_weights, attention
        As for `solve`. Under a cascade, an unknown item or a negative score stops no one.
    rules
        Rules such as `AtMost`, to check in every list. They may be `on` any column of `table`.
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
        A column is absent or malformed, a query has a candidate twice, a list has a rank twice, or
        a ranked row is no candidate. The message names the column and the first rows, by position
        from 0. Or a log of impressions alone was passed as both tables.

    Examples
    --------
    >>> import fairlp as fl, pandas as pd
    >>> table = pd.DataFrame({"film": [1, 2, 3], "score": [0.9, 0.6, 0.3], "group": list("aab")})
    >>> report = fl.audit(table, pd.DataFrame({"film": [1, 2], "rank": [1, 2]}), item="film")
    >>> report.by_group["share"], report.ratios["demographic_parity"], report.ndcg
    ([1.0, 0.0], 0.0, 1.0)
    """
    reading = Reading(
        as_names(query, item, score, group, scored=False),
        as_columns(rank, "rank")[0],
        as_columns(repeat, "repeat", several=True, optional=True),
        as_choice(candidates, "candidates", ("listed", "all")) == "all",
        as_choice(missing, "missing", ("raise", "ignore")),
        as_choice(unknown, "unknown", ("raise", "ignore")),
        _as_rules(rules),
    )
    confidence = as_number(confidence, "confidence", 0.5, 0.99)
    for rule in reading.rules if k is not None else ():
        check_rules([rule], as_count(k, "k"))
    weighting = Weighting(k, position_weights, exposure_weights, attention)
    if score is None and isinstance(attention, Cascade) and attention.stop:
        raise InputError("under this Cascade users stop at items by their scores, so name score=")
    if is_partitioned(table) or is_partitioned(ranked):
        tallies = _tally_partitions(table, ranked, reading, weighting, progress)
    else:
        last = _last_rank(reading.frames(table, ranked)[1], "ranked", reading.rank)
        tallies = LocalParts([take_tally(ranked, table, reading, weighting, last)])
    findings = add_up(tallies, reading.names.group, confidence)
    _require_sound(findings.whole, reading)
    basis = Basis.of(reading, weighting, findings.whole, confidence)
    return Audit(findings, basis, reading.rules)


def _as_rules(rules: Any) -> tuple[Rule, ...]:
    found = tuple(rules) if isinstance(rules, list | tuple) else (rules,)
    for rule in found:
        if not isinstance(rule, Rule):
            raise InputError(f"rules must hold rules, such as AtMost(2), not {rule!r:.60}")
    return found


def _tally_partitions(
    table: Any, ranked: Any, reading: Reading, weighting: Weighting, progress: bool
) -> Parts:
    """Bring each query's rows of both tables together, with only the columns that are read."""
    frame, _ = reading.frames(no_rows(table), no_rows(ranked))
    listed, logged = ([name for _, name in roles] for roles in reading.roles())
    echoed = [name for name in (reading.rank, *reading.repeat) if name in frame.columns]
    table = as_partitioned(table, listed + echoed)
    ranked = as_partitioned(ranked, logged)
    ranks = DaskParts(ranked[[reading.rank]].to_delayed())
    places = LocalParts([f"partition {at} of ranked" for at in range(len(ranks.parts))])
    last = max(ranks.collect(partial(_last_rank, rank=reading.rank), places))
    tally = partial(
        _regrouped, partial(take_tally, reading=reading, weighting=weighting, last=last)
    )
    log, query = ShuffleInput(ranked, "ranked", len), reading.names.query
    if reading.catalogue:
        parts = DaskParts(regroup([log], query), "auditing" if progress else None)
        return parts.keep(tally, LocalParts([delayed(table.compute())] * len(parts.parts)))
    sources = log, ShuffleInput(table, "table", partial(_check, reading=reading))
    return DaskParts(regroup(sources, query), "auditing" if progress else None).keep(tally)


def _regrouped(work: Any, tables: Any, *others: Any) -> Any:
    with within(REGROUPED):
        return work(*tables, *others)


def _check(frame: Any, reading: Reading) -> None:
    reading.attribute(check_rows(frame, reading.names)[1])


def _last_rank(ranked: Any, place: str, rank: Name) -> int:
    with within(place):
        return int(read_ranks(as_frame(ranked, "ranked"), rank).max(initial=1))


def _require_sound(whole: Summary, reading: Reading) -> None:
    """Refuse what only the whole of both tables can show to be wrong."""
    if whole.echo and whole.exposure:
        raise InputError(
            "table holds only the ranked rows, and none of them lies past k, so the groups would "
            "be measured only by what was shown, and look far fairer than they are. Pass every "
            'candidate as table, or pass the catalogue with candidates="all". If these rows are '
            f"all the candidates, drop the column {reading.rank!r} from table."
        )
    for rule, labels in zip(reading.rules, whole.ruled, strict=True):
        rule.require_known(labels)
