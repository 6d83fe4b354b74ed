"""Pictures of EARS for one user, and of the carousel experiment."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp.carousel.ears import ears
from fairlp.carousel.results import EarsSolution
from fairlp.errors import InputError
from fairlp.inputs import as_choice
from fairlp.plot.style import COLOURS, GREY, Axes, axes, line, require_result
from fairlp.simulate.carousel_result import MEASURES, CarouselResult

_LABELS = {
    "reward": "expected clicks a user",
    "regret": "regret a user",
    "disparity": "disparity by true rank",
    "user_disparity": "mean disparity a user",
}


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
    ax = axes(ax, "item, by falling relevance", "share of clicks")
    ranks = np.arange(len(first["item"])) + 1
    ax.plot(ranks, first["fair share"], "k:", label="share of relevance")
    ax.plot(ranks, first["greedy"], ".-", color=GREY, label="greedy")
    for index, result in enumerate(results):
        label = "optimal" if result.shuffled is None else f"top {result.shuffled} shuffled"
        ax.plot(ranks, result.by_item["policy"], marker=".", label=label, **line(index))
    ax.set_ylim(bottom=0)
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.legend(frameon=False)
    return ax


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

    def solve(**options: Any) -> tuple[Any, Any]:
        result = ears(relevance, k=k, patience=patience, **options)
        return result.expected_clicks, result.disparity

    def means(points: list[tuple[Any, Any]]) -> np.ndarray:
        return np.reshape(points, (len(points), 2, -1)).mean(axis=2).T

    greedy, _ = solve(shuffled=1)
    shuffles = means([solve(shuffled=head + 1) for head in range(min(k, np.shape(relevance)[-1]))])
    fairest, _ = solve(method="optimal", max_loss=1)
    most = np.clip(np.max((greedy - fairest) / np.where(greedy > 0, greedy, 1)), 0, 1)
    # The frontier is steepest beside greedy, so the budgets crowd there.
    budgets = most * np.linspace(0, 1, 50) ** 2
    optimal = means([solve(method="optimal", max_loss=budget) for budget in budgets])

    ax = axes(ax, "expected clicks", "disparity (Hellinger)")
    ax.plot(*shuffles, ".:", color=COLOURS[0], label="shuffle, each K′")
    ax.plot(*optimal, color=COLOURS[1], label="optimal")
    ax.plot(*shuffles[:, 0], "s", color=GREY, label="greedy")
    ax.legend(frameon=False)
    return ax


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
    require_result(result, CarouselResult, "simulate.carousel")
    ax = axes(ax, "round", _LABELS[as_choice(measure, "measure", MEASURES)])
    rounds = np.arange(result.rounds) + 1
    for name, style in _styles(result).items():
        mean, low, high = getattr(result, measure)[name]
        ax.plot(rounds, mean, label=name, linewidth=1.2, markersize=3, markevery=0.2, **style)
        ax.fill_between(rounds, low, high, color=style["color"], alpha=0.2, linewidth=0)
    ax.locator_params("x", integer=True, min_n_ticks=1)
    _legend_beside(ax)
    return ax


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
    require_result(result, CarouselResult, "simulate.carousel")
    as_choice(measure, "measure", ("disparity", "user_disparity"))
    summary, styles = result.summary(start), _styles(result)
    columns = ("reward", measure, f"{measure}_margin", "reward_margin")
    points = dict(zip(styles, np.transpose([summary[name] for name in columns]), strict=True))
    ax = axes(ax, _LABELS["reward"], _LABELS[measure])
    for method in ("shuffle", "optimal"):
        names = [name for name in points if name.startswith(method)]
        names.sort(key=lambda name: float(name.split()[1]))
        if names:
            x, y, *_ = np.transpose([points[name] for name in names])
            ax.plot(x, y, color=GREY, linewidth=1, linestyle=styles[names[0]]["linestyle"])
    for name, point in points.items():
        ax.errorbar(*point, label=name, **styles[name] | {"linestyle": "none"})
    _legend_beside(ax)
    return ax


def _styles(result: CarouselResult) -> dict[str, dict[str, Any]]:
    """A colour for each budget or head, and a dash and a marker for each kind of policy."""
    markers = {"oracle": "*", "greedy": "s", "fixed": "D", "shuffle": "o", "optimal": "^"}
    styles, colours = {}, {"oracle": "black", "greedy": GREY}
    for name in result.policies:
        words = name.split()
        colour = colours.setdefault(words[-1], line(len(colours) - 2)["color"])
        dash = "-" if words[0] in ("greedy", "shuffle") else ":"
        styles[name] = {"color": colour, "linestyle": dash, "marker": markers[words[0]]}
    return styles


def _legend_beside(ax: Axes) -> None:
    ax.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
