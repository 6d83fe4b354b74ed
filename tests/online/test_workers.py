"""Several online rankers: merging, restarts and forks."""

import copy
import os
import pickle
import signal
import threading

import numpy as np
import pytest

import fairlp as fl
from fairlp.online import workers
from tests.oracles.reference import RATIOS
from tests.streams import V, exposure, loaded, saved, serve, share, stream

forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def test_merging_counts_each_request_once_by_any_route(tmp_path):
    scores, groups = stream(400)
    groups[300:] += 1
    first = fl.OnlineRanker(k=5, rng=0)
    rankings = [serve(first, scores[:100], groups[:100])]
    first.save(tmp_path / "ranker")
    loaded, pickled = fl.OnlineRanker.load(tmp_path / "ranker"), pickle.loads(pickle.dumps(first))
    for at, worker in enumerate((first, loaded, pickled), 1):
        rankings.append(serve(worker, scores[100 * at :][:100], groups[100 * at :][:100]))
    stale = copy.copy(loaded)
    first.merge(loaded.merge(pickled), pickled, first).merge(stale)
    pickled.merge(stale, first, first)
    shown = exposure(np.concatenate(rankings))
    for worker in (first, pickled):
        audit = worker.audit()
        assert audit.requests == 400
        np.testing.assert_allclose(
            audit.by_group["measure"], [shown[groups == g].mean() for g in range(4)]
        )
    assert stale.audit().requests == 200


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@forks
def test_a_forked_worker_counts_apart_from_its_parent(tmp_path):
    ranker = fl.OnlineRanker(k=5)
    serve(ranker, *stream(10))
    if not (child := os.fork()):
        try:
            serve(ranker, *stream(7))
            ranker.save(tmp_path / "child")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    serve(ranker, *stream(5))
    assert ranker.merge(fl.OnlineRanker.load(tmp_path / "child")).audit().requests == 22


def test_merged_workers_are_fair_together_on_unlike_traffic():
    """Each worker could be fair alone and the total not, as their lists differ in length."""
    ratios = []
    for merging in (False, True):
        team = [fl.OnlineRanker(k=5, rng=seed) for seed in range(6)]
        for turn in range(6):
            for at, worker in enumerate(team):
                shares, n = ((0.7, 0.3), 20) if at % 2 else ((0.3, 0.7), 60)
                serve(worker, *stream(200, 6 * turn + at, shares, n))
            for worker in team if merging else ():
                worker.merge(*team)
        ratios.append(fl.OnlineRanker(k=5).merge(*team).audit().ratio)
    assert ratios[0] < 0.75
    assert ratios[1] > 0.93


def test_a_refused_merge_changes_nothing():
    ranker, good, clashing = (fl.OnlineRanker(k=1) for _ in range(3))
    for worker, label in ((ranker, "a"), (good, "b"), (clashing, "A")):
        worker.rank([1], [label])
    for other in (clashing, fl.OnlineRanker(k=2), fl.OnlineRanker(RATIOS[1](), k=1), "ranker"):
        with pytest.raises(fl.InputError):
            ranker.merge(good, other)
    assert ranker.audit().by_group["group"] == ["a"]


def test_a_restored_ranker_keeps_its_prices_through_a_merge(tmp_path):
    rng, groups = np.random.default_rng(0), np.arange(20) % 2
    old, new = fl.OnlineRanker(k=3), fl.OnlineRanker(k=3, position_weights="logarithmic")
    for scores in rng.random((500, 20)):
        old.rank(scores + groups, groups)
    new.rank(100 * rng.random(20), groups)
    old.save(tmp_path / "old.json")
    restored = fl.OnlineRanker.load(tmp_path / "old.json").merge(new)
    old.merge(new)
    for scores in rng.random((100, 20)) + groups:
        assert old.rank(scores, groups).tolist() == restored.rank(scores, groups).tolist()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@forks
@pytest.mark.parametrize("kind", [fl.OnlineRanker, fl.DualRanker])
def test_a_fork_beside_a_busy_thread_can_rank(kind):
    ranker, done = kind(fl.MultiSession(fl.Ledger({0: 1, 1: 1})), k=2), threading.Event()
    request = [0.9, 0.8, 0.7, 0.6], [0, 0, 1, 1]
    ranker.rank(*request)

    def busy():
        while not done.is_set():
            ranker.rank(*request)

    thread = threading.Thread(target=busy)
    thread.start()
    try:
        for _ in range(10):
            if not (child := os.fork()):
                try:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(20)
                    os._exit(len(ranker.rank(*request)))
                finally:
                    os._exit(1)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    finally:
        done.set()
        thread.join()


def restarts(count, how, shares=(0.5, 0.5)):
    """The file after each restart, and each group's exposure and candidates over them all."""
    files, totals = [saved(fl.OnlineRanker(k=5, rng=0))], np.zeros((2, len(shares)))
    for at in range(count):
        ranker = loaded(files[-1])
        if how == "merge":
            ranker = fl.OnlineRanker(k=5, rng=at).merge(ranker)
        totals += served(ranker, *stream(5, at, shares))
        files.append(saved(ranker))
    return files, totals


def served(ranker, scores, groups):
    shown = exposure(serve(ranker, scores, groups), scores.shape[1])
    return np.array([np.bincount(groups.ravel(), shown.ravel()), np.bincount(groups.ravel())])


@pytest.mark.parametrize("how", ["load", "merge"])
def test_restarts_neither_grow_the_file_nor_dilute_the_steering(how):
    files, totals = restarts(200, how)
    assert len(files[200]) < 1.01 * len(files[20])
    history = loaded(files[-1]).merge(*map(loaded, files[::-7]))
    assert history.audit().requests == 1000
    np.testing.assert_allclose(history.audit().by_group["measure"], np.divide(*totals))

    team = [fl.OnlineRanker(k=5, rng=seed).merge(history) for seed in range(2)]
    for turn in range(15):
        totals += served(team[0], *stream(200, turn, (0.7, 0.3), 20))
        totals += served(team[1], *stream(200, turn, (0.3, 0.7), 60))
        team[0].merge(team[1], history), team[1].merge(team[0], history)
    np.testing.assert_allclose(team[0].audit().by_group["measure"], np.divide(*totals))
    assert (team[0].audit().requests, team[0].audit().ratio > 0.99) == (7000, True)


def out_of_touch(reloaded):
    """A worker that goes on, a copy of it after 40 restarts, and their groups' totals."""
    first = fl.OnlineRanker(k=5, rng=0)
    totals = served(first, *stream(50))
    restarting = loaded(saved(first))
    first = loaded(saved(first)) if reloaded else first
    totals += served(first, *stream(70, 1))
    for at in range(40):
        totals += served(restarting, *stream(3, at))
        restarting = loaded(saved(restarting))
    return first, restarting, totals


def test_a_worker_that_was_out_of_touch_through_many_restarts():
    first, restarting, totals = out_of_touch(reloaded=True)
    for merged in (copy.copy(first).merge(restarting), restarting.merge(first)):
        assert merged.audit().requests == 240
        np.testing.assert_allclose(merged.audit().by_group["measure"], np.divide(*totals), 1e-9)


def assert_refused(ranker, *others):
    before = saved(ranker)
    with pytest.raises(fl.InputError, match="cannot be merged exactly"):
        ranker.merge(*others)
    assert saved(ranker) == before


def test_a_worker_that_went_on_after_the_others_retired_it_is_not_estimated():
    first, restarting, _ = out_of_touch(reloaded=False)
    stranger = fl.OnlineRanker(k=5)
    serve(stranger, *stream(500, shares=(0.2,) * 5))
    assert_refused(first, stranger, restarting)
    assert_refused(restarting, first, stranger)


def test_any_history_of_restarts_and_merges_counts_each_request_once():
    rng, team = np.random.default_rng(0), [fl.OnlineRanker(k=5) for _ in range(4)]
    known, files, entered = [set() for _ in team], [], {}
    for step in range(400):
        at, action = rng.integers(4), rng.integers(4)
        if action == 0:
            entered[step] = served(team[at], *stream(2, step))
            known[at].add(step)
            files.append((saved(team[at]), known[at].copy()))
        elif action == 1:
            team[at] = loaded(saved(team[at]))
        elif files:
            file, steps = files[rng.integers(len(files)) if action == 2 else -1]
            team[at].merge(loaded(file))
            known[at] |= steps
        assert team[at].audit().requests == 2 * len(known[at])
    for ranker, steps in zip(team, known, strict=True):
        expected = np.divide(*sum(entered[step] for step in steps))
        np.testing.assert_allclose(ranker.audit().by_group["measure"], expected)


def test_separate_workers_merge_in_any_order_and_again():
    files, totals = [], 0
    for seed in range(60):
        totals += served(ranker := fl.OnlineRanker(k=5), *stream(3, seed))
        files.append(saved(ranker))
    merged = fl.OnlineRanker(k=5)
    for at in np.random.default_rng(0).permutation(120):
        merged.merge(loaded(files[at % 60]))
    assert merged.audit().requests == 180
    np.testing.assert_allclose(merged.audit().by_group["measure"], np.divide(*totals))


def test_nothing_counts_twice_past_the_workers_that_are_remembered():
    ranker, files = fl.OnlineRanker(k=1), []
    for _ in range(workers.REMEMBERED + 40):
        ranker.rank([1, 0], ["a", "b"])
        ranker = copy.copy(ranker)
        files += [saved(ranker)] if len(files) < 30 else []
    expected = ranker.audit()
    assert expected.requests == workers.REMEMBERED + 40
    assert fl.OnlineRanker(k=1).merge(ranker, loaded(saved(ranker))).audit() == expected
    assert_refused(ranker, loaded(files[3]))


def restarted(ranker, times, seed=0):
    """The ranker after so many restarts, and its groups' totals in them."""
    totals = 0
    for scores, groups in zip(*stream(times, seed), strict=True):
        totals += served(ranker, scores[None], groups[None])
        ranker = copy.copy(ranker)
    return ranker, totals


def test_a_sibling_from_600_restarts_ago_is_not_lost():
    ancestor, _ = restarted(fl.OnlineRanker(k=5), 1)
    sibling, busy = copy.copy(ancestor), copy.copy(ancestor)
    serve(sibling, *stream(50))
    busy, _ = restarted(busy, 600)
    assert_refused(busy, sibling)
    assert_refused(sibling, busy)


def test_branches_that_have_served_as_many_requests_are_told_apart(monkeypatch):
    monkeypatch.setattr(workers, "REMEMBERED", 8)
    team = [restarted(fl.OnlineRanker(k=5), 1)[0]] * 2
    for turn in range(40):
        team = [restarted(copy.copy(ranker), 1, turn)[0] for ranker in team]
    assert_refused(*team)


def test_workers_that_restart_often_and_keep_in_touch_merge_exactly(monkeypatch):
    monkeypatch.setattr(workers, "REMEMBERED", 24)
    team, totals = [fl.OnlineRanker(k=5) for _ in range(3)], 0
    for turn, at in enumerate(np.random.default_rng(0).integers(3, size=120)):
        totals += served(team[0], *stream(1, 1000 + turn))
        team[at], more = restarted(team[at], 1, turn)
        totals += more
        for ranker in team if turn % 4 == 3 else ():
            ranker.merge(*team)
    assert team[1].audit().requests == 240
    np.testing.assert_allclose(team[1].audit().by_group["measure"], np.divide(*totals))


@pytest.mark.parametrize(("count", "times"), [(3, 40), (50, 1)])
def test_workers_that_never_met_all_count_however_many_there_were(count, times, monkeypatch):
    monkeypatch.setattr(workers, "REMEMBERED", 8)
    team, totals = zip(
        *(restarted(fl.OnlineRanker(k=5), times, seed) for seed in range(count)), strict=True
    )
    one_by_one = fl.OnlineRanker(k=5)
    for ranker in [*team[::-1], *team]:
        one_by_one.merge(ranker)
    for merged in (one_by_one, fl.OnlineRanker(k=5).merge(*team)):
        assert merged.audit().requests == count * times
        np.testing.assert_allclose(merged.audit().by_group["measure"], np.divide(*sum(totals)))


def test_workers_that_were_idle_through_many_restarts_count_exactly(monkeypatch):
    monkeypatch.setattr(workers, "REMEMBERED", 8)
    busy, totals = restarted(fl.OnlineRanker(k=5), 1)
    idle = [copy.copy(busy) for _ in range(3)]
    totals += served(idle[0], *stream(4)) + served(idle[1], *stream(6))
    for seed in range(6):
        busy, more = restarted(busy.merge(*idle), 10, seed)
        totals += more
        for ranker in idle:
            ranker.merge(busy)
    for seed, ranker in enumerate(idle):
        totals += served(ranker, *stream(10, seed, (0.1, 0.1, 0.8)))
    assert busy.merge(*idle).audit().requests == 101
    np.testing.assert_allclose(busy.audit().by_group["measure"], np.divide(*totals))


def test_the_file_stays_its_size_past_the_workers_that_are_remembered():
    early, _ = restarted(fl.OnlineRanker(k=5), 20)
    size = len(saved(early))
    late, _ = restarted(early, workers.REMEMBERED + 40)
    assert len(saved(late)) < 1.01 * size
    assert loaded(saved(late)).merge(late).audit() == late.audit()


@pytest.mark.parametrize("forgetting", [[0], [0, 1, 2]], ids=["one", "all"])
def test_merges_spread_forgetting_and_do_not_undo_it(forgetting):
    def exchange(files):
        for ranker in team:
            ranker.merge(*map(loaded, files))

    team = [fl.OnlineRanker(fl.ExposureShare(each=(0.1, 1)), k=5, rng=0) for _ in range(3)]
    files = []
    for turn in range(2):
        exchange(files)
        for ranker in team:
            serve(ranker, *stream(20, turn))
        files += map(saved, team)  # the last have news of group 2 that is not yet merged
    for at in forgetting:
        team[at].forget([2])
    for turn in range(2):
        exchange(files)
        for ranker in team:
            serve(ranker, *stream(20, turn, (0.5, 0.5)))
        files += map(saved, team)
    fresh = fl.OnlineRanker(team[0].constraints, k=5).merge(*map(loaded, files))
    assert [ranker.audit().by_group["group"] for ranker in (*team, fresh)] == [[0, 1]] * 4

    shown = served(team[1], *stream(20))[0, 2]  # it returns, and starts afresh
    exchange([*files, saved(team[1])])
    for ranker in team:
        assert ranker.audit().by_group["share"][2] == pytest.approx(shown / (260 * V.sum()))


def test_a_fresh_ranker_that_merges_a_file_has_its_discounted_audit():
    def floor():
        return fl.OnlineRanker(fl.ExposureShare({2: (0.3, 1)}), k=5, discount=0.99, rng=0)

    original = floor()
    serve(original, *stream(2000, shares=(0.05, 0.05, 0.9)))
    watcher = floor().merge(original)
    serve(original, *stream(1000, shares=(0.5, 0.5)))
    expected = original.audit(discounted=True)
    assert (expected.violation, original.audit().violation) == pytest.approx((1, 0), abs=1e-3)
    for merged in (floor().merge(loaded(saved(original))), watcher.merge(original)):
        assert merged.audit(discounted=True).violation == pytest.approx(expected.violation, 1e-3)
        assert merged.audit(discounted=True).requests == pytest.approx(100)


def test_a_discounted_audit_weighs_workers_that_run_side_by_side_alike():
    team = [fl.OnlineRanker(fl.ExposureShare({0: (0, 1)}), k=5, discount=0.99) for _ in range(4)]
    for ranker, shares in zip(team, [(1, 0), (0, 1), (0, 1), (0, 1)], strict=True):
        serve(ranker, *stream(600, shares=shares))
    assert team[0].merge(*team).audit(discounted=True).by_group["share"] == pytest.approx([0.25])


def test_a_ranker_that_merges_a_history_steers_as_it_did():
    original = fl.OnlineRanker(fl.ExposureShare({2: (0.5, 1)}), k=5, rng=0)
    serve(original, *stream(3000, shares=(0.5, 0.5)))  # a backlog that cannot be repaid
    fresh = fl.OnlineRanker(original.constraints, k=5, rng=0).merge(loaded(saved(original)))
    scores, groups = stream(300)
    assert share(serve(fresh, scores, groups)[100:], groups[100:], 2) == pytest.approx(
        0.5, abs=0.05
    )


def test_workers_share_a_floor_that_only_one_can_serve():
    team = [fl.OnlineRanker(fl.ExposureShare({2: (0.2, 1)}), k=5, rng=0) for _ in range(2)]
    shares = []
    for turn in range(60):
        scores, groups = stream(50, turn)
        shares.append(share(serve(team[0], scores, groups), groups, 2))
        serve(team[1], *stream(50, turn, (0.5, 0.5)))
        team[0].merge(team[1]), team[1].merge(team[0])
    assert np.mean(shares[30:]) == pytest.approx(0.4, abs=0.01)
