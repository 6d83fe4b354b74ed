"""Pooled goals over many groups, and objectives on their totals, against an independent program.

tests/contract tries every kind of problem on a few groups. These try each stage on hundreds.
"""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import fairlp as fl
from fairlp.solvers.pdhg.objectives import _gini_prox
from tests.data import movie_table
from tests.oracles.providers_reference import Program, make_case

KINDS = ["plain", "rising", "separate", "rules", "cascade"]
RATIOS = [fl.DemographicParity, fl.DisparateTreatment, fl.DisparateImpact]
MANY = {"lists": 150, "groups": 300, "n": 4}  # more groups than column generation takes


def shares(case, lower, upper=1.0):
    pairs = np.transpose(np.broadcast_arrays(lower, upper)).tolist()
    return fl.ExposureShare(dict(zip(case.labels.tolist(), map(tuple, pairs), strict=True)))


def reachable_shares(case):
    """The shares that some feasible policy gives, in which every group has some."""
    batch = fl.fairest(
        case.scores,
        case.groups,
        fl.NashWelfare(),
        max_loss=0.1,
        subject_to=case.rules or None,
        **case.options,
    )
    return case.totals(batch.exposure) / batch.exposure.sum()


def assert_best(case, batch, best, tolerance=1e-4):
    """The utility is within a true gap of the `best`, and is that of the exposure."""
    utility, gap = batch.utility.sum(), batch.gap[0] * len(batch)
    assert utility - 1e-6 * best <= best <= utility + gap + 1e-7 * best
    assert gap <= tolerance * best
    if case.w is case.v:
        assert np.where(
            case.real, case.scores, 0
        ).ravel() @ batch.exposure.ravel() == pytest.approx(utility)


def test_floors_ceilings_and_equalities_are_optimal():
    case = make_case(0, kind="rules", **MANY)
    met, rng = reachable_shares(case), np.random.default_rng(0)
    lower, upper = met * rng.choice([0, 0.7, 1], len(met)), met * rng.choice([1, 1.5, 9], len(met))
    batch = fl.solve_batch(
        case.scores, case.groups, [shares(case, lower, upper), *case.rules], **case.options
    )
    program = Program(case)
    assert_best(case, batch, program.best(program.utility, program.shares(lower, upper)))
    got = case.totals(batch.exposure) / batch.exposure.sum()
    assert (got >= lower * (1 - 1e-7)).all()
    assert (got <= upper * (1 + 1e-7) + 1e-10).all()
    assert all(case.obeys(at, row[row >= 0]) for at, row in enumerate(batch.sample(rng=0)))


@pytest.mark.parametrize(("seed", "constraint"), list(enumerate(RATIOS)))
def test_ratios_are_optimal_or_as_high_as_can_be(seed, constraint):
    case, ratio = make_case(seed, kind=KINDS[seed], **MANY), [0.2, 1.0][seed % 2]
    both = [constraint(ratio), *case.rules]
    batch = fl.solve_batch(case.scores, case.groups, both, on_infeasible="closest", **case.options)
    program = Program(case)
    best = program.best(program.utility, program.ratio(constraint, ratio))
    assert batch.closest.all() == (best is None)
    if best is None:
        assert batch.ratio == pytest.approx(program.highest_ratio(constraint), abs=1e-4)
        best = program.best(program.utility, program.ratio(constraint, batch.ratio))
    else:
        assert batch.ratio >= ratio - 1e-7
    assert_best(case, batch, best, 1e-2 if batch.closest.all() else 1e-4)


def test_the_closest_shares_have_the_least_total_shortfall_and_then_the_most_utility():
    case = make_case(1, kind="rising", **MANY)
    lower = reachable_shares(case) * np.random.default_rng(1).uniform(0.3, 1.5, len(case.labels))
    with pytest.raises(fl.InfeasibleError, match="must be at least") as error:
        fl.solve_batch(case.scores, case.groups, shares(case, lower), **case.options)
    batch, program = error.value.closest, Program(case)
    missed = np.maximum(lower * batch.exposure.sum() - case.totals(batch.exposure), 0).sum()
    assert missed == pytest.approx(
        -program.best(-program.shortfall(lower)), abs=1e-6 * batch.exposure.sum()
    )
    assert_best(
        case, batch, program.best(program.utility, [program.shortfall(lower) <= missed]), 2e-4
    )


def test_floors_that_only_clash_with_each_other_are_refused_by_name():
    case = make_case(0, **MANY)
    scores, groups = (
        np.vstack([case.scores, [0.9, 0.8, 0.7, 0.1]]),
        np.vstack([case.groups, [900, 901, 0, 1]]),
    )
    total = np.cumsum(case.w)[np.minimum(np.isfinite(scores).sum(1), 3) - 1].sum()
    both = fl.ExposureShare(dict.fromkeys([900, 901], (0.9 / total, 1)), each=(1e-6, 1))
    with pytest.raises(fl.InfeasibleError, match=r"90[01] must be at least"):
        fl.solve_batch(scores, groups, both, **case.options)


@pytest.mark.parametrize("max_loss", [0, 0.02, 1])
@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS[:-1])))
def test_gini_and_nash_are_the_best_within_a_budget(seed, kind, max_loss):
    case = make_case(seed, lists=[12, 1, 8, 10][seed], kind=kind)
    program, options = Program(case), {"max_loss": max_loss, "subject_to": case.rules or None}
    within = program.within(max_loss)
    gini = fl.fairest(case.scores, case.groups, fl.Gini(), **options, **case.options)
    assert -1e-7 <= gini.gini - program.least_gini(within) <= gini.gap[0] + 1e-8 <= 1.1e-6
    nash = fl.fairest(case.scores, case.groups, fl.NashWelfare(), **options, **case.options)
    welfare = np.log1p(case.totals(nash.exposure)).mean()
    assert -1e-7 <= program.greatest_welfare(within) - welfare <= nash.gap[0] + 3e-7 <= 1.3e-6
    for batch in (gini, nash):
        assert batch.utility.sum() >= program.greedy * (1 - max_loss - 1e-9)
        # Nothing is spent on totals that could be had for less.
        as_fair = [program.totals >= case.totals(batch.exposure) - 1e-9]
        assert batch.utility.sum() >= program.best(program.utility, as_fair) - 1e-4 * program.greedy


def test_of_unlike_totals_with_the_least_gini_the_most_useful_win():
    def digits(rows):
        return np.array([list(row) for row in rows.split()], int)

    scores = digits("21121 01002 12221 12101 12021") / 2
    groups = {
        "a": digits("00100 01020 10002 10010 10010"),
        "b": digits("02220 02210 10221 22010 22210"),
    }
    options = {"subject_to": fl.DemographicParity(on="b"), "k": 3, "scope": "pooled"}
    for max_loss in (0.24, 1):
        batch = fl.fairest(scores, groups, fl.Gini(on="a"), max_loss=max_loss, **options)
        assert batch.gini == pytest.approx(0.181003, abs=2e-6)
        assert batch.utility.sum() == pytest.approx(6.6999, abs=1e-3)


def test_the_highest_ratio_within_a_budget():
    case, constraint, max_loss = make_case(1, **MANY), fl.DisparateTreatment, 0.05
    batch, program = (
        fl.fairest(case.scores, case.groups, constraint(), max_loss=max_loss, **case.options),
        Program(case),
    )
    assert batch.ratio == pytest.approx(
        program.highest_ratio(constraint, program.within(max_loss)), abs=1e-4
    )
    assert batch.utility.sum() >= program.greedy * (1 - max_loss - 1e-9)
    assert_best(
        case, batch, program.best(program.utility, program.ratio(constraint, batch.ratio)), 1e-2
    )


def test_subject_to_comes_before_the_objective_and_the_budget():
    case = make_case(4)
    lower, program = np.where(case.labels == 0, 0.17, 0), Program(case)
    options = {"subject_to": shares(case, lower), **case.options}
    batch = fl.fairest(case.scores, case.groups, fl.Gini(), max_loss=0.15, **options)
    assert batch.gini == pytest.approx(
        program.least_gini(program.within(0.15) + program.shares(lower)), abs=1e-6
    )
    with pytest.raises(fl.InfeasibleError, match="subject_to alone gives up") as error:
        fl.fairest(case.scores, case.groups, fl.Gini(), max_loss=0, **options)
    best = program.best(program.utility, program.shares(lower))
    assert error.value.closest.utility.sum() == pytest.approx(best, rel=2e-6)


def test_gini_of_one_list_and_of_shared_credit():
    solution = fl.fairest([1.0, 0.5], ["a", "b"], fl.Gini(), k=1, max_loss=0.1)
    assert solution.exposure == pytest.approx([0.8, 0.2], abs=1e-5)
    authors = [{"a": 1.0}, {"a": 0.5, "b": 0.5}, {"c": 1.0}]
    solution = fl.fairest([1.0, 0.6, 0.2], authors, fl.Gini(), k=1, max_loss=1)
    assert solution.exposure == pytest.approx([0, 2 / 3, 1 / 3], abs=1e-4)


def test_gini_gains_nothing_by_showing_items_without_a_label():
    options = {"k": 1, "max_loss": 1}
    solution = fl.fairest([1.0, 0.2, 0.9], ["a", "b", None], fl.Gini(missing="ignore"), **options)
    assert solution.exposure == pytest.approx([0.5, 0.5, 0], abs=1e-5)


def test_a_pooled_frontier_runs_from_greedy_to_the_fairest():
    case = make_case(0)
    points, program = (
        fl.frontier(case.scores, case.groups, fl.Gini(), points=3, **case.options),
        Program(case),
    )
    ends = [program.least_gini(program.within(loss)) for loss in (0, 1)]
    assert [points[0].gini, points[-1].gini] == pytest.approx(ends, abs=2e-6)


@pytest.mark.parametrize("kind", ["plain", "rules"])
@pytest.mark.parametrize("floor", [0, 0.17])
def test_each_point_of_a_frontier_is_the_best_at_its_own_loss(kind, floor):
    case = make_case(4, kind=kind)
    lower, program = np.where(case.labels == 0, floor, 0), Program(case)
    options = {"subject_to": [shares(case, lower), *case.rules], "points": 7, **case.options}
    gini, nash = (
        fl.frontier(case.scores, case.groups, aim, **options)
        for aim in (fl.Gini(), fl.NashWelfare())
    )
    for point, loss in zip(gini, gini.loss, strict=True):
        least = program.least_gini(program.within(loss + 1e-9) + program.shares(lower))
        assert -1e-6 <= point.gini - least <= point.gap[0] + 1e-6
    for point, loss in zip(nash, nash.loss, strict=True):
        most = program.greatest_welfare(program.within(loss + 1e-9) + program.shares(lower))
        assert -1e-6 <= most - point.welfare <= point.gap[0] + 1e-6
    for points in (gini, nash):
        assert all(point.status[0] == "optimal" for point in list(points)[1:])


@pytest.mark.parametrize("seed", range(6))
def test_the_prox_of_gini_meets_its_conditions_of_optimality(seed):
    """The prices lie in the permutahedron, and no others there make the new totals worth less."""
    rng = np.random.default_rng(seed)
    size = [2, 3, 40, 40, 500, 500][seed]
    point, damping = rng.lognormal(0, 2, size).round(seed % 2 * 9), rng.lognormal(0, 2, size)
    prices, weights = _gini_prox(point, 1 / damping), np.linspace(1, -1, size) * (size - 1) / size
    slack = np.cumsum(weights + np.sort(-prices))
    assert slack.min() >= -1e-9
    assert slack[-1] == pytest.approx(0, abs=1e-9)
    totals = point + damping * prices
    assert prices @ totals == pytest.approx(weights @ np.sort(totals), abs=1e-8)


def test_a_tiny_floor_is_met_relative_to_itself():
    case = make_case(0, **MANY)
    batch = fl.solve_batch(
        case.scores, case.groups, fl.ExposureShare(each=(1e-9, 1)), **case.options
    )
    assert case.totals(batch.exposure).min() >= 1e-9 * batch.exposure.sum() * (1 - 1e-4)


@pytest.mark.parametrize("change", ["offset", "tiny", "high", "low"])
def test_the_scale_of_scores_and_their_outliers_change_nothing(change):
    case = make_case(0, **MANY)
    lower = 0.7 * reachable_shares(case)
    extra = {"high": [1e30, 0.5, 0.4, 0.3], "low": [0.6, 0.5, 0.4, -1e30]}.get(
        change, [0.6, 0.5, 0.4, 0.3]
    )
    scores = {"offset": case.scores + 1e6, "tiny": case.scores * 1e-60}.get(change, case.scores)
    groups, program = np.vstack([case.groups, [900] * 4]), Program(case)
    handed = np.cumsum(case.w)[np.minimum(case.real.sum(1), 3) - 1].sum()
    floors = shares(case, lower * handed / (handed + case.w.sum()))
    batch = fl.solve_batch(np.vstack([scores, extra]), groups, floors, **case.options)
    utility = np.where(case.real, case.scores, 0).ravel() @ batch.exposure[:-1].ravel()
    assert utility == pytest.approx(program.best(program.utility, program.shares(lower)), rel=3e-3)


@pytest.mark.parametrize("kind", ["plain", "rules"])
def test_equal_lists_and_equal_candidates_are_treated_alike(kind):
    case = make_case(1, lists=10, kind=kind)
    case.scores[:, 1], case.groups[:, 1] = case.scores[:, 0], case.groups[:, 0]
    scores, groups = np.tile(case.scores, (3, 1)), np.tile(case.groups, (3, 1))
    batch = fl.fairest(
        scores, groups, fl.Gini(), max_loss=0.05, subject_to=case.rules or None, **case.options
    )
    assert (batch.exposure.reshape(3, -1) == batch.exposure[:10].ravel()).all()
    assert batch.exposure[:, 0] == pytest.approx(batch.exposure[:, 1], abs=1e-12)


def test_the_policy_is_the_same_in_any_order_and_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    scores, groups = rng.random((4000, 30)), rng.zipf(1.3, (4000, 30)) % 500
    order, options = rng.permutation(4000), {"k": 5, "scope": "pooled"}
    floors = fl.ExposureShare(each=(3e-4, 1))
    one = fl.solve_batch(scores, groups, floors, threads=1, **options)
    two = fl.solve_batch(scores[order], groups[order], floors, threads=2, **options)
    assert one.utility.sum() < one.greedy_utility.sum()
    assert (one.exposure[order] == two.exposure).all()


def test_the_movies_by_film_reach_their_known_optima():
    table = movie_table()
    scores, films = (
        table["score"].to_numpy().reshape(-1, 100),
        table["film"].to_numpy().reshape(-1, 100),
    )
    counts, total = (
        table["film"].value_counts(),
        len(scores) * fl.position_weights("logarithmic", 10).sum(),
    )
    floors = np.minimum(0.5 / len(counts), 0.3 * counts / total)
    batch = fl.solve_batch(
        scores,
        films,
        fl.ExposureShare({f: (s, 1) for f, s in floors.items()}),
        k=10,
        scope="pooled",
    )
    assert batch.utility.sum() / batch.greedy_utility.sum() == pytest.approx(0.917256, abs=1e-4)
    got = table.assign(share=batch.exposure.ravel() / total).groupby("film")["share"].sum()
    assert (got[floors.index] >= floors * (1 - 1e-7)).all()
    for goal, loss, gini in [(fl.Gini(), 0.021788, 0.8426), (fl.NashWelfare(), 0.020804, 0.8585)]:
        assert fl.fairest(
            scores, films, goal, k=10, max_loss=loss, scope="pooled"
        ).gini == pytest.approx(gini, abs=1e-3)


@pytest.mark.parametrize("tolerance", [1e-4, 1e-6])
def test_a_budget_that_equal_totals_do_not_need_is_not_spent(tolerance):
    case = make_case(0, lists=25, groups=3)
    options = {"max_loss": 0.5, "tolerance": tolerance, **case.options}
    batch, program = fl.fairest(case.scores, case.groups, fl.Gini(), **options), Program(case)
    best = program.best(program.utility, [program.totals == program.all / 3])
    assert batch.gini <= tolerance
    assert batch.utility.sum() == pytest.approx(best, rel=3 * tolerance)


def test_a_frontier_begins_where_subject_to_takes_the_whole_budget():
    case = make_case(0, **MANY)
    lower, program = 0.8 * reachable_shares(case), Program(case)
    options = {"subject_to": shares(case, lower), "points": 2, "max_loss": 0.15, **case.options}
    first, last = fl.frontier(case.scores, case.groups, fl.Gini(), **options)
    best = program.best(program.utility, program.shares(lower))
    assert first.utility.sum() == pytest.approx(best, rel=1e-4)
    assert first.gini > last.gini
    assert first.gap[0] < 1e-3
    assert first.sweeps < 2000


def test_equal_totals_beside_items_without_a_label_cost_no_more_than_they_must():
    case = make_case(0, lists=25, groups=4)
    case = case._replace(groups=case.groups - 1)
    labels = np.where(case.groups < 0, None, case.groups)
    options = {"max_loss": 1, **case.options}
    batch = fl.fairest(case.scores, labels, fl.Gini(missing="ignore"), **options)
    program, greedy = Program(case), fl.solve_batch(case.scores, labels, [], **case.options)
    labelled = program.totals.sum()
    equal = [program.totals == labelled / 3, labelled >= case.totals(greedy.exposure).sum()]
    assert batch.gini <= 1e-6
    assert batch.utility.sum() == pytest.approx(program.best(program.utility, equal), rel=1e-5)


def test_a_budget_that_buys_the_ratio_asked_for_reaches_it_in_full():
    case = make_case(0, **MANY)
    goal = fl.DemographicParity(0.3)
    batch = fl.fairest(case.scores, case.groups, goal, max_loss=1, **case.options)
    assert batch.ratio >= 0.3 - 1e-7


def test_impressions_converge_where_all_lists_prefer_the_same_items():
    """Synthetic: each list must spread over many more items than one sweep can add."""
    rng, (lists, n, k) = np.random.default_rng(0), (40, 1000, 3)
    scores = rng.random((lists, n)) * rng.uniform(0.05, 1, n)
    quota = fl.Quota(each=(0.11, 0.13), unit="impressions")
    batch = fl.solve_batch(scores, np.arange(n), quota, k=k, scope="pooled", progress=False)
    assert batch.status[0] == "optimal"
    assert batch.sweeps < 2000

    # No list can show an item more than once, as no item has more than 0.13 impressions.
    by_slot = sparse.kron(sparse.eye(lists * k), np.ones((1, n)))
    by_item = sparse.kron(np.ones((1, lists * k)), sparse.eye(n))
    earned = scores[:, None] * fl.position_weights("logarithmic", k)[:, None]
    rows = sparse.vstack([by_item, -by_item]), np.repeat([0.13, -0.11], n)
    best = -linprog(-earned.ravel(), *rows, by_slot, np.ones(lists * k)).fun
    assert batch.utility.sum() == pytest.approx(best, rel=1e-4)


def test_a_search_of_thousands_of_sweeps_converges_under_a_rule():
    """The highest ratio over a thousand films is so badly conditioned that shortcuts stall it."""
    rows = movie_table()[100_000:150_000]
    scores, films, genres = (
        rows[name].to_numpy().reshape(-1, 100) for name in ("score", "film", "genre")
    )
    batch = fl.fairest(
        scores, {"film": films, "genre": genres}, fl.DemographicParity(on="film"), max_loss=0.05,
        subject_to=fl.AtMost(5, on="genre"), k=10, scope="pooled", progress=False,
    )  # fmt: skip
    assert batch.status[0] == "optimal"
    assert batch.ratio == pytest.approx(0.0836, abs=2e-4)
