"""The steps of the first-order pooled method."""

from fairlp._kernels.prices.goals import gini_prices, level
from fairlp._kernels.prices.market import price_cells, record_all
from fairlp._kernels.prices.permutahedron import project

__all__ = ["gini_prices", "level", "price_cells", "project", "record_all"]
