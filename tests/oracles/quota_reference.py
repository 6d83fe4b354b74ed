"""Quotas and Nash welfare, straight from their definitions, over all rankings of small lists."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

import fairlp as fl
from tests.oracles.enumeration import all_rankings, exposures
from tests.oracles.rules_reference import feasible_rankings

UNITS = "exposure", "impressions", "clicks"


class Case(NamedTuple):
    """Some lists, whose attributes have the shape of their scores."""

    scores: np.ndarray
    groups: dict
    v: np.ndarray
    w: np.ndarray
    stop: float
    rules: list
    traffic: np.ndarray

    @property
    def slots(self):
        """The arguments that describe the slots."""
        if self.stop:
            return {"k": len(self.v), "attention": fl.Cascade(0.8, self.stop)}
        return {"position_weights": self.v, "exposure_weights": self.w}

    def row(self, at):
        groups = {name: column[at : at + 1] for name, column in self.groups.items()}
        return self._replace(scores=self.scores[at : at + 1], groups=groups, traffic=np.ones(1))


def random_case(rng, lists, cascade=False):
    """Crossing attributes, values of either sign, and weights that need not fall."""
    n, k = rng.integers(4, 7), rng.integers(1, 4)
    scores = rng.random((lists, n)).round(rng.choice([1, 6]))
    groups = {
        "seller": rng.integers(0, 4, (lists, n)),
        "kind": rng.choice(["a", "b"], (lists, n)),
        "margin": rng.choice([-1.0, 0.0, 0.5, 2.0, 30.0], (lists, n)),
    }
    v = w = rng.random(k).round(1) + 0.1 if rng.random() < 0.4 else 1 / np.arange(1, k + 1)
    traffic = rng.integers(1, 4, lists) if rng.random() < 0.3 else np.ones(lists)
    if cascade:
        return Case(scores, groups, 0.8 ** np.arange(k), 0.8 ** np.arange(k), 0.7, [], traffic)
    if rng.random() < 0.25:
        w = np.ones(k) if rng.random() < 0.3 else rng.random(k) + 0.1
    rules = [fl.AtMost(1, on="seller")] if rng.random() < 0.3 else []
    return Case(scores, groups, v, w, 0.0, rules, traffic)


class Program:
    """The linear program whose variables are the probabilities of every list's every ranking."""

    def __init__(self, case):
        self.case, k, self.rankings = case, len(case.v), []
        for at, scores in enumerate(case.scores):
            groups = {name: column[at].tolist() for name, column in case.groups.items()}
            self.rankings.append(
                feasible_rankings(len(scores), case.rules, groups, k, scores, case.v)
                if case.rules
                else all_rankings(len(scores), k)
            )
        self.owner = np.arange(len(self.rankings)).repeat([*map(len, self.rankings)])
        self.each_list = (self.owner == np.arange(len(self.rankings))[:, None]) * 1.0
        self.utility = (self._by_item(case.v) * case.scores[self.owner]).sum(axis=1)
        self.greedy = np.array([self.utility[own > 0].max() for own in self.each_list])
        self.weighted = self.utility * case.traffic[self.owner]

    def _by_item(self, weights):
        pairs = zip(self.rankings, self.case.scores, strict=True)
        return np.vstack([exposures(each, u, weights, self.case.stop) for each, u in pairs])

    def totals(self, on, unit, value=None):
        """For each label, what each ranking adds to its total."""
        case = self.case
        gains = self._by_item(np.ones(len(case.v)) if unit == "impressions" else case.w)
        gains *= case.scores[self.owner] if unit == "clicks" else 1
        gains *= case.groups[value][self.owner] if value else 1
        gains *= case.traffic[self.owner, None]
        labels = case.groups[on]
        return {
            g: (gains * (labels == g)[self.owner]).sum(axis=1) for g in np.unique(labels).tolist()
        }

    def rows(self, constraints):
        """A and b, such that the `constraints` hold where ``A·x ≤ b``."""
        rows, nothing = [(0 * self.utility, 0.0)], 0 * self.utility
        for each in constraints:
            if isinstance(each, fl.UtilityFloor):
                rows += zip(-self.each_list * self.utility, -each.keep * self.greedy, strict=True)
            elif isinstance(each, fl.DemographicParity):
                labels, traffic = self.case.groups[each.on], self.case.traffic
                totals = self.totals(each.on, "exposure").items()
                means = [total / (traffic @ (labels == g).sum(axis=1)) for g, total in totals]
                rows += [(each.ratio * high - low, 0.0) for high in means for low in means]
            elif isinstance(each, fl.Quota):
                totals = self.totals(each.on, each.unit, each.value)
                part = self.case.traffic.sum() / each.per if each.per else 1.0
                pairs = dict.fromkeys(totals, each.each or (None, None)) | each.totals
                for g, (floor, ceiling) in pairs.items():
                    rows += [] if floor is None else [(-totals.get(g, nothing), -floor * part)]
                    rows += [] if ceiling is None else [(totals.get(g, nothing), ceiling * part)]
        return [*map(np.array, zip(*rows, strict=True))]

    def maximise(self, objective, constraints):
        """The greatest value of a linear `objective`, or None if the `constraints` cannot hold."""
        ones = np.ones(len(self.each_list))
        result = linprog(-objective, *self.rows(constraints), self.each_list, ones)
        return -result.fun if result.status == 0 else None

    def best_welfare(self, aim, constraints, max_loss):
        """By cvxpy, over the groups that can gain something."""
        import cvxpy as cp

        totals = self.totals(aim.on, aim.unit)
        merit = aim.merit or dict.fromkeys(totals, 1.0)
        # With an offset, a group that only the rules or the constraints starve still counts.
        others = [] if aim.offset else constraints
        kept = [g for g, own in totals.items() if merit[g] and self._can_gain(aim, g, own, others)]
        if not kept:
            return None
        x, (a, b) = cp.Variable(len(self.utility), nonneg=True), self.rows(constraints)
        weights = np.array([merit[g] for g in kept]) / sum(merit[g] for g in kept)
        welfare = weights @ cp.log(aim.offset + np.array([totals[g] for g in kept]) @ x)
        least = (1 - max_loss) * self.greedy @ self.case.traffic
        holds = [self.each_list @ x == 1, a @ x <= b, self.weighted @ x >= least]
        problem = cp.Problem(cp.Maximize(welfare), holds)
        problem.solve(cp.CLARABEL)
        return problem.value if problem.status == "optimal" else None

    def _can_gain(self, aim, label, total, constraints):
        if aim.offset:
            scores = self.case.scores[self.case.groups[aim.on] == label]
            return aim.unit != "clicks" or scores.any()
        return self.maximise(total, constraints) > 1e-9

    def random_quota(self, rng, slack=0.3):
        """Bounds around the totals of a random policy, which a negative `slack` can put past."""
        on, unit = str(rng.choice(["seller", "kind"])), str(rng.choice(UNITS))
        unit = "clicks" if self.case.stop and unit == "impressions" else unit
        value, per = "margin" if rng.random() < 0.3 else None, 1000 if rng.random() < 0.3 else None
        x = rng.random(len(self.utility)) ** 20
        x /= (self.each_list @ x)[self.owner]
        part = per / self.case.traffic.sum() if per else 1.0
        pairs = {}
        for g, row in self.totals(on, unit, value).items():
            total = round(row @ x * part, 6)
            floor, ceiling = total - slack * abs(total), total + abs(slack * total)
            pairs[g] = [(floor, None), (None, abs(ceiling)), (floor, abs(ceiling))][rng.integers(3)]
        each = (None, 2 * len(self.case.scores) * part) if rng.random() < 0.3 else None
        kept = dict(list(pairs.items())[: rng.integers(1, 5)])
        return fl.Quota(kept, on, each=each, unit=unit, value=value, per=per, absent="ignore")

    def policy_of(self, batch):
        """The probability of each ranking under a batch's policy."""
        x = []
        for rankings, solution in zip(self.rankings, batch, strict=True):
            chances = dict.fromkeys(map(tuple, rankings.tolist()), 0.0)
            for weight, ranking in zip(*solution.decompose(), strict=True):
                chances[tuple(ranking.tolist())] += weight
            x += chances.values()
        return np.array(x)
