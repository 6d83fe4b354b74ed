"""The audit's intervals, against simulated logs whose true figures are known."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import fairlp as fl

USERS, FILMS = 100, 10
PARITY = "demographic_parity"


def table_of(groups, scores=1.0):
    users, films = np.indices(groups.shape).reshape(2, -1)
    return pd.DataFrame({"user": users, "film": films, "score": scores, "group": groups.ravel()})


def audit(table, keys, k, **options):
    """Of the lists in falling order of `keys`."""
    ranks = np.argsort(np.argsort(-keys)).ravel() + 1
    ranked = table.assign(rank=ranks)[ranks <= k]
    return fl.audit(table, ranked, query="user", item="film", **options)


def covered(intervals, truth):
    low, high = np.transpose(intervals)
    return ((low <= truth) & (truth <= high)).mean()


@pytest.mark.parametrize(("rare", "k"), [(1, 10), (2, 3), (5, 10), (10, 10), (10, 3)])
def test_a_fair_ranker_is_cleared_however_rare_a_group(rare, k):
    rng, groups = np.random.default_rng(rare), np.zeros((USERS, FILMS), int)
    groups[:rare, 0], intervals = 1, []
    for _ in range(60):
        report = audit(table_of(groups, rng.random(groups.size)), rng.random(groups.shape), k)
        intervals += report.intervals.values()
    assert covered(intervals, 1) >= 0.93


@pytest.mark.parametrize(("rare", "chance"), [(1, 0.1), (3, 0.2), (10, 0.8), (50, 0.1), (100, 0.3)])
def test_an_unfair_ratio_is_covered_at_every_rarity(rare, chance):
    """Every count of impressions, weighed by its exact probability."""
    groups = np.zeros((2000, 2), int)
    groups[:rare, 0] = 1
    measures = chance, (2000 - rare * chance) / (4000 - rare)
    table, coverage = table_of(groups), 0.0
    for count, weight in enumerate(binom.pmf(range(rare + 1), rare, chance)):
        if weight > 1e-4:
            keys = np.column_stack([np.arange(2000) < count, np.full(2000, 0.5)])
            low, high = audit(table, keys, 1).intervals[PARITY]
            coverage += weight * (low <= min(measures) / max(measures) <= high)
    assert coverage >= 0.94


def test_two_queries_in_which_groups_move_together_prove_little():
    table = table_of(np.array([[0, 1], [0, 1]]))
    ranked = table[:2].assign(rank=[1, 2])
    report = fl.audit(table, ranked, query="user", item="film", position_weights=[1, 1])
    assert report.ratios[PARITY] == 1
    assert report.intervals[PARITY][0] < 0.1


def test_a_fair_ranker_is_cleared_on_scores_with_a_heavy_tail():
    rng, groups, intervals = np.random.default_rng(0), np.tile(np.arange(FILMS) % 2, (USERS, 1)), []
    for _ in range(100):
        report = audit(table_of(groups, rng.pareto(1.1, groups.size)), rng.random(groups.shape), 3)
        intervals += [report.intervals[f"disparate_{name}"] for name in ("treatment", "impact")]
    assert covered(intervals, 1) >= 0.92


@pytest.mark.parametrize("count", [2, 3])
def test_common_groups_get_the_width_that_chance_requires(count):
    rng, groups = np.random.default_rng(0), np.tile(np.arange(12) % count, (USERS, 1))
    table = table_of(groups)
    reports = [audit(table, rng.gumbel(size=groups.shape) - groups / 3, 6) for _ in range(100)]
    ratios = [report.ratios[PARITY] for report in reports]
    intervals = [report.intervals[PARITY] for report in reports]
    assert covered(intervals, np.mean(ratios)) >= 0.92
    assert np.mean(np.diff(intervals)) < 1.25 * 2 * 1.96 * np.std(ratios)


def test_many_equal_groups_are_cleared_and_one_that_is_held_back_is_found():
    rng = np.random.default_rng(0)
    groups = rng.integers(60, size=(600, 20))
    table = table_of(groups)
    fair = [audit(table, rng.random(groups.shape), 10).intervals[PARITY] for _ in range(20)]
    assert covered(fair, 1) >= 0.9
    assert audit(table, rng.random(groups.shape) - (groups == 7), 10).intervals[PARITY][1] < 0.3


def test_each_change_is_covered_and_pairing_narrows_it():
    rng, groups, changes = np.random.default_rng(0), np.tile(np.arange(FILMS) % 3, (USERS, 1)), []
    for _ in range(80):
        scores = rng.random(groups.shape) * (1 - 0.2 * groups)
        table, keys = table_of(groups, scores.ravel()), scores + rng.normal(0, 0.1, groups.shape)
        before, after = (audit(table, keys + lift * groups, 4) for lift in (0, 0.02))
        changes.append(after.compare(before).to_pandas().set_index("figure"))
    for figure, rows in pd.concat(changes).drop("coverage").groupby("figure"):
        assert covered(rows[["low", "high"]].to_numpy(), rows["change"].mean()) >= 0.87, figure
        assert (rows["high"] - rows["low"]).mean() < 1.4 * 2 * 1.96 * rows["change"].std(), figure
    assert changes[-1].loc[PARITY, "change"] == after.ratios[PARITY] - before.ratios[PARITY]

    strangers = audit(table.assign(user=table["user"] + USERS), keys, 4)
    paired, apart = after.compare(before), after.compare(strangers)
    assert (paired.paired, apart.paired) == (USERS, 0)
    assert paired["high"][0] - paired["low"][0] < 0.7 * (apart["high"][0] - apart["low"][0])
    same = after.compare(after)
    assert same["change"] == same["low"] == same["high"] == [0] * len(same["figure"])
    assert "95% intervals" in repr(paired)
    with pytest.raises(fl.InputError, match="one confidence"):
        after.compare(audit(table, keys, 4, confidence=0.9))
