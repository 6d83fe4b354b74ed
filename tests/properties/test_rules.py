"""Whatever the rules, a list gets its best feasible ranking or is called infeasible."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import fairlp as fl
from tests.oracles.rules_reference import (
    feasible_rankings,
    random_groups,
    random_rules,
    random_scores,
    random_weights,
)


@given(st.integers(0, 10**6), st.integers(1, 7), st.integers(1, 4))
def test_rules_alone_give_the_best_lawful_ranking(seed, n, k):
    rng = np.random.default_rng(seed)
    scores, groups, rules = random_scores(rng, n), random_groups(rng, n), random_rules(rng, k)
    v = random_weights(rng, k).get("position_weights", fl.position_weights("logarithmic", k))
    feasible = feasible_rankings(n, rules, groups, k, scores, v)
    groups["tags"] = list(map(set, groups["tags"]))  # as lists, only 0s and 1s could be weights
    if feasible is None:
        with pytest.raises((fl.InfeasibleError, fl.InputError), match=r"cannot hold|contradict"):
            fl.solve(scores, groups, rules, position_weights=v)
        return
    # Rules that contradict each other in k slots are refused, though a shorter list might obey.
    assume(feasible.shape[1] == k or not any(isinstance(rule, fl.FairPrefixes) for rule in rules))
    solution = fl.solve(scores, groups, rules, position_weights=v)
    assert solution.utility == pytest.approx((scores[feasible] @ v[: feasible.shape[1]]).max())
    for ranking in solution.sample(5, rng=0):
        assert ranking[ranking >= 0].tolist() in feasible.tolist()
