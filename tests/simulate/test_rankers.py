"""A user's own rankers, in both experiments."""

from functools import partial

import networkx as nx
import numpy as np
import pytest

import fairlp as fl
from fairlp.simulate.reports import CAROUSEL_MEASURES, RUN_MEASURES
from tests.simulate.test_carousel import DATA
from tests.simulate.test_marketplace import labelled, small_graph

K = 4


def marketplace(methods, graph=None, **options):
    options = {"settings": [(K, 20)], "iterations": 40, "seeds": 2, "rng": 0} | options
    return fl.simulate.marketplace(graph or small_graph(), methods=methods, **options)


def carousel(policies, **options):
    options = {"users": 300, "rounds": 3, "k": K, "prior_precision": 300, "rng": 0} | options
    return fl.simulate.carousel(DATA, policies=policies, **options)


either = pytest.mark.parametrize("simulate", [marketplace, carousel])


def sorter(k, rng):
    """This serves either experiment."""
    return lambda scores, groups=None: np.argsort(-scores)[..., :k]


def by_lot(k, rng):
    return lambda scores, groups=None: np.argsort(rng.random(scores.shape))[..., :k]


def vandal(k, rng):
    """It sorts, and then overwrites all that it was given."""

    def rank(*arrays):
        ranking = sorter(k, rng)(*arrays)
        for array in arrays:
            array[:] = 1
        return ranking

    return rank


def figures(result):
    """A row of measures, other than time, for each ranker."""
    names = CAROUSEL_MEASURES if hasattr(result, "policies") else RUN_MEASURES[:-1]
    return np.transpose([result.summary()[name] for name in names])


@pytest.mark.parametrize("factory", [sorter, vandal])
@pytest.mark.parametrize(("simulate", "name"), [(marketplace, "noReranker"), (carousel, "greedy")])
def test_a_copy_of_sorting_has_its_figures(simulate, name, factory):
    mine, built_in = figures(simulate([{"mine": factory}, name]))
    assert mine == pytest.approx(built_in, rel=1e-12)
    assert np.array_equal(built_in, figures(simulate(name))[0])


@pytest.mark.parametrize(
    ("name", "factory"),
    [
        ("online", fl.OnlineRanker),
        ("dualNoDynamic", partial(fl.DualRanker, fl.DemographicParity(), refresh=20)),
    ],
)
def test_the_library_s_rankers_are_factories(name, factory):
    built_in, mine = figures(marketplace([name, {"mine": factory}]))
    assert np.array_equal(mine, built_in)


def test_many_draws_of_a_shuffle_have_the_figures_of_its_expectation():
    def shuffler(draws):
        return lambda k, rng: lambda r: fl.ears(r, k=k, shuffled=K).sample(draws, rng)

    # In the first round, all the bandits sample the same relevance.
    policies = [f"fixed {K}", {"many": shuffler(300), "one": shuffler(None)}]
    exact, many, one = figures(carousel(policies, rounds=1, patience=0.5))
    assert many == pytest.approx(exact, rel=0.01)
    assert one[-1] - exact[-1] > 5 * abs(many[-1] - exact[-1])


def test_the_first_of_several_draws_is_shown():
    def twice(k, rng):
        def rank(relevance):
            given.append(relevance.copy())
            return np.stack([sorter(k, rng)(relevance), sorter(k, rng)(-relevance)], axis=1)

        return rank

    def once(k, rng):
        return lambda relevance: twice(k, rng)(relevance)[:, 0]

    given = []
    carousel({"twice": twice, "once": once})
    assert given[-1].shape == (300, 20)
    assert np.array_equal(given[-2], given[-1])


@either
def test_a_random_ranker_repeats_and_depends_on_no_other(simulate):
    together = figures(simulate({"other": by_lot, "mine": by_lot}))
    assert np.array_equal(together[1], figures(simulate({"mine": by_lot}))[0])
    assert not np.array_equal(together[1], figures(simulate({"mine": by_lot}, rng=1))[0])


def test_each_run_has_a_fresh_ranker_that_sees_only_real_requests():
    made = []

    class Counter:
        def __init__(self, k, rng):
            self.k, self.requests = k, 0
            made.append(self)

        def rank(self, scores, groups):
            self.requests += 1
            return list(range(self.k))

    marketplace({"mine": Counter}, settings=[(2, 1), (3, 1)])
    assert [(ranker.k, ranker.requests) for ranker in made] == [(2, 40), (3, 40)] * 2


def test_groups_are_numbered_by_falling_size():
    def check(k, rng):
        def rank(scores, groups):
            # The viewer is the only member who is no candidate.
            assert (np.array([9, 6, 3]) - np.bincount(groups) >= 0).all()
            return np.arange(k)

        return rank

    graph = labelled(nx.empty_graph(18), "a" * 6 + "b" * 9 + "c" * 3)
    marketplace({"mine": check}, graph, acceptance=0)


def test_fewer_candidates_than_slots_are_all_ranked():
    short = marketplace({"mine": sorter}, labelled(nx.path_graph(4), "aabc"), acceptance=1)
    assert short.summary()["utility_kept"] == pytest.approx([1])
    greedy, mine = figures(carousel(["greedy", {"mine": sorter}], k=30))
    assert mine == pytest.approx(greedy)


@either
@pytest.mark.parametrize(
    "spoil",
    [
        lambda ranking: ranking[..., 1:],
        lambda ranking: ranking[..., :0],
        lambda ranking: np.broadcast_to(np.arange(K + 1), (*ranking.shape[:-1], K + 1)),
        lambda ranking: ranking[..., [0, 1, 2, 0]],
        lambda ranking: ranking + 1000,
        lambda ranking: ranking - 1000,
        lambda ranking: np.where(np.arange(K) == K - 1, -1, ranking),
        lambda ranking: ranking.astype(float),
        lambda ranking: ranking.astype(str),
        lambda ranking: ranking > 5,
        lambda ranking: ranking[None],
        lambda ranking: ranking[0],
        lambda ranking: [[0, 1], [2]],
        lambda ranking: iter(ranking),
        lambda ranking: None,
    ],
)
def test_a_bad_ranking_names_its_ranker(simulate, spoil):
    def factory(k, rng):
        return lambda *request: spoil(sorter(k, rng)(*request))

    with pytest.raises(fl.InputError, match="the ranker 'mine' must fill 4 slots"):
        simulate({"mine": factory})


@either
@pytest.mark.parametrize(
    "factory", [None, fl.OnlineRanker(k=K), lambda scores, groups: [0], lambda k, rng: None]
)
def test_a_bad_factory_names_its_ranker(simulate, factory):
    with pytest.raises(fl.InputError, match="cannot make the ranker 'mine'"):
        simulate({"mine": factory})


@either
def test_a_ranker_s_own_error_is_not_hidden(simulate):
    with pytest.raises(ValueError, match="invalid literal") as caught:
        simulate({"mine": lambda k, rng: lambda *request: int("one")})
    assert not isinstance(caught.value, fl.InputError)


@pytest.mark.parametrize(
    ("simulate", "entries", "message"),
    [
        (marketplace, {"primal": sorter}, "cannot hold 'primal'.* not built in"),
        (carousel, {"shuffle 0.3": sorter}, "cannot hold 'shuffle 0.3'.* not built in"),
        (marketplace, [{"mine": sorter}, {"mine": by_lot}], "'mine' twice"),
        (marketplace, {1: sorter}, "cannot hold 1"),
        (marketplace, {}, "cannot hold {}"),
        (carousel, [sorter], "cannot hold <function sorter"),
    ],
)
def test_bad_names_are_refused(simulate, entries, message):
    with pytest.raises(fl.InputError, match=message):
        simulate(entries)


def test_tables_and_pictures_show_a_name_as_text():
    names = ["_mine", "$a^$", "shuffle twice", "my optimal", "fixed", "", "two\nlines"]
    own = dict.fromkeys(names, sorter)
    result = marketplace(own, iterations=5)
    assert result.summary()["method"] == result.by_seed["method"][::2] == names
    assert r"two\nlines" in repr(result)

    result = carousel(["shuffle 0.1", own], users=20)
    assert result.summary()["policy"][1:] == names
    assert r"two\nlines" in repr(result)
    for ax in fl.plot.carousel(result), fl.plot.carousel_frontier(result):
        ax.figure.canvas.draw()
        shown = [text.get_text() for text in ax.get_legend().get_texts()]
        assert shown == ["shuffle 0.1", "_mine", r"\$a^\$", *names[2:-1], r"two\nlines"]
    assert len(ax.lines[0].get_xdata()) == 1  # The line of budgets joins no ranker of the user's.
