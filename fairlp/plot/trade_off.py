"""The picture of a frontier."""

from fairlp.plot.style import Axes, axes, line, require_result, text
from fairlp.results.frontier import Frontier


def frontier(frontier: Frontier, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Fairness against the utility given up. Call it again on the same `ax` to compare frontiers.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.plot.frontier(fl.frontier([1.0, 0.5], ["a", "b"], k=1)).get_xlabel()
    'utility given up (%)'
    """
    require_result(frontier, Frontier, "frontier")
    if frontier.distance is None:
        fairness, name = frontier.ratio, "ratio of least to greatest measure"
    else:
        fairness, name = frontier.distance, "distance from the target exposure"
    ax = axes(ax, "utility given up (%)", name)
    (curve,) = ax.plot(100 * frontier.loss, fairness, marker=".", **line(len(ax.lines)))
    if label is not None:
        curve.set_label(f" {text(label)}")  # the space keeps a leading _ from hiding it
        ax.legend(frameon=False)
    return ax
