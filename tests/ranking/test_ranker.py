"""The ranker's steps, run as Python, against brute force. The solvers' tests run them compiled."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import fairlp as fl
from fairlp.errors import InputError
from fairlp.inputs import Groups, as_lists
from fairlp.ranking import (
    NO_RULES,
    Shortlists,
    best_ranking,
    build_shortlists,
    compile_rules,
    new_ranker,
    obeys_rules,
    slot_exposure,
    top_k,
)
from tests.oracles.enumeration import all_rankings, exposures
from tests.oracles.rules_reference import (
    feasible_rankings,
    random_groups,
    random_rules,
    random_scores,
    random_weights,
)


def earnings(rankings, worth, bonus, v, w, scores, stop):
    return (
        exposures(rankings, scores, v, stop) @ worth + exposures(rankings, scores, w, stop) @ bonus
    )


@pytest.mark.parametrize(
    ("n", "k"),
    [(1, 1), (5, 0), (7, 7), (30, 10), (100, 3), (100, 10), (300, 60), (300, 300), (20_000, 70)],
)
@pytest.mark.parametrize("distinct", [1, 3, 10**6])
def test_top_is_a_stable_sort(n, k, distinct):
    keys, chosen = np.random.default_rng(n).integers(distinct, size=n) - 1.0, np.empty(k, np.int64)
    for order in (keys, np.sort(keys), np.sort(keys)[::-1]):
        top_k(order, chosen, np.empty(n + 1), np.empty(n + 1, np.int64))
        assert chosen.tolist() == np.argsort(-order, kind="stable")[:k].tolist()


@pytest.mark.parametrize("model", ["one key", "separate", "cascade"])
def test_no_ranking_earns_more(model):
    rng = np.random.default_rng(0)
    for _ in range(150):
        n, slots = rng.integers(1, 7, 2).tolist()
        worth, bonus = rng.integers(-3, 4, (2, n)) * rng.choice([1.0, 1e-9, 1e9])
        scores, stop = rng.choice([0, 0.3, 0.6, 1], n), 0.0
        v = w = rng.integers(0, 4, slots) * 1.0
        if model == "separate":
            w = rng.random(slots)
        if model == "cascade":
            v = w = rng.choice([1, 0.5]) ** np.arange(slots)
            stop = rng.choice([1, 0.5])
        ranker, ranking = (
            new_ranker(v, w, stop, 0.0, 6, NO_RULES),
            np.empty(min(n, slots), np.int64),
        )
        assert best_ranking(ranker, 0, worth, bonus, scores, NO_RULES.codes, ranking)
        assert len(set(ranking)) == len(ranking)
        prices = worth, bonus, v, w, scores, stop
        earned = earnings(ranking[None], *prices)[0]
        best = earnings(all_rankings(n, len(ranking)), *prices).max()
        assert earned == pytest.approx(best, abs=1e-13 * np.abs([worth, bonus]).max())

        seen, read = np.empty((2, len(ranking)))
        slot_exposure(ranker, v, scores, ranking, read)
        slot_exposure(ranker, w, scores, ranking, seen)
        total = worth[ranking] @ read + bonus[ranking] @ seen
        assert total == pytest.approx(earned, abs=1e-13 * np.abs([worth, bonus]).max())


@pytest.mark.parametrize("model", ["impressions", "constant exposure weights"])
def test_a_flat_earning_gives_the_best_assignment(model):
    rng = np.random.default_rng(0)
    for _ in range(80):
        n, k = rng.choice([5, 40, 300]), rng.integers(1, 6)
        v = rng.random(k) if rng.random() < 0.3 else 1 / np.arange(1, k + 1)
        worth = np.round(rng.normal(size=n), rng.choice([0, 9]))
        # Prices that cancel the scores keep many candidates in play.
        flat = np.round(rng.normal(size=n), 1) * rng.choice([0.01, 1]) - worth * rng.choice(v)
        if model == "impressions":
            ranker, bonus = new_ranker(v, v, 0.0, 1.0, n, NO_RULES), np.append(0 * flat, flat)
        else:
            ranker, bonus = new_ranker(v, np.ones(k), 0.0, 0.0, n, NO_RULES), flat
        ranking, earned = np.empty(k, np.int64), np.outer(v, worth) + flat
        assert best_ranking(ranker, 0, worth, bonus, worth, NO_RULES.codes, ranking)
        assert len(set(ranking)) == k
        best = earned[linear_sum_assignment(earned, maximize=True)].sum()
        assert earned[range(k), ranking].sum() == pytest.approx(best, abs=1e-12)


@pytest.mark.parametrize("impression", [0.0, 0.5])
@np.errstate(invalid="ignore")  # as in a kernel, inf·0 is quietly NaN
def test_no_feasible_ranking_earns_more_whatever_the_order_of_the_candidates(impression):
    rng, checked = np.random.default_rng(1), 0
    for _ in range(300):
        n, k = int(rng.integers(3, 8)), int(rng.integers(2, 5))
        groups, rules, options = random_groups(rng, n), random_rules(rng, k), random_weights(rng, k)
        lists, layout = as_lists(random_scores(rng, n), 1, k, **options)
        try:
            book = compile_rules(rules, lists, Groups(groups, layout))
        except InputError:
            continue
        feasible = feasible_rankings(
            n, rules, groups, k, lists.scores, lists.slots.position_weights
        )
        assert book.broken[0] == (feasible is None)
        if feasible is None:
            continue
        v, w = lists.slots.position_weights, lists.slots.exposure_weights
        ranker, ranking = (
            new_ranker(v, w, 0.0, impression, n, book.tables),
            np.empty(book.filled[0], np.int64),
        )
        worth, bonus, items = lists.scores, random_scores(rng, n) - 0.5, rng.permutation(n)
        flat = rng.normal(size=n)
        chosen = (
            worth[items],
            np.append(bonus[items], flat[items]),
            worth[items],
            book.tables.codes[items],
        )
        assert best_ranking(ranker, 0, *chosen, ranking)
        assert items[ranking].tolist() in feasible.tolist()
        prices = worth, bonus, v, w, worth, 0.0
        shown = np.vstack([items[ranking], feasible])
        earned = earnings(shown, *prices) + impression * flat[shown].sum(axis=1)
        assert earned[0] == pytest.approx(earned.max(), abs=1e-12)
        other = items[: len(ranking)]
        assert obeys_rules(ranker, 0, book.tables.codes, other) == (
            other.tolist() in feasible.tolist()
        )
        checked += 1
    assert checked > 150


def ruled_list(rules):
    """Synthetic: 24 falling scores, in four artists of six, within two sides."""
    lists, layout = as_lists(np.linspace(1, 0.1, 24), 1, 6)
    groups = {"artist": np.arange(24) // 6, "side": np.arange(24) // 12}
    return lists, compile_rules(rules, lists, Groups(groups, layout))


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([fl.AtMost(2, on="artist"), fl.AtMost(3, on="side")], [0, 1, 6, 12, 13, 18]),
        ([fl.AtLeast(1, 1, top=2, on="side")], [0, 12, 1, 2, 3, 4]),
        ([fl.Pin(1, slot=2, on="side"), fl.AtMost(3, on="artist")], [0, 12, 1, 2, 6, 7]),
    ],
    ids=["caps", "a floor", "a pin"],
)
def test_the_usual_rules_need_no_search(monkeypatch, rules, expected):
    lists, book = ruled_list(rules)
    monkeypatch.setattr("fairlp.ranking.best.search", None)
    u, v, ranking = lists.scores, lists.slots.position_weights, np.empty(6, np.int64)
    ranker = new_ranker(v, v, 0.0, 0.0, len(u), book.tables)
    assert best_ranking(ranker, 0, u, 0 * u, u, book.tables.codes, ranking)
    assert ranking.tolist() == expected


def test_under_nested_caps_a_class_keeps_one_run_of_k():
    lists, book = ruled_list([fl.AtMost(2, on="artist")])
    classes, blocks = np.zeros((2, 24), np.int32)
    shortlists = Shortlists(
        *build_shortlists(lists.scores, lists.starts, classes, 1, book.tables, 6, False, blocks)
    )
    assert shortlists.items[: shortlists.base[1]].tolist() == [0, 1, 6, 7, 12, 13]
