"""The ranking LP of small lists, over all their rankings and in exact fractions.

HiGHS is no reference for scores that spread over many orders of magnitude; this has no tolerance.
"""

from fractions import Fraction
from itertools import permutations
from math import lcm

import numpy as np

import fairlp as fl
from tests.oracles.program import RATIOS, Case, greedy_exposure, labels_of
from tests.oracles.rules_reference import feasible_rankings, random_groups, random_rules


def exact(values):
    return np.vectorize(Fraction, otypes=[object])(values)


def maximise(objective, rows, limits):
    """The most of ``objective @ x`` with ``rows @ x <= limits`` and x >= 0, for limits >= 0.

    The simplex method on a dictionary of integers, with Bland's rule once it has taken long.
    """
    table = np.array([*map(np.append, rows, limits), np.append(-objective, 0)], object)
    scales = [lcm(*(Fraction(entry).denominator for entry in row)) for row in table]
    table = np.vectorize(int, otypes=[object])(table * np.array(scales, object)[:, None])
    names, basic, divisor = list(range(len(objective))), [-1 - i for i in range(len(rows))], 1
    for turn in range(10_000):
        gaining = np.flatnonzero(table[-1, :-1] < 0)
        if not len(gaining):
            return Fraction(table[-1, -1], divisor * scales[-1])
        j = min(gaining, key=names.__getitem__ if turn > 50 else table[-1].__getitem__)
        blocking = np.flatnonzero(table[:-1, j] > 0)
        i = min(blocking, key=lambda i: (Fraction(table[i, -1], table[i, j]), basic[i]))
        row, column = table[i].copy(), table[:, j].copy()
        table = (table * row[j] - np.outer(column, row)) // divisor
        table[i], table[:, j], table[i, j] = row, -column, divisor
        names[j], basic[i], divisor = basic[i], names[j], row[j]
    raise AssertionError("the reference did not end")


class Program:
    """A weight for each feasible ranking of each list, with the constraints on their totals.

    The weights of all the lists together sum to 1, and those of each to 1/N. A row has an entry
    for each ranking, and means ``row @ weights <= 0``, so a constant is added to every entry.
    Exposure is the total over the lists, and utility the mean.
    """

    def __init__(self, case):
        lists, self.case, self.u = case.lists(), case, exact(case.scores).ravel()
        self.size, n, k = len(lists), case.scores.shape[-1], len(case.v)
        found = [feasible_rankings(n, case.rules, one.groups, k) for one in lists]
        shown = np.concatenate([at * n + rankings for at, rankings in enumerate(found)])
        owned = [shown[:, 0] // n == at for at in range(self.size)]
        self.utility = self.u[shown] @ exact(case.v)
        self.exposure = exact(np.zeros((len(self.u), len(shown))))
        self.exposure[shown, np.arange(len(shown))[:, None]] = exact(case.w) * self.size
        self.total = sum(exact(case.w)) * self.size
        self.greedy = sum(max(self.utility[own]) for own in owned) / self.size
        # No list has more weight than the one before it, round in a circle: so all have the same.
        sums = np.array(owned, int).astype(object)
        self.rows = list(sums - np.roll(sums, 1, axis=0)) if self.size > 1 else []

    def measures(self, constraint):
        """A row on exposure for each group with merit; and the candidates outside them."""
        labels, ones = labels_of(self.case, constraint), self.u * 0 + 1
        gain = self.u if isinstance(constraint, fl.DisparateImpact) else ones
        merit = ones if isinstance(constraint, fl.DemographicParity) else self.u
        masks = [np.array([label == g for label in labels]) for g in set(labels) - {None}]
        masks = [mask for mask in masks if sum(merit[mask])]
        rows = np.array([gain * mask / sum(merit[mask]) for mask in masks])
        return rows, ~np.any(masks, axis=0)

    def cap(self, constraint):
        """Hold the candidates that `constraint` leaves out to their greedy exposure."""
        rows, outside = self.measures(constraint)
        if len(rows) > 1 and outside.any():
            self.rows.append(self.exposure[outside].sum(0) - self.allowance(outside))

    def allowance(self, outside):
        """The greedy exposure of some candidates, with room for its rounding."""
        greedy = np.concatenate(list(map(greedy_exposure, self.case.lists())))
        return Fraction(greedy[outside].sum()) * (1 + Fraction(1, 10**15))

    def hold(self, constraint, ratio):
        values = [row @ self.exposure for row in self.measures(constraint)[0]]
        self.rows += [ratio * a - b for a, b in permutations(values, 2)]

    def shares(self, constraint, exposure):
        """For each group of an `ExposureShare`, by how much its share is too low and too high."""
        labels, pairs = labels_of(self.case, constraint), []
        for group, (floor, ceiling) in constraint.shares.items():
            share = np.array([int(label == group) for label in labels]) @ exposure / self.total
            pairs.append((Fraction(floor) - share, share - Fraction(ceiling)))
        return pairs

    def require(self, constraint):
        """Hold a ratio, with its cap, or some shares."""
        if isinstance(constraint, fl.ExposureShare):
            self.rows += [row for pair in self.shares(constraint, self.exposure) for row in pair]
        else:
            self.cap(constraint)
            self.hold(constraint, Fraction(constraint.ratio))

    def least_excess(self, soft):
        """The least s >= 0 at which no row of `soft` exceeds s, if that is under 10."""
        ones = self.utility * 0 + 1
        table = [np.append(row, 0) for row in self.rows] + [np.append(row, -1) for row in soft]
        limits = [0] * len(table) + [1]
        return 10 - maximise(np.append(10 * ones, -1), [*table, np.append(ones, 0)], limits)

    def best(self, values, rows=()):
        """The most that a mixture has of `values`, or None if none meets the rows."""
        rows, base = [*self.rows, *rows, values * 0 + 1], min(values) - 1
        most = maximise(values - base, rows, [0] * (len(rows) - 1) + [1])
        return most + base if most else None

    def highest_ratio(self, constraint, rows=()):
        """By Charnes and Cooper: the greatest least measure, when none is above 1."""
        values = [row @ self.exposure for row in self.measures(constraint)[0]]
        if len(values) < 2 or self.best(self.utility, [*rows, *values]) is not None:
            return Fraction(1)
        table = [np.append(row, 0) for row in (*self.rows, *rows)]
        table += [np.append(-row, 1) for row in values] + [np.append(row, 0) for row in values]
        limits = [0] * (len(table) - len(values)) + [1] * len(values)
        return maximise(np.append(self.utility * 0, 1), table, limits)

    def ratio(self, constraint, exposure):
        """That of a policy's `exposure`."""
        values = [row @ exact(exposure.ravel()) for row in self.measures(constraint)[0]]
        return min(values) / max(values) if any(values) else Fraction(1)


def assert_near_best(program, solution):
    """The utility is the optimum under the program's rows, and the gap is true and small."""
    best, utility = program.best(program.utility), program.u @ exact(solution.matrix)
    utility, size = utility @ exact(program.case.v), max(abs(best), abs(program.greedy))
    assert abs(solution.utility - utility) <= 1e-12 * max(size, abs(utility)) + 1e-300
    assert best - utility <= solution.gap + 1e-9 * size + 1e-300, (float(best), solution.utility)
    # Two ratios at their very limits can leave so thin a region that rounding has a great price.
    thin = solution.status == "closest" and len(program.case.goals) > 1
    assert thin or solution.gap <= 1e-6 * size + 1e-280, (solution.gap, float(size))


def check_closest(case):
    """Each ratio is as high as those before it allow, and then the utility. True if all hold.

    Any shares must come first, and be within reach.
    """
    solution, program, feasible = case.solve(on_infeasible="closest"), Program(case), True
    for constraint in case.goals:
        if isinstance(constraint, fl.ExposureShare):
            program.require(constraint)
            continue
        program.cap(constraint)
        due = min(program.highest_ratio(constraint), Fraction(constraint.ratio))
        reached = program.ratio(constraint, solution.exposure)
        assert reached >= due * (1 - Fraction(1, 10**8)), (float(reached), float(due))
        feasible &= due > constraint.ratio - 1e-10
        program.hold(constraint, due)
    assert_near_best(program, solution)
    assert solution.status == "optimal" or not feasible
    assert solution.status == "closest" or solution.violation <= 1e-9
    return feasible


def check_fairest(case, max_loss):
    """The ratio is the highest within the budget, and the utility the best at that ratio."""
    constraint, program = case.constraints[0], Program(case)
    weights = {"position_weights": case.v, "exposure_weights": case.w}
    solution = fl.fairest(case.scores, case.groups, constraint, max_loss=max_loss, **weights)
    program.cap(constraint)
    floor = program.greedy - Fraction(max_loss) * abs(program.greedy)
    due = program.highest_ratio(constraint, [floor - program.utility])
    reached = program.ratio(constraint, solution.exposure)
    assert reached >= min(due, constraint.ratio) * (1 - 1e-6) - 1e-250, (float(reached), float(due))
    assert solution.utility >= floor - 1e-9 * abs(program.greedy) - 1e-300
    program.hold(constraint, min(reached, program.highest_ratio(constraint)))
    assert_near_best(program, solution)


def check_frontier(case):
    """Each point has the best utility at its ratio, and the last has the highest ratio."""
    constraint, weights = case.constraints[0], {"position_weights": case.v}
    points = fl.frontier(case.scores, case.groups, constraint, points=3, **weights)
    for point in points:
        program = Program(case._replace(w=case.v))
        program.cap(constraint)
        reached, highest = (
            program.ratio(constraint, point.exposure),
            program.highest_ratio(constraint),
        )
        program.hold(constraint, min(reached, highest))
        assert_near_best(program, point)
    assert reached >= min(highest, constraint.ratio) * (1 - 1e-8)


def spread_case(seed, orders=12):
    """Synthetic: up to six scores that spread over so many `orders` of magnitude."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(3, 7))
    k, main = int(rng.integers(1, 4)), rng.permutation(np.arange(n) % rng.integers(2, 5))
    powers = [
        rng.uniform(0, orders, n),
        rng.uniform(0, orders, 4)[main] + rng.random(n),
        rng.choice([0, orders], n) + rng.random(n),
        rng.integers(0, 3, n) * orders / 2,
    ][rng.integers(4)]
    scores = 10.0**-powers * rng.choice([1, 1, 1e6])
    v = [1 / np.log2(np.arange(k) + 2), rng.integers(1, 4, k) / 4][int(rng.random() < 0.2)]
    w = v if rng.random() < 0.85 else rng.random(k) + 0.05
    constraints = [
        RATIOS[rng.choice(3, p=[0.1, 0.45, 0.45])](rng.choice([1, 1, 0.8, 0.3]), on)
        for on in ["main", "other"][: 1 + (rng.random() < 0.2)]
    ]
    groups = {"main": main.tolist(), "other": rng.integers(0, 2, n).tolist()}
    return Case(scores, groups, constraints, v, w)


def with_rules(case, seed):
    """The same case under some random rules that leave it rankings of every slot."""
    rng, n, k = np.random.default_rng(seed), len(case.scores), len(case.v)
    while True:
        groups, rules = case.groups | random_groups(rng, n), random_rules(rng, k)
        feasible = feasible_rankings(n, rules, groups, k)
        if feasible is not None and feasible.shape[1] == k:
            return case._replace(groups=groups, constraints=[*case.constraints, *rules])
