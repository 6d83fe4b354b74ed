"""The matrix paths and what is built on them give an answer that checks out, or a FairlpError."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fairlp as fl
from fairlp import storage
from tests.oracles import reference
from tests.policy.test_birkhoff import rebuild
from tests.policy.test_duals import FIXTURE
from tests.properties.scaling import may_give_up
from tests.properties.test_solve import cases, extreme, junk, plain, ratios

gammas = st.sampled_from([1, 0.01, 1e-4])
VALID = {"scores": [0.9, 0.5], "groups": [1, "b"]}


def check(case, solution, tolerance):
    """The result is a real policy, and an optimal one is fair."""
    rebuilt = rebuild(*solution.decompose(), len(case.scores))
    np.testing.assert_allclose(rebuilt, solution.matrix, atol=10 * tolerance)
    assert np.isfinite([solution.utility, solution.gap, solution.violation]).all()
    assert np.isfinite([x for row in solution.duals.multipliers for x in row.values()]).all()
    assert solution.status == "closest" or solution.violation <= tolerance
    assert len(set(solution.sample())) == len(case.v)


@given(cases(), gammas)
def test_the_dual_path(case, gamma):
    solution = case.solve(method="dual", regularization=gamma, on_infeasible="closest")
    check(case, solution, 1e-9)
    if solution.status == "optimal":
        assert reference.violation(case, solution.exposure) <= 2e-9


@given(cases())
def test_the_primal_path(case):
    solution = case.solve(method="primal", on_infeasible="closest")
    check(case, solution, 1e-6)
    assert solution.utility == pytest.approx(case.solve(on_infeasible="closest").utility, abs=1e-5)


@given(cases(extreme), st.sampled_from(["primal", "dual"]), st.none() | gammas)
def test_extreme_scores(case, method, gamma):
    with may_give_up(case.scores):
        check(case, case.solve(method=method, regularization=gamma, on_infeasible="closest"), 1e-6)


@given(st.data(), st.integers(1, 6), st.sampled_from([0, 1e-13, 1e-6]))
def test_decompose(data, n, noise):
    k = data.draw(st.integers(1, n))
    orders = data.draw(st.lists(st.permutations(range(n)), min_size=1, max_size=6))
    weights = np.sort([data.draw(st.floats(1e-18, 1)) for _ in orders])[::-1]
    matrix = rebuild(weights / weights.sum(), np.array(orders)[:, :k], n)
    errors = data.draw(st.lists(st.floats(-1, 1), min_size=n * k, max_size=n * k))
    noisy = matrix + noise * np.reshape(errors, (n, k))
    np.testing.assert_allclose(rebuild(*fl.decompose(noisy), n), matrix, atol=1e-12 + 50 * noise)


@given(junk | st.lists(st.lists(plain, min_size=2, max_size=2)), st.just(0.01) | junk)
def test_decompose_on_anything(matrix, tolerance):
    with suppress(fl.InputError):
        rebuilt = rebuild(*fl.decompose(matrix, tolerance=tolerance), len(matrix))
        np.testing.assert_allclose(rebuilt, np.array(matrix, float), atol=0.1)


@given(ratios, st.integers(1, 4), st.integers(1, 3), st.lists(cases(extreme), max_size=4))
def test_a_ranker_always_shows_distinct_items(constraint, k, refresh, requests):
    ranker = fl.DualRanker(constraint, k=k, refresh=refresh, on_infeasible="closest")
    allowing = may_give_up(*(case.scores for case in requests))
    for scores, groups, *_ in requests:
        with allowing:
            ranking = ranker.rank(scores, groups)
            assert len(ranking) == len(set(ranking) & set(range(len(scores))))
            assert len(ranking) == min(k, len(scores))


def changes(*names):
    return st.dictionaries(st.sampled_from(names), junk, max_size=2)


SHARED = "constraints", "k", "position_weights", "exposure_weights", "on_infeasible"


@given(changes(*SHARED, "refresh", "solver", "regularization", "rng"), changes(*VALID))
def test_malformed_rankers_and_requests(options, request_changes):
    with suppress(fl.FairlpError):
        ranking = fl.DualRanker(**options).rank(**VALID | request_changes)
        assert len(set(ranking)) == len(ranking) > 0


@settings(max_examples=30)
@given(changes(*SHARED, *VALID, "regularizations", "solvers"))
def test_malformed_comparisons(options):
    with suppress(fl.FairlpError):
        table = fl.compare(**VALID | {"regularizations": [0.1], "solvers": ["SCS"]} | options)
        assert "simplex" in table["solver"]


@given(changes(*VALID), st.data())
def test_malformed_files_and_projections(tmp_path_factory, request_changes, data):
    state, path = (
        storage.load(FIXTURE, "duals", dict),
        tmp_path_factory.getbasetemp() / "duals.json",
    )
    part = data.draw(
        st.sampled_from([state, state["closed_form"], *state["closed_form"]["charges"]])
    )
    part |= data.draw(changes(*part))
    try:
        storage.save(path, "duals", state)
    except (TypeError, ValueError):  # JSON has no bytes and no NaN
        return
    with suppress(fl.InputError):
        matrix = fl.Duals.load(path).project(**VALID | request_changes)
        assert matrix.min() >= 0
        assert matrix.sum(1).max() <= 1 + 1e-12
