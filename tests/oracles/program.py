"""The ranking problem as a linear program for HiGHS, written from the manual's definitions.

It shares no code with fairlp, and reads only the options of a constraint. One list is a pool of
one, so the same program serves both scopes.
"""

from functools import cached_property
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.optimize import linprog

import fairlp as fl
from tests.oracles.enumeration import exposures
from tests.oracles.rules_reference import feasible_rankings

RATIOS = (fl.DemographicParity, fl.DisparateTreatment, fl.DisparateImpact)
TIGHT = {
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "presolve": False,
}


class UndecidedError(Exception):
    """HiGHS gave no answer, or found no policy where one is known to exist."""


class Case(NamedTuple):
    """One list, or an array with a row for each list. A score of -inf is no candidate."""

    scores: np.ndarray
    groups: dict  # for each attribute, labels in the shape of `scores`
    constraints: list  # and rules
    v: np.ndarray  # the weights of the slots in utility
    w: np.ndarray  # and in exposure
    stop: float = 0.0  # of a cascade, whose patience is then v[1]
    traffic: np.ndarray | None = None  # this and the next are for pooled lists
    viewers: dict | None = None  # for each attribute, a label for each list

    @property
    def rules(self):
        return [each for each in self.constraints if isinstance(each, fl.Rule)]

    @property
    def goals(self):
        return [each for each in self.constraints if not isinstance(each, fl.Rule)]

    @property
    def attention(self):
        """The weights, as fairlp's keyword arguments."""
        if self.stop:
            return {"k": len(self.v), "attention": fl.Cascade(self.v[1], self.stop)}
        if self.w is self.v:
            return {"position_weights": self.v}
        return {"position_weights": self.v, "exposure_weights": self.w}

    @property
    def audience(self):
        """The traffic and the viewers, as fairlp's keyword arguments."""
        given = {"traffic": self.traffic, "viewers": self.viewers}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def shown(self):
        """How often each list counts."""
        return np.ones(len(self.lists())) if self.traffic is None else self.traffic

    def take(self, index):
        """The case with `index` applied to its scores and labels."""
        groups = {name: labels[index] for name, labels in self.groups.items()}
        return self._replace(scores=self.scores[index], groups=groups, traffic=None, viewers=None)

    def lists(self):
        """Each list as a case of its own."""
        return [self] if self.scores.ndim == 1 else list(map(self.take, range(len(self.scores))))

    def solve(self, **options):
        call = fl.solve if self.scores.ndim == 1 else fl.solve_batch
        return call(
            self.scores, self.groups, self.constraints, **self.attention, **self.audience, **options
        )


def labels_of(case, constraint):
    """The label that `constraint` reads for each item, list after list."""
    names = constraint.on if isinstance(constraint.on, tuple) else (constraint.on,)
    columns = [case.groups[name] for name in names]
    if case.scores.ndim == 2:
        columns = [[label for row in column for label in row] for column in columns]
    rows = zip(*columns, strict=True)
    return [None if None in row else row if len(row) > 1 else row[0] for row in rows]


def counted(case):
    """Whether each item is a candidate of a list that has traffic."""
    return (np.isfinite(case.scores) & (case.shown[:, None] > 0)).ravel()


def memberships(case, constraint):
    """For each group that has a candidate, the weight in it of every item."""
    weights, real = {}, counted(case)
    for item, label in enumerate(labels_of(case, constraint)):
        if label is not None and real[item]:
            for group, weight in (label if isinstance(label, dict) else {label: 1}).items():
                weights.setdefault(group, np.zeros(len(real)))[item] = weight
    return weights


def greedy_exposure(case):
    """What a sort gives the items of one list, with ties shared."""
    shown = np.argsort(-case.scores)[: min(len(case.v), np.isfinite(case.scores).sum())]
    exposure = np.zeros(len(case.scores))
    exposure[shown] = case.w[np.argsort(-case.v[: len(shown)], kind="stable")]
    return np.array([exposure[case.scores == score].mean() for score in case.scores])


def rankings_of(case):
    """Every ranking that one list may show."""
    real = np.flatnonzero(np.isfinite(case.scores))
    groups = {name: [labels[i] for i in real] for name, labels in case.groups.items()}
    rankings = feasible_rankings(
        len(real), case.rules, groups, len(case.v), case.scores[real], case.v
    )
    return None if rankings is None else real[rankings]


class Policies(NamedTuple):
    """The policies of some lists: x >= 0 with ``equal @ x == 1`` and ``at_most @ x <= 1``."""

    equal: sparse.csr_array
    at_most: sparse.csr_array
    exposure: sparse.csr_array  # times x, each item's exposure
    utility: sparse.csr_array  # times x, each list's utility


def as_matrices(case):
    """x is the probability of each candidate in each slot that its list fills."""
    scores, k = np.atleast_2d(case.scores), len(case.v)
    real = np.isfinite(scores)
    filled = np.arange(k) < real.sum(axis=1, keepdims=True)
    owner, position, slot = np.nonzero(real[:, :, None] & filled[:, None])
    item, ones = owner * scores.shape[1] + position, np.ones(len(slot))

    def matrix(values, rows, height):
        return sparse.csr_array((values, (rows, np.arange(len(slot)))), (height, len(slot)))

    return Policies(
        matrix(ones, np.unique(owner * k + slot, return_inverse=True)[1], filled.sum()),
        matrix(ones, item, scores.size),
        matrix(case.w[slot], item, scores.size),
        matrix(scores.ravel()[item] * case.v[slot], owner, len(scores)),
    )


def as_rankings(case):
    """x is the weight of each ranking of each list. Only this can state rules and cascades."""
    choices, exposure, utility = [], [], []
    for one in case.lists():
        rankings, scores = rankings_of(one), np.nan_to_num(one.scores, neginf=0)
        choices.append(np.ones(len(rankings)))
        exposure.append(exposures(rankings, scores, case.w, case.stop).T)
        utility.append(exposures(rankings, scores, case.v, case.stop) @ scores)
    equal = block_diag(*choices)
    matrices = equal, equal[:0], block_diag(*exposure), block_diag(*utility)
    return Policies(*map(sparse.csr_array, matrices))


class Program:
    """The policies of a case's lists, with its constraints on their totals.

    A row is a vector of coefficients on each item's exposure, each list's utility, the constant 1
    and one spare variable. As a condition it means ``row @ point <= 0``. So ``program.one * 0.5
    - program.utility`` asks for a utility of at least 0.5.
    """

    def __init__(self, case):
        self.case, self.size = case, len(case.lists())
        self.scores = np.nan_to_num(case.scores, neginf=0).ravel()
        self.shown = case.shown.repeat(case.scores.shape[-1])  # for each item
        rest = np.eye(self.size + 2, len(self.scores) + self.size + 2, len(self.scores))
        self.utilities, self.one, self.spare = rest[:-2], *rest[-2:]
        self.utility = case.shown @ self.utilities
        self.total = self.on_exposure(np.ones(len(self.scores)))

    @cached_property
    def policies(self):
        return (as_rankings if self.case.rules or self.case.stop else as_matrices)(self.case)

    @cached_property
    def _less_the_constant(self):
        """The policies' rows with the constant for their 1, so that a policy can be scaled."""
        return [
            sparse.hstack([rows, sparse.csr_array(np.tile([-1, 0], (rows.shape[0], 1)))], "csr")
            for rows in (self.policies.equal, self.policies.at_most)
        ]

    @cached_property
    def greedy_utilities(self):
        if self.case.rules or self.case.stop:
            choices = self.policies.equal.toarray() > 0
            return np.where(choices, self.policies.utility.toarray(), -np.inf).max(axis=1)
        shown = [greedy_exposure(one._replace(w=one.v)) for one in self.case.lists()]
        return (self.scores.reshape(self.size, -1) * shown).sum(axis=1)

    def greedy_utility(self):
        return self.case.shown @ self.greedy_utilities

    def on_exposure(self, coefficients):
        return np.append(coefficients * self.shown, np.zeros(self.size + 2))

    def point(self, exposure, utility=0.0):
        return np.concatenate([np.ravel(exposure), np.broadcast_to(utility, self.size), [1, 0]])

    def floors(self, constraint):
        """For each list or group of viewers, how far under its floor it is, as a part of greedy."""
        if constraint.on is None:
            members = np.eye(self.size)
        else:
            labels = self.case.viewers[constraint.on]
            members = [self.case.shown * (labels == g) for g in sorted(set(labels) - {None})]
        rows = []
        for weights in members:
            greedy = weights @ self.greedy_utilities
            least = greedy - (1 - constraint.keep) * abs(greedy)
            rows.append((least * self.one - weights @ self.utilities) / (abs(greedy) or 1))
        return rows

    def measures(self, constraint):
        """A row for the measure of each group that has merit, and one for the items left out."""
        ones = np.ones(len(self.scores))
        gain = self.scores if isinstance(constraint, fl.DisparateImpact) else ones
        merit = ones if isinstance(constraint, fl.DemographicParity) else self.scores
        merit = merit * self.shown
        groups = [a for a in memberships(self.case, constraint).values() if a @ merit > 0]
        left_out = counted(self.case) & ~np.any(groups, axis=0)
        rows = [self.on_exposure(gain * a / (a @ merit)) for a in groups]
        return np.array(rows), self.on_exposure(left_out)

    def bounds(self, constraint):
        """For each bounded quantity, the rows by which it is too low and too high."""
        if isinstance(constraint, fl.LinearConstraint):
            values = [
                np.tile(row, self.size) / self.case.shown.sum() for row in constraint.coefficients
            ]
            limits, unit = zip(constraint.lower, constraint.upper, strict=True), self.one
        else:
            groups, none = memberships(self.case, constraint), np.zeros(len(self.scores))
            shares = dict.fromkeys(sorted(groups) if constraint.each else [], constraint.each)
            shares |= constraint.shares
            values = [groups.get(group, none) for group in shares]
            limits, unit = shares.values(), self.total
        pairs = []
        for value, (lower, upper) in zip(map(self.on_exposure, values), limits, strict=True):
            too_low = lower * unit - value if np.isfinite(lower) else -self.one
            too_high = value - upper * unit if np.isfinite(upper) else -self.one
            pairs.append(np.array([too_low, too_high]))
        return pairs

    def total_shortfall(self, constraint):
        """Rows whose greatest value is the sum of what each bound is missed by."""
        choices = [(0 * self.one, *pair) for pair in self.bounds(constraint)]
        return [sum(chosen) for chosen in product(*choices)]

    def cap(self, constraint):
        """Items that a ratio leaves out get no more exposure than a sort gives them."""
        measures, left_out = self.measures(constraint)
        if len(measures) < 2 or not left_out.any():
            return []
        greedy = self.point([greedy_exposure(each) for each in self.case.lists()])
        return [left_out - (left_out @ greedy) * self.one]

    def at_ratio(self, measures, ratio):
        """Every measure is at least `ratio` times every other."""
        return [ratio * a - b for a, b in permutations(measures, 2)]

    def rows(self, *constraints):
        """The conditions under which all `constraints` hold."""
        rows = []
        for each in constraints:
            if isinstance(each, RATIOS):
                rows += [*self.cap(each), *self.at_ratio(self.measures(each)[0], each.ratio)]
            elif isinstance(each, fl.UtilityFloor):
                rows += self.floors(each)
            else:
                rows += [row for pair in self.bounds(each) for row in pair]
        return rows

    def best_utility(self, rows=()):
        """The greatest total utility, or None if the rows cannot hold."""
        return self._maximise(self.utility, rows)

    def least_excess(self, soft, rows=()):
        """The least s >= 0 at which no row of `soft` exceeds s."""
        most = self._maximise(-self.spare, [*rows, *(row - self.spare for row in soft)])
        if most is None:
            raise UndecidedError
        return -most

    def highest_ratio(self, measures, rows=()):
        """By Charnes and Cooper: free the constant, and scale so that no measure is above 1."""
        if len(measures) < 2:
            return 1.0
        measures = measures / measures.sum(axis=1).mean()
        floors = [self.spare - row for row in measures]
        ratio = self._maximise(self.spare, [*rows, *floors], at_most_one=measures)
        # Measures that are all zero count as equal, and no scale brings them to 1.
        if ratio < 1 - 1e-9 and self.best_utility([*rows, *measures]) is not None:
            return 1.0
        return min(ratio, 1.0)

    def _maximise(self, objective, rows, at_most_one=None):
        rows = np.reshape(rows, (-1, len(objective)))
        sizes = abs(rows).max(axis=1, keepdims=True)
        rows, limits = rows / np.where(sizes > 0, sizes, 1), np.zeros(len(rows))
        if at_most_one is not None:
            rows, limits = np.vstack([rows, at_most_one]), np.append(limits, [1] * len(at_most_one))
        (equal, at_most), policies = self._less_the_constant, self.policies

        def on_variables(rows):
            """The variables are x, the constant and the spare one."""
            on_x = rows[:, :-2] @ sparse.vstack([policies.exposure, policies.utility])
            return np.column_stack([on_x, rows[:, -2:]])

        costs = -on_variables(objective[None])[0]
        scale, bounds = abs(costs).max() or 1.0, np.tile([0, np.inf], (len(costs), 1))
        if at_most_one is None:
            bounds[-2] = 1
        for method in ("highs-ds", "highs-ipm"):  # the simplex is undecided about once in 2,500
            result = linprog(
                costs / scale,
                sparse.vstack([sparse.csr_array(on_variables(rows)), at_most]),
                np.append(limits, np.zeros(at_most.shape[0])),
                equal,
                np.zeros(equal.shape[0]),
                bounds,
                method,
                options=TIGHT,
            )
            if result.status in (0, 2):
                return -result.fun * scale if result.status == 0 else None
        raise UndecidedError(result.message)


def ratio_of(measures, point):
    """The least measure over the greatest."""
    values = [row @ point for row in measures]
    return min(values) / max(values) if any(values) else 1.0
