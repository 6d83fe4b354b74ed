"""Pictures of a policy."""

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import as_count
from fairlp.model import Measures
from fairlp.plot.style import COLOURS, GREY, Axes, axes, require_result, text, thinned
from fairlp.policy import Measured, Solution

# More groups than this are drawn as a curve, as their names would not fit.
MAX_BARS = 40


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
    if not lists.filled()[0]:
        raise InputError("this list shows no item, so there is nothing to draw")
    probabilities = solution.policy.matrix()[:, : lists.filled()[0]]
    shown = np.flatnonzero(probabilities.max(axis=1) > 1e-9)
    shown = shown[np.argsort(-lists.scores[shown], kind="stable")]
    first = next((g.measures for g in solution.reported if not g.constraint.positional), None)
    ax = axes(ax, "slot", "item (group), by falling score" if first else "item, by falling score")
    edges = (0.5, probabilities.shape[1] + 0.5, len(shown) - 0.5, -0.5)
    image = ax.imshow(probabilities[shown], "Blues", vmin=0, vmax=1, aspect="auto", extent=edges)
    ax.figure.colorbar(image, ax=ax, label="probability")

    ticks, ids = np.arange(0, len(shown), len(shown) // 32 + 1), solution.layout.ids
    names = [
        f"{at if ids is None else ids[at]}" + (f" ({_groups_of(at, first)})" if first else "")
        for at in shown[ticks]
    ]
    ax.set_yticks(ticks, names, fontsize="small" if len(ticks) > 16 else "medium")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    return ax


def _groups_of(candidate: int, measures: Measures) -> str:
    members, row = measures.matrix(), measures.codes[candidate]
    found = members.group[members.first[row] : members.first[row + 1]].tolist()
    names = [text(measures.labels[group]) for group in found[:3]] + ["…"] * (len(found) > 3)
    return ", ".join(names) or "other"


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
    many, places = len(report.labels) > MAX_BARS, np.arange(len(report.labels))
    ax = axes(ax, "groups, by rising measure" if many else "group", goal.measure_name)
    for name, colour, shift in (("greedy", GREY, -0.2), ("policy", COLOURS[0], 0.2)):
        values = report.columns[name]
        if many:
            rising = np.sort(values[~np.isnan(values)])
            kept = thinned(len(rising))
            ax.plot(kept + 1, rising[kept], color=colour, label=name)
        else:
            ax.bar(places + shift, values, 0.4, color=colour, label=name)
    if many:
        _fit_scale(ax, report.columns["policy"])
    else:
        names = [text(label) for label in report.labels]
        crowded = len(names) * max(map(len, names), default=0) > 40
        ax.set_xticks(places, names, rotation=90 if crowded else 0)
    ax.legend(frameon=False)
    return ax


def _fit_scale(ax: Axes, values: np.ndarray) -> None:
    """Go logarithmic above the typical value, where a few stars would flatten everyone else."""
    positive = values[values > 0]
    if len(positive) and positive.max() > 20 * (typical := np.median(positive)):
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(typical)))
        ax.autoscale_view()
