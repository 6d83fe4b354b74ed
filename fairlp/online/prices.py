"""The prices of all groups at once, in units of score, for an audit."""

import numpy as np

from fairlp._jit import Array, kernel
from fairlp.model import SCORE, SHOWN
from fairlp.online.controller import copy_accounts, set_prices
from fairlp.online.signals import signal_limit
from fairlp.online.state import ACCOUNT, HEAD, VISIT, RankerState


def current_prices(state: RankerState, f: int, rows: np.ndarray, top: float) -> np.ndarray:
    """What the next request would add to a score: outside goal f's groups, and in each of `rows`.

    They are in the units of an audit's ``price``. `top` is the best slot's weight.
    """
    visits, scales = np.zeros(1 + len(rows), VISIT), state.scales.copy()
    visits["account"] = np.append(HEAD + f, rows)
    scales["requests"] += 1
    _price_visits(state.accounts, state.goals[f:].copy(), scales, visits, state.sample, top)
    prices = 0.0 - visits["price"] * np.exp(scales["spread"])
    prices[1:] *= {SCORE: np.exp(-scales["typical"]), SHOWN: top}.get(state.goals["gains"][f], 1.0)
    return prices


@kernel
def _price_visits(
    originals: Array, goals: Array, scales: Array, visits: Array, sample: Array, top: float
) -> None:
    accounts = np.empty(len(visits), ACCOUNT)
    copy_accounts(originals, goals[0], scales[0], accounts, visits)
    set_prices(goals[0], scales[0], top, signal_limit(scales[0], goals), accounts, visits, sample)
