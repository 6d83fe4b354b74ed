"""One linear program over all lists, which only the groups' totals couple.

The stages are those of the exact path: first the constraints, in order; then utility; then the
highest ratio that ties allow. Each is column generation in which a sweep sorts every list.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fairlp._kernels.kinds import RATIO, SCORE
from fairlp.errors import SolverError
from fairlp.model.constraints import Constraint, ExposureShare
from fairlp.model.groups import Groups
from fairlp.model.lists import Lists
from fairlp.model.problem import LeftOut, Problem, compile_problem, require_divisible
from fairlp.model.rows import Rows, measure_ratio
from fairlp.results.duals import Duals
from fairlp.results.shortfall import describe
from fairlp.solvers.exact.stages import share_parities
from fairlp.solvers.pooled.columns import BADLY_SCALED, Columns
from fairlp.solvers.pooled.master import Goal, Limit, Master, Mix, Search, minimise
from fairlp.solvers.pooled.parts import Census, Parts, Plan, leave_out, take_census, take_sample

NEAR = 1e-8  # how closely the nearest ratio or bound is found
EASE = 1e-9  # room left around a limit that can only just be met
NEGLIGIBLE = 1e-7  # the most that a policy called optimal may violate a constraint by
SAMPLED_FROM, ONE_IN = 30_000, 16  # so many lists start from the prices of such a sample
TIES = 1e6  # utility's weight against a ratio, while only ties may be broken


class Pooled(NamedTuple):
    """The solution over all lists."""

    compared: list[np.ndarray | None]  # for `leave_out`, after which the shards were cut
    shards: Parts
    plan: Plan
    gap: float  # of the mean utility
    duals: Duals
    shortfall: str | None  # how the first constraint that cannot hold is missed
    rows: tuple[Rows, ...]  # without items
    sweeps: int

    def stated(self, problem: Problem) -> Problem:
        """A problem from `leave_out`, with its caps' bounds, and with no rows that break ties."""
        rows = zip(problem.rows, self.rows, strict=True)
        found = (own._replace(upper=whole.upper) for own, whole in rows if not _breaks_ties(own))
        return problem._replace(rows=tuple(found))


def compile_pooled(lists: Lists, groups: Groups, constraints: Sequence[Constraint]) -> Problem:
    """The constraints' rows, and then those that only say how ties are broken."""
    problem = compile_problem(lists, groups, constraints, pooled=True)
    return problem._replace(rows=(*problem.rows, *share_parities(problem)))


def _breaks_ties(rows: Rows) -> bool:
    return rows.rule == RATIO and isinstance(rows.constraint, ExposureShare)


def solve_pooled(parts: Parts, tolerance: float, progress: bool) -> Pooled:
    """The best or closest policy for the `Part`s together, to a relative gap of `tolerance`."""
    from tqdm.auto import tqdm

    hidden = None if progress else True
    with tqdm(desc="pooling", unit=" sweeps", leave=False, delay=2, disable=hidden) as bar:
        census = take_census(parts)
        compared = [_compared(census, at) for at in range(len(census.rows))]
        if any(codes is not None for codes in compared):
            parts = parts.keep(partial(leave_out, compared=compared))
            census = take_census(parts)
        columns, mix = _solve(parts, census, tolerance, bar.update)
    return Pooled(
        compared,
        columns.shards,
        columns.plan(mix.weights),
        max(mix.value - mix.bound, 0.0) * columns.units[0] / columns.size,
        _duals(columns, mix.price),
        _shortfall(columns, mix),
        tuple(columns.rows),
        len(columns.prices),
    )


def _compared(census: Census, at: int) -> np.ndarray | None:
    """Which codes of ``rows[at]`` take part in a comparison; None if no item is left out."""
    rows, present = census.rows[at], census.counts[at] > 0
    merits = census.peaks[at] if rows.merit == SCORE else census.counts[at]
    require_divisible(merits[:-1], rows.constraint)
    measured = merits > 0
    measured[-1] = False
    if not rows.compares or (measured == present).all():
        return None
    return measured & (measured.sum() > 1)


def _solve(
    parts: Parts, census: Census, tolerance: float, tick: Callable[[], object]
) -> tuple[Columns, Mix]:
    columns = Columns(parts, census, tick)
    limits = _limits(columns)
    search = _warm_start(parts, columns, _search(columns, tolerance), tick)
    mix = minimise(Master(columns, limits, None), search._replace(steepest=100.0))
    if mix is None:
        limits = _relax(columns, limits)
        mix = _found(minimise(Master(columns, limits, None), search))
    mix = _break_ties(columns, limits, mix)
    if max((_miss(limit, mix) for limit in limits), default=0.0) > NEGLIGIBLE / 2 or (
        mix.value - mix.bound > max(search.target(mix.value), 1e-11)
    ):
        raise SolverError(BADLY_SCALED)
    return columns, mix


def _search(columns: Columns, tolerance: float) -> Search:
    def target(loss: float) -> float:
        # Adding a constant to all scores must not loosen the gap, nor centring them close it.
        return tolerance * max(min(abs(columns.greedy_utility - loss), 1.0), 1e-3 * loss)

    return Search(columns.unpriced, columns.natural / 4, target)


def _warm_start(
    parts: Parts, columns: Columns, search: Search, tick: Callable[[], object]
) -> Search:
    """Begin at the prices that suit a sample, and look about as far as its error reaches."""
    sample = take_sample(parts, ONE_IN) if columns.size >= SAMPLED_FROM else None
    if sample is None:
        return search
    few = Columns(sample, take_census(sample), tick)
    rough = _warm_start(sample, few, _search(few, 1e-5), tick)
    mix = minimise(Master(few, _limits(few), None), rough._replace(steepest=100.0))
    if mix is None:
        return search
    error = np.sqrt(columns.natural / few.size)
    return search._replace(
        start=columns.price(few.costs(mix.price)), radius=np.minimum(search.radius, error / 2)
    )


def _limits(columns: Columns) -> list[Limit]:
    """Each of the rows as a limit on those of its scaled measures that exist."""
    limits = []
    for rows, span in zip(columns.rows, columns.spans, strict=True):
        held = columns.merits[span] > 0
        held &= not rows.compares or held.sum() > 1
        lower, upper = ((bound / columns.units[span])[held] for bound in (rows.lower, rows.upper))
        limits.append(Limit(span[held], rows.compares, float(rows.ratio), lower, upper))
    return limits


def _found(mix: Mix | None) -> Mix:
    if mix is None:
        raise SolverError(BADLY_SCALED)
    return mix


def _miss(limit: Limit, mix: Mix) -> float:
    """How far a mixture is from `limit`, by its measures alone."""
    measures = mix.measures[limit.measures]
    if limit.compares:
        return max(limit.ratio - float(measure_ratio(measures)), 0.0)
    return float(np.maximum(measures - limit.upper, limit.lower - measures).max(initial=0.0))


def _relax(columns: Columns, limits: list[Limit]) -> list[Limit]:
    """Loosen each limit in turn, as little as those before it allow."""
    search = Search(0 * columns.unpriced, np.ones(len(columns.unpriced)), lambda _: NEAR)

    def nearest(limit: Limit, measures: np.ndarray) -> Mix:
        return _found(minimise(Master(columns, [*held, limit], Goal(measures)), search))

    held: list[Limit] = []
    for limit in limits:
        mix = nearest(limit, limit.measures)
        miss = _miss(limit, mix)
        if limit.compares and miss > NEAR:
            mix = _raise_ratio(columns, held, limit, mix, search)
            miss = _miss(limit, mix)
        if limit.compares:
            ratio = limit.ratio - miss - EASE * (miss > EASE)
            # A ratio this small comes of earlier limits' ease, and is worth no utility.
            held.append(limit._replace(ratio=ratio if ratio > 1e-6 or not miss else 0.0))
            continue
        widening = np.full(len(limit.measures), miss + EASE * (miss > EASE))
        if miss > NEAR and len(widening) > 1:
            # One group out of reach is no reason to neglect the others.
            for at in range(len(widening)):
                widening[at] = 0.0
                miss = nearest(_widen(limit, widening), limit.measures[[at]]).value
                widening[at] = miss + EASE * (miss > EASE)
        held.append(_widen(limit, widening))
    return held


def _widen(limit: Limit, widening: np.ndarray) -> Limit:
    return limit._replace(lower=limit.lower - widening, upper=limit.upper + widening)


def _raise_ratio(
    columns: Columns, held: list[Limit], limit: Limit, mix: Mix, search: Search
) -> Mix:
    """From `mix`, the policy of highest ratio under the `held` limits, by Dinkelbach's method."""
    ratio = float(measure_ratio(mix.measures[limit.measures]))
    while ratio < 1 - NEAR:
        master = Master(columns, [*held, limit._replace(ratio=ratio)], Goal(limit.measures, -1.0))
        better = minimise(master, search)
        reached = float(measure_ratio(better.measures[limit.measures])) if better else ratio
        if better is None or reached <= ratio + NEAR:
            break
        mix, ratio = better, reached
    return mix


def _break_ties(columns: Columns, limits: list[Limit], best: Mix) -> Mix:
    """Raise each ratio that has no price as far as it goes at no cost in utility."""
    budget = Limit(np.zeros(1, np.int64), False, 1.0, np.full(1, -np.inf), best.measures[:1])
    ones = np.ones(len(best.price))
    radius = ones + TIES * columns.unpriced / 2
    search = Search(TIES * best.price, radius, lambda _: 1e-7, enough=20 + 2 * len(ones))
    priced = {
        id(rows.constraint)
        for rows, span in zip(columns.rows, columns.spans, strict=True)
        if (abs(best.price[span]) > 1e-6 * columns.natural[span]).any()
    }
    limits, mix = list(limits), best
    for at, (rows, limit) in enumerate(zip(columns.rows, limits, strict=True)):
        if limit.compares and limit.ratio < 1 and id(rows.constraint) not in priced:
            mix = _raise_ratio(
                columns, [budget, *limits[:at], *limits[at + 1 :]], limit, mix, search
            )
            reached = float(measure_ratio(mix.measures[limit.measures]))
            limits[at] = limit._replace(ratio=max(limit.ratio, reached - EASE))
    return best._replace(weights=mix.weights, measures=mix.measures, value=mix.measures[0])


def _shortfall(columns: Columns, mix: Mix) -> str | None:
    for at, limit in enumerate(_limits(columns)):
        if _miss(limit, mix) > NEGLIGIBLE:
            span = columns.spans[at]
            measures = np.where(columns.merits > 0, mix.measures * columns.units, np.nan)[span]
            after = "after the constraints before it, " if at else ""
            return f"Pooled over all lists, {after}{describe(columns.rows[at], measures)}"
    return None


def _duals(columns: Columns, price: np.ndarray) -> Duals:
    """The price of each pooled measure in mean utility, by constraint; a cap's label is None."""
    values = price * columns.units[0] / (columns.units * columns.size)
    found: list[dict] = []
    cap = {}
    for rows, span in zip(columns.rows, columns.spans, strict=True):
        prices = dict(zip(rows.labels, values[span].tolist(), strict=True))
        if isinstance(rows.constraint, LeftOut):
            cap = {None: values[span].item()}
        elif not _breaks_ties(rows):
            found.append(prices | cap)
            cap = {}
    return Duals(tuple(found))
