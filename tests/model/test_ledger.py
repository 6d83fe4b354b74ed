import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fairlp as fl

SCORES, GROUPS = [0.9, 0.8, 0.5, 0.4], ["a", "a", "b", "b"]


def test_levels_follow_the_definition_over_uneven_steps():
    rng = np.random.default_rng(0)
    population = {"a": 65, "b": 35, "c": 7}
    ledger, gains = fl.Ledger(population, discount=0.9), []
    for time in np.cumsum(rng.choice([0, 0.25, 1, 7], 40)):
        scores, groups = rng.random(8), rng.choice(list(population), 8)
        ranking = rng.permutation(8)[:3]
        ledger.record_ranking(ranking, scores, groups, time=time)
        gains += [(time, groups[i], scores[i] / np.log2(j + 2)) for j, i in enumerate(ranking)]
    assert ledger.time == time
    assert ledger.levels == pytest.approx(
        {
            group: sum(0.9 ** (time - t) * gain for t, g, gain in gains if g == group) / size
            for group, size in population.items()
        }
    )


def test_a_solution_adds_its_expected_gains_or_those_shown():
    solution = fl.solve([0.9, 0.5], ["a", "b"], k=1, exposure_weights=[0.5])
    expected, shown = fl.Ledger({"a": 1, "b": 2}), fl.Ledger({"a": 1, "b": 2})
    expected.record(solution, viewer="v")
    shown.record(solution, [1], viewer="v")
    assert expected.levels == pytest.approx({"a": 0.225, "b": 0.0625})
    assert shown.levels == pytest.approx({"a": 0, "b": 0.125})
    assert (shown.received, shown.attainable) == ({"v": 0.5}, {"v": pytest.approx(0.7)})


def test_record_takes_its_options_from_the_solutions_constraint():
    ledger = fl.Ledger({"a": 1, "b": 1})
    groups = {"side": ["a", "b", None], "other": [1, 2, 3]}
    constraint = fl.MultiSession(ledger, time=12.5, on="side", missing="ignore")
    ledger.record(fl.solve([0.5, 0.5, 0.1], groups, constraint, k=1))
    assert ledger.time == 12.5
    assert ledger.levels == pytest.approx({"a": 0.25, "b": 0.25})


def test_viewer_means_are_discounted_and_ignore_traffic():
    ledger = fl.Ledger({"a": 1}, discount=0.5)
    for score, viewer in [(1.0, "busy"), (0.4, "quiet"), (0.5, "busy")]:
        ledger.record_ranking([0], [score], ["a"], viewer=viewer)
    assert ledger.received == pytest.approx({"busy": (0.25 + 0.5) / 1.25, "quiet": 0.4})
    ledger.record_ranking([0], [0.7], ["a"], viewer="busy", time=1e9)
    assert ledger.received == pytest.approx({"busy": 0.7, "quiet": 0.4})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": 4.5}, "backwards"),
        ({"time": float("nan")}, "time"),
        ({"groups": ["a", "a", "b", "c"]}, r"missing from the ledger's population: \['c'\]"),
        ({"groups": ["A", "A", "b", "b"]}, "'a' and 'A'"),
        ({"groups": ["a", "a", "b", None]}, "missing labels"),
        ({"scores": [0.9, 0.8, 0.5, -0.4]}, "negative"),
        ({"ranking": [0, 0]}, "distinct"),
        ({"ranking": [4]}, "from 0 to 3"),
        ({"ranking": [-1]}, "from 0 to 3"),
        ({"ranking": [0.5]}, "positions"),
        ({"ranking": []}, "positions"),
        ({"viewer": "V"}, "'v' and 'V'"),
        ({"viewer": ["v"]}, "viewer"),
        ({"viewer": float("nan")}, "viewer"),
        ({"viewer": np.array([1, 2])}, "viewer"),
    ],
)
def test_a_refused_record_leaves_the_ledger_unchanged(change, message):
    ledger = fl.Ledger({"a": 2, "b": 1})
    request = {"ranking": [0, 2], "scores": SCORES, "groups": GROUPS, "viewer": "v", "time": 5}
    ledger.record_ranking(**request)
    before = ledger.state()
    with pytest.raises(fl.InputError, match=message):
        ledger.record_ranking(**request | change)
    assert ledger.state() == before


@pytest.mark.parametrize(
    "arguments", [({},), ({"a": 0},), ({"a": "3"},), (["a"],), ({"a": 1}, 0), ({"a": 1}, 1.5)]
)
def test_a_bad_population_or_discount_is_refused(arguments):
    with pytest.raises(fl.InputError, match=r"population|discount"):
        fl.Ledger(*arguments)


def test_record_points_to_record_ranking():
    ledger = fl.Ledger({"a": 2, "b": 1})
    for result in ([0, 2], fl.solve_batch([SCORES], GROUPS), fl.solve_batch([SCORES], GROUPS)[0]):
        with pytest.raises(fl.InputError, match="record_ranking"):
            ledger.record(result)


def test_threads_lose_no_record():
    ledger = fl.Ledger({"a": 1}, discount=1)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: ledger.record_ranking([0], [1.0], ["a"]), range(800)))
    assert (ledger.time, ledger.levels) == (800, {"a": 800})


def test_copies_are_independent():
    ledger = fl.Ledger({"a": 1})
    for twin in (copy.copy(ledger), pickle.loads(pickle.dumps(ledger))):
        twin.record_ranking([0], [1.0], ["a"])
        assert (twin.levels, ledger.levels) == ({"a": 1}, {"a": 0})
