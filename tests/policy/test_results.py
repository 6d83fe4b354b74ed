"""The surface that all results share."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest

import fairlp as fl

SCORES, GROUPS = np.array([[0.9, 0.8, 0.5, 0.4], [0.7, 0.7, 0.6, 0.1]]), list("aabb")
RESULTS = {
    "exact": lambda: fl.solve(SCORES[0], GROUPS, k=2),
    "dual": lambda: fl.solve(SCORES[0], GROUPS, k=2, method="dual"),
    "individual": lambda: fl.fairest(SCORES[0], None, fl.IndividualFairness(), k=2, max_loss=0.1),
    "gini": lambda: fl.fairest(SCORES[0], GROUPS, fl.Gini(), k=2, max_loss=0.1),
    "ears": lambda: fl.ears(SCORES[0], k=2),
    "batch": lambda: fl.solve_batch(SCORES, GROUPS, k=2),
    "pooled": lambda: fl.solve_batch(SCORES, GROUPS, k=2, scope="pooled"),
    "individual batch": lambda: fl.fairest(
        SCORES, None, fl.IndividualFairness(), k=2, max_loss=0.1
    ),
    "ears batch": lambda: fl.ears(SCORES, k=2),
}


@pytest.mark.parametrize("make", RESULTS.values(), ids=RESULTS)
def test_one_surface(make):
    result = pickle.loads(pickle.dumps(make()))
    lists = np.shape(result.utility)
    assert isinstance(result, fl.Result)
    for name in ("status", "greedy_utility", "violation", "gap"):
        assert np.shape(getattr(result, name)) == lists
    assert np.all(result.status == "optimal")
    assert np.all(result.utility <= result.greedy_utility + 1e-12)
    assert np.shape(result.ratio) in (lists, ())
    assert isinstance(result.by_group, fl.Table)
    assert result.exposure.shape == (*lists, 4)
    assert result.sample().shape == (*lists, 2)
    assert result.sample(5).shape == result.sequence(5).shape == (*lists, 5, 2)
    np.testing.assert_array_equal(result.sample(9, 1), result.sample(size=9, rng=1))


def test_a_batch_draws_afresh():
    batch = fl.solve_batch(np.tile([0.9, 0.5], (40, 1)), ["a", "b"], k=1)
    assert len({batch.sample(5).tobytes() for _ in range(3)}) == 3


def distances(result, rankings, weights):
    """How far each prefix of `rankings` is from the result's exposure, in total exposure."""
    shown = np.zeros((len(rankings), len(result.exposure)))
    np.put_along_axis(shown, rankings, weights, axis=1)
    return np.linalg.norm((shown - result.exposure).cumsum(axis=0), axis=1)


@pytest.mark.parametrize(("n", "expohedron"), [(20, 0.0011), (100, 0.0037)])
def test_a_sequence_tracks_individual_fairness(n, expohedron):
    errors = []
    for rng in map(np.random.default_rng, range(8)):
        solution = fl.fairest(rng.random(n), None, fl.IndividualFairness(), max_loss=1)
        weights = fl.position_weights("logarithmic", n)
        errors.append(distances(solution, solution.sequence(1000), weights)[-1] / 1000)
    assert np.mean(errors) <= expohedron


@pytest.mark.parametrize("method", ["exact", "primal", "dual"])
def test_every_prefix_of_a_sequence_is_close_despite_ties(method):
    rng, weights = np.random.default_rng(0), np.array([0.5, 1, 0.3, 0.2])
    scores, groups = rng.integers(1, 4, 40) / 3, rng.integers(3, size=40)
    solution = fl.solve(scores, groups, position_weights=weights, method=method)
    rankings = solution.sequence(3000)
    assert (np.diff(np.sort(rankings)) > 0).all()
    assert distances(solution, rankings, weights).max() < 5
    np.testing.assert_array_equal(solution.sequence(7), rankings[:7])


def test_tied_items_take_turns_in_a_sequence():
    batch = fl.solve_batch([[1, 1, 1, 0], [3, 2, 1, 0]], None, [], position_weights=[1, 0.5])
    tied, untied = batch.sequence(3)
    assert np.bincount(tied.ravel()).tolist() == [2, 2, 2]
    assert tied[0, 0] != tied[1, 0]
    assert untied.tolist() == [[0, 1]] * 3


@pytest.mark.parametrize("max_loss", [0, 0.05, 1])
def test_tied_items_get_equal_exposure_under_individual_fairness(max_loss):
    scores = [0.5, 0.9, 0.5, 0.1, 0.5]
    solution = fl.fairest(scores, None, fl.IndividualFairness(), k=3, max_loss=max_loss)
    assert np.ptp(solution.exposure[::2]) < 1e-15


def test_there_is_no_ratio_without_a_ratio_constraint():
    floor = fl.ExposureShare({"b": (0.3, 1)})
    assert np.isnan(fl.solve(SCORES[0], GROUPS, floor).ratio)
    for scope in ("query", "pooled"):
        assert np.isnan(fl.solve_batch(SCORES, GROUPS, floor, scope=scope).ratio).all()


@pytest.mark.parametrize("method", ["exact", "primal", "dual"])
def test_one_entry_of_multipliers_a_constraint(method):
    constraints = [
        fl.DemographicParity(missing="ignore"),
        fl.LinearConstraint([[1, 0, 0], [0, 1, 0]], upper=[0.9, 0.9]),
    ]
    duals = fl.solve([0.9, 0.1, 0.6], ["a", "b", None], constraints, k=1, method=method).duals
    assert list(map(list, duals.multipliers)) == [["a", "b", None], ["row 0", "row 1"]]


def test_a_misspelt_key_is_refused_or_listed():
    scores, groups, ceiling = [[0.9, 0.5]], ["ads", "news"], {"ad": (0, 0.2)}
    table = pd.DataFrame({"score": scores[0], "group": groups})
    for scope in ("query", "pooled"):
        for call, data in ((fl.solve_batch, (scores, groups)), (fl.rerank, (table,))):
            with pytest.raises(fl.InputError, match=r"\['ad'\], which no item has.*'ads'"):
                call(*data, fl.ExposureShare(ceiling), scope=scope)
            assert (
                len(call(*data, fl.ExposureShare(ceiling, absent="ignore"), k=1, scope=scope)) == 1
            )
    solution = fl.solve(scores[0], groups, fl.ExposureShare(ceiling))
    assert solution.left_out == ("ad",)
    assert "['ad']" in repr(solution)
    blocked = fl.solve_batch([[-np.inf, 0.5]], groups, fl.ExposureShare({"ads": (0, 0.2)}))
    assert blocked.left_out == ("ads",)


def test_coefficients_in_another_order_are_ambiguous():
    scores, coefficients = pd.Series([0.9, 0.5], ["ad", "x"]), pd.Series([0, 1], ["x", "ad"])
    for given in (coefficients, coefficients.to_frame().T):
        with pytest.raises(fl.InputError, match="coefficients have the same index in different"):
            fl.solve(scores, None, fl.LinearConstraint(given, upper=0.2), k=1)
    aligned = fl.LinearConstraint(coefficients[scores.index], upper=0.2)
    np.testing.assert_allclose(fl.solve(scores, None, aligned, k=1).exposure, [0.2, 0.8])


@pytest.mark.parametrize(
    "constraint", [fl.DemographicParity(0.5), fl.ExposureShare(each=(0.1, 0.5))]
)
def test_the_limit_on_groups_counts_those_of_one_list(constraint):
    rng = np.random.default_rng(0)
    scores, groups = rng.random((300, 6)), rng.integers(5000, size=(300, 3)).repeat(2, axis=1)
    batch = fl.solve_batch(scores, groups, constraint, k=3)
    assert batch.violation.max() < 1e-9
    for at in range(0, 300, 30):
        alone = fl.solve(scores[at], groups[at], constraint, k=3)
        np.testing.assert_allclose(batch.exposure[at], alone.exposure, atol=1e-12)
        assert batch[at].by_group == alone.by_group
    wide = np.array([np.arange(257) // 2, np.arange(257)])
    with pytest.raises(fl.InputError, match=r"In list 1: .* 257 groups in one list"):
        fl.solve_batch(np.ones((2, 257)), wide, constraint)


def test_a_report_prints_only_the_worst_groups():
    scores = np.random.default_rng(0).random((50, 400))
    shares = pd.Series([(0.001, 1)] * 400)
    batch = fl.solve_batch(scores, np.arange(400), fl.ExposureShare(shares), k=5, scope="pooled")
    assert len(repr(batch)) < 1200
    assert "the worst 10 of 400 groups" in repr(batch)
    assert len(batch.by_group["group"]) == 400


def test_signatures_are_short_and_name_public_types():
    assert fl.__version__
    for call in (fl.solve, fl.solve_batch, fl.fairest, fl.frontier, fl.rerank, fl.audit, fl.ears):
        signature = str(inspect.signature(call))
        assert len(signature) < 900
        assert "fairlp." not in signature
