"""`OnlineRanker.update`, alone and among workers. All requests are synthetic."""

import copy
import threading

import numpy as np
import pytest

import fairlp as fl
from tests.streams import V, exposure, loaded, saved, serve, share, stream


def column(audit, name):
    return dict(zip(audit.by_group["group"], audit.by_group[name], strict=True))


def test_a_changed_bound_counts_from_the_update_and_an_unchanged_one_goes_on():
    scores, groups = stream(3000)
    ranker = fl.OnlineRanker(fl.ExposureShare({1: (0.2, None), 2: (0.05, None)}), k=5, rng=0)
    early = serve(ranker, scores[:2000], groups[:2000])
    before = ranker.audit()
    ranker.update(fl.ExposureShare({0: (None, 0.9), 1: (0.2, None), 2: (0.3, None)}))
    assert (ranker.audit().requests, ranker.audit().violation) == (2000, before.violation)
    late = serve(ranker, scores[2000:], groups[2000:])
    every, audit = np.vstack([early, late]), ranker.audit()
    since = {g: share(late, groups[2000:], g) for g in (0, 2)}
    assert column(audit, "measure") == pytest.approx(since | {1: share(every, groups, 1)})
    assert column(audit, "share")[2] == pytest.approx(share(every, groups, 2))
    assert since[2] == pytest.approx(0.3, abs=0.01)  # It is owed nothing for the time before.
    assert audit.violation < 0.02


@pytest.mark.parametrize("discount", [1, 0.999])
@pytest.mark.parametrize(
    "settings",
    [
        {"constraints": [fl.DisparateTreatment(0.9), fl.AtMost(3), fl.UtilityFloor(0.8)]},
        {"constraints": [fl.Quota(each=(50, None), unit="impressions", per=50)]},
        {"constraints": fl.DemographicParity(), "max_loss": 0.01},
    ],
)
def test_an_update_to_the_same_settings_changes_no_ranking(settings, discount):
    scores, groups = stream(400)
    ranker = fl.OnlineRanker(**settings, k=5, discount=discount, rng=0)
    serve(ranker, scores[:300], groups[:300])
    updated = copy.copy(ranker).update(**copy.deepcopy(settings))
    assert (
        serve(updated, scores[300:], groups[300:]) == serve(ranker, scores[300:], groups[300:])
    ).all()
    assert updated.audit().by_group["measure"] == pytest.approx(ranker.audit().by_group["measure"])


def test_a_dropped_bound_loses_its_price_at_once():
    scores, groups = stream(600)
    ranker = fl.OnlineRanker(fl.ExposureShare({2: (0.5, None), 1: (0.0, None)}), k=5, rng=0)
    serve(ranker, scores[:500], groups[:500])
    ranker.update(fl.ExposureShare({1: (0.0, None)}))
    assert (serve(ranker, scores[500:], groups[500:]) == np.argsort(-scores[500:])[:, :5]).all()
    assert ranker.audit().by_group["group"] == [1]


def test_a_loosened_floor_soon_stops_costing_utility():
    scores, groups = stream(3000)
    ranker = fl.OnlineRanker(fl.ExposureShare({2: (0.5, None)}), k=5, rng=0)
    serve(ranker, scores[:2000], groups[:2000])
    ranker.update(fl.ExposureShare({2: (0.1, None)}))
    assert share(serve(ranker, scores[2000:], groups[2000:]), groups[2000:], 2) < 0.125


def test_a_new_ratio_is_met_in_the_requests_after_it():
    scores, groups = stream(2500)
    ranker = fl.OnlineRanker(fl.DemographicParity(0.3), k=5, rng=0)
    serve(ranker, scores[:1500], groups[:1500])
    late = serve(ranker.update(fl.DemographicParity(0.9)), scores[1500:], groups[1500:])
    each = [exposure(late)[groups[1500:] == g].mean() for g in range(3)]
    assert ranker.audit().by_group["measure"] == pytest.approx(each)
    assert min(each) / max(each) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(
    "held_back",
    [{"max_loss": 0.002}, {"constraints": [fl.DemographicParity(), fl.UtilityFloor(0.99)]}],
)
def test_a_ratio_is_met_once_its_budget_or_its_floor_is_dropped(held_back):
    scores, groups = stream(3000)
    ranker = fl.OnlineRanker(**held_back, k=5, rng=0)
    serve(ranker, scores[:1500], groups[:1500])
    assert ranker.audit().ratio < 0.5
    late = serve(ranker.update(fl.DemographicParity(), max_loss=None), scores[1500:], groups[1500:])
    each = [exposure(late)[groups[1500:] == g].mean() for g in range(3)]
    assert min(each) / max(each) > 0.85


def test_a_rule_holds_and_is_counted_from_the_update():
    request = [0.9, 0.8, 0.5], ["a", "a", "b"]
    ranker = fl.OnlineRanker(fl.AtLeast(1, "a"), k=2)
    for _ in range(98):
        pending = ranker.rank(*request, record=False)
        ranker.record(pending, *request)
    pending = ranker.rank(*request, record=False)
    ranker.update([fl.AtMost(1), *ranker.constraints])
    ranker.record(pending, *request)
    assert ranker.rank(*request).tolist() == [0, 2]
    audit = ranker.audit()
    assert (audit.requests, audit.by_rule["broken"], audit.violation) == (100, [1, 0], 0.5)
    assert ranker.update([]).rank(*request).tolist() == [0, 1]


def test_an_objective_keeps_its_totals_while_its_budget_and_its_conditions_change():
    scores, groups = stream(1500)
    ranker = fl.OnlineRanker(fl.Gini(), k=5, max_loss=0.03, rng=0)
    serve(ranker, scores[:500], groups[:500])
    gini = ranker.audit().gini
    ranker.update(subject_to=fl.AtMost(4)).update(max_loss=0.005)
    assert (ranker.constraints, ranker.subject_to) == ((fl.Gini(),), (fl.AtMost(4),))
    assert (ranker.audit().gini, ranker.audit().budget_spent) == (pytest.approx(gini), 0)
    serve(ranker, scores[500:], groups[500:])
    assert 0.95 < ranker.audit().budget_spent <= 1 < ranker.audit().loss / 0.005
    assert ranker.audit().violation == 0
    ranker.update(fl.DemographicParity(), max_loss=None, subject_to=None)
    assert np.isnan(ranker.audit().budget_spent)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"constraints": fl.Quota({0: (5, None)})}, "per="),
        ({"constraints": fl.Gini()}, "max_loss"),
        ({"constraints": [fl.Pin(0, slot=9)]}, "slot"),
        ({"constraints": fl.ExposureShare({"1": (0.1, 1)}, each=(0, 1))}, "'1'"),
        ({"constraints": "parity"}, "must be a constraint"),
        ({"subject_to": fl.AtMost(1)}, "goes with max_loss"),
        ({"max_loss": 0.1}, "subject_to"),
    ],
)
def test_a_refused_update_changes_nothing(change, words):
    ranker = fl.OnlineRanker(fl.ExposureShare(each=(0.2, 1)), k=5, rng=0)
    serve(ranker, *stream(50))
    before = saved(ranker)
    with pytest.raises(fl.InputError, match=words):
        ranker.update(**change)
    assert saved(ranker) == before


def test_updates_are_safe_beside_threads_that_serve():
    versions = [fl.AtMost(2)], [fl.ExposureShare(each=(0.2, 1)), fl.AtMost(2), fl.AtLeast(1, 1)]
    ranker, rankings = fl.OnlineRanker(versions[0], k=5), {}

    def work(seed):
        scores, groups = stream(300, seed)
        rankings[seed] = np.take_along_axis(groups, serve(ranker, scores, groups), axis=1)

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        for version in versions:
            ranker.update(version)
    assert (ranker.audit().requests, max(ranker.audit().by_rule["broken"])) == (900, 0)
    assert max(np.bincount(row).max() for seed in range(3) for row in rankings[seed]) == 2


def test_only_an_update_excuses_other_constraints_in_a_merge():
    old, new = fl.OnlineRanker(fl.AtMost(3), k=5), fl.OnlineRanker(fl.AtMost(2), k=5)
    serve(old, *stream(10))
    with pytest.raises(fl.InputError, match="same constraints"):
        new.merge(old)
    updated = loaded(saved(copy.copy(old).update(fl.AtMost(2))))
    assert new.merge(old, updated).audit().requests == 10
    assert (old.constraints, new.constraints) == ((fl.AtMost(3),), (fl.AtMost(2),))


# Each version has floors by group on the attribute "a", and perhaps a quota on "b".
VERSIONS = [
    ({0: 0.1, 1: 0.1}, None),
    ({0: 0.1, 1: 0.2, 2: 0.1}, 3.0),
    ({0: 0.1, 1: 0.3, 2: 0.1}, 3.0),
]


def promises(version):
    floors, quota = VERSIONS[version]
    shares = fl.ExposureShare({g: (floor, None) for g, floor in floors.items()}, on="a")
    if quota is None:
        return [shares]
    named = dict.fromkeys(range(20), (quota, None))
    return [fl.Quota(named, on="b", per=100), fl.AtMost(4, on="a"), shares]


@pytest.mark.parametrize("seed", range(30))
def test_workers_that_update_at_different_times_count_each_bound_exactly(seed):
    rng = np.random.default_rng(seed)
    workers, versions = [fl.OnlineRanker(promises(0), k=5, rng=0) for _ in range(3)], [0] * 3
    log, files = [], []
    for action, at in zip(rng.integers(6, size=40), rng.integers(3, size=40), strict=True):
        if action < 2:
            groups = {"a": rng.integers(3, size=8), "b": rng.integers(20, size=8)}
            groups["a"][:3] = range(3)
            ranking = workers[at].rank(rng.random(8), groups)
            log.append((versions[at], groups["a"][ranking], groups["b"][ranking]))
        elif action == 2:
            versions[at] = min(versions[at] + rng.integers(2), 2)
            workers[at].update(promises(versions[at]))
        elif action == 3:
            files.append(saved(workers[at]))
            workers[at] = loaded(files[-1])
        elif action == 4 and files:
            workers[at].merge(loaded(files[rng.integers(len(files))]))
        else:
            workers[at].merge(workers[rng.integers(3)])
    for worker in workers:
        worker.update(promises(2))

    def mean(attribute, group, first_version):
        totals = [V @ (each[attribute] == group) for each in log if each[0] >= first_version]
        return [np.mean(totals)] if totals else []

    quotas = [100 * each for g in range(20) for each in mean(2, g, 1)]
    shares = [each / V.sum() for g, first in enumerate([0, 2, 1]) for each in mean(1, g, first)]
    for worker in workers:
        audit = worker.merge(*workers).audit()
        assert audit.requests == len(log)
        assert audit.by_group["measure"] == pytest.approx(quotas + shares)


def test_a_worker_that_updates_later_is_owed_nothing_for_the_other_s_requests():
    scores, groups = stream(800)
    workers = [fl.OnlineRanker([], k=5, rng=0) for _ in "ab"]
    for turn in range(0, 400, 50):
        for at, worker in enumerate(workers):
            if turn == 200 * at:
                worker.update(fl.ExposureShare({2: (0.3, None)}))
            part = slice(400 * at + turn, 400 * at + turn + 50)
            serve(worker, scores[part], groups[part])
        workers = [worker.merge(*workers) for worker in workers]
    # A price lags at first, so the yardstick is one ranker after each worker's share of requests.
    serve(alone := fl.OnlineRanker(workers[1].constraints, k=5, rng=0), scores[:300], groups[:300])
    assert workers[1].audit().violation < 1.2 * alone.audit().violation


def test_a_merge_with_a_worker_that_has_not_updated_leaves_no_backlog():
    scores, groups = stream(4000)
    updated, behind = (fl.OnlineRanker(fl.ExposureShare({2: (0.05, 1)}), k=5, rng=0) for _ in "ab")
    serve(behind, scores[:3000], groups[:3000])
    serve(updated.update(fl.ExposureShare({2: (0.3, 1)})), scores[3000:3500], groups[3000:3500])
    late = serve(updated.merge(behind), scores[3500:], groups[3500:])
    assert share(late, groups[3500:], 2) == pytest.approx(0.3, abs=0.02)
    assert updated.audit().violation < 0.02


@pytest.mark.parametrize("restarts", [0, 25])
@pytest.mark.parametrize("rolls_back", [False, True])
def test_dropping_a_constraint_on_one_worker_takes_nothing_from_another(restarts, rolls_back):
    def requests(count, seed):
        return stream(count, seed, shares=np.full(300, 1 / 300))

    ranker = fl.OnlineRanker(fl.Gini(), k=5, max_loss=0.02, rng=0)
    for seed in range(restarts + 1):
        serve(ranker := copy.copy(ranker), *requests(20, seed))
    other = copy.copy(ranker)
    before = other.audit().by_group
    serve(ranker.update(fl.NashWelfare()), *requests(1, 99))
    other.merge(ranker.update(fl.Gini()) if rolls_back else ranker)
    assert other.audit().by_group["measure"] == pytest.approx(before["measure"])
    assert other.audit().requests == 20 * restarts + 21


def test_a_forgotten_group_stays_forgotten_after_an_update():
    ranker = fl.OnlineRanker(fl.ExposureShare(each=(0.1, 1)), k=5)
    serve(ranker, *stream(20))
    stale = loaded(saved(ranker))
    ranker.update([*ranker.constraints, fl.AtMost(4)]).update(ranker.constraints[0]).forget([1])
    assert ranker.merge(stale).audit().by_group["group"] == [0, 2]


def test_many_changes_of_a_bound_do_not_keep_workers_apart():
    first = fl.OnlineRanker(fl.ExposureShare({2: (0.1, 1)}), k=5)
    serve(first, *stream(10))
    workers = first, copy.copy(first)
    for worker in workers:
        for floor in np.linspace(0.1, 0.3, 40):
            serve(worker.update(fl.ExposureShare({2: (floor, 1)})), *stream(2))
    assert first.merge(*workers).audit().requests == 170


@pytest.mark.parametrize("merit", [{0: 1, 1: 1, 2: 0}, {0: 1, 1: 1}, {0: 1e-100, 1: 1, 2: 1e100}])
def test_a_merit_may_be_changed_or_dropped(merit):
    old = fl.OnlineRanker(fl.NashWelfare(merit={0: 1, 1: 1, 2: 1}), k=5, max_loss=0.02, rng=0)
    serve(old, *stream(100))
    ranker = loaded(saved(copy.copy(old).update(fl.NashWelfare(merit=merit))))
    serve(old, *stream(10))
    serve(ranker.merge(old), *stream(100, shares=(0.5, 0.5)))
    assert loaded(saved(ranker)).audit().by_group["group"] == [g for g in merit if merit[g]]


def test_a_budget_that_was_0_is_soon_spent():
    ranker = fl.OnlineRanker(fl.Gini(), k=5, max_loss=0, rng=0)
    serve(ranker, *stream(1000))
    serve(ranker.update(max_loss=0.02), *stream(1500))
    assert ranker.audit().budget_spent > 0.8


def test_of_two_like_constraints_the_one_that_names_the_same_groups_is_continued():
    floors = [fl.ExposureShare({2: (0.1, 1)}), fl.ExposureShare({1: (0.25, 1)})]
    serve(ranker := fl.OnlineRanker(floors, k=5, rng=0), *stream(500))
    serve(ranker.update(fl.ExposureShare({1: (0.26, 1)})), *stream(1))
    assert ranker.audit().by_group["share"] == pytest.approx([0.25], abs=0.02)
