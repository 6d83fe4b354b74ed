"""Prepared calls of `solve`: that they are taken, and that they give what the full path gives."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import fairlp as fl
from fairlp.api import prepared
from tests.contract.backends import watching

KINDS = fl.DemographicParity, fl.DisparateTreatment, fl.DisparateImpact

SCORES, CODES = np.random.default_rng(0).uniform(0.1, 1, 24), np.arange(24) % 3
TAGS = fl.Membership(np.eye(3)[CODES] + np.eye(3)[np.arange(24) % 2])
SHARE = fl.ExposureShare({2: (0.5, 1), 7: (0, 0.5)}, absent="ignore")
CALLS = {
    "integers": (SCORES, CODES, None, {}),
    "text": (SCORES, [f"g{code}" for code in CODES], fl.DisparateTreatment(), {}),
    "impact": (SCORES.tolist(), CODES, fl.DisparateImpact(0.9), {}),
    "membership": (SCORES, TAGS, fl.DemographicParity(0.9), {}),
    "cascade": (SCORES, CODES, None, {"attention": fl.Cascade(0.9, 0.5)}),
    "weights": (SCORES, CODES, None, {"exposure_weights": "reciprocal"}),
    "share": (SCORES, CODES, SHARE, {}),
    "series": (pd.Series(SCORES), pd.Series(CODES), None, {}),
    "items": (SCORES[:20], CODES, SHARE, {"items": np.arange(23, 3, -1)}),
    "attributes": (
        SCORES,
        {"a": CODES, "b": np.arange(24) // 12},
        [fl.DemographicParity(on="a"), fl.ExposureShare(each=(0.45, 1), on="b")],
        {},
    ),
}


def in_full(*arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        for method in ("solve", "solve_arrays"):
            patch.setattr(prepared.PreparedCall, method, lambda *_: None)
        return fl.solve(*arguments, **options)


def assert_same(short, full):
    short = pickle.loads(pickle.dumps(short))
    np.testing.assert_array_equal(short.sample(20, rng=0), full.sample(20, rng=0))
    np.testing.assert_array_equal(short.sequence(20), full.sequence(20))
    np.testing.assert_array_equal(short.matrix, full.matrix)
    for name in ("status", "utility", "greedy_utility", "gap", "violation", "duals"):
        assert getattr(short, name) == getattr(full, name)
    assert repr(short) == repr(full)


@pytest.mark.parametrize("name", CALLS)
def test_a_second_call_states_no_problem_and_solves_nothing_again(name, monkeypatch):
    *arguments, options = CALLS[name]
    fl.solve(*arguments, k=5, **options)
    with monkeypatch.context() as patch:
        patch.setattr(prepared, "compile_problem", None)
        if name in ("integers", "text", "series"):  # These are for the transport method.
            patch.setattr(prepared, "call_simplex", None)
        solution = fl.solve(*arguments, k=5, **options)
        assert solution.sample().shape == (5,)
        assert solution.exposure.any()
        assert solution.utility < solution.greedy_utility
    with watching() as ran:
        repr(solution)
    assert not ran
    assert_same(solution, in_full(*arguments, k=5, **options))


def test_a_program_serves_no_other_labels_or_bounds():
    share = fl.ExposureShare({1: (0.6, 1.0)})
    for groups in (CODES, CODES + 1, CODES - 1, CODES):
        assert_same(fl.solve(SCORES, groups, share, k=5), in_full(SCORES, groups, share, k=5))
    share.shares[1] = 0.8, 1.0
    assert_same(fl.solve(SCORES, CODES, share, k=5), in_full(SCORES, CODES, share, k=5))


def test_threads_share_a_call_while_it_forgets_its_programs(monkeypatch):
    def utility(seed):
        return fl.solve(SCORES, np.arange(24) % (2 + seed % 3), fl.DisparateImpact(), k=3).utility

    monkeypatch.setattr(prepared, "MAX_PROGRAMS", 2)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(utility, range(30))) == list(map(utility, range(3))) * 10


@pytest.mark.parametrize("seed", range(240))
def test_a_prepared_call_gives_what_the_full_path_gives(seed):
    rng = np.random.default_rng(seed)
    n, count = int(rng.integers(2, 30)), int(rng.choice([1, 2, 2, 3, 5]))
    scores = rng.random(n).round(int(rng.choice([1, 9]))).astype(rng.choice(["f4", "f8"]))
    scores[rng.random(n) < 0.1 * (seed % 7 == 0)] = -np.inf
    codes = 7 * rng.integers(count, size=n) - 7
    text = [f"g{code}" for code in codes]
    groups = [codes, codes.astype(np.int8), codes > 0, text, np.array(text)][seed % 5]
    if seed >= 150 and seed % 2:
        groups = fl.Membership(rng.choice([0, 0.5, 1], (n, count)) + np.eye(count)[codes % count])
    constraint = KINDS[seed % 3](rng.choice([1, 1, 0.8]))
    options = {"k": int(rng.integers(1, 12)), "on_infeasible": "closest"}
    if seed >= 150 and seed % 4 < 3:
        options["attention"] = fl.Cascade(0.9, rng.choice([0, 0.5, 1]))

    short = fl.solve(scores, groups, constraint, **options)
    assert_same(short, in_full(scores, groups, constraint, **options))


@pytest.mark.parametrize("count", [2, 3])
def test_one_hot_weights_are_solved_as_plain_labels(count):
    scores, codes = np.random.default_rng(0).random(20), np.arange(20) % count
    plain, hot = (fl.solve(scores, g, k=5) for g in (codes, fl.Membership(np.eye(count)[codes])))
    assert type(hot) is type(plain)
    np.testing.assert_array_equal(hot.matrix, plain.matrix)
    assert repr(hot) == repr(plain)


def test_a_report_is_of_the_input_as_it_was():
    scores, groups = np.array([0.9, 0.5]), ["a", "b"]
    solution = fl.solve(scores, groups, k=1)
    scores[:], groups[:] = 0, ["c", "c"]
    assert solution.by_group["group"] == ["a", "b"]
    assert solution.by_group["greedy"] == [1, 0]


@pytest.mark.parametrize(
    ("scores", "groups", "cause"),
    [
        ([0.9, np.nan], ["a", "b"], "NaN"),
        ([0.9, -0.5], ["a", "b"], "negative|must lie in"),
        ([0.9, 0.5], ["a", None], "missing labels"),
        ([0.9, 0.5], ["a", "A"], "differ only in case"),
        ([0.9, 0.5], ["a", "b", "b"], "one label an item"),
    ],
)
@pytest.mark.parametrize("attention", [None, fl.Cascade()])
def test_bad_input_is_refused_after_good(scores, groups, cause, attention):
    fl.solve(np.array([0.9, 0.5]), ["a", "b"], k=1)
    with pytest.raises(fl.InputError, match=cause):
        fl.solve(np.array(scores), groups, fl.DisparateTreatment(), k=1, attention=attention)


def test_a_ratio_with_behaviour_of_its_own_keeps_it():
    class Halved(fl.RatioConstraint):
        def goal(self, measures):
            return super().goal(measures)._replace(ratio=0.5)

    solution = fl.solve(np.array([0.9, 0.5]), np.arange(2), Halved(), k=1)
    np.testing.assert_allclose(solution.exposure, [2 / 3, 1 / 3])
