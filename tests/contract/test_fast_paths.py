"""Each fast path is taken by default. Every other test would pass without them, only slower."""

import numpy as np
import pytest

import fairlp as fl
from tests.contract.backends import watching


def what_runs(constraints, count, size=40, **options):
    """The backends that solve some synthetic lists, in which later groups score lower."""
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(size * 30) % count).reshape(size, 30)
    scores = rng.uniform(0.5, 1, groups.shape) * (1 - 0.3 * groups / count)
    with watching() as ran:
        batch = fl.solve_batch(scores, groups, constraints, k=5, **options)
    assert batch.utility.sum() < batch.greedy_utility.sum()
    return ran


@pytest.mark.parametrize("kind", [fl.DemographicParity, fl.DisparateTreatment, fl.DisparateImpact])
@pytest.mark.parametrize("ratio", [1, 0.8])
@pytest.mark.parametrize("count", [2, 3, 18])
def test_a_ratio_takes_long_steps(kind, ratio, count):
    assert what_runs(kind(ratio), count) == {"long_step"}


def test_several_constraints_take_long_steps():
    constraints = [fl.ExposureShare({0: (0, 0.15)}), fl.DemographicParity(0.2)]
    assert what_runs(constraints, 8) == {"long_step"}


@pytest.mark.parametrize("goal", [fl.DemographicParity(), fl.ExposureShare(each=(0.1, 1))], ids=str)
def test_few_pooled_groups_take_column_generation(goal):
    assert what_runs(goal, 5, scope="pooled") == {"column_generation"}


@pytest.mark.parametrize(("count", "size"), [(100, 700), (300, 100)])
def test_many_pooled_groups_take_pdhg_and_project_onto_the_permutahedron(count, size):
    floors = fl.ExposureShare(each=(0.5 / count, 1))
    assert what_runs(floors, count, size, scope="pooled") == {"pdhg", "permutahedron"}


def test_pdhg_needs_the_general_projection_under_rules():
    floors = fl.ExposureShare(each=(1e-3, 1))
    assert what_runs([floors, fl.AtMost(1)], 300, 100, scope="pooled") == {"pdhg", "convex_hull"}


# No spy can see a call from one compiled function to another. But branch and bound counts the
# pairs of an item and a slot that it must price, and refuses a list as long as this one. So
# whatever ranks this list has not reached it.
SLOTS, ITEMS = 1000, np.arange(4000)
SCORES = np.linspace(1, 0.1, len(ITEMS))
GROUPS = {"artist": ITEMS // 4, "label": ITEMS // 8, "genre": ITEMS % 500, "age": ITEMS // 1000}


def long_ranking(*rules):
    return fl.solve(SCORES, GROUPS, list(rules), k=SLOTS).sample(rng=0).tolist()


def test_branch_and_bound_refuses_the_long_list():
    """Caps on groups that cross have no fast path. The tests below prove nothing without this."""
    with pytest.raises(fl.SolverError, match="passed its limit"):
        long_ranking(fl.AtMost(2, on="artist"), fl.AtMost(2, on="genre"))


def test_caps_take_the_greedy_pass():
    assert long_ranking(fl.AtMost(2, on="artist")) == ITEMS[ITEMS % 4 < 2][:SLOTS].tolist()


def test_nested_caps_take_the_greedy_pass():
    ranking = long_ranking(fl.AtMost(2, on="artist"), fl.AtMost(3, on="label"))
    assert ranking == ITEMS[np.isin(ITEMS % 8, [0, 1, 4])][:SLOTS].tolist()


def test_a_window_takes_its_own_search():
    """The first two of every fifty items share an album, so the third comes between them."""
    albums = ITEMS - (ITEMS % 50 == 1)
    ranking = fl.solve(SCORES, albums, fl.AtMost(1, within=2), k=SLOTS).sample(rng=0)
    assert ranking.tolist() == (ITEMS + (ITEMS % 50 == 1) - (ITEMS % 50 == 2))[:SLOTS].tolist()


def test_floors_take_the_per_group_queues():
    ranking = long_ranking(fl.AtLeast(2, 2, on="age"), fl.AtLeast(1, 3, top=10, on="age"))
    assert ranking == [*range(9), 3000, *range(9, 997), 2000, 2001]


def test_a_pin_beside_a_floor_takes_the_per_group_queues():
    ranking = long_ranking(fl.Pin(3, 2, on="age"), fl.AtLeast(2, 2, on="age"))
    assert ranking == [0, 3000, *range(1, 997), 2000, 2001]
