"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes.

Drawing needs matplotlib, from the extra ``plot``.
"""

from fairlp.plot.audits import change, lorenz
from fairlp.plot.comparison import comparison
from fairlp.plot.ears import carousel, carousel_frontier, click_shares, ears_frontier
from fairlp.plot.history import levels, ratios
from fairlp.plot.solution import groups, matrix
from fairlp.plot.trade_off import frontier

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
    "matrix",
    "ratios",
]
