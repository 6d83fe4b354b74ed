"""A problem as a program in the matrix P, scaled so that every number is near 1."""

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from fairlp._jit import Array
from fairlp.inputs import Attribute, Groups, Lists, Members, owners_of
from fairlp.model import LOSS, RATIO, SCORE, Goal, evaluate
from fairlp.policy import Charge, ClosedForm, Duals, ScoreScale, Solution, by_goal, project_rows
from fairlp.problem import Problem

if TYPE_CHECKING:
    from scipy.sparse import csr_array

UTILITY, EXPOSURE = range(2)  # the rows of `MatrixProgram.weights`


class MatrixRows(NamedTuple):
    """Constraints on P, as a sparse matrix over the items.

    Entry e adds ``rate[e]·(P @ weights[basis[e]])[item[e]]`` to the row ``row[e]``.
    """

    item: Array
    row: Array
    rate: Array
    basis: Array  # `UTILITY` or `EXPOSURE`
    # The rest have a value for each row.
    lower: Array
    upper: Array  # a row that binds nothing has infinite bounds
    level: Array  # its coefficient on its goal's level
    per_measure: Array  # how far it moves when its group's measure grows by 1
    per_gain: Array  # how far it moves when its group's total gain grows by the best slot's weight


class MatrixOptimum(NamedTuple):
    """A solver's answer to a `MatrixProgram`, not yet checked."""

    matrix: Array  # (n, k)
    prices: Array  # each row's multiplier, positive where its upper bound binds: η, and then λ


class MatrixProgram(NamedTuple):
    """Maximise ``ū'Pv − (γ/2)‖P‖²`` subject to ``A·vec(P) + C'x = 0`` and ``lower ≤ x ≤ upper``.

    Each item's row of P lies in ``{p ≥ 0, Σp ≤ 1}``. The first k rows of A are the sums of P's
    columns, and the others are the goals' measures. x has a slack for each row, which takes the
    row's bounds, and then a free level for each goal, to which a comparison holds its groups.
    """

    scores: Array  # (n,): ū
    weights: Array  # (2, k): v and w, each with a maximum of 1
    rows: MatrixRows  # the first k have no entries here
    columns: Array  # C, of shape (variables, rows)
    lower: Array
    upper: Array
    goals: list[Goal]  # whose measures are the rows after the first k
    scale: ScoreScale

    def coefficients(self) -> "csr_array":
        """A, of shape (rows, n·k)."""
        from scipy.sparse import csr_array, eye_array, kron

        rows, (count, n) = self.rows, (len(self.rows.lower), len(self.scores))
        # Each item has a column for its utility, and one for its exposure.
        by_item = csr_array((rows.rate, (rows.row, 2 * rows.item + rows.basis)), (count, 2 * n))
        slots = kron(np.ones((1, n)), eye_array(count, self.weights.shape[1]), "csr")
        return slots + by_item @ kron(eye_array(n), self.weights, "csr")

    def lagrangian(self, prices: Array, gamma: float) -> tuple[Array, float]:
        """The P that maximises the Lagrangian at these `prices`, and the maximum.

        By weak duality, no policy that meets the rows has a greater objective than that.
        """
        gain = np.outer(self.scores, self.weights[UTILITY])
        gain -= (prices @ self.coefficients()).reshape(gain.shape)
        matrix = project_rows(gain / gamma)
        # No variable goes beyond `reach`, so a slightly wrong price costs the bound only a little.
        reach = 2 * self.weights.sum(axis=1).max() * abs(self.rows.rate).max(initial=1.0)
        costs = self.columns @ prices
        x = np.where(costs > 0, self.lower, self.upper).clip(-reach, reach)
        return matrix, np.vdot(gain - gamma / 2 * matrix, matrix) - costs @ x

    def duals(self, problem: Problem, prices: Array, gamma: float | None) -> Duals:
        """The multipliers in the caller's units, with the closed form if there is a γ."""
        slots = problem.lists.slots
        by_measure = (
            prices * self.rows.per_measure * self.scale.spread * slots.position_weights.max()
        )
        form = None if gamma is None else self._closed_form(problem, prices, gamma)
        return Duals.by_label(self.goals, by_measure[slots.k :], problem.constraints, form)

    def _closed_form(self, problem: Problem, prices: Array, gamma: float) -> ClosedForm:
        """The multipliers as prices by label, which apply to the items of any request."""
        layout, worth, charges, by_item = cast(Groups, problem.groups).layout, 1.0, [], []
        slot_prices, by_gain = np.split(prices * self.rows.per_gain, [problem.lists.slots.k])
        for goal, own in by_goal(self.goals, by_gain):
            if goal.measures.gain == LOSS:
                worth += own.item()
            elif goal.constraint.positional:
                by_item.append(goal.measures.matrix().dot(own)[goal.measures.codes])
            else:
                charges.append(_charge(goal, _attribute(problem, goal), own.tolist()))
        return ClosedForm(
            regularization=gamma,
            scale=self.scale,
            weights=self.weights,
            slot_prices=slot_prices,
            worth=worth,
            charges=tuple(charges),
            item_prices=layout.by_item(np.sum(by_item, axis=0)) if by_item else None,
        )


def _attribute(problem: Problem, goal: Goal) -> Attribute:
    """All the labels of the attribute that a goal is on, with those that it leaves out."""
    return cast(Groups, problem.groups).attribute(goal.constraint.on, goal.constraint.missing)


def _charge(goal: Goal, attribute: Attribute, prices: list[float]) -> Charge:
    """From the `prices` of the goal's groups' gains, one for each label of its `attribute`."""
    measures, constraint = goal.measures, goal.constraint
    if goal.cap:  # it charges the labels that no item inside the comparison has
        inside = attribute.matrix().take(attribute.codes[measures.codes > 0]).group
        named, other = {attribute.labels[g]: 0.0 for g in np.unique(inside)}, prices[0]
    else:
        named, other = dict(zip(measures.labels, prices, strict=True)), 0.0
    by_label = {label: named.get(label, other) for label in (*attribute.labels, None)}
    return Charge(
        constraint.on, constraint.missing, measures.gain == SCORE, goal.compares, by_label
    )


def _score_scale(problem: Problem) -> ScoreScale:
    """The best score, and the range of the k + 1 best together with each group's best.

    The range of all scores would let one low outlier flatten the scores that compete.
    """
    scores = problem.lists.scores
    best = np.sort(scores)[-problem.lists.slots.k - 1 :]
    top, low = best[-1], best[0]
    for goal in problem.goals:
        if goal.measures.gain != LOSS and not goal.constraint.positional:
            attribute = _attribute(problem, goal)
            members = attribute.matrix().take(attribute.codes)
            own = _greatest(scores[owners_of(members.first)], members, len(attribute.labels))
            low = own.min(initial=low)
    return ScoreScale(top, top - low or top - scores.min() or 1.0)


def _greatest(values: Array, members: Members, count: int) -> Array:
    """The greatest of one value an entry, in each of `count` groups."""
    greatest = np.full(count, -np.inf)
    np.maximum.at(greatest, members.group, values)
    return greatest


def as_program(problem: Problem, exact: Solution) -> MatrixProgram:
    """The program for a problem of one list, on the scale of the one that `exact` solved."""
    lists, k, scale = problem.lists, problem.lists.slots.k, _score_scale(exact.problem)
    none, ones = np.arange(0), np.ones(k)
    blocks = [MatrixRows(none, none, ones[:0], none, ones, ones, 0 * ones, ones, ones)]
    goals, owner = [], [0] * k  # each row's goal, whose level it shares
    for at, goal in enumerate(problem.goals):
        for side in _sides(goal):
            if goal.measures.gain == LOSS:
                rows = _loss_row(side, lists, scale, exact.greedy_utility)
            else:
                rows = _group_rows(side, lists)
            blocks.append(rows._replace(row=rows.row + len(owner)))
            goals.append(side)
            owner += [at] * len(rows.lower)
    rows = MatrixRows(*map(np.concatenate, zip(*blocks, strict=True)))
    levels = rows.level * (np.arange(max(owner) + 1)[:, None] == owner)
    unbounded = np.full(len(levels), np.inf)
    weights = np.array([lists.slots.position_weights, lists.slots.exposure_weights])
    return MatrixProgram(
        scores=scale(lists.scores),
        weights=weights / weights.max(axis=1, keepdims=True),
        rows=rows,
        columns=np.concatenate([-np.eye(len(owner)), levels]),
        lower=np.concatenate([rows.lower, -unbounded]),
        upper=np.concatenate([rows.upper, unbounded]),
        goals=goals,
        scale=scale,
    )


def _sides(goal: Goal) -> list[Goal]:
    """A ratio below 1 is two goals on one level t: ``m ≤ t``, and ``m ≥ ratio·t``."""
    if goal.kind != RATIO or goal.ratio == 1:
        return [goal]
    return [goal._replace(lower=-np.inf, ratio=1.0), goal._replace(upper=np.inf)]


def _group_rows(goal: Goal, lists: Lists) -> MatrixRows:
    """A row for each of a goal's groups.

    Each row is divided by its own greatest coefficient. So a group of tiny merit has a tiny
    coefficient on the level, and leaves the other groups' rows alone.
    """
    members = goal.measures.matrix().take(goal.measures.codes)
    item, merits = owners_of(members.first), evaluate.merits(goal, lists)[0]
    gains = members.weight * goal.measures.gains(lists)[item]
    largest = _greatest(abs(gains), members, len(merits))
    binds = (merits != 0) & (largest > 0)
    binds &= binds.sum() > goal.compares  # a comparison needs two groups
    per_gain = np.where(binds, 1 / largest, 0.0)
    per_measure = per_gain * merits / lists.slots.exposure_weights.max()
    return MatrixRows(
        item=item,
        row=members.group,
        rate=gains * per_gain[members.group],
        basis=np.full(len(item), EXPOSURE),
        lower=np.where(binds, np.ravel(goal.lower) * per_measure, -np.inf),
        upper=np.where(binds, np.ravel(goal.upper) * per_measure, np.inf),
        level=-per_measure / (per_measure.max(initial=0.0) or 1.0) * goal.compares * goal.ratio,
        per_measure=per_measure,
        per_gain=per_gain,
    )


def _loss_row(goal: Goal, lists: Lists, scale: ScoreScale, greedy_utility: float) -> MatrixRows:
    """As the columns of P sum to 1, the utility given up is −ū'Pv, but for a unit and an origin."""
    v, n, one = lists.slots.position_weights, len(lists.scores), np.ones(1)
    origin, per_measure = greedy_utility - scale.top * v.sum(), one / (scale.spread * v.max())
    return MatrixRows(
        item=np.arange(n),
        row=np.full(n, 0),
        rate=-scale(lists.scores),
        basis=np.full(n, UTILITY),
        lower=np.ravel(goal.lower - origin) * per_measure,
        upper=np.ravel(goal.upper - origin) * per_measure,
        level=0 * one,
        per_measure=per_measure,
        per_gain=one,
    )
