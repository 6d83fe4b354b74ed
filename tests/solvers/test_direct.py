"""The short way from plain arrays to a solution, against the full one."""

import pickle

import numpy as np
import pytest

import fairlp as fl

KINDS = fl.DemographicParity, fl.DisparateTreatment, fl.DisparateImpact


@pytest.mark.parametrize("seed", range(240))
def test_plain_arrays_give_what_any_other_form_gives(seed):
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
    full = fl.solve(scores.tolist(), groups, constraint, **options)
    short = pickle.loads(pickle.dumps(short))

    np.testing.assert_array_equal(short.sample(20, rng=0), full.sample(20, rng=0))
    np.testing.assert_array_equal(short.sequence(20), full.sequence(20))
    np.testing.assert_array_equal(short.matrix, full.matrix)
    for name in ("status", "utility", "greedy_utility", "gap", "violation", "duals"):
        assert getattr(short, name) == getattr(full, name)
    assert repr(short) == repr(full)


@pytest.mark.parametrize("count", [2, 3])
def test_one_hot_weights_take_the_short_way_of_plain_labels(count):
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
