"""One function for each picture: of a policy, of audits, of a run of requests, and of EARS."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.api.fairest import frontier as find_frontier
from fairlp.api.trade_off import Frontier
from fairlp.audits.report import Audit, Change
from fairlp.carousel.ears import ears
from fairlp.carousel.results import EarsBatch, EarsSolution
from fairlp.errors import InputError
from fairlp.inputs import Cascade, as_count, as_floats
from fairlp.model import NASH, EquityOfExposure, Measures, evaluate
from fairlp.online.online_audit import OnlineAudit
from fairlp.plot.style import (
    BLUE,
    GREY,
    ORANGE,
    Axes,
    axes,
    entry,
    legend,
    line,
    require_result,
    text,
    thinned,
)
from fairlp.policy import Batch, Measured, Solution
from fairlp.simulate.reports import require_list

ManyLists = Batch | EarsBatch | Audit  # These have a `loss` for each list.

# More groups than this are drawn as a curve, as their names would not fit.
MAX_BARS = 40

_FRONTIER_LABELS = {
    "ratio": "ratio of least to greatest measure",
    "gini": "Gini of the groups' exposure",
    "welfare": "Nash welfare",
    "distance": "distance from the target exposure",
    "disparity": "disparity (Hellinger)",
}
# The range of each figure of an audit that need not lie from 0 to 1.
_RANGES = {"utility": (None, np.inf), "expected_exposure_loss": (0, None)}


def matrix(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """The probability of each item in each slot. Items run down by score; unshown ones are cut.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.plot.matrix(fl.solve([0.9, 0.8, 0.7, 0.6], ["a", "a", "b", "b"], k=2)).get_xlabel()
    'slot'
    """
    require_result(solution, Solution, "solve or fairest")
    lists = solution.problem.lists
    slots = lists.filled()[0]
    if not slots:
        raise InputError("this list shows no item, so there is nothing to draw")
    probabilities, by_score = solution.policy.matrix(), np.argsort(-lists.scores, kind="stable")
    shown = by_score[probabilities.max(axis=1)[by_score] > 1e-9]
    first = next((g.measures for g in solution.reported if not g.constraint.positional), None)
    ax = axes(ax, "slot", f"item{' (group)' if first else ''}, by falling score", whole_x=True)
    edges = (0.5, slots + 0.5, len(shown) - 0.5, -0.5)
    image = ax.imshow(
        probabilities[shown, :slots], "Blues", vmin=0, vmax=1, aspect="auto", extent=edges
    )
    ax.figure.colorbar(image, ax=ax, label="probability")

    ticks, ids = range(0, len(shown), len(shown) // 32 + 1), solution.layout.ids
    names = [f"{at if ids is None else ids[at]}{_groups_of(at, first)}" for at in shown[ticks]]
    ax.set_yticks(ticks, names, fontsize="small" if len(ticks) > 16 else "medium")
    return ax


def _groups_of(candidate: int, measures: Measures | None) -> str:
    """A candidate's first three groups, in brackets."""
    if not measures:
        return ""
    own = measures.matrix().take(measures.codes[[candidate]]).group
    names = [text(measures.labels[group]) for group in own[:3]]
    return f" ({', '.join(names) or 'other'}{', …' if len(own) > 3 else ''})"


def groups(solution: Measured, *, constraint: int = 0, ax: Axes | None = None) -> Axes:
    """Each group's measure under the greedy ranking, and under the policy of a list or a batch.

    `constraint` is the position, among those solved with, of the one whose measure is drawn. Over
    40 groups are drawn as two curves, each from its least measure to its greatest.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.plot.groups(fl.solve([0.9, 0.8, 0.7, 0.6], ["a", "a", "b", "b"], k=2)).get_ylabel()
    'exposure per candidate'
    """
    require_result(solution, Measured, "solve, solve_batch or fairest")
    if as_count(constraint, "constraint", 0) >= len(solution.reported):
        raise InputError(
            f"constraint={constraint} is out of range: the solution has "
            f"{len(solution.reported)} constraints on groups"
        )
    goal = solution.reported[constraint]
    report = solution.report(goal)
    many, positions = len(report.labels) > MAX_BARS, np.arange(len(report.labels))
    ax = axes(ax, "groups, by rising measure" if many else "group", goal.measure_name)
    for name, colour, shift in (("greedy", GREY, -0.2), ("policy", BLUE, 0.2)):
        values = report.columns[name]
        if many:
            rising = np.sort(values[~np.isnan(values)])
            kept = thinned(len(rising))
            ax.plot(kept + 1, rising[kept], color=colour, label=name)
        else:
            ax.bar(positions + shift, values, 0.4, color=colour, label=name)
    if goal.is_floor:  # Every bar is nearly full, and the legend needs room.
        ax.margins(y=0.25)
    positive = values[values > 0]  # These are the policy's.
    if not many:
        names = list(map(text, report.labels))
        crowded = len(names) * max(map(len, names), default=0) > 40
        ax.set_xticks(positions, names, rotation=90 if crowded else 0)
    elif len(positive) and positive.max() > 20 * (typical := np.median(positive)):
        # A few stars would flatten everyone else, so the scale is logarithmic above the typical.
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(typical)))
        ax.autoscale_view()
    return legend(ax)


def frontier(frontier: Frontier, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Fairness against the utility given up. Call it again on the same `ax` to compare frontiers.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.plot.frontier(fl.frontier([1.0, 0.5], ["a", "b"], k=1)).get_xlabel()
    'utility given up (%)'
    """
    require_result(frontier, Frontier, "frontier")
    ax = axes(ax, "utility given up (%)", _FRONTIER_LABELS[frontier.measure])
    fairness = getattr(frontier, frontier.measure)
    [curve] = ax.plot(100 * frontier.loss, fairness, marker=".", **line(len(ax.lines)))
    if label is None:
        return ax
    curve.set_label(entry(label))
    return legend(ax)


def lorenz(
    before: Measured | Audit | Mapping[Any, Measured | Audit],
    after: Measured | Audit | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The share of all exposure that the least exposed groups hold. Equality is the diagonal.

    ``lorenz(batch)`` draws a result beside its greedy ranking, ``lorenz(before, after)`` two audits
    or results, and ``lorenz({name: audit, ...})`` any number. The legend gives each one's Gini.

    Examples
    --------
    >>> import fairlp as fl
    >>> batch = fl.solve_batch([[0.9, 0.5], [0.8, 0.7]], ["a", "b"], k=1, scope="pooled")
    >>> [text.get_text() for text in fl.plot.lorenz(batch).get_legend().get_texts()]
    ['greedy, Gini 0.500', 'policy, Gini 0.000']
    """
    if after is not None:
        curves = {"before": _totals(before), "after": _totals(after)}
    elif isinstance(before, Measured):
        curves = {"greedy": before.totals(greedy=True), "policy": before.totals()}
    else:
        named = before if isinstance(before, Mapping) and before else {"audit": before}
        curves = {name: _totals(result) for name, result in named.items()}
    goals = before.reported if isinstance(before, Measured) else []
    unit = goals[-1].constraint.unit if goals and goals[-1].kind == NASH else "exposure"
    ax = axes(ax, "groups, from the least exposed (%)", f"their share of {unit} (%)")
    # The first of two curves is the baseline, in grey.
    for at, (name, totals) in enumerate(curves.items(), -1 if len(curves) == 2 else 0):
        held = np.append(0.0, np.sort(totals).cumsum())
        kept, style = thinned(len(held)), line(at) if at >= 0 else {"color": GREY}
        label = f"{entry(name)}, Gini {evaluate.gini(totals):.3f}"
        share = held[kept] / (held[-1] or np.nan)
        ax.plot(100 * kept / len(totals), 100 * share, label=label, **style)
    ax.plot([0, 100], [0, 100], ":", color=GREY, linewidth=0.8)
    return legend(ax)


def _totals(result: Any) -> np.ndarray:
    if isinstance(result, Measured):
        return result.totals()
    require_result(result, Audit, "audit, solve_batch or fairest")
    return result.exposure


def losses(results: ManyLists | Mapping[Any, ManyLists], *, ax: Axes | None = None) -> Axes:
    """Who pays: the part of the lists that give up more than x of their own greedy utility.

    ``losses(batch)`` draws one batch or audit, and ``losses({name: batch, ...})`` any number. Lists
    count by their traffic. The scale is logarithmic, so that the few who lose most can be seen,
    and each curve falls to the axis at its worst `loss`.

    Examples
    --------
    >>> import fairlp as fl
    >>> batch = fl.solve_batch([[0.9, 0.5], [0.8, 0.7]], ["a", "b"], k=1, scope="pooled")
    >>> fl.plot.losses(batch).get_ylabel()
    'lists that lose more (%)'
    """
    named = results if isinstance(results, Mapping) and results else {"": results}
    ax = axes(ax, "a list's utility given up (%)", "lists that lose more (%)")
    for name, result in named.items():
        ax.step(*_tail(result), where="post", label=entry(name), **line(len(ax.lines)))
    ax.update_datalim([(0, 1)])  # The axis reaches down to 1%, however few the lists are.
    ax.set_yscale("log")
    ax.yaxis.set_major_formatter("{x:g}")
    return legend(ax) if named is results else ax


def _tail(result: Any) -> np.ndarray:
    """Losses that rise from 0, and the part of the traffic that loses more, in percent."""
    require_result(result, ManyLists, "solve_batch, audit, or fairest or ears for many lists")
    if np.isnan(result.loss).all():
        raise InputError("this audit has no scores, so it has no losses to draw")
    loss, tied = np.unique(result.loss, return_inverse=True)
    at_least = np.bincount(tied, getattr(result, "traffic", None))[::-1].cumsum()[::-1]
    return 100 * np.array([np.append(0, loss), np.append(at_least / at_least[0], 0)])


def change(change: Change, *, ax: Axes | None = None) -> Axes:
    """Each figure of ``after.compare(before)``, with the change's interval drawn around `after`.

    Utility and expected exposure loss are drawn as parts of their greater value. An interval
    ends where its figure does: a ratio's at 0 and 1.

    Examples
    --------
    >>> import fairlp as fl, pandas as pd
    >>> table = pd.DataFrame({"film": [1, 2], "score": [0.9, 0.6], "group": ["a", "b"]})
    >>> logs = table[:1].assign(rank=1), table.assign(rank=[1, 2])
    >>> before, after = (fl.audit(table, log, item="film", k=2) for log in logs)
    >>> fl.plot.change(after.compare(before)).get_xlabel()
    'value, with the 95% interval of the change'
    """
    require_result(change, Change, "after.compare(before)")
    figures = np.array([change[name] for name in ("before", "after", "low", "high")], float)
    rows = {}
    for name, (before, after, *interval) in zip(change["figure"], figures.T, strict=True):
        greater, label, unit = np.fmax(abs(before), abs(after)), name.replace("_", " "), 1.0
        if name in _RANGES and greater > 0:
            label, unit = f"{label} ÷ {greater:.3g}", greater
        if not np.isnan(greater):
            ends = np.add(before, interval).clip(*_RANGES.get(name, (0, 1)))
            rows[label] = np.array([before, after, *ends]) / unit
    if not rows:
        raise InputError("neither audit has a figure to draw")

    labels, (before, after, low, high) = list(rows), np.column_stack(list(rows.values()))
    ax = axes(ax, f"value, with the {100 * change.confidence:g}% interval of the change", "")
    ax.hlines(labels, before, after, GREY, linewidth=0.8)
    ax.hlines(labels, low, high, BLUE, linewidth=7, alpha=0.35)
    ax.plot(before, labels, "o", color=GREY, markerfacecolor="white", label="before")
    ax.plot(after, labels, "o", color=BLUE, markersize=4, label="after")
    ax.set_ylim(len(rows) - 0.5, -0.5)
    return legend(ax, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))


def levels(
    history: Sequence[Mapping[Any, float]],
    *,
    times: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each group's level over time, from a list of what `Ledger.levels` was after each request.

    `times` has one time an entry, and counts from 1 by default.

    Examples
    --------
    >>> import fairlp as fl
    >>> len(fl.plot.levels([{"a": 0.4, "b": 0.1}, {"a": 0.4, "b": 0.2}]).lines)
    2
    """
    require_list(history, "history must be a list of what ledger.levels returned")
    if not all(isinstance(each, Mapping) and each.keys() == history[0].keys() for each in history):
        raise InputError("each entry of history must map the same groups to their levels")
    when = np.arange(len(history)) + 1 if times is None else as_floats(times, "times")
    if len(when) != len(history):
        raise InputError(f"times has {len(when):,} entries, and history has {len(history):,}")
    ax = axes(ax, "time", "discounted utility per member")
    for at, group in enumerate(history[0]):
        curve = as_floats([each[group] for each in history], "history")
        ax.plot(when, curve, label=entry(group), **line(at))
    return legend(ax)


def ratios(
    audits: Sequence[OnlineAudit] | Mapping[Any, Sequence[OnlineAudit]], *, ax: Axes | None = None
) -> Axes:
    """The pooled ratio as requests go by, from a list of results of `OnlineRanker.audit`.

    To compare rankers, map a name for each to its list.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.plot.ratios([fl.OnlineRanker().audit()]).get_xlabel()
    'requests'
    """
    runs = audits if isinstance(audits, Mapping) else {None: audits}
    ax, named = axes(ax, "requests", "least measure / greatest"), runs is audits
    for at, (name, run) in enumerate(runs.items()):
        require_list(run, "audits must be a list of what ranker.audit() returned")
        for audit in run:
            require_result(audit, OnlineAudit, "OnlineRanker.audit")
        points = np.transpose([(audit.requests, audit.ratio) for audit in run])
        ax.plot(*points, label=entry(name) if named else None, **line(at))
    ax.axhline(1, color=GREY, linewidth=0.8, zorder=0)
    return legend(ax) if named else ax


def click_shares(*results: EarsSolution, ax: Axes | None = None) -> Axes:
    """Each of one user's top items' share of clicks, under greedy and under each of `results`.

    Beside them is the item's share of relevance, which equal exposure would give it.

    Examples
    --------
    >>> click_shares(ears([0.3, 0.25, 0.2]), ears([0.3, 0.25, 0.2], method="optimal")).get_ylabel()
    'share of clicks'
    """
    for result in results or (None,):
        require_result(result, EarsSolution, "ears for one user")
    first = results[0].by_item
    if any(result.by_item["greedy"] != first["greedy"] for result in results):
        raise InputError("the results must share one user's relevance, k and patience")
    ax = axes(ax, "item, by falling relevance", "share of clicks", whole_x=True)
    ranks = np.arange(len(first["item"])) + 1
    ax.plot(ranks, first["fair share"], "k:", label="share of relevance")
    ax.plot(ranks, first["greedy"], ".-", color=GREY, label="greedy")
    for at, result in enumerate(results):
        label = f"top {result.shuffled} shuffled" if result.shuffled else "optimal"
        ax.plot(ranks, result.by_item["policy"], marker=".", label=label, **line(at))
    ax.set_ylim(bottom=0)
    return legend(ax)


def ears_frontier(
    relevance: ArrayLike, *, k: int = 12, patience: float = 0.9, ax: Axes | None = None
) -> Axes:
    """Disparity against clicks: greedy, the shuffle at each K′, and the optimal frontier.

    The arguments are those of `ears`. For a batch, the picture is of the means over users.

    Examples
    --------
    >>> ears_frontier([0.3, 0.25, 0.2]).get_ylabel()
    'disparity (Hellinger)'
    """
    optimal = find_frontier(
        relevance, None, EquityOfExposure(), points=50, k=k, attention=Cascade(patience)
    )
    heads = range(1, optimal[0].policy.order.shape[1] + 1)
    results = (ears(relevance, k=k, patience=patience, shuffled=head) for head in heads)
    shuffles = np.transpose([(np.mean(each.utility), np.mean(each.disparity)) for each in results])

    ax = axes(ax, "expected clicks", "disparity (Hellinger)")
    ax.plot(*shuffles, ".:", color=BLUE, label="shuffle, each K′")
    ax.plot(optimal.utility, optimal.disparity, color=ORANGE, label="optimal")
    ax.plot(*shuffles[:, 0], "s", color=GREY, label="greedy")
    return legend(ax)
