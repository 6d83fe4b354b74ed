"""What the prices and duals of a pooled result claim, worked out by listing every ranking."""

from itertools import permutations
from typing import NamedTuple

import numpy as np

import fairlp as fl

K = 3
V = 1 / np.log2(2 + np.arange(K))


class Market(NamedTuple):
    """Synthetic lists that share no item."""

    scores: np.ndarray  # (N, n)
    attributes: dict  # each (N, n), or (N, n, G) for weights
    viewers: np.ndarray
    traffic: np.ndarray

    def groups(self):
        return {k: fl.Membership(a) if a.ndim == 3 else a for k, a in self.attributes.items()}


def market(lists=500, n=6, sellers=12, seed=0):
    rng = np.random.default_rng(seed)
    era, seller = rng.integers(3, size=(lists, n)), rng.integers(sellers, size=(lists, n))
    scores = rng.uniform(0.1, 1, (lists, n)) * (1 - 0.2 * era) * (1 - 0.5 * seller / sellers)
    viewers = rng.integers(2, size=lists)
    attributes = {
        "era": era,
        "seller": seller,
        "some": np.where(seller % 4 == 0, np.nan, era),
        "mix": 0.7 * np.eye(3)[era] + 0.3 * np.eye(3)[seller % 3],
        "margin": rng.uniform(0.5, 2, (lists, n)),
        "colour": np.broadcast_to(np.arange(n) % 3, (lists, n)),
    }
    scores *= np.where(viewers, 0.4, 1.0)[:, None]
    return Market(scores, attributes, viewers, rng.integers(1, 6, lists).astype(float))


class Outcome(NamedTuple):
    """Of some policies for each list: the first two axes are (lists, policies)."""

    utility: np.ndarray
    exposure: np.ndarray  # of each candidate
    shown: np.ndarray


class Oracle:
    """Every ranking of every list of a `batch`, beside its policy."""

    def __init__(self, data, batch, constraints, options):
        self.data, self.batch, scores = data, batch, data.scores
        self.constraints, self.cascade = constraints, options.get("attention")
        self.traffic = options.get("traffic", np.ones(len(scores)))
        self.size, self.w = self.traffic.sum(), np.asarray(options.get("exposure_weights", V))
        rankings = np.array(list(permutations(range(scores.shape[1]), K)))
        if any(isinstance(c, fl.AtMost) for c in constraints):  # one of each colour
            rankings = rankings[[len(set(r % 3)) == K for r in rankings]]
        placed, in_slot = np.eye(scores.shape[1])[rankings], scores[:, rankings]
        v, w = V + 0 * in_slot, self.w + 0 * in_slot
        if self.cascade:
            passing = self.cascade.patience * (1 - self.cascade.stop * in_slot)
            v = w = np.cumprod(passing, axis=2) / passing
            self.w = self.cascade.patience ** np.arange(K)
        exposure = np.einsum("qrj,rji->qri", w, placed, optimize=True)
        self.every = Outcome((v * in_slot).sum(2), exposure, placed.sum(1) + 0 * exposure)
        shown = batch.exposure
        if any(getattr(c, "unit", "") == "impressions" for c in constraints):
            shown = np.array([solution.matrix.sum(1) for solution in batch])
        self.policy = Outcome(batch.utility[:, None], batch.exposure[:, None], shown[:, None])
        self.greedy = self.every.utility.max(1)

    def rows(self):
        """Each constraint on groups, its position, and its rows of `by_group` as arrays."""
        table = {name: np.array(column) for name, column in self.batch.by_group.items()}
        for at, c in enumerate(self.constraints):
            if (own := table["constraint"] == repr(c)).any():
                yield at, c, {name: column[own] for name, column in table.items()}

    def weights(self, c, labels):
        """(N, n, G): each candidate's weight in each group."""
        attribute = self.data.attributes[c.on]
        return attribute[..., labels] if attribute.ndim == 3 else attribute[..., None] == labels

    def earned(self, c, rows, outcome, rates):
        """(lists, policies, M): each policy's groups' totals, times `rates` of shape (G, M)."""
        if isinstance(c, fl.UtilityFloor):
            own = self.data.viewers[:, None, None] == rows["group"]
            return outcome.utility[..., None] * (own @ rates)
        weights, unit = self.weights(c, rows["group"]), getattr(c, "unit", "exposure")
        if self.cascade and isinstance(c, fl.ExposureShare):
            floors, ceilings = np.array([c.shares[g] for g in rows["group"]], float).T
            weights = weights - np.nan_to_num(np.where(rows["price"] > 0, floors, ceilings))
        keys = weights @ rates
        if getattr(c, "value", None):
            keys *= self.data.attributes[c.value][..., None]
        if unit == "clicks" or isinstance(c, fl.DisparateImpact):
            keys *= self.data.scores[..., None]
        return (outcome.shown if unit == "impressions" else outcome.exposure) @ keys

    def outside(self, c, rows, outcome):
        """The exposure of the candidates in none of the groups that `c` compares."""
        compared = rows["group"][~np.isnan(rows["policy"])]
        return (outcome.exposure * ~self.weights(c, compared).any(2)[:, None]).sum(2)

    def merits(self, c, rows):
        """What divides each group's total, to give the measure that `by_group` shows."""
        if isinstance(c, fl.UtilityFloor):
            return (self.traffic * self.greedy) @ (self.data.viewers[:, None] == rows["group"])
        if isinstance(c, fl.RatioConstraint):
            each = 1.0 if isinstance(c, fl.DemographicParity) else self.data.scores[..., None]
            return self.traffic @ (self.weights(c, rows["group"]) * each).sum(1)
        if isinstance(c, fl.ExposureShare):  # under a cascade, the most that could be handed out
            return self.size * self.w.sum()
        if isinstance(c, fl.NashWelfare) and c.merit:
            return np.array([c.merit[g] for g in rows["group"]])
        return self.size / c.per if getattr(c, "per", None) else 1.0

    def at_prices(self, outcome):
        """Each policy's priced value."""
        value = outcome.utility
        for _, c, rows in self.rows():
            value = value + self.earned(c, rows, outcome, rows["price"][:, None])[..., 0]
            if "outside_price" in rows and rows["outside_price"].any():
                value = value + rows["outside_price"][0] * self.outside(c, rows, outcome)
        return value

    def at_duals(self, outcome):
        """Each policy's part of ``mean utility − Σ multiplier·measure``, times the lists shown."""
        value = outcome.utility
        for at, c, rows in self.rows():
            own, merits = self.batch.duals.multipliers[at], self.merits(c, rows)
            rates = np.array([own.get(g, 0.0) for g in rows["group"]]) / np.where(merits, merits, 1)
            value = value - self.size * self.earned(c, rows, outcome, rates[:, None])[..., 0]
            if None in own:
                value = value - own[None] * self.outside(c, rows, outcome) / self.w.sum()
        return value

    def regret(self, value):
        """What the best rankings add to the policy's `value`, as a part of the greedy utility."""
        lost = value(self.every).max(1) - value(self.policy)[:, 0]
        return self.traffic @ lost / (self.traffic @ self.greedy)

    def sorted(self):
        """The best ranking of each list at the prices."""
        best = self.at_prices(self.every).argmax(1)
        return Outcome(*(each[np.arange(len(best)), best, None] for each in self.every))

    def loss(self, outcome):
        return 1 - self.traffic @ outcome.utility[:, 0] / (self.traffic @ self.greedy)

    def measures(self, c, rows, outcome):
        """Each group's measure under one policy, as `by_group` defines it."""
        if isinstance(c, fl.ExposureShare):
            exposure = self.traffic[:, None] * outcome.exposure[:, 0]
            return np.tensordot(exposure, self.weights(c, rows["group"])) / exposure.sum()
        totals = self.traffic @ self.earned(c, rows, outcome, np.eye(len(rows["group"])))[:, 0]
        return totals / np.where(merits := self.merits(c, rows), merits, np.nan)
