"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes.

Drawing needs matplotlib, from the extra ``plot``.
"""

from fairlp.plot.paths import comparison
from fairlp.plot.pictures import (
    change,
    click_shares,
    ears_frontier,
    frontier,
    groups,
    levels,
    lorenz,
    losses,
    matrix,
    ratios,
)
from fairlp.plot.simulations import carousel, carousel_frontier

__all__ = [
    "carousel",
    "carousel_frontier",
    "change",
    "click_shares",
    "comparison",
    "ears_frontier",
    "frontier",
    "groups",
    "levels",
    "lorenz",
    "losses",
    "matrix",
    "ratios",
]
