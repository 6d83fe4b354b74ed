"""Rules hold in every ranking, however it is drawn, and come before every constraint.

The other files of this folder also run under rules, as their variant "rules".
"""

import numpy as np
import pytest

import fairlp as fl
from tests.contract.cases import DUAL, GENERAL, PRIMAL, cases, on_backends
from tests.contract.checks import answers, assert_optimal, solve
from tests.oracles.program import Case, rankings_of


def assert_obeys(case, rankings):
    shown = {tuple(item for item in ranking if item >= 0) for ranking in rankings.tolist()}
    assert shown <= set(map(tuple, rankings_of(case).tolist()))


@on_backends(GENERAL)
@pytest.mark.parametrize("weights", ["falling", "unsorted", "separate"])
def test_the_policy_is_optimal_and_every_way_to_draw_from_it_obeys(backend, weights):
    rng, costly = np.random.default_rng(0), 0
    for case in cases(backend, "rules", "mixed", seeds=backend.seeds + 1):
        other = rng.integers(1, 9, len(case.v)) / 8
        if weights != "falling":
            case = case._replace(v=other if weights == "unsorted" else case.v, w=other)
        result = solve(backend, case)
        for answer in answers(backend, case, result):
            assert_optimal(backend, answer)
        drawn = [result.sample(30, rng=0), result.sequence(30)]
        if backend.pooled:
            drawn.append(result.round(on_infeasible="closest")[:, None])
        drawn = np.concatenate(drawn, axis=-2)
        for one, rankings in zip(case.lists(), drawn.reshape(-1, *drawn.shape[-2:]), strict=True):
            assert_obeys(one, rankings)
        unruled = np.sort(case.scores)[..., -len(case.v) :] @ np.sort(case.v)
        costly += np.any(result.greedy_utility < unruled - 1e-9)
    assert costly


def pinned():
    """The pin leaves group b at most the second slot, which is a third of the exposure."""
    v, groups = np.array([1, 0.5]), {"g": np.array([list("aab")])}
    both = [fl.ExposureShare({"b": (0.5, 1)}, on="g"), fl.Pin("a", 1, on="g")]
    return Case(np.array([[0.9, 0.8, 0.1]]), groups, both, v, v)


@on_backends(GENERAL)
def test_a_rule_holds_against_a_constraint_that_is_listed_before_it(backend):
    result = solve(backend, pinned())
    assert set(result.status) == {"closest"}
    np.testing.assert_allclose(result.exposure, [[1, 0, 0.5]], atol=2 * backend.gap)


@on_backends([PRIMAL, DUAL])
def test_a_matrix_path_refuses_rules(backend):
    with pytest.raises(fl.InputError, match="neither rules"):
        solve(backend, pinned().take(0))
