"""Items in several groups, and labels that are probabilities."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import fairlp as fl
from tests.oracles import memberships
from tests.oracles.memberships import random_constraint, random_lists
from tests.oracles.reference import RATIOS

V = fl.position_weights("logarithmic", 3)
SCORES = [0.9, 0.7, 0.6, 0.2]
TAGS = [["drama", "war"], ["drama"], ["comedy"], ["war", "comedy"]]
MATRIX, NAMES = np.array([[0, 1, 1], [0, 1, 0], [1, 0, 0], [1, 0, 1]]), ["comedy", "drama", "war"]
WEIGHTS = [dict(zip(NAMES, row, strict=True)) for row in MATRIX.tolist()]


@pytest.mark.parametrize("seed", range(20))
def test_mappings_in_any_order_keep_every_weight(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.choice([0, 0, 0.5, 1], (rng.integers(1, 60), rng.integers(1, 6)))
    items = [{g: row[g] for g in rng.permutation(len(row)).tolist()} | {None: 1} for row in matrix]
    found, used = fl.Membership(items).attribute, np.flatnonzero(matrix.any(axis=0))
    rows = found.matrix().dense(len(used))
    assert found.labels == tuple(used)
    assert len(np.unique(rows, axis=0)) == len(rows)
    np.testing.assert_array_equal(rows[found.codes], matrix[:, used])
    np.testing.assert_array_equal(fl.Membership(items[::-1]).attribute.codes[::-1], found.codes)


@pytest.mark.parametrize("method", ["primal", "dual"])
def test_the_matrix_paths_agree(method):
    for rng in map(np.random.default_rng, range(12)):
        lists, constraint = random_lists(rng, 1, "fractional"), random_constraint(rng)
        if (best := memberships.best_utility(lists, [constraint], V)) is None:
            continue
        gamma = {"regularization": 1e-6} if method == "dual" else {}
        solution = fl.solve(*lists[0], constraint, k=3, method=method, **gamma)
        assert solution.utility == pytest.approx(best, abs=1e-5)
        assert memberships.worst_row(lists, [constraint], solution.exposure) <= 1e-6
        if gamma:
            np.testing.assert_allclose(
                solution.duals.project(*lists[0]), solution.matrix, atol=1e-6
            )


FORMS = {
    "sets": [set(tags) for tags in TAGS],
    "frozen sets": [frozenset(tags) for tags in TAGS],
    "arrays": [np.array(tags) for tags in TAGS],
    "repeats and bare labels": [["war", "drama", "war"], "drama", ["comedy", None], TAGS[3]],
    "weights": WEIGHTS,
    "pandas": pd.Series(TAGS),
    "polars": pl.Series(TAGS),
    "polars struct": pl.Series(WEIGHTS),
    "arrow": pa.array(TAGS),
    "arrow map": pa.array([list(w.items()) for w in WEIGHTS], pa.map_(pa.string(), pa.int8())),
    "a column of a frame": pd.DataFrame({"tags": TAGS}),
    "lists": fl.Membership(TAGS),
    "dense": fl.Membership(MATRIX[:, ::-1], NAMES[::-1]),
    "nested": fl.Membership(MATRIX.tolist(), NAMES),
    "sparse": fl.Membership(sparse.coo_array(MATRIX), NAMES),
    "frame": fl.Membership(pd.DataFrame(MATRIX.astype(bool), columns=NAMES)),
    "polars frame": fl.Membership(pl.DataFrame(WEIGHTS)),
}


@pytest.mark.parametrize("groups", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_answer(groups):
    solution = fl.solve(SCORES, groups, k=3)
    best = memberships.best_utility([(np.array(SCORES), WEIGHTS)], [fl.DemographicParity()], V)
    assert solution.utility == pytest.approx(best)
    assert (solution.by_group["group"], solution.by_group["candidates"]) == (NAMES, [2, 2, 2])


@pytest.mark.parametrize("kind", RATIOS)
def test_one_hot_memberships_are_plain_labels(kind):
    rng = np.random.default_rng(0)
    scores, labels = rng.random((20, 30)).round(2), rng.integers(3, size=(20, 30))
    for scope in ("query", "pooled"):
        plain, hot = (
            fl.solve_batch(scores, groups, kind(), k=5, scope=scope)
            for groups in (labels, fl.Membership(np.eye(3)[labels]))
        )
        np.testing.assert_array_equal(hot.exposure, plain.exposure)


@pytest.mark.parametrize("scope", ["query", "pooled"])
def test_a_catalogue_of_memberships(scope):
    ids, scores = np.array([[3, 0, 2], [1, 2, 0]]), [[0.9, 0.5, 0.4], [0.8, 0.3, 0.6]]
    options = {"k": 2, "scope": scope, "on_infeasible": "closest"}
    expected = fl.solve_batch(scores, [[TAGS[i] for i in row] for row in ids], **options)
    for catalogue in (TAGS, fl.Membership(TAGS), pd.Series(TAGS).rename_axis("id")[::-1]):
        batch = fl.solve_batch(scores, catalogue, items=ids, **options)
        np.testing.assert_allclose(batch.exposure, expected.exposure, atol=1e-9)


@pytest.mark.parametrize("kind", [None, list, np.array, pd.Index, pd.Series, pl.Series, pa.array])
def test_a_wide_matrix_costs_its_entries(kind):
    width = 2**40 if kind is None else 1000
    matrix = sparse.csr_array(([1, 0.5, 0.5], [width - 1, 7, 300], [0, 1, 3]), (2, width))
    labels = kind and kind([f"g{column}" for column in range(width)])
    labels = labels.set_axis(labels.index[::-1]) if kind is pd.Series else labels
    solution = fl.solve([0.9, 0.5], fl.Membership(matrix, labels), k=1)
    names = [7, 300, width - 1] if kind is None else ["g300", "g7", "g999"]
    assert solution.by_group["group"] == names


def test_an_intersection_multiplies_weights():
    gender = [{"f": 0.8, "m": 0.2}, {"f": 0.1, "m": 0.9}, {"f": 1}, {"m": 1}]
    crossed = [
        {(g, tag): weight for g, weight in own.items() for tag in tags}
        for own, tags in zip(gender, TAGS, strict=True)
    ]
    found = fl.solve(SCORES, {"g": gender, "t": TAGS}, fl.DemographicParity(0.5, ("g", "t")), k=2)
    expected = fl.solve(SCORES, crossed, fl.DemographicParity(0.5), k=2)
    assert found.by_group["group"] == expected.by_group["group"]
    np.testing.assert_allclose(found.exposure, expected.exposure, atol=1e-12)


@pytest.mark.parametrize("method", ["exact", "dual"])
@pytest.mark.parametrize("nothing", [[], set(), {}, {"a": 0}, None])
def test_no_weight_is_a_missing_label(nothing, method):
    scores, groups = [0.9, 0.1, 0.6], [{"a": 1, "b": 0.5}, {"b": 1, "a": 0.5}, nothing]
    with pytest.raises(fl.InputError, match="missing labels: 1 of 3, first at 2"):
        fl.solve(scores, groups)
    solution = fl.solve(scores, groups, fl.DemographicParity(missing="ignore"), k=1, method=method)
    np.testing.assert_allclose(solution.exposure, [0.5, 0.5, 0], atol=1e-7)


def test_items_equal_in_the_named_groups_share_equally():
    groups = [{"a": 0.5, "x": 1}, {"a": 0.5, "y": 1}, {"b": 1}]
    solution = fl.solve([0.5, 0.5, 0.9], groups, fl.ExposureShare({"a": (0.25, 1)}), k=1)
    np.testing.assert_allclose(solution.exposure, [0.25, 0.25, 0.5])


def test_a_tuple_stays_one_label():
    assert fl.solve([1, 0], [("a", "b"), ("a", "c")]).by_group["group"] == [("a", "b"), ("a", "c")]


def test_a_ledger_splits_the_gain():
    ledger = fl.Ledger({"a": 1, "b": 1})
    ledger.record_ranking([0], [0.8, 0.1], [{"a": 0.75, "b": 0.25}, {"b": 1}])
    assert ledger.levels == pytest.approx({"a": 0.6, "b": 0.2})
    groups = [{"a": 0.75, "b": 0.25}, {"b": 1}]
    solution = fl.solve([0.8, 0.4], groups, fl.MultiSession(ledger), k=1)
    np.testing.assert_allclose(solution.exposure, [0.5, 0.5])


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([0.9, 0.7], r"fractions from 0 to 1.*Membership"),
        (np.array([0, 0.5], np.float32), "fractions from 0 to 1"),
        ([[0.8, 0.2], [0.1, 0.9]], "fractions from 0 to 1"),
        ([[1, 0], [0, 1]], r"rows of 0 and 1.*Membership"),
        (np.eye(2), r"shape \(2, 2\).*Membership"),
        ([{"a": -1}, {"b": 1}], "item 0 has -1.0 for 'a'"),
        ([{"a": 1}, {"b": np.nan}], "item 1 has nan for 'b'"),
        ([{"a": "1"}, {"b": 1}], "must hold numbers"),
        ([["a"], ["A", "b"]], "'A' and 'a' differ only"),
        ([[["a"]], ["b"]], "must hold labels"),
        (fl.Membership(np.eye(3)), r"shape \(3,\) where the scores have \(2,\)"),
    ],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(fl.InputError, match=message):
        fl.solve([0.9, 0.5], groups)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(3),), "a row an item"),
        ((np.eye(2), ["a"]), "each of the 2 columns"),
        ((np.eye(2), ["a", "a"]), "each of the 2 columns"),
        ((np.eye(2), ["a", "A"]), "differ only"),
        ((sparse.eye(2, 999), ["a"] * 999), "each of the 999 columns"),
        ((sparse.eye(2, 999), range(998)), "each of the 999 columns"),
        (([[3, 7], [2, 9]],), "weights or labels"),
        ((-np.eye(2),), "negative"),
        ((sparse.csr_array([[np.nan, 1]]),), "NaN"),
    ],
)
def test_bad_memberships_are_named(arguments, message):
    with pytest.raises(fl.InputError, match=message):
        fl.Membership(*arguments)


@pytest.mark.parametrize("goal", [fl.Gini(), fl.NashWelfare()], ids=repr)
def test_objectives_need_weights_that_sum_to_one(goal):
    options = {"k": 1, "max_loss": 1, "scope": "pooled"}
    with pytest.raises(fl.InputError, match="sum to 1"):
        fl.fairest([SCORES], fl.Membership(TAGS), goal, **options)
    split = fl.Membership(MATRIX / MATRIX.sum(1, keepdims=True), NAMES)
    assert fl.fairest([SCORES], split, goal, **options).gini == pytest.approx(0, abs=0.02)
