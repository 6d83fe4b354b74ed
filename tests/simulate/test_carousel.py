import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

import fairlp as fl
from fairlp.simulate.carousel import carousel, draw_clicks
from fairlp.simulate.carousel_data import CarouselData, read_deezer
from fairlp.simulate.reports import measure_round
from tests.data import data_path
from tests.oracles import cascade_reference as reference

DATA = CarouselData.synthetic(500, 20, 3, rng=0)
SMALL = {"users": 1000, "rounds": 8, "k": 6, "prior_precision": 300, "intercept": -4, "rng": 0}
PLAYLISTS = "dim_0,dim_1,96\n0.5,-1,-2\n0.25,2,-3\n"
USERS = "segment,dim_0,dim_1\n7,1,2\n9,-1,0.5\n"


@pytest.fixture(scope="module")
def result():
    return carousel(DATA, **SMALL)


def folder(path, playlists=PLAYLISTS, users=USERS):
    (path / "playlist_features.csv").write_bytes(playlists.encode())
    (path / "user_features.csv").write_bytes(users.encode())
    return path


def test_bandits_learn_and_trade_reward_for_disparity(result):
    assert len(result.policies) == 11
    for name in result.policies[1:]:
        regret = result.regret[name].mean
        assert 0 < regret[-1] < regret[0]
        assert regret == pytest.approx(result.reward["oracle"].mean - result.reward[name].mean)
    for name in ("shuffle 0.1", "optimal 0.1"):
        assert result.reward[name].mean[3:].mean() < result.reward["greedy"].mean[3:].mean()
        assert result.disparity[name].mean[3:].mean() < result.disparity["greedy"].mean[3:].mean()


def test_a_policy_does_not_depend_on_the_others(result):
    alone = carousel(DATA, policies="optimal 0.05", **SMALL)
    assert np.array_equal(alone.disparity["optimal 0.05"], result.disparity["optimal 0.05"])


def test_measures_of_one_user_match_brute_force():
    # The prior is the same for both playlists, so the bandit's one slot goes to each by a coin.
    data = CarouselData([[0.0]], [[0, -1.0], [0, -2.0]])
    r = expit(np.array([-1.0, -2.0]))
    one = carousel(data, policies=["oracle", "greedy"], users=4000, rounds=1, k=1, rng=0)
    assert one.reward["oracle"].mean == pytest.approx(0.9 * r[0])
    assert one.reward["greedy"].mean == pytest.approx(0.9 * r.mean(), abs=0.004)
    assert one.user_disparity["greedy"].mean == pytest.approx(0.5, abs=0.03)

    both = carousel(data, policies=["fixed 2"], users=10, rounds=2, k=2, rng=0)
    exposure = reference.shuffled_exposure(r, 2, 0.9)
    assert both.reward["fixed 2"].mean == pytest.approx(r @ exposure)
    assert both.disparity["fixed 2"].mean == pytest.approx(reference.hellinger(r, exposure))


def test_intervals_cover_the_truth_95_times_in_100():
    rng = np.random.default_rng(0)
    ranked = -np.sort(-rng.random((5000, 4)))
    exposure = rng.random((5000, 4)) * [1, 0.7, 0.4, 0.2] * (rng.random((5000, 4)) < 0.7)
    reward = (ranked * exposure).sum(axis=1)
    population = ranked, exposure, reward, ranked.sum(axis=1)
    truth = measure_round(*population)[0]
    draws = rng.integers(5000, size=(600, 300))
    rounds = [measure_round(*(column[drawn] for column in population)) for drawn in draws]
    means, margins = np.swapaxes(rounds, 0, 1)
    covered = abs(means - truth) < margins
    assert covered.mean(axis=0) == pytest.approx([0.95] * 4, abs=0.025)


def test_simulated_clicks_follow_the_cascade():
    r = np.array([0.2, 0.5, 0.3])
    clicks = draw_clicks(np.tile(r, (100_000, 1)), 0.8, np.random.default_rng(0))
    assert clicks.sum(axis=1).max() == 1
    assert clicks.mean(axis=0) == pytest.approx(r * reference.exposure(r, range(3), 0.8), abs=0.005)


def test_no_matrix_of_users_by_playlists_is_held(result):
    data = CarouselData.synthetic(4000, 2000, 2, rng=0)
    tracemalloc.start()
    carousel(data, policies=["oracle"], users=4000, rounds=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 2000 * 8 / 2


def test_tables_hold_the_curves(result):
    table = result.by_round.to_pandas().set_index(["policy", "round"])
    assert table.loc["greedy", "reward_low"].tolist() == result.reward["greedy"].low.tolist()
    assert result.summary(7)["regret"][1] == pytest.approx(result.regret["greedy"].mean[6:].mean())
    assert "wholly synthetic\nmeans of rounds 3 to 8" in repr(result)
    with pytest.raises(fl.InputError, match="last round is 8"):
        result.summary(9)


def test_pictures_show_the_results(result):
    lines = fl.plot.carousel(result, "regret").lines
    assert np.array_equal(lines[1].get_ydata(), result.regret["greedy"].mean)
    joined = fl.plot.carousel_frontier(result).lines[0]
    assert joined.get_xdata().tolist() == result.summary()["reward"][3:7]

    relevance = [0.3, 0.25, 0.1]
    shuffle, optimal, _ = fl.plot.ears_frontier(relevance).lines
    assert shuffle.get_ydata()[1] == fl.ears(relevance, shuffled=2).disparity
    assert optimal.get_ydata()[[0, -1]] == pytest.approx([shuffle.get_ydata()[0], 0], abs=1e-9)
    shares = fl.plot.click_shares(fl.ears(relevance, method="optimal", max_loss=1)).lines
    assert shares[2].get_ydata() == pytest.approx(shares[0].get_ydata())
    with pytest.raises(fl.InputError, match="one user's relevance"):
        fl.plot.click_shares(fl.ears(relevance), fl.ears([0.5]))


def test_users_around_the_given_ones_are_labelled_synthetic():
    given = CarouselData([[0, 10], [2, 10]], [[1, 1, 0]])
    data = given.around(20_000, spread=0.5, rng=0)
    assert data.users.mean(axis=0) == pytest.approx([1, 10], abs=0.03)
    assert data.users.var(axis=0) == pytest.approx([1.25, 0], abs=0.03)
    assert "synthetic users around 2" in repr(carousel(data, policies="oracle", users=2, rounds=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policies": ["ears"]}, "cannot hold 'ears'"),
        ({"policies": []}, "one name or more"),
        ({"policies": ["greedy", "greedy"]}, "twice"),
        ({"policies": ["shuffle 2.5"]}, "'shuffle 2.5' cannot run: max_loss"),
        ({"k": 5}, "'fixed 6' cannot run"),
        ({"users": 1}, "users"),
        ({"users": 10**9}, "limit"),
        ({"rounds": 10**9}, "limit"),
        ({"data": np.ones((2, 2))}, "CarouselData"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(fl.InputError, match=message):
        carousel(**{"data": DATA} | options)


def test_the_real_files():
    data = read_deezer(data_path("deezer_carousel"))
    assert (data.users.shape, data.playlists.shape) == ((9, 96), (862, 97))


def test_the_tutorial_shows_the_true_figures_of_the_real_users(capsys):
    data = read_deezer(data_path("deezer_carousel"))
    page = (Path(__file__).parents[2] / "docs/tutorials/ears.md").read_text(encoding="utf-8")
    code = re.search(r"```python\n(def side_by_side.*?)^side_by_side", page, re.S | re.M)[1]
    shown = re.search(r"read_deezer\(folder\)`, give:\s+```text\n(.*?)```", page, re.S)[1]
    exec(f"{code}side_by_side(data)", {"fl": fl, "np": np, "data": data})
    assert capsys.readouterr().out == shown


@pytest.mark.parametrize(
    "users",
    [
        USERS,
        "\ufeff" + USERS.replace("\n", "\r\n"),
        '"segment","dim_0","dim_1"\n"7","1","2"\n\n9, -1, 5e-1\n,,\n',
        USERS.replace(",", ";"),
        USERS.replace(",", "\t"),
        ',dim_1,name,dim_0,\n0,2,"a, b",1,\n1,0.5,c,-1,\n',
    ],
)
def test_the_reader_gives_the_relevance(users, tmp_path):
    (folder(tmp_path, users=users) / "user_features_small.csv").write_text("passed over")
    scores = np.array([[-3.5, 1.25], [-3, -2.25]])
    assert read_deezer(tmp_path).relevance([0, 1]) == pytest.approx(expit(scores))
    assert "user_features.csv" in repr(carousel(tmp_path, policies="greedy", users=2, rounds=1))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"users": ""}, "header must name dim_0"),
        ({"users": "7,1,2\n9,-1,0.5\n"}, "header must name"),
        ({"users": "segment,dim_0,dim_0\n7,1,2\n"}, "once each"),
        ({"users": "segment,dim_0,dim_1\n7,1,5,2\n"}, "line 2: it has 4 cells for 3 names"),
        ({"users": 'segment,dim_0,dim_1,x\n"a,b",1,2\n'}, "3 cells for 4 names"),
        ({"users": "segment,dim_0,dim_1\n"}, "no rows"),
        ({"users": "segment,dim_0,dim_1\n1,2\n"}, "2 cells for 3 names"),
        ({"users": "segment,dim_0\n1,2\n"}, "1 features, so playlists need"),
        ({"users": USERS + "3,1"}, "line 4"),
        ({"users": USERS + "\n3,,1\n"}, "line 5"),
        ({"users": USERS + "3,nan,1\n"}, r"users must hold numbers within .* \(2, 0\)"),
        ({"playlists": USERS}, "playlist_features.csv: its header must name one column"),
    ],
)
def test_malformed_files_are_named(files, message, tmp_path):
    with pytest.raises(fl.InputError, match=message):
        read_deezer(folder(tmp_path, **files))


@pytest.mark.parametrize(
    "header", ["intercept,30d_streams", "intercept,96", "1,30d_streams", "96,2024"]
)
def test_only_its_own_name_makes_a_column_the_intercept(header, tmp_path):
    folder(tmp_path, users="dim_0\n1\n", playlists=f"dim_0,{header}\n0.5,-4,900\n")
    assert read_deezer(tmp_path).playlists.tolist() == [[0.5, -4]]


@pytest.mark.parametrize("other", ["30d_streams", "2024"])
def test_another_column_is_no_intercept(other, tmp_path):
    folder(tmp_path, users="dim_0\n1\n", playlists=f"dim_0,{other}\n0.5,900\n")
    with pytest.raises(fl.InputError, match="must name one column 'intercept', or '1'"):
        read_deezer(tmp_path)


def test_missing_files_are_named(tmp_path):
    with pytest.raises(fl.InputError, match="not a folder"):
        read_deezer(tmp_path / "absent")
    with pytest.raises(fl.InputError, match="neither"):
        read_deezer(tmp_path)
    (folder(tmp_path) / "playlist_features.csv").unlink()
    with pytest.raises(fl.InputError, match=r"cannot read .*playlist_features"):
        read_deezer(tmp_path)
