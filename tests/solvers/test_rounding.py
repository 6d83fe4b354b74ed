"""Fixed lists that meet pooled goals as delivered."""

import numpy as np
import pytest

import fairlp as fl
from tests.oracles.providers_reference import make_case


def utility(case, rankings):
    return (
        np.where(case.real, case.scores, 0).ravel()
        @ case._replace(w=case.v).delivered(rankings).ravel()
    )


@pytest.mark.parametrize(
    ("seed", "kind"), list(enumerate(["plain", "rising", "separate", "rules", "cascade"]))
)
def test_rounded_lists_meet_floors_and_ceilings_for_little_more_utility(seed, kind):
    case = make_case(seed, lists=300, groups=40, kind=kind, n=8)
    both = [fl.ExposureShare(each=(0.018, 0.03)), *case.rules]
    batch = fl.solve_batch(case.scores, case.groups, both, **case.options)
    rankings = batch.round()
    exposure = case.delivered(rankings)
    got = case.totals(exposure) / exposure.sum()
    assert 0.018 - 1e-10 <= got.min() <= got.max() <= 0.03 + 1e-10
    assert batch.utility.sum() < batch.greedy_utility.sum()
    assert utility(case, rankings) >= 0.99 * batch.utility.sum()
    assert ((rankings >= 0) == (batch.sample(rng=0) >= 0)).all()
    for at, ranking in enumerate(rankings):
        shown = ranking[ranking >= 0]
        assert case.real[at, shown].all()
        assert len(set(shown)) == len(shown)
        assert case.obeys(at, shown)


def test_equal_lists_are_split_between_the_groups():
    scores, groups = np.tile([0.9, 0.5], (1000, 1)), np.tile(["a", "b"], (1000, 1))
    batch = fl.solve_batch(scores, groups, fl.ExposureShare({"b": (0.3, 1)}), k=1, scope="pooled")
    assert batch.round().sum() == 300


def test_whole_lists_that_cannot_meet_the_floors_name_the_groups():
    # One list has three groups that no other has, and only two slots for them.
    scores, groups = [[0.9, 0.8, 0.7], [0.9, 0.8, 0.7]], [["x", "y", "z"], ["a", "a", "a"]]
    batch = fl.solve_batch(scores, groups, fl.ExposureShare(each=(0.1, 1)), k=2, scope="pooled")
    with pytest.raises(fl.InfeasibleError, match=r"'[yz]' must be at least 0.1.*nearest found"):
        batch.round()
    shown = batch.round(on_infeasible="closest")
    assert shown[0, 0] == 0
    assert shown[1].tolist() == [0, 1]


def test_a_swap_between_items_that_share_a_group_is_found():
    weights = fl.Membership([[0.41, 0.59], [0.2, 0.8], [0.74, 0.26]])
    ceiling = fl.ExposureShare({0: (0, 0.4)})
    batch = fl.solve_batch([[0.6, 0.2, 0.1]], weights, ceiling, k=1, scope="pooled")
    assert batch.round().tolist() == [[1]]


def test_the_later_slots_of_a_long_list_take_turns():
    # Equal weights on the first 900 slots: only the item in the last of them should leave.
    scores, groups = [np.arange(1000.0, 0, -1)], np.arange(1000) >= 900
    floor, weights = fl.ExposureShare({True: (0.1 / 900, 1)}), np.ones(900)
    batch = fl.solve_batch(scores, groups, floor, position_weights=weights, scope="pooled")
    assert sorted(batch.round()[0]) == [*range(899), 900]


@pytest.mark.parametrize(("ratio", "least"), [(0.8, 0.8), (1.0, 0.99)])
def test_a_ratio_holds_in_whole_lists_or_comes_within_a_hundredth_of_equality(ratio, least):
    case = make_case(0, lists=600, groups=5)
    batch = fl.solve_batch(case.scores, case.groups, fl.DemographicParity(ratio), **case.options)
    means = case.totals(case.delivered(batch.round())) / case.members().sum(axis=1)
    assert means.min() / means.max() >= least - 1e-9


def test_a_ratio_that_whole_lists_miss_is_refused():
    batch = fl.solve_batch([[0.9, 0.5]], [["a", "b"]], fl.DemographicParity(), k=1, scope="pooled")
    with pytest.raises(
        fl.InfeasibleError, match="found no whole lists that meet DemographicParity"
    ):
        batch.round()


@pytest.mark.parametrize("objective", [fl.Gini(), fl.NashWelfare(), fl.DemographicParity()])
def test_rounding_keeps_the_budget_and_most_of_an_objective(objective):
    case = make_case(0, lists=400, groups=30, n=8)
    batch = fl.fairest(case.scores, case.groups, objective, max_loss=0.03, **case.options)
    rankings = batch.round()
    assert utility(case, rankings) >= 0.97 * batch.greedy_utility.sum() * (1 - 1e-9)
    totals = case.totals(case.delivered(rankings))
    gini = abs(totals - totals[:, None]).mean() / (2 * totals.mean())
    assert gini <= batch.gini + 0.1 * (batch.greedy_gini - batch.gini)
