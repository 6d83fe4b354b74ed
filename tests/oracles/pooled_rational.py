"""The pooled LP over all rankings of tiny lists, in exact fractions, which no outlier can blunt."""

from fractions import Fraction
from itertools import permutations

import numpy as np

import fairlp as fl
from tests.oracles import pooled_reference, reference

exact = np.vectorize(Fraction, otypes=[object])


def maximise(gains, rows, bounds, choices):
    """The most of ``gains @ x`` with ``rows @ x <= bounds``, ``choices @ x == 1`` and x >= 0.

    None if there is no such x. This is the two-phase simplex method, with Bland's rule.
    """
    slacks = np.eye(len(rows) + len(choices), len(rows), dtype=int)
    table = np.column_stack([np.vstack([rows, choices]), slacks, [*bounds, *[1] * len(choices)]])
    table = exact(table.astype(object))
    table[table[:, -1] < 0] *= -1
    basis, count = [None] * len(table), table.shape[1] - 1
    table = np.vstack([table, [*gains, *[0] * (len(rows) + 1)], table.sum(axis=0)])

    def pivot(row, column):
        table[row] = table[row] / table[row, column]
        for other in np.flatnonzero(table[:, column]):
            if other != row:
                table[other] = table[other] - table[other, column] * table[row]
        basis[row] = column

    def climb(aim):
        while (column := next((j for j in range(count) if table[aim, j] > 0), None)) is not None:
            steps = [
                (table[row, -1] / table[row, column], -1 if held is None else held, row)
                for row, held in enumerate(basis)
                if table[row, column] > 0
            ]
            pivot(min(steps)[2], column)

    climb(-1)
    if table[-1, -1]:
        return None
    for row, held in enumerate(basis):
        if held is None and table[row, :-1].any():
            pivot(row, np.flatnonzero(table[row, :-1])[0])
    climb(-2)
    return -table[-2, -1]


class Program:
    """A pooled `Case` of ratios and shares. Its variables are the weights of the rankings."""

    def __init__(self, case):
        (size, n), k = case.scores.shape, len(case.v)
        self.case, self.flat = case, pooled_reference.flat(case)
        self.scores, self.total = exact(self.flat.scores), size * exact(case.w).sum()
        chosen = [(at, r) for at in range(size) for r in permutations(range(n), k)]
        shown = np.zeros((2, len(chosen), size * n), object)
        for column, (at, ranking) in enumerate(chosen):
            shown[:, column, at * n + np.array(ranking)] = exact([case.v, case.w])
        self.utility, self.exposure = shown[0] @ self.scores / size, shown[1]
        self.choices = (np.arange(size)[:, None] == [at for at, _ in chosen]) * 1

    def members(self, constraint, group):
        labels = reference.labels_of(self.flat, constraint)
        return np.array([int(label == group) for label in labels], object)

    def measures(self, constraint):
        """A row on exposure for each group that has a measure, and the items left out."""
        gain = self.scores if isinstance(constraint, fl.DisparateImpact) else Fraction(1)
        merit = 1 if isinstance(constraint, fl.DemographicParity) else self.scores
        groups = dict.fromkeys(reference.labels_of(self.flat, constraint))
        masks = [self.members(constraint, group) for group in groups if group is not None]
        masks = [mask for mask in masks if (mask * merit).sum()]
        return [gain * mask / (mask * merit).sum() for mask in masks], 1 - sum(masks)

    def greedy(self):
        """The greedy rankings' exposure, with ties shared."""
        weights, found = exact(self.case.w)[np.argsort(-self.case.v, kind="stable")], []
        for u in self.case.scores:
            shown = np.zeros(len(u), object) + Fraction(0)
            shown[np.argsort(-u)[: len(weights)]] = weights
            found += [shown[u == score].sum() / int((u == score).sum()) for score in u]
        return np.array(found)

    def rows(self, constraint, ratio=None):
        """Pairs (a, b) for ``a @ exposure <= b``."""
        if isinstance(constraint, fl.ExposureShare):
            return [
                (side * self.members(constraint, group) / self.total, side * Fraction(bound))
                for group, pair in constraint.shares.items()
                for side, bound in zip((-1, 1), pair, strict=True)
            ]
        measures, left_out = self.measures(constraint)
        if len(measures) < 2:
            return []
        ratio = Fraction(constraint.ratio if ratio is None else ratio)
        cap = left_out / self.total, left_out @ self.greedy() / self.total
        return [cap, *((ratio * a - b, 0) for a, b in permutations(measures, 2))]

    def best(self, rows, soft=(), allowance=None, least=None):
        """The most mean utility under `rows`, where the `soft` rows may miss by `allowance` in all.

        Without an allowance, their least total shortfall. Utility must be at `least` so much.
        """
        count = len(soft)
        matrix = [[*(self.exposure @ a), *[0] * count] for a, _ in rows]
        matrix += [
            [*(self.exposure @ a), *miss]
            for (a, _), miss in zip(soft, (-np.eye(count, dtype=int)).tolist(), strict=True)
        ]
        missed, utility = [0] * len(self.utility) + [1] * count, [*self.utility, *[0] * count]
        bounds = [b for _, b in (*rows, *soft)]
        matrix.append(missed if allowance is not None else [0] * len(missed))
        matrix.append([-u * (least is not None) for u in utility])
        bounds += [allowance or 0, -Fraction(least or 0)]
        choices = np.pad(self.choices, ((0, 0), (0, count))).astype(object)
        if soft and allowance is None:
            found = maximise([-m for m in missed], np.array(matrix, object), bounds, choices)
            return None if found is None else -found
        return maximise(utility, np.array(matrix, object), bounds, choices)

    def ratio(self, constraint, exposure):
        """The least measure over the greatest."""
        values = [row @ exact(exposure.ravel()) for row in self.measures(constraint)[0]]
        return float(min(values) / max(values)) if any(values) else 1.0

    def violation(self, constraint, exposure):
        """The worst shortfall of a share, a cap or a ratio."""
        rows, short = self.rows(constraint), 0.0
        if rows and not isinstance(constraint, fl.ExposureShare):
            rows, short = rows[:1], constraint.ratio - self.ratio(constraint, exposure)
        return max([short, *(float(a @ exact(exposure.ravel()) - b) for a, b in rows)])

    def require_proof(self, batch, best):
        """Assert that the batch's gap is small, and reaches the optimum `best`."""
        size = np.mean([abs(batch.utility), abs(batch.greedy_utility)])
        utility, gap = batch.utility.mean(), batch.gap[0]
        assert float(best) <= utility + gap + 1e-12 * size + 1e-300
        assert gap <= 1e-6 * abs(utility) + 1e-8 * size + 1e-300


def check_exactly(case):
    """Assert that a pooled solve is fair and optimal if it can be; return whether it can."""
    program, batch = Program(case), pooled_reference.solve(case, on_infeasible="closest")
    best = program.best([row for c in case.constraints for row in program.rows(c)])
    if batch.status[0] == "optimal":
        assert max([0, *(program.violation(c, batch.exposure) for c in case.constraints)]) <= 1e-7
    if best is not None:
        assert batch.status[0] == "optimal"
        program.require_proof(batch, best)
    return best is not None


def check_closest(case):
    """Assert that one constraint is missed by the least, and then at the most utility."""
    program, batch = Program(case), pooled_reference.solve(case, on_infeasible="closest")
    (constraint,) = case.constraints
    if batch.status[0] == "optimal":
        return False
    if isinstance(constraint, fl.ExposureShare):
        rows = program.rows(constraint)
        least, flat = program.best([], rows), exact(batch.exposure.ravel())
        assert sum(max(a @ flat - b, 0) for a, b in rows) <= least + 1e-7
        program.require_proof(batch, program.best([], rows, least))
    else:
        reached = program.ratio(constraint, batch.exposure)
        higher = reached * (1 + 1e-5) if reached > 1e-13 else 1e-6
        assert program.best(program.rows(constraint, higher)) is None
        program.require_proof(batch, program.best(program.rows(constraint, reached * (1 - 1e-14))))
    return True


def extreme_case(seed, constraints=(1, 1, 2)):
    """Synthetic: a few tiny lists, with outliers or with scores over many orders of magnitude."""
    rng = np.random.default_rng([seed, 2])
    size, n, kind = rng.integers(1, 4), rng.integers(2, 5), rng.integers(4)
    k = rng.integers(1, min(n, 3) + 1) if n < 4 else rng.integers(1, 3)
    scores = rng.uniform(0.1, 1, (size, n)).round(rng.choice([1, 5]))
    odd = rng.random((size, n) if rng.random() < 0.6 else n) < 0.3
    if kind == 0:
        scores *= 10.0 ** -rng.integers(0, 13, odd.shape)
    elif kind < 3:
        outlier = (-1) ** kind * 10.0 ** rng.choice([9, 20, 30, 100])
        scores = np.where(odd, outlier, scores)
    groups = rng.integers(3, size=(size, n) if rng.random() < 0.6 else n) + np.zeros((size, 1), int)
    v = 1 / np.log2(np.arange(k) + 2)
    w = v if rng.random() < 0.85 else rng.random(k).round(1) + 0.1
    found = []
    for _ in range(rng.choice(constraints)):
        if rng.random() < 0.3:
            floors = {int(g): round(rng.random() * 0.7, 2) for g in rng.choice(3, 2)}
            shares = {g: (low, min(low + rng.choice([0.1, 1]), 1)) for g, low in floors.items()}
            found.append(fl.ExposureShare(shares, on="main"))
        else:
            choice = reference.RATIOS[0 if scores.min() < 0 else rng.integers(3)]
            found.append(choice(rng.choice([1, 1, 0.8, 0.3]), on="main"))
    return reference.Case(scores, {"main": groups}, found, v, w)


def check_budget(case, max_loss=None):
    """Assert the highest ratio that the budget buys, at the most utility; say if it was spent."""
    *others, aim = pooled_reference.tolerant(case.constraints)
    if isinstance(aim, fl.ExposureShare):
        aim = fl.DemographicParity(on=aim.on)
    if max_loss is None:
        max_loss = [0, 1e-4, 0.02, 0.1, 1][int(case.groups["main"].sum()) % 5]
    program = Program(case)
    batch = fl.fairest(
        case.scores,
        case.groups,
        aim,
        max_loss=max_loss,
        subject_to=others,
        position_weights=case.v,
        exposure_weights=case.w,
        scope="pooled",
        on_infeasible="closest",
    )
    held, greedy = [row for c in others for row in program.rows(c)], program.best([])
    least, noise = greedy - Fraction(max_loss) * abs(greedy), 1e-9 * abs(greedy)
    if program.best(held + program.rows(aim, 0), least=least) is None:
        return False
    assert batch.status[0] == "optimal"
    assert batch.utility.mean() >= least - noise
    assert max([0, *(program.violation(c, batch.exposure) for c in others)]) <= 1e-7
    reached = min(program.ratio(aim, batch.exposure), aim.ratio)
    if reached < aim.ratio - 1e-6:
        assert program.best(held + program.rows(aim, reached + 1e-6), least=least) is None
    best = program.best(held + program.rows(aim, reached))
    if best is not None:
        program.require_proof(batch, best)
    return reached < aim.ratio - 1e-6
