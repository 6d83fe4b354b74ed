import numpy as np
import pytest
from scipy.optimize import linprog

import fairlp as fl


def request(rng, n=30, labels="ab"):
    return rng.uniform(0.05, 1, n), np.resize(list(labels), n)


def ledger_with_gap(discount=0.99):
    ledger = fl.Ledger({"a": 650, "b": 350}, discount)
    ledger.record_ranking([0], [5.0], ["a"])
    return ledger


def gap(ledger):
    return ledger.levels["a"] - ledger.levels["b"]


def highs(scores, v, equalities, most=None):
    """The best utility with ``row @ exposure == value`` for each pair; None if infeasible."""
    n, k = len(scores), len(v)
    utility = np.outer(scores, v).ravel()
    result = linprog(
        -utility,
        np.vstack([np.kron(np.eye(n), np.ones(k)), utility]),
        [*np.ones(n), utility.sum() if most is None else most],
        np.vstack([np.tile(np.eye(k), n), *(np.outer(row, v).ravel() for row, _ in equalities)]),
        [*np.ones(k), *(value for _, value in equalities)],
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    return -result.fun if result.status == 0 else None


def random_session(seed):
    """A ledger with a past, a request, and its constraint as rows for `highs`."""
    rng = np.random.default_rng(seed)
    count = rng.integers(2, 6)
    n = rng.integers(count, 25)
    k = n if rng.random() < 0.2 else rng.integers(1, min(n, 8) + 1)
    sizes = rng.integers(1, 10, count) * 10.0 ** rng.integers(0, 7)
    ledger = fl.Ledger(dict(enumerate(sizes)), rng.choice([0.5, 0.9, 1]))
    ledger.record_ranking(range(count), rng.random(count), range(count))
    scores = rng.uniform(0.1, 1, n).round(rng.choice([1, 6]))
    groups = rng.integers(0, count, n)
    catch_up, step = rng.choice([None, 0, 0.3, 1]), rng.choice([0, 0.5, 1, 4])
    kept = ledger.discount**step
    offsets = np.array(list(ledger.levels.values())) * (
        0 if catch_up is None else kept - 1 + catch_up
    )
    first, *rest = np.unique(groups)
    rows = [scores * (groups == g) / sizes[g] for g in range(count)]
    scale = sizes.min()
    equalities = [
        ((rows[g] - rows[first]) * scale, (offsets[first] - offsets[g]) * scale) for g in rest
    ]
    return scores, groups, k, fl.MultiSession(ledger, catch_up, 1 + step), equalities


def test_multi_session_agrees_with_highs():
    feasible = 0
    for seed in range(200):
        scores, groups, k, constraint, equalities = random_session(seed)
        best = highs(scores, fl.position_weights("logarithmic", k), equalities)
        solution = fl.solve(scores, groups, constraint, k=k, on_infeasible="closest")
        assert (solution.status == "optimal") == (best is not None), seed
        if best is not None:
            feasible += 1
            assert solution.utility == pytest.approx(best, rel=1e-8), seed
            assert all(abs(row @ solution.exposure - value) < 1e-9 for row, value in equalities)
    assert 50 < feasible < 190


def least_gap(scores, v, equalities, least):
    """The least range of the groups' offset gains, by HiGHS, with a utility of `least` or more."""
    n, k = len(scores), len(v)
    # The variables are the matrix, and then the bottom and the top of the range.
    rows = np.array([np.zeros(n * k), *(np.outer(row, v).ravel() for row, _ in equalities)])
    values, ends = np.array([0, *(value for _, value in equalities)]), np.ones((len(rows), 1))
    limits = np.vstack([np.kron(np.eye(n), np.ones(k)), -np.outer(scores, v).ravel()])
    return linprog(
        [*np.zeros(n * k), -1, 1],
        np.block(
            [[limits, np.zeros((n + 1, 2))], [-rows, ends, 0 * ends], [rows, 0 * ends, -ends]]
        ),
        [*np.ones(n), -least, *-values, *values],
        np.pad(np.tile(np.eye(k), n), ((0, 0), (0, 2))),
        np.ones(k),
        bounds=[(0, 1)] * (n * k) + [(None, None)] * 2,
    ).fun


def test_a_floor_that_comes_first_is_a_budget():
    binding = 0
    for seed in range(40):
        scores, groups, k, session, equalities = random_session(seed)
        v = fl.position_weights("logarithmic", k)
        least = 0.9 * np.sort(scores)[::-1][:k] @ v
        constraints = [fl.UtilityFloor(0.9), session]
        solution = fl.solve(scores, groups, constraints, k=k, on_infeasible="closest")
        gap = np.ptp([0, *(row @ solution.exposure - value for row, value in equalities)])
        assert gap == pytest.approx(least_gap(scores, v, equalities, least), abs=1e-6)
        assert solution.utility >= least - 1e-9
        binding += solution.utility < least + 1e-9
    assert binding > 15


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(("keep", "utility"), [(0.9, 0.9), (0.5, 0.8)])
def test_source_parity_yields_to_a_floor(place, keep, utility):
    ledger = fl.Ledger({"a": 1, "b": 1}, discount=1)
    ledger.record_ranking([0], [1.0, 0.2], ["a", "b"], viewer="old")
    ledger.record_ranking([0], [0.8, 0.2], ["a", "b"], viewer="new")
    constraints = [fl.MultiSession(ledger), fl.SourceParity(ledger, "old", max_loss=0.3)]
    constraints.insert(place, fl.UtilityFloor(keep))
    solution = fl.solve([1.0, 1.0, 0.2, 0.2], list("abab"), constraints, k=1)
    ledger.record(solution)
    assert solution.utility == pytest.approx(utility)
    assert ledger.received["old"] == pytest.approx((1 + utility) / 2)
    assert ledger.attainable["old"] == pytest.approx(1)
    assert ledger.levels["b"] == pytest.approx(utility / 2)


def test_a_cap_on_utility_agrees_with_highs():
    feasible = 0
    for seed in range(200):
        scores, groups, k, constraint, equalities = random_session(seed)
        v = fl.position_weights("logarithmic", k)
        if (best := highs(scores, v, equalities)) is None:
            continue
        viewers = fl.Ledger({"any": 1})
        viewers.record_ranking([0], [1.0], ["any"], viewer="high")
        viewers.record_ranking([0], [0.9], ["any"], viewer="low")
        constraints = [constraint, fl.SourceParity(viewers, "high", 0.3)]
        solution = fl.solve(scores, groups, constraints, k=k)
        capped = highs(scores, v, equalities, 0.9 * best)
        assert solution.status == "optimal"
        assert solution.attainable_utility == pytest.approx(best, rel=1e-8)
        assert all(abs(row @ solution.exposure - value) < 1e-9 for row, value in equalities)
        feasible += capped is not None
        least = -highs(-scores, v, equalities, most=0)
        assert solution.utility == pytest.approx(capped or least, rel=1e-8), seed
    assert feasible > 30


@pytest.mark.parametrize("catch_up", [0, None])
def test_the_gap_stays_or_fades_over_a_thousand_uneven_steps(catch_up):
    rng, ledger = np.random.default_rng(1), ledger_with_gap()
    start = gap(ledger)
    for time in 1 + np.cumsum(rng.choice([0, 0.5, 1, 3], 1000)):
        constraint = fl.MultiSession(ledger, catch_up, time)
        ledger.record(fl.solve(*request(rng), constraint, k=10))
        expected = start if catch_up == 0 else start * 0.99 ** (time - 1)
        assert abs(gap(ledger) - expected) < 1e-8 * start


def test_full_catch_up_closes_the_gap_at_once_or_says_how_near():
    ledger = ledger_with_gap()
    constraint, rng = fl.MultiSession(ledger, catch_up=1), np.random.default_rng(2)
    with pytest.raises(fl.InfeasibleError, match="group 'a' still leads group 'b'"):
        fl.solve(*request(rng), constraint, k=1)
    ledger.record(fl.solve(*request(rng), constraint, k=10))
    assert gap(ledger) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("lead", [1e3, 1e8, 1e16, 1e40])
def test_a_gap_far_out_of_reach_sends_everything_to_the_group_behind(lead):
    ledger = fl.Ledger({"a": 3, "b": 2, "c": 5})
    ledger.record_ranking([0, 1], [3 * lead, lead], ["a", "b"])
    for seed in range(20):
        scores, groups = request(np.random.default_rng(seed), 12, "abc")
        solution = fl.solve(
            scores, groups, fl.MultiSession(ledger, 1), k=3, on_infeasible="closest"
        )
        best = fl.solve(scores[groups == "c"], None, [], k=3).utility
        assert (solution.status, solution.utility) == ("closest", pytest.approx(best))


def test_an_absent_group_is_left_out():
    ledger = fl.Ledger({"a": 1, "b": 1, "c": 1})
    solution = fl.solve([0.6, 0.3], ["a", "b"], fl.MultiSession(ledger), k=1)
    assert solution.left_out == ("c",)
    np.testing.assert_allclose(solution.exposure, [1 / 3, 2 / 3])


def test_bad_requests_are_refused_and_leave_the_ledger_unchanged():
    ledger = ledger_with_gap()
    stale = fl.MultiSession(ledger, time=2), fl.SourceParity(ledger, "a", 0.1, time=2)
    ledger.record_ranking([0], [1.0], ["a"], time=3)
    before = ledger.state()
    for constraint in stale:
        with pytest.raises(fl.InputError, match="backwards"):
            fl.solve([1, 2], ["a", "b"], constraint)
    with pytest.raises(fl.InputError, match=r"population: \['c'\]"):
        fl.solve([1, 2], ["a", "c"], fl.MultiSession(ledger))
    for constraint in fl.MultiSession(ledger), fl.SourceParity(ledger, "a", 0.1):
        with pytest.raises(fl.InputError, match="negative"):
            fl.solve([1, -2], ["a", "b"], constraint)
        with pytest.raises(fl.InputError, match="cannot serve a batch"):
            fl.solve_batch([[1, 2]], ["a", "b"], constraint)
    assert ledger.state() == before


def serve_viewers(means, rule, traffic=0.5, requests=1500):
    """Each viewer group's mean utility after the first fifth: received, and attainable."""
    rng, ledger = np.random.default_rng(3), fl.Ledger({"a": 1, "b": 1})
    log = []
    for viewer in (rng.random(requests) > traffic).astype(int):
        scores, groups = request(rng)
        parity = fl.SourceParity(ledger, viewer, max_loss=0.3, rule=rule)
        solution = fl.solve(scores * means[viewer] * rng.uniform(0.7, 1.3), groups, parity, k=5)
        assert solution.utility >= 0.7 * solution.attainable_utility - 1e-9
        ledger.record(solution)
        log.append((viewer, solution.utility, solution.attainable_utility))
    log = np.array(log[requests // 5 :])
    return np.array([log[log[:, 0] == viewer, 1:].mean(0) for viewer in (0, 1)]).T


@pytest.mark.parametrize("traffic", [0.5, 0.8])
def test_source_parity_levels_unequal_viewers(traffic):
    received, attainable = serve_viewers((1, 0.8), "attainable", traffic)
    assert received.min() / received.max() > 0.98
    assert received[1] == pytest.approx(attainable[1])


def test_identical_viewers_lose_little_except_under_the_slides_rule():
    default, slides = (serve_viewers((1, 1), rule).sum(1) for rule in ("attainable", "slides"))
    assert default[0] / default[1] > 0.97
    assert slides[0] / slides[1] < 0.9


@pytest.mark.parametrize(
    ("others", "utility"),
    [([0.9], 0.85), ([0.9, 0.8], 0.85), ([0.9, 0.88, 0.2], 0.82), ([0.2], 0.7), ([2.0], 1.0)],
)
def test_the_slides_rule_takes_the_median_target_within_the_budget(others, utility):
    ledger = fl.Ledger({"a": 1}, discount=0.5)
    for viewer, received in enumerate([1.0, *others]):
        ledger.record_ranking([0], [received], ["a"], viewer=viewer, time=0)
    # The viewer's past weighs 0.5 at time 1, so c_h is m_h + 0.5·(m_h − 1).
    parity = fl.SourceParity(ledger, 0, max_loss=0.3, rule="slides")
    assert fl.solve([1.0, 0.0], None, parity, k=1).utility == pytest.approx(utility)


@pytest.mark.parametrize("method", ["exact", "primal", "dual"])
def test_a_cap_below_every_policy_gives_the_least_useful_one(method):
    ledger = fl.Ledger({"a": 1})
    for viewer, received in enumerate([1.0, 0.8]):
        ledger.record_ranking([0], [received], ["a"], viewer=viewer)
    solution = fl.solve([5, 4.5], None, fl.SourceParity(ledger, 0, 0.3), k=1, method=method)
    assert (solution.status, solution.utility) == ("optimal", pytest.approx(4.5))


def levelling(max_loss=0.1):
    """A `SourceParity` that gives up all of `max_loss`."""
    ledger = fl.Ledger({"a": 1})
    for viewer, received in enumerate([1.0, 0.1]):
        ledger.record_ranking([0], [received], ["a"], viewer=viewer)
    return fl.SourceParity(ledger, 0, max_loss)


def kept_by_draws(solution, scores, attention=None):
    """Each ranking's part of the attainable utility, once the rankings rebuild the matrix."""
    weights, rankings = solution.decompose()
    matrix = np.zeros(solution.matrix.shape)
    np.add.at(matrix, (rankings, np.arange(rankings.shape[1])), weights[:, None])
    np.testing.assert_allclose(matrix, solution.matrix, atol=1e-7)
    rankings = np.vstack([rankings, solution.sample(200, rng=0)])
    assert all(len(set(ranking)) == len(ranking) for ranking in rankings.tolist())
    shown = scores[rankings]
    if attention is None:
        exposure = 1 / np.log2(2 + np.arange(shown.shape[1]))
    else:
        passes = attention.patience * (1 - attention.stop * shown[:, :-1])
        exposure = np.cumprod(np.insert(passes, 0, 1, axis=1), axis=1)
    kept = (shown * exposure).sum(axis=1) / solution.attainable_utility
    assert weights @ kept[: len(weights)] == pytest.approx(0.9, abs=1e-7)
    return kept


SHAPES = {
    "even": np.linspace(1, 0.01, 100),
    "binary": np.resize([1.0, 0.0, 0.0, 0.0], 100),
    "stars": np.resize([0.2, 0.4, 0.6, 0.8, 1.0], 100),
    "skewed": 1 / np.sqrt(np.arange(1, 101)),
}
GROUPS = {"era": np.arange(100) % 3, "tag": np.arange(100) % 7}
PARITY = fl.DemographicParity(on="era")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("others", "options"),
    [
        ([], {}),
        ([PARITY], {}),
        ([fl.DisparateImpact(0.8, on="era")], {}),
        ([fl.ExposureShare(each=(0.05, 1), on="tag")], {}),
        ([PARITY, fl.AtMost(2, on="tag")], {}),
        ([PARITY], {"exposure_weights": "reciprocal"}),
        ([], {"attention": fl.Cascade(0.9, 0.5)}),
        ([PARITY], {"attention": fl.Cascade(0.9, 0.5)}),
        ([PARITY], {"method": "primal"}),
        ([], {"method": "dual"}),
        ([PARITY], {"method": "dual"}),
    ],
)
def test_the_loss_is_spread_over_the_draws(shape, others, options):
    scores = SHAPES[shape]
    solution = fl.solve(scores, GROUPS, [*others, levelling()], k=10, **options)
    assert solution.status == "optimal"
    assert solution.violation < 1e-8
    assert kept_by_draws(solution, scores, options.get("attention")).min() >= 0.75


@pytest.mark.parametrize("method", ["exact", "primal"])
def test_one_slot_is_shared_by_the_two_scores_around_the_cap(method):
    scores = np.array([0.1, 1.0, 0.95, 0.0, 0.85, 0.5])
    solution = fl.solve(scores, None, levelling(), k=1, method=method)
    np.testing.assert_allclose(solution.exposure, [0, 0, 0.5, 0, 0.5, 0], atol=1e-9)


@pytest.mark.parametrize("rules", [[], [fl.AtMost(2, on="tag")]])
def test_equal_candidates_share_what_a_levelled_request_gives_them(rules):
    scores = SHAPES["stars"]
    solution = fl.solve(scores, GROUPS, [*rules, levelling()], k=10)
    kinds = np.column_stack([scores, GROUPS["tag"] * len(rules)])
    for kind in np.unique(kinds, axis=0):
        assert np.ptp(solution.exposure[(kinds == kind).all(axis=1)]) < 1e-12
    assert all(np.bincount(GROUPS["tag"][r]).max() <= 2 for r in solution.sample(99, 0) if rules)


@pytest.mark.parametrize("constraint", [levelling(), fl.MultiSession(fl.Ledger({"a": 1}), 0)])
def test_each_refusal_of_a_ledger_constraint_points_to_solve(constraint):
    scores, groups = [1.0, 0.5], ["a", "a"]
    for refused in (
        lambda: fl.solve_batch([scores], groups, constraint),
        lambda: fl.fairest(scores, groups, max_loss=0.1, subject_to=constraint),
        lambda: fl.OnlineRanker(constraint),
    ):
        with pytest.raises(fl.InputError, match=r"[Cc]all solve for each request\.$"):
            refused()
    assert fl.solve(scores, groups, constraint, k=1).status == "optimal"


def test_source_parity_keeps_to_its_budget_beside_a_goal_that_can_only_just_be_met():
    ledger = fl.Ledger({0: 5, 1: 1e6, 2: 0.5}, 1e-300)
    requests = [([1.0], [0]), ([0.0], [0]), ([1865962923182], [0])]
    requests.append(([1, 226294385530890, 226294385530891], [0, 1, None]))
    for at, (scores, groups) in enumerate(requests):
        constraints = [
            fl.MultiSession(ledger, 0, missing="ignore"),
            fl.SourceParity(ledger, at % 3, 0.2),
        ]
        solution = fl.solve(scores, groups, constraints, k=2, on_infeasible="closest")
        assert solution.utility >= 0.8 * solution.attainable_utility * (1 - 1e-6)
        ledger.record(solution)
    assert solution.attainable_utility == pytest.approx(226294385530891)
