"""The picture of a frontier."""

from fairlp.plot.style import Axes, axes, legend, line, require_result
from fairlp.policy import Frontier

_MEASURES = {
    "ratio": "ratio of least to greatest measure",
    "gini": "Gini of the groups' exposure",
    "welfare": "mean log(1 + a group's exposure)",
    "distance": "distance from the target exposure",
}


def frontier(frontier: Frontier, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Fairness against the utility given up. Call it again on the same `ax` to compare frontiers.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.plot.frontier(fl.frontier([1.0, 0.5], ["a", "b"], k=1)).get_xlabel()
    'utility given up (%)'
    """
    require_result(frontier, Frontier, "frontier")
    ax = axes(ax, "utility given up (%)", _MEASURES[frontier.measure])
    fairness = getattr(frontier, frontier.measure)
    curves = ax.plot(100 * frontier.loss, fairness, marker=".", **line(len(ax.lines)))
    if label is not None:
        legend(ax, curves, [label])
    return ax
