"""What must be known of all the lists before any can be priced."""

from typing import Any, NamedTuple

import numpy as np

from fairlp.model.attention import Slots


class Census(NamedTuple):
    """The sizes of a pooled problem. The last four have an array for each goal, by group."""

    goals: tuple[Any, ...]  # without candidates
    slots: Slots
    size: int  # the number of lists
    filled: np.ndarray  # how many lists fill 0, 1, ... k slots
    exposure: float  # all that the lists hand out; under a cascade, the most that they could
    width: float  # the greatest range of scores in one list
    height: float  # the greatest absolute score
    counts: list[np.ndarray]  # candidacies
    peaks: list[np.ndarray]  # the greatest absolute gain for a unit of exposure
    merits: list[np.ndarray]  # a measure is a total over its merit; no merit, no measure
    reach: list[np.ndarray]  # no total is greater in magnitude
