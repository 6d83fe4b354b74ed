"""Pictures of one list's policy."""

import numpy as np

from fairlp.errors import InputError
from fairlp.model.inputs import as_count
from fairlp.plot.style import COLOURS, GREY, Axes, axes, require_result, text
from fairlp.results.solution import Solution


def matrix(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """The probability of each item in each slot. Items run down by score; unshown ones are cut.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.plot.matrix(fl.solve([0.9, 0.8, 0.7, 0.6], ["a", "a", "b", "b"], k=2)).get_xlabel()
    'slot'
    """
    require_result(solution, Solution, "solve or fairest")
    scores, probabilities = solution.problem.lists.scores, solution.matrix
    items = np.flatnonzero(probabilities.max(axis=1) > 1e-9)
    items = items[np.argsort(-scores[items], kind="stable")]
    first = next((rows for rows in solution.reported if rows.coefficients is None), None)
    ax = axes(ax, "slot", "item (group), by falling score" if first else "item, by falling score")
    edges = (0.5, probabilities.shape[1] + 0.5, len(items) - 0.5, -0.5)
    image = ax.imshow(probabilities[items], "Blues", vmin=0, vmax=1, aspect="auto", extent=edges)
    ax.figure.colorbar(image, ax=ax, label="probability")

    ticks = np.arange(0, len(items), len(items) // 32 + 1)
    names = [str(item) for item in items[ticks]]
    if first:
        labels = (*first.labels, "other")
        names = [f"{item} ({text(labels[first.codes[item]])})" for item in items[ticks]]
    ax.set_yticks(ticks, names, fontsize="small" if len(ticks) > 16 else "medium")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    return ax


def groups(solution: Solution, *, constraint: int = 0, ax: Axes | None = None) -> Axes:
    """Each group's measure under the greedy ranking, and under the policy.

    `constraint` is the position, among those solved with, of the one whose measure is drawn.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.plot.groups(fl.solve([0.9, 0.8, 0.7, 0.6], ["a", "a", "b", "b"], k=2)).get_ylabel()
    'exposure per candidate'
    """
    require_result(solution, Solution, "solve or fairest")
    if as_count(constraint, "constraint", 0) >= len(solution.reported):
        raise InputError(
            f"constraint={constraint} is out of range: the solution has "
            f"{len(solution.reported)} constraints on groups"
        )
    rows = solution.reported[constraint]
    table = solution.measures(rows)
    ax = axes(ax, "group", rows.constraint.measure_name)
    places = np.arange(len(rows.labels))
    ax.bar(places - 0.2, table["greedy"], 0.4, color=GREY, label="greedy")
    ax.bar(places + 0.2, table["policy"], 0.4, color=COLOURS[0], label="policy")
    names = [text(label) for label in rows.labels]
    crowded = len(names) * max(map(len, names), default=0) > 40
    ax.set_xticks(places, names, rotation=90 if crowded else 0)
    ax.legend(frameon=False)
    return ax
