"""Pictures of fairness over a run of requests."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.errors import InputError
from fairlp.inputs import as_floats
from fairlp.online.online_audit import OnlineAudit
from fairlp.plot.style import GREY, Axes, axes, legend, line, require_result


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
    _require_list(history, "history", "ledger.levels")
    if not all(
        isinstance(entry, Mapping) and entry.keys() == history[0].keys() for entry in history
    ):
        raise InputError("each entry of history must map the same groups to their levels")
    when = np.arange(len(history)) + 1 if times is None else as_floats(times, "times")
    if len(when) != len(history):
        raise InputError(f"times has {len(when):,} entries, and history has {len(history):,}")
    curves = {
        label: as_floats([entry[label] for entry in history], "history") for label in history[0]
    }
    ax = axes(ax, "time", "discounted utility per member")
    lines = [ax.plot(when, curve, **line(at))[0] for at, curve in enumerate(curves.values())]
    legend(ax, lines, list(curves))
    return ax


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
    for run in runs.values():
        _require_list(run, "audits", "ranker.audit()")
        for audit in run:
            require_result(audit, OnlineAudit, "OnlineRanker.audit")
    ax = axes(ax, "requests", "least measure / greatest")
    lines = [
        ax.plot([audit.requests for audit in run], [audit.ratio for audit in run], **line(at))[0]
        for at, run in enumerate(runs.values())
    ]
    ax.axhline(1, color=GREY, linewidth=0.8, zorder=0)
    if runs is audits:
        legend(ax, lines, list(runs))
    return ax


def _require_list(values: Any, name: str, each: str) -> None:
    if not isinstance(values, Sequence) or not values:
        raise InputError(f"{name} must be a list of what {each} returned, not {values!r:.60}")
