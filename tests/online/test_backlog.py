"""An online ranker repays a backlog at a rate that shuts no group out."""

import copy

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fairlp as fl
from tests.streams import V, loaded, saved


def traffic(requests, candidates, seed, favoured=None):
    """Synthetic requests with so many `candidates` a group; each later group scores lower."""
    groups = np.repeat(np.arange(len(candidates)), candidates)
    scores = np.random.default_rng(seed).random((requests, len(groups))) * 0.7**groups
    return scores + 2 * (groups == favoured), groups


def exposures(ranker, scores, groups, count):
    """What each group gets in each request."""
    shown = groups[np.array([ranker.rank(row, groups) for row in scores])]
    return np.column_stack([(shown == group) @ V for group in range(count)])


def least_part(constraint, count, trouble, before=400):
    """The least that a group gets in any 500 requests, over what an untroubled twin gives it."""
    ranker, usual = fl.OnlineRanker(constraint, k=5, rng=0), [10] * count
    for row in traffic(before, usual, 0)[0]:
        ranker.rank(row, np.repeat(np.arange(count), 10))
    twin = copy.copy(ranker)
    exposures(ranker, *trouble, count)
    got, due = (
        sliding_window_view(exposures(each, *traffic(900, usual, 2), count), 500, axis=0).sum(-1)
        for each in (loaded(saved(ranker)), twin)
    )
    return (got / due).min()


PAIRS = [
    fl.DemographicParity(),
    fl.DisparateTreatment(),
    fl.DisparateImpact(),
    fl.DemographicParity(0.8),
    fl.DemographicParity(0.25),
    fl.ExposureShare({1: (0.05, 1)}),
    fl.ExposureShare({1: (0.9, 1)}),
    fl.ExposureShare({0: (0, 0.05)}),
    fl.ExposureShare({0: (0, 0.95)}),
]


@pytest.mark.parametrize("constraint", PAIRS, ids=repr)
@pytest.mark.parametrize("candidates", [[10, 0], [0, 10]], ids=str)
def test_an_outage_of_either_group_shuts_neither_out(constraint, candidates):
    assert least_part(constraint, 2, traffic(1200, candidates, 1)) >= 0.5


@pytest.mark.parametrize(
    ("constraint", "candidates", "length"),
    [
        (fl.DemographicParity(), [1, 10], 1500),
        (fl.DemographicParity(), [0, 0, 0, 0, 0, 5], 60),
        (fl.DisparateTreatment(0.5), [0, 0, 10], 1500),
        (fl.DemographicParity(0.5), [10, 0, 0], 4000),
        (fl.ExposureShare({1: (0.4, 1), 2: (0.4, 1)}), [10, 0, 0], 1500),
        (fl.ExposureShare(each=(0, 0.45)), [0, 0, 10], 1500),
        (fl.ExposureShare(each=(0.125, 0.325)), [10, 0, 10, 0], 1200),
        (fl.ExposureShare(each=(0.125, 0.325)), [10, 10, 0, 10], 1200),
        (fl.ExposureShare(each=(0.125, 0.325)), [0, 1, 0, 10], 1200),
        (fl.DemographicParity(0.3), [0, 10, 0], 1200),
        (fl.DisparateImpact(0.5), [1, 0, 0, 10], 1200),
    ],
    ids=repr,
)
def test_nor_does_a_partial_or_a_short_one_or_one_of_several(constraint, candidates, length):
    assert least_part(constraint, len(candidates), traffic(length, candidates, 1)) >= 0.5


@pytest.mark.parametrize("constraint", PAIRS[3:6], ids=repr)
def test_a_floor_that_was_exceeded_does_not_lapse(constraint):
    assert least_part(constraint, 2, traffic(1500, [10, 10], 1, favoured=1)) >= 0.5


@pytest.mark.parametrize("factor", [0.02, 0.15, 10, 50])
def test_nor_does_a_time_in_which_one_group_s_scores_were_on_another_scale(factor):
    scores, groups = traffic(2000, [10, 10], 1)
    trouble = scores * np.where(groups == 0, factor, 1), groups
    assert least_part(fl.DisparateTreatment(), 2, trouble) >= 0.5


def test_credit_against_ceilings_does_not_shut_out_a_group_that_has_no_floor():
    trouble = traffic(1500, [10, 10, 10], 1, favoured=2)
    assert least_part(fl.ExposureShare(each=(0, 0.45)), 3, trouble) >= 0.5


def test_ceilings_cost_no_more_utility_long_after_an_outage():
    rng, ceilings = np.random.default_rng(0), fl.ExposureShare(each=(0, 0.45))
    scores, groups = traffic(3000, [10, 10, 10], 2)
    scores *= rng.lognormal(0, 0.4, (len(scores), 3))[:, groups]  # each user's taste
    troubled, twin = (fl.OnlineRanker(ceilings, k=5, rng=0) for _ in range(2))
    exposures(troubled, *traffic(300, [0, 0, 10], 1), 3)
    got, due = ([row[each.rank(row, groups)] @ V for row in scores] for each in (troubled, twin))
    assert sum(got[-1000:]) > 0.995 * sum(due[-1000:])


def test_the_backlog_is_still_repaid():
    ranker = fl.OnlineRanker(k=5, rng=0)
    exposures(ranker, *traffic(500, [0, 10], 1), 2)
    got = exposures(ranker, *traffic(4000, [10, 10], 2), 2)
    assert 0.3 < got[:500, 1].mean() / V.sum() < 0.45
    assert got[-1000:, 1].mean() / V.sum() == pytest.approx(0.5, abs=0.02)
    assert ranker.audit().ratio > 0.99


def test_a_worker_that_merges_another_s_outage_shuts_no_group_out():
    ranker, troubled = (fl.OnlineRanker(k=5, rng=0) for _ in range(2))
    exposures(ranker, *traffic(500, [10, 10], 0), 2)
    exposures(troubled, *traffic(3000, [0, 10], 1), 2)
    got = exposures(ranker.merge(troubled), *traffic(500, [10, 10], 2), 2)
    assert got[:, 1].mean() / V.sum() >= 0.25
