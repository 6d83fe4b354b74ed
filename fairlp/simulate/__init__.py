"""The source papers' experiments, to run on synthetic data or on your own."""

from fairlp.simulate.carousel import carousel
from fairlp.simulate.carousel_data import CarouselData
from fairlp.simulate.carousel_result import CarouselResult
from fairlp.simulate.deezer import read_deezer

__all__ = [
    "CarouselData",
    "CarouselResult",
    "carousel",
    "read_deezer",
]
