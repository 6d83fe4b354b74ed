"""Pictures of a simulated carousel."""

from __future__ import annotations

import re

import numpy as np

from fairlp.inputs import as_choice
from fairlp.plot.style import (
    GREY,
    Axes,
    axes,
    entry,
    legend,
    line,
    require_result,
)
from fairlp.simulate.carousel import BUDGET, POLICY_NAME
from fairlp.simulate.reports import CarouselResult

_CAROUSEL_LABELS = {
    "reward": "expected clicks a user",
    "regret": "regret a user",
    "disparity": "disparity by true rank",
    "user_disparity": "mean disparity a user",
}


def carousel(result: CarouselResult, measure: str = "reward", *, ax: Axes | None = None) -> Axes:
    """One measure of each policy over the rounds, with its 95% interval shaded.

    `measure` is ``"reward"``, ``"regret"``, ``"disparity"`` or ``"user_disparity"``.

    Examples
    --------
    >>> import fairlp as fl
    >>> result = fl.simulate.carousel(policies=["oracle"], users=100, rounds=2)
    >>> carousel(result, "regret").get_ylabel()
    'regret a user'
    """
    styles = _policy_styles(result)
    as_choice(measure, "measure", _CAROUSEL_LABELS)
    ax = axes(ax, "round", _CAROUSEL_LABELS[measure], whole_x=True)
    rounds = np.arange(result.rounds) + 1
    for name, (dash, marker, colour) in styles.items():
        mean, low, high = getattr(result, measure)[name]
        ax.plot(
            rounds,
            mean,
            dash + marker,
            color=colour,
            label=entry(name),
            linewidth=1.2,
            markersize=3,
            markevery=0.2,
        )
        ax.fill_between(rounds, low, high, color=colour, alpha=0.2, linewidth=0)
    return _legend_beside(ax)


def carousel_frontier(
    result: CarouselResult,
    measure: str = "disparity",
    *,
    start: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each policy's disparity against its reward, as in ``result.summary(start)``.

    Bars are 95% intervals, and a line joins the budgets of each method of `ears`. `measure` is
    ``"disparity"`` or ``"user_disparity"``.

    Examples
    --------
    >>> import fairlp as fl
    >>> result = fl.simulate.carousel(policies=["oracle"], users=100, rounds=2)
    >>> carousel_frontier(result).get_xlabel()
    'expected clicks a user'
    """
    styles = _policy_styles(result)
    as_choice(measure, "measure", ("disparity", "user_disparity"))
    summary = result.summary(start)
    columns = ("reward", measure, f"{measure}_margin", "reward_margin")
    points = dict(zip(styles, np.transpose([summary[name] for name in columns]), strict=True))
    ax = axes(ax, _CAROUSEL_LABELS["reward"], _CAROUSEL_LABELS[measure])
    for method, dash in (("shuffle", "-"), ("optimal", ":")):
        if budgets := sorted(
            (float(name.split()[1]), name)
            for name in points
            if re.fullmatch(f"{method} {BUDGET}", name)
        ):
            x, y, *_ = np.transpose([points[name] for _, name in budgets])
            ax.plot(x, y, dash, color=GREY, linewidth=1)
    for name, (_, marker, colour) in styles.items():
        ax.errorbar(*points[name], marker, color=colour, label=entry(name))
    return _legend_beside(ax)


def _policy_styles(result: CarouselResult) -> dict[str, tuple[str, ...]]:
    """Each policy's dash and marker, by its kind, and its colour, by its budget or head.

    A user's ranker has a cross, and a colour by its whole name.
    """
    require_result(result, CarouselResult, "simulate.carousel")
    formats = {"oracle": ":*", "greedy": "-s", "fixed": ":D", "shuffle": "-o", "optimal": ":^"}
    styles, colours = {}, {"oracle": "black", "greedy": GREY}
    for name in result.policies:
        kind, _, number = name.partition(" ") if re.fullmatch(POLICY_NAME, name) else ("", "", name)
        colour = colours.setdefault(number or kind, line(len(colours) - 2)["color"])
        styles[name] = (*formats.get(kind, "-X"), colour)
    return styles


def _legend_beside(ax: Axes) -> Axes:
    return legend(ax, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
