"""The steps of the first-order pooled method."""

from fairlp._kernels.prices.goals import gini_prices, level
from fairlp._kernels.prices.hull import project_by_ranker, sweep
from fairlp._kernels.prices.market import price_cells, record_all
from fairlp._kernels.prices.permutahedron import project
from fairlp._kernels.prices.policy import decompose, tie_blocks

__all__ = [
    "decompose",
    "gini_prices",
    "level",
    "price_cells",
    "project",
    "project_by_ranker",
    "record_all",
    "sweep",
    "tie_blocks",
]
