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
    "cap": (
        SCORES,
        {"a": CODES, "b": np.arange(24) // 4},
        [fl.DemographicParity(on="a"), fl.AtMost(1, on="b")],
        {},
    ),
    "attributes": (
        SCORES,
        {"a": CODES, "b": np.arange(24) // 12},
        [fl.DemographicParity(on="a"), fl.ExposureShare(each=(0.45, 1), on="b")],
        {},
    ),
}


def in_full(*arguments, call=fl.solve, **options):
    with pytest.MonkeyPatch.context() as patch:
        for method in ("solve", "solve_arrays"):
            patch.setattr(prepared.PreparedCall, method, lambda *_: None)
        return call(*arguments, **options)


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


def random_request(seed):
    """Rules beside none, one or two goals, on lists with and without ties. Many cannot obey."""
    rng = np.random.default_rng(seed)
    n, k = int(rng.integers(4, 16)), int(rng.integers(2, 6))
    scores = rng.uniform(0.1, 1, n).round(int(rng.choice([1, 9, 9])))
    groups = {
        name: rng.integers(count, size=n) for name, count in zip("abc", (2, 3, 6), strict=True)
    }
    rules = [
        fl.AtMost(1, on="c"),
        fl.AtMost(int(rng.integers(1, 3)), on="b", relax=seed % 2 == 0),
        fl.AtMost(1, within=2, on="b"),
        fl.AtLeast(1, 2, top=2, on="c", relax=seed % 3 == 0),
        fl.Pin(1, 2, on="a"),
        fl.FairPrefixes(1, 0.7, 0.4, on="a"),
    ]
    goals = [fl.ExposureShare({1: (0.3, 0.8)}, on="b"), KINDS[seed % 3](0.7, on="a")]
    chosen = [rules[at] for at in rng.choice(6, rng.choice([0, 1, 1, 2]), replace=False)]
    options = {"k": k, "on_infeasible": "closest"}
    if seed % 5 == 0:
        options["exposure_weights"] = "reciprocal"
    return scores, groups, chosen + goals[rng.integers(3) :], options


@pytest.mark.parametrize("seed", range(200))
def test_rules_and_several_attributes_give_what_the_full_path_gives(seed):
    *arguments, options = random_request(seed)
    assert_same(fl.solve(*arguments, **options), in_full(*arguments, **options))


@pytest.mark.parametrize("seed", range(150))
def test_a_budget_buys_what_it_buys_on_the_full_path(seed):
    scores, groups, others, options = random_request(seed)
    arguments = scores, groups, KINDS[seed % 3]([1, 0.8][seed % 2], on="b")
    options |= {"subject_to": others[: seed % 4], "max_loss": [0, 0.01, 0.03, 0.1, 1][seed % 5]}
    short = fl.fairest(*arguments, **options)
    full = in_full(*arguments, call=fl.fairest, **options)
    assert short.status == full.status
    for name in ("utility", "greedy_utility", "ratio", "violation", "gap"):
        assert getattr(short, name) == pytest.approx(getattr(full, name), abs=1e-9)
    assert list(map(list, short.duals.multipliers)) == list(map(list, full.duals.multipliers))


@pytest.mark.parametrize(("max_loss", "ratio"), [(0.1, 0.25), (0.5, 1)])
def test_a_second_budget_states_no_problem(max_loss, ratio, monkeypatch):
    fl.fairest([0.9, 0.1], ["a", "b"], k=1, max_loss=max_loss)
    with monkeypatch.context() as patch:
        patch.setattr(prepared, "compile_problem", None)
        solution = fl.fairest([1.0, 0.5], ["a", "b"], k=1, max_loss=max_loss)
    assert type(solution) is prepared.PreparedSolution
    assert (solution.ratio, solution.violation) == pytest.approx((ratio, 0))


def test_a_budget_binds_even_if_its_objective_has_nothing_to_compare():
    groups, held = {"a": [0, 1], "b": [0, 0]}, fl.DemographicParity(on="a")
    arguments, options = ([0.9, 0.1], groups, fl.DemographicParity(on="b")), {"subject_to": held}
    with pytest.raises(fl.InfeasibleError):
        fl.fairest(*arguments, max_loss=0.01, k=1, **options)
    assert fl.fairest(*arguments, max_loss=0.5, k=1, **options).utility == pytest.approx(0.5)
