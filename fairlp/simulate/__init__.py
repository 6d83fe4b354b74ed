"""The source papers' experiments, to run on synthetic data or on your own.

- `carousel` runs the EARS paper's, on the users and playlists of `carousel_data`.
- `marketplace` runs that of Basu et al., on a graph.
- `rankers` checks the rankers that a user adds to either.
- `reports` has what each measures, and how it shows that.
"""

from fairlp.simulate.carousel import carousel
from fairlp.simulate.carousel_data import CarouselData, read_deezer
from fairlp.simulate.marketplace import block_graph, marketplace
from fairlp.simulate.reports import CarouselResult, MarketplaceResult

__all__ = [
    "CarouselData",
    "CarouselResult",
    "MarketplaceResult",
    "block_graph",
    "carousel",
    "marketplace",
    "read_deezer",
]
