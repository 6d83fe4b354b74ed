"""The pooled program over every ranking of some small lists, on cvxpy and HiGHS."""

from itertools import permutations
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

import fairlp as fl


class Case(NamedTuple):
    """Synthetic lists. A score of -inf is no candidate, and a group of -1 no label."""

    scores: np.ndarray
    groups: np.ndarray
    v: np.ndarray
    w: np.ndarray
    stop: float = 0.0
    most: int | None = None  # of one group in a list

    @property
    def real(self):
        return np.isfinite(self.scores)

    @property
    def labels(self):
        return np.unique(self.groups[self.real & (self.groups >= 0)])

    @property
    def rules(self):
        return [] if self.most is None else [fl.AtMost(self.most)]

    @property
    def options(self):
        if self.stop:
            return {
                "k": len(self.v),
                "attention": fl.Cascade(self.v[1], self.stop),
                "scope": "pooled",
            }
        return {"position_weights": self.v, "exposure_weights": self.w, "scope": "pooled"}

    def members(self):
        """Groups by candidates."""
        return ((self.groups == self.labels[:, None, None]) & self.real).reshape(
            len(self.labels), -1
        ) * 1.0

    def totals(self, exposure):
        return self.members() @ exposure.ravel()

    def delivered(self, rankings):
        """The exposure of one ranking a list."""
        exposure = np.zeros(self.scores.shape)
        for row, scores, ranking in zip(exposure, self.scores, rankings, strict=True):
            shown = ranking[ranking >= 0]
            row[shown] = self.w[: len(shown)] * self.reach(scores[shown])
        return exposure

    def reach(self, shown):
        return np.cumprod(np.append(1.0, 1 - self.stop * shown))[:-1]

    def obeys(self, at, ranking):
        return self.most is None or np.bincount(self.groups[at, list(ranking)]).max() <= self.most


def make_case(seed, lists=12, groups=8, kind="plain", n=5):
    """Ragged lists with ties, in which a group often has several items."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(lists * n) % groups).reshape(lists, n)
    repeats = rng.random(lists) < 0.4
    labels[repeats, 1] = labels[repeats, 0]
    scores = rng.random((lists, n)) * rng.uniform(0.4, 1, groups)[labels]
    scores = np.ceil(scores * 8) / 8 if seed % 2 else scores
    scores[np.arange(n) >= rng.integers(2, 2 * n, lists)[:, None]] = -np.inf
    v = {"rising": np.array([0.5, 1.0, 0.0]), "cascade": 0.8 ** np.arange(3)}.get(
        kind, 1 / np.log2([2, 3, 4])
    )
    w = np.array([0.7, 1.0, 0.2]) if kind == "separate" else v
    return Case(scores, labels, v, w, 0.6 * (kind == "cascade"), 1 if kind == "rules" else None)


class Program:
    """A weight for each feasible ranking of each list."""

    def __init__(self, case):
        size, n = case.scores.shape
        owners, utilities, rows, columns, values = [], [], [], [], []
        for at, scores in enumerate(case.scores):
            for length in range(len(case.v), 0, -1):
                found = permutations(np.flatnonzero(case.real[at]), length)
                if found := [list(each) for each in found if case.obeys(at, each)]:
                    break
            for ranking in found:
                reach = case.reach(scores[ranking])
                rows += [at * n + item for item in ranking]
                columns += [len(owners)] * length
                values += list(case.w[:length] * reach)
                utilities.append(scores[ranking] @ (case.v[:length] * reach))
                owners.append(at)
        exposure = sparse.csr_array((values, (rows, columns)), (size * n, len(owners)))
        owned = sparse.csr_array((np.ones(len(owners)), (owners, np.arange(len(owners)))))
        weights, members = cp.Variable(len(owners), nonneg=True), sparse.csr_array(case.members())
        scores = np.where(case.real, case.scores, 0.0).ravel()
        self.base = [owned @ weights == 1]
        self.utility = np.array(utilities) @ weights
        self.greedy = (owned * np.array(utilities)).max(axis=1).sum()
        self.all = exposure.sum(axis=0) @ weights
        self.totals = (members @ exposure) @ weights
        self.measures = {
            fl.DemographicParity: self.totals / members.sum(axis=1),
            fl.DisparateTreatment: self.totals / (members @ scores),
            fl.DisparateImpact: ((members * scores) @ exposure) @ weights / (members @ scores),
        }

    def best(self, objective, constraints=()):
        """The greatest value, or None if the constraints cannot hold."""
        problem = cp.Problem(cp.Maximize(objective), [*self.base, *constraints])
        with np.errstate(invalid="ignore"):  # cvxpy multiplies open bounds by zeros
            problem.solve(cp.HIGHS)
        assert problem.status in ("optimal", "infeasible")
        return problem.value if problem.status == "optimal" else None

    def shares(self, lower, upper=1.0):
        return [self.totals >= lower * self.all, self.totals <= upper * self.all]

    def shortfall(self, lower, upper=1.0):
        """In exposure, summed over groups."""
        return cp.sum(
            cp.pos(lower * self.all - self.totals) + cp.pos(self.totals - upper * self.all)
        )

    def ratio(self, kind, ratio):
        top = cp.Variable()
        return [self.measures[kind] <= top, self.measures[kind] >= ratio * top]

    def highest_ratio(self, kind, constraints=()):
        """By Dinkelbach's method."""
        measures, ratio = self.measures[kind], 0.0
        while self.best(cp.min(measures) - ratio * cp.max(measures), constraints) > 1e-10:
            ratio = measures.value.min() / measures.value.max()
        return ratio

    def within(self, max_loss):
        return [self.utility >= self.greedy - max_loss * abs(self.greedy)]

    def differences(self):
        """Gini times the number of groups times their total exposure."""
        one, other = np.triu_indices(self.totals.size, 1)
        return cp.norm1(self.totals[one] - self.totals[other])

    def least_gini(self, constraints):
        return -self.best(-self.differences(), constraints) / (
            self.totals.size * self.totals.value.sum()
        )

    def greatest_welfare(self, constraints):
        """The mean log(1 + total), from above, by cutting planes."""
        logs, cuts, totals = cp.Variable(self.totals.size), [], np.ones(self.totals.size)
        while True:
            cuts.append(logs <= np.log1p(totals) + (self.totals - totals) / (1 + totals))
            bound = self.best(cp.mean(logs), [*constraints, *cuts])
            totals = self.totals.value
            if bound - np.log1p(totals).mean() < 2e-7:
                return bound
