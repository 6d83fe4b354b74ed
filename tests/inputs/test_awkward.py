"""Awkward input to `solve`, on every path, and the small cases that break a naive program."""

import datetime
import enum
import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fairlp as fl
from tests.oracles.reference import RATIOS

PARITY, TREATMENT, IMPACT = (kind() for kind in RATIOS)
V2 = 1 / np.log2(3)  # the second slot's weight

every_path = pytest.mark.parametrize("method", ["exact", "primal", "dual"])


def assert_exposure(solution, expected):
    np.testing.assert_allclose(solution.exposure, expected, atol=1e-7)


@every_path
def test_draws_split_one_slot_evenly(method):
    solution = fl.solve([0.9, 0.5], ["A", "B"], k=1, method=method)
    assert_exposure(solution, [0.5, 0.5])
    assert solution.sample(10_000, rng=0).mean() == pytest.approx(0.5, abs=0.02)


@every_path
def test_equal_items_share_equally(method):
    solution = fl.solve([1, 1, 1, 1], list("AABB"), k=2, method=method)
    assert_exposure(solution, (1 + V2) / 4)
    # Many matrices give that exposure, but equal items of one group have equal rows in all.
    np.testing.assert_allclose(solution.matrix[::2], solution.matrix[1::2], atol=1e-7)
    counts = np.bincount(solution.sample(8000, rng=0)[:, 0])
    np.testing.assert_allclose(counts / 8000, solution.matrix[:, 0], atol=0.02)


def test_a_tie_is_shared_with_the_items_off_the_shortlist():
    solution = fl.solve([1.0] * 50 + [0.5] * 50, [0] * 50 + [1] * 50, k=1)
    assert_exposure(solution, 0.01)
    assert len(set(solution.sample(5000, rng=0).ravel())) == 100


@pytest.mark.parametrize("groups", ["ABAB", "BABA", "ABCC"])
@pytest.mark.parametrize("kind", RATIOS)
def test_ties_across_groups_go_to_the_highest_ratio(kind, groups):
    solution = fl.solve([1, 1, 1, 1], list(groups), kind(0.1), k=1)
    assert solution.ratio == pytest.approx(1)


@every_path
def test_infeasible_names_the_constraint_the_groups_and_how_near(method):
    arguments = [0.9, 0.9, 0.01, 0.01], list("AABB"), TREATMENT
    v = fl.position_weights("logarithmic", 4)
    nearest = (v[:2].sum() / 1.8) / (v[2:].sum() / 0.02)
    with pytest.raises(
        fl.InfeasibleError, match=f"DisparateTreatment.*{nearest:.4g}.*'A'.*'B'"
    ) as raised:
        fl.solve(*arguments, method=method)
    closest = fl.solve(*arguments, method=method, on_infeasible="closest")
    for solution in (closest, raised.value.closest):
        assert solution.status == "closest"
        assert solution.violation == pytest.approx(1 - nearest, abs=1e-6)


def test_closest_honours_constraints_in_the_order_given():
    floor, ceiling = fl.ExposureShare({"b": (0.7, 1)}), fl.ExposureShare({"b": (0, 0.2)})
    for constraints, share in [
        ([floor, ceiling], 0.7),
        ([ceiling, floor], 0.2),
        ([floor, PARITY], 0.7),
    ]:
        solution = fl.solve([0.9, 0.5], ["a", "b"], constraints, k=1, on_infeasible="closest")
        assert_exposure(solution, [1 - share, share])
    with pytest.raises(
        fl.InfeasibleError, match=r"After the constraints before it.*at most 0.2.* 0.7"
    ):
        fl.solve([0.9, 0.5], ["a", "b"], [floor, ceiling], k=1)


def test_a_batch_counts_its_infeasible_lists():
    scores = [[0.9, 0.8], [0.9, 0.01], [0.5, 0.6], [0.01, 0.9]]
    with pytest.raises(fl.InfeasibleError, match="2 of 4, first at 1, 3") as raised:
        fl.solve_batch(scores, ["a", "b"], TREATMENT)
    assert raised.value.closest.status.tolist() == ["optimal", "closest"] * 2


@pytest.mark.parametrize("method", ["exact", "primal"])
def test_a_floor_that_already_holds_changes_nothing(method):
    floor = fl.ExposureShare({"B": (0.1, 1)})
    solution = fl.solve([0.9, 0.8, 0.2, 0.1], list("BBAA"), floor, k=2, method=method)
    assert_exposure(solution, [1, V2, 0, 0])


def test_a_floor_on_an_absent_group_is_infeasible():
    with pytest.raises(fl.InfeasibleError, match=r"'c' must be at least 0.1"):
        fl.solve([0.9, 0.5], ["a", "b"], fl.ExposureShare({"c": (0.1, 1)}))


@every_path
def test_an_ignored_item_cannot_take_the_groups_exposure(method):
    constraint = fl.DemographicParity(missing="ignore")
    solution = fl.solve([0.9, 0.1, 0.6], ["A", "B", None], constraint, k=1, method=method)
    assert_exposure(solution, [0.5, 0.5, 0])


@every_path
def test_a_group_of_tiny_merit_does_not_excuse_the_others(method):
    scores = np.array([1e-10, 0.9, 0.8, 0.5, 0.4])
    try:
        exposure = fl.solve(scores, list("ABBCC"), TREATMENT, k=2, method=method).exposure
    except fl.SolverError:
        assert method != "exact"
    else:
        assert exposure[1:3].sum() / 1.7 == pytest.approx(exposure[3:].sum() / 0.9, rel=1e-6)


def test_a_group_without_merit_is_left_out_and_listed():
    solution = fl.solve([0.6, 0.2, 0], list("abc"), TREATMENT, k=1)
    assert_exposure(solution, [0.75, 0.25, 0])
    assert solution.left_out == ("c",)
    assert "['c']" in repr(solution)


def test_one_group_adds_no_rows_but_other_constraints_apply():
    groups = {"age": ["old"] * 2, "city": ["x", "y"]}
    both = [fl.DemographicParity(on="age"), fl.DemographicParity(on="city")]
    assert_exposure(fl.solve([0.9, 0.5], groups, both[0], k=1), [1, 0])
    assert_exposure(fl.solve([0.9, 0.5], groups, both, k=1), [0.5, 0.5])


@every_path
def test_fewer_candidates_than_slots(method):
    solution = fl.solve([0.9, 0.5], ["a", "b"], k=10, method=method)
    assert_exposure(solution, (1 + V2) / 2)
    assert sorted(solution.sample()) == [0, 1]


def test_weights_need_not_fall():
    solution = fl.solve([0.9, 0.5, 0.1], [0, 0, 0], position_weights=[0.2, 1])
    assert solution.sample().tolist() == [1, 0]


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT, "", "  "])
def test_missing_labels_are_counted_and_located(missing):
    with pytest.raises(fl.InputError, match=r"2 of 4, first at 1, 3.*missing=\"ignore\""):
        fl.solve([4, 3, 2, 1], ["a", missing, "b", missing])


@pytest.mark.parametrize(
    ("groups", "constraint", "spellings"),
    [
        (["new", "New"], PARITY, "'New' and 'new'"),
        (["new", "new "], PARITY, "'new' and 'new '"),
        (["a", "b"], fl.ExposureShare({"B": (0.1, 1)}), "'b' and 'B'"),
        ([1, 2], fl.ExposureShare({"1": (0.1, 1)}), "1 and '1'"),
    ],
)
def test_near_spellings_are_shown_side_by_side(groups, constraint, spellings):
    with pytest.raises(fl.InputError, match=spellings):
        fl.solve([0.9, 0.5], groups, constraint)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": [1, np.nan]}, "scores has NaN or infinite values: 1 of 2, first at 1"),
        ({"scores": [np.inf, 1]}, "scores has NaN or infinite"),
        ({"scores": ["0.9", "0.5"]}, "scores must hold numbers"),
        ({"scores": [], "groups": []}, "no candidates"),
        ({"scores": [[1, 2]]}, "scores must be 1-dimensional"),
        ({"groups": ["a"]}, "groups must hold one label an item"),
        ({"groups": "ab"}, "groups must be a sequence"),
        ({"groups": None}, "groups must be a sequence"),
        ({"groups": {"x": [0, 1], "y": [0, 1]}}, r"on=None picks no attribute.*\['x', 'y'\]"),
        ({"k": 0}, "k must be an integer"),
        ({"k": 1.5}, "k must be an integer"),
        ({"k": 2, "position_weights": [1]}, "position_weights has 1 entries"),
        ({"position_weights": [1, -1]}, "position_weights has negative"),
        ({"position_weights": "log"}, "'logarithmic'"),
        ({"exposure_weights": [0, 0]}, "exposure_weights must give"),
        ({"method": "fast"}, "method must be one of"),
        ({"solver": "SCS"}, "need method"),
        ({"on_infeasible": "ignore"}, "on_infeasible must be one of"),
        ({"constraints": fl.DemographicParity}, "constraints must be a constraint"),
        ({"constraints": fl.LinearConstraint([1, 2, 3], 0)}, "coefficients"),
        ({"scores": [1, -1], "constraints": TREATMENT}, "probabilities"),
        ({"scores": [1e-300, 5e-324], "constraints": TREATMENT}, "too small"),
        ({"scores": [1, -1], "constraints": IMPACT}, "probabilities"),
        ({"scores": np.ones(257), "groups": np.arange(257)}, "limit is 256.*IndividualFairness"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message) as raised:
        fl.solve(**{"scores": [0.9, 0.5], "groups": ["a", "b"]} | change)
    assert isinstance(raised.value, fl.InputError)


@pytest.mark.parametrize("scope", ["query", "pooled"])
def test_a_batch_refuses_a_merit_too_small_to_divide_by(scope):
    with pytest.raises(fl.InputError, match="too small"):
        fl.solve_batch([[2.2e-313], [2.2e-313]], [0], TREATMENT, scope=scope)


@pytest.mark.parametrize("ratio", [0, -1, 1.2, 80, np.nan, "0.8", None, True])
def test_a_bad_ratio_is_named(ratio):
    with pytest.raises(fl.InputError, match="ratio must be a number"):
        fl.DemographicParity(ratio)


@pytest.mark.parametrize("method", ["primal", "dual"])
def test_the_matrix_paths_refuse_a_large_matrix(method):
    with pytest.raises(fl.InputError, match=r"2,000,000.*exact"):
        fl.solve(np.ones(2001), np.arange(2001) % 2, k=1000, method=method)


@pytest.mark.parametrize("constraint", [PARITY, fl.ExposureShare({"b": (0.5, 1)})])
def test_negative_scores_are_fine_without_merit(constraint):
    assert fl.solve([-1, -3], ["a", "b"], constraint, k=1).utility == pytest.approx(-2)


def locked(values):
    array = np.array(values)
    array.flags.writeable = False
    return array


CONTAINERS = {
    "tuple": tuple,
    "pandas": lambda values: pd.Series(values, index=[9, 3, 5, 1]),
    "nullable": lambda values: pd.Series(values, dtype="Int64"),
    "categorical": lambda values: pd.Series(values, dtype="category"),
    "polars": pl.Series,
    "arrow": pa.array,
    "float32": lambda values: np.array(values, np.float32),
    "uint8": lambda values: np.array(values, np.uint8),
    "big-endian": lambda values: np.array(values, ">i8"),
    "strided": lambda values: np.repeat(values, 2)[::2],
    "read-only": locked,
    "decimal": lambda values: list(map(Decimal, values)),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_any_container_gives_the_same_result(container):
    scores, groups = [9, 7, 4, 2], [0, 0, 1, 1]
    found = fl.solve(container(scores), container(groups), TREATMENT, k=2)
    assert_exposure(found, fl.solve(scores, groups, TREATMENT, k=2).exposure)


def test_nulls_in_arrow_are_missing():
    labels = pa.array(["a", None, "b", "b"])
    for groups in (pa.chunked_array([labels.dictionary_encode()]), labels, list(labels)):
        with pytest.raises(fl.InputError, match="missing labels: 1 of 4, first at 1"):
            fl.solve([4, 3, 2, 1], groups)
    with pytest.raises(fl.InputError, match="entry 1 is None"):
        fl.solve(pa.chunked_array([pa.array([1.0, None]).dictionary_encode()]), [0, 1])


def test_one_index_in_two_orders_is_ambiguous():
    frame = pd.DataFrame({"score": [0.5, 0.9, 0.7], "group": list("abb")})
    scores = frame["score"].sort_values(ascending=False)
    for call in (fl.solve, fl.frontier, fl.OnlineRanker().rank, fl.DualRanker().rank):
        for groups in (frame["group"], frame[["group"]]):
            with pytest.raises(fl.InputError, match="same index in different orders"):
                call(scores, groups)
    assert_exposure(fl.solve(scores, frame["group"].loc[scores.index], k=1), [2 / 3, 0, 1 / 3])


def test_series_in_a_list_are_checked_row_by_row():
    scores = pd.Series([0.9, 0.5], index=["ad", "x"])
    groups, ad, cap = (
        scores.index.to_series(),
        1 * (scores > 0.5),
        fl.ExposureShare({"ad": (0, 0.2)}),
    )
    ids, rows = pd.Series([0, 1], scores.index), pd.DataFrame([ad, 1 - ad])
    for call in (
        lambda: fl.solve(scores, None, fl.LinearConstraint([ad[::-1]], upper=0.2)),
        lambda: fl.solve(scores, None, fl.LinearConstraint([[1, 0], ad[::-1]], upper=0.2)),
        lambda: fl.LinearConstraint([ad, ad[::-1]], upper=0.2),
        lambda: fl.LinearConstraint(rows, upper=pd.Series([1, 0.2], [1, 0])),
        lambda: fl.solve_batch([scores] * 2, [groups[::-1]] * 2, cap),
        lambda: fl.solve_batch((scores, scores[::-1]), groups, cap),
        lambda: fl.solve_batch(pd.DataFrame([scores] * 2), {"g": [groups, groups[::-1]]}, cap),
        lambda: fl.solve_batch([scores] * 2, ["ad", "x"], cap, items=[ids, ids[::-1]]),
        lambda: fl.solve_batch([scores], [groups[::-1]], cap, items=[[5, 6]]),
    ):
        with pytest.raises(fl.InputError, match="in different orders"):
            call()
    batch = fl.solve_batch([scores, scores[::-1]], [groups, groups[::-1]], cap, k=1)
    np.testing.assert_allclose(batch.exposure, [[0.2, 0.8], [0.8, 0.2]])
    by_id = fl.LinearConstraint([pd.Series([0, 1], index=[6, 5])], upper=0.2)
    assert_exposure(fl.solve([0.9, 0.5], None, by_id, k=1, items=[5, 6]), [0.2, 0.8])


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array])
def test_a_column_of_lists_is_a_batch(column):
    batch = fl.solve_batch(column([[0.9, 0.5], [0.2, 0.6]]), column([["a", "b"]] * 2), k=1)
    assert batch.utility == pytest.approx([0.7, 0.4])
    assert batch.sample(size=3).shape == (2, 3, 1)


@pytest.mark.parametrize(
    ("groups", "key"),
    [
        (np.array([1.1, 0.2], np.float32), 1.1),
        ([1e-4, 4 / 3], "0.0001"),
        ([4 / 3, 1e-4], str(4 / 3)),
        (["a", "b"], ("a",)),
        (pd.to_datetime(["2020-01-01", "2021-01-01"]), "2020-01-01T00:00:00"),
        (pd.to_datetime(["2020-01-01", "2021-01-01"], utc=True), datetime.date(2020, 1, 1)),
        (np.array(["2020-01-01", "2021-01-01"], "M8[ns]"), "2020-01-01"),
        (np.array(["2020-01-01", "2021-01-01"], "M8[us]"), datetime.date(2020, 1, 1)),
    ],
)
def test_a_key_of_another_type_never_lifts_a_ceiling(groups, key):
    with pytest.raises(fl.InputError, match="differ only in"):
        fl.solve([1, 0], groups, fl.ExposureShare({key: (0, 0.5)}), k=1)


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize(
    "labels",
    [
        [1.7e9 + 0.5, 1.7e9 + 30.5],
        [datetime.date(2020, 1, day) for day in (1, 2)],
        [datetime.datetime(2020, 1, 1, hour) for hour in (0, 1)],
    ],
)
def test_a_label_is_its_own_key_in_any_column(column, labels):
    share = fl.ExposureShare({labels[0]: (0, 0.3)})
    assert_exposure(fl.solve([1, 0], column(labels), share, k=1), [0.3, 0.7])


def test_indexes_are_compared_by_value_and_by_axis():
    scores = pd.DataFrame([[0.9, 0.5], [0.2, 0.6]])
    groups = pd.Series(["a", "b"], pd.Index([0, 1], dtype="Int64"))
    assert fl.solve_batch(scores[::-1], groups, k=1).utility == pytest.approx([0.4, 0.7])
    for reordered in (groups[::-1], pd.DataFrame([["a", "b"]] * 2).iloc[:, ::-1]):
        with pytest.raises(fl.InputError, match="same index in different orders"):
            fl.solve_batch(scores, reordered)


def test_the_key_of_an_intersection_is_a_tuple():
    with pytest.raises(fl.InputError, match="must be such a tuple"):
        fl.ExposureShare({"young": (0, 0.5)}, on=("age", "housing"))


def test_members_of_a_text_enum_are_their_values():
    era = enum.StrEnum("Era", ["new", "old"])
    assert list(map(type, fl.solve([1, 0], list(era)).by_group["group"])) == [str, str]


def test_problems_that_would_take_too_long_are_refused():
    groups = dict.fromkeys("abc", np.arange(1001) % 200)
    with pytest.raises(fl.InputError, match="600 groups and rows in all, and the limit is 512"):
        fl.solve(np.ones(1001), groups, [fl.DemographicParity(on=name) for name in groups])
    with pytest.raises(fl.InputError, match="exposure_weights the limit is 1,000"):
        fl.solve(np.ones(1001), groups["a"], exposure_weights="reciprocal")


@every_path
def test_inputs_and_results_are_independent(method):
    arrays = [
        np.array([0.9, 0.5, 0.4]),
        np.array([0, 1, 1]),
        np.array([1, 0.5]),
        np.array([1.0, 0, 0]),
    ]
    before = [array.copy() for array in arrays]

    def solve(scores, groups, weights, coefficients):
        constraints = [PARITY, fl.LinearConstraint(coefficients, upper=0.9)]
        return fl.solve(scores, groups, constraints, position_weights=weights, method=method)

    solution = solve(*arrays)
    for array, copy in zip(arrays, before, strict=True):
        np.testing.assert_array_equal(array, copy)
        array[:] = 7
    assert repr(solution) == repr(solve(*before))
    with pytest.raises(ValueError, match="read-only"):
        solution.exposure[0] = 1


def test_errors_and_results_survive_pickling():
    with pytest.raises(fl.InfeasibleError) as raised:
        fl.solve([0.9, 0.01], ["a", "b"], TREATMENT)
    for error in (raised.value, fl.InputError("why"), fl.SolverError("why")):
        copy = pickle.loads(pickle.dumps(error))
        assert isinstance(copy, fl.FairlpError)
        assert (type(copy), str(copy)) == (type(error), str(error))
    assert repr(pickle.loads(pickle.dumps(raised.value)).closest) == repr(raised.value.closest)


@every_path
def test_eight_threads_get_the_serial_results(method):
    rng = np.random.default_rng(0)
    requests = [(rng.random(20), np.arange(20) % (2 + i % 3)) for i in range(32)]

    def solve(request):
        return fl.solve(*request, k=4, method=method).exposure

    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(solve, requests)), list(map(solve, requests)))
