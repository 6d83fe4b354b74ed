"""The steps of the first-order pooled method."""

from fairlp._kernels.prices.goals import gini_prices, level
from fairlp._kernels.prices.hull import project_by_ranker, sweep
from fairlp._kernels.prices.market import price_cells
from fairlp._kernels.prices.permutahedron import project
from fairlp._kernels.prices.policy import decompose, tie_blocks
from fairlp._kernels.prices.swaps import accept_swaps, best_swaps, swap_changes

__all__ = [
    "accept_swaps",
    "best_swaps",
    "decompose",
    "gini_prices",
    "level",
    "price_cells",
    "project",
    "project_by_ranker",
    "swap_changes",
    "sweep",
    "tie_blocks",
]
