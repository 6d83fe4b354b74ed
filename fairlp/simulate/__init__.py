"""The source papers' experiments, to run on synthetic data or on your own."""

from fairlp.simulate.carousel import carousel
from fairlp.simulate.carousel_data import CarouselData
from fairlp.simulate.carousel_result import CarouselResult
from fairlp.simulate.deezer import read_deezer
from fairlp.simulate.marketplace import marketplace
from fairlp.simulate.marketplace_graph import block_graph
from fairlp.simulate.marketplace_result import MarketplaceResult

__all__ = [
    "CarouselData",
    "CarouselResult",
    "MarketplaceResult",
    "block_graph",
    "carousel",
    "marketplace",
    "read_deezer",
]
