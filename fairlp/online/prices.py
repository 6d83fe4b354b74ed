"""Prices in units of score, as an audit reports them and a pooled solve finds them."""

import numpy as np

from fairlp._jit import Array, Record, kernel
from fairlp.model import SCORE, SHOWN
from fairlp.online.controller import copy_accounts, set_prices
from fairlp.online.signals import signal_limit
from fairlp.online.state import ACCOUNT, HEAD, VISIT, RankerState


def gain_unit(scales: Record, gains: int, top: float) -> float:
    """The factor from the controller's price on these `gains` to a pooled result's, in spreads.

    The controller prices a click as that of a typical score, and an impression as if it had the
    best slot's weight, `top`.
    """
    return {SCORE: np.exp(-scales.typical), SHOWN: top}.get(gains, 1.0)


def current_prices(state: RankerState, f: int, rows: np.ndarray, top: float) -> np.ndarray:
    """What the next request would add to a score: outside goal f's groups, and in its `rows`."""
    visits, scales = np.zeros(1 + len(rows), VISIT), state.scales.copy()
    visits["account"] = np.append(HEAD + f, rows)
    scales["requests"] += 1
    _price_visits(state.accounts, state.goals[f:].copy(), scales, visits, state.sample, top)
    prices = 0.0 - visits["price"] * np.exp(scales["spread"])
    prices[1:] *= gain_unit(scales[0], state.goals[f].gains, top)
    return prices


@kernel
def _price_visits(
    originals: Array, goals: Array, scales: Array, visits: Array, sample: Array, top: float
) -> None:
    accounts = np.empty(len(visits), ACCOUNT)
    copy_accounts(originals, goals[0], scales[0], accounts, visits)
    set_prices(goals[0], scales[0], top, signal_limit(scales[0], goals), accounts, visits, sample)
