"""The ranker: priced scores in, the best ranking out. Every solver's loop calls it."""

from fairlp._kernels.ranker.best import best_ranking, is_lawful, slot_exposure
from fairlp._kernels.ranker.selection import top
from fairlp._kernels.ranker.state import NO_RULES, Ranker, Rules, new_ranker

__all__ = [
    "NO_RULES",
    "Ranker",
    "Rules",
    "best_ranking",
    "is_lawful",
    "new_ranker",
    "slot_exposure",
    "top",
]
