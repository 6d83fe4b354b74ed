"""What is a candidate: blocked items, catalogue ids and sparse scores."""

import pickle
from functools import partial, partialmethod

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import fairlp as fl
from tests.oracles.reference import RATIOS

SCORES, BLOCKED = np.array([29, 26, 22, 10, 6]) / 32, np.array([0, 1, 0, 0, 1], bool)
BLOCKS = {
    "-inf": lambda u, gone: np.where(gone, -np.inf, u),
    "masked": lambda u, gone: np.ma.array(np.where(gone, np.nan, u), mask=gone),
    "float64": lambda u, gone: np.where(gone, np.finfo(float).min, u).tolist(),
    "float32": lambda u, gone: np.where(gone, np.finfo("f").min, u).astype("f"),
    "float16": lambda u, gone: np.where(gone, np.finfo("e").min, u).astype("e"),
    "bfloat16": lambda u, gone: np.where(gone, -(2 - 2**-7) * 2.0**127, u),
    "float32 as text": lambda u, gone: np.where(gone, float("-3.4028235e+38"), u),
}
scopes = pytest.mark.parametrize("scope", ["query", "pooled"])


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
@pytest.mark.parametrize("kind", RATIOS)
def test_a_blocked_item_is_never_shown_counted_or_read(block, kind):
    solution = fl.solve(block(SCORES, BLOCKED), ["a", None, "a", "b", "A"], kind(0.5), k=2)
    expected = fl.solve(SCORES[~BLOCKED], ["a", "a", "b"], kind(0.5), k=2)
    np.testing.assert_allclose(solution.exposure[~BLOCKED], expected.exposure, atol=1e-6)
    np.testing.assert_allclose(solution.matrix[BLOCKED], 0)
    assert solution.by_group["candidates"] == [2, 1]
    for rankings in (solution.sample(200, 0), solution.sequence(200), solution.decompose()[1]):
        assert set(rankings.ravel()) <= {0, 2, 3}


@pytest.mark.parametrize("method", ["exact", "primal", "dual"])
def test_fewer_candidates_than_slots(method):
    scores, limit = (
        np.where(BLOCKED, -np.inf, SCORES),
        fl.LinearConstraint([1, 9, 0, 0, 9], upper=0.8),
    )
    solution = fl.solve(scores, None, limit, k=4, method=method)
    assert sorted(solution.sample()) == [0, 2, 3]
    assert solution.exposure[0] == pytest.approx(0.8)
    if method == "dual":
        np.testing.assert_allclose(solution.duals.project(scores, None), solution.matrix, atol=1e-9)


def test_budgets_skip_blocked_items():
    scores = np.where(BLOCKED, -np.inf, SCORES)
    for goal in (fl.DemographicParity(), fl.IndividualFairness()):
        found = fl.fairest(scores, list("aaabb"), goal, k=2, max_loss=0.1)
        expected = fl.fairest(SCORES[~BLOCKED], list("aab"), goal, k=2, max_loss=0.1)
        np.testing.assert_array_equal(found.exposure[~BLOCKED], expected.exposure)
        assert set(found.sample(100, 0).ravel()) <= {0, 2, 3}
    np.testing.assert_array_equal(found.target > 0, ~BLOCKED)


def test_a_ledger_takes_the_callers_positions():
    ledger, scores = fl.Ledger({"a": 1, "b": 1}), [-np.inf, 0.8, 0.5]
    ledger.record_ranking([2], scores, ["x", "a", "b"])
    assert ledger.levels == {"a": 0, "b": 0.5}
    with pytest.raises(fl.InputError, match="each of a candidate"):
        ledger.record_ranking([0], scores, ["x", "a", "b"])


def ragged(seed=0):
    """Synthetic: 12 lists of 0 to 8 candidates from a catalogue of 20."""
    rng = np.random.default_rng(seed)
    ids = np.array([rng.permutation(20)[:8] for _ in range(12)])
    ids[np.arange(8) >= np.array([0, 1, 2, 8, 8, 0, 5, 3, 8, 7, 6, 8])[:, None]] = -1
    return rng.uniform(0.1, 1, ids.shape), rng.permuted(ids, axis=1), np.arange(20) % 3


@scopes
def test_ids_blocks_and_sparse_scores_agree(scope):
    scores, ids, labels = ragged()
    options = {"k": 3, "scope": scope, "on_infeasible": "closest"}
    row, column = np.nonzero(ids >= 0)
    stored = sparse.coo_array((scores[row, column], (row, ids[row, column])), (12, 20))
    by_id = fl.solve_batch(scores, labels, items=ids, **options)
    blocked = fl.solve_batch(np.where(ids < 0, -np.inf, scores), labels[ids], **options)
    by_column = fl.solve_batch(stored.tocsr(), labels, **options)
    np.testing.assert_array_equal(blocked.exposure, by_id.exposure)
    shown = by_column.exposure.toarray()[row, ids[row, column]]
    np.testing.assert_allclose(shown, by_id.exposure[row, column], atol=1e-12)
    for batch in (by_id, by_column, pickle.loads(pickle.dumps(by_id))):
        assert (batch.utility[0], batch.violation.shape, len(batch.status)) == (0, (12,), 12)
        for drawn in (batch.sample(), batch.sequence(2)[:, 1]):
            for ranking, own, solution in zip(drawn, ids, batch, strict=True):
                filled = min(3, np.sum(own >= 0))
                assert (ranking[filled:] == -1).all()
                for found in (ranking[:filled], solution.sample()):
                    assert len(set(found) & set(own[own >= 0])) == len(found) == filled
                assert repr(solution).startswith("Solution")


def test_each_list_of_a_ragged_batch_is_its_own_solution():
    scores, ids, labels = ragged(1)
    batch = fl.solve_batch(scores, labels, items=ids, on_infeasible="closest")
    for at in np.flatnonzero((ids >= 0).any(1)):
        alone = fl.solve(scores[at], labels, items=ids[at], on_infeasible="closest")
        np.testing.assert_allclose(batch[at].matrix, alone.matrix, atol=1e-12)
        assert batch.duals[at] == batch[at].duals
        assert batch.ratio[at] == pytest.approx(alone.ratio)


def test_a_catalogue_is_looked_up_by_its_pandas_index():
    catalogue = pd.DataFrame({"kind": ["b", "a", None]}, index=[700, 30, 5])
    batch = fl.solve_batch(
        [[0.9, 0.5]], catalogue, fl.ExposureShare({"b": (1, 1)}), k=1, items=[[30, 700]]
    )
    assert batch.sample().tolist() == [[700]]


def test_a_stored_zero_is_a_candidate():
    stored = sparse.csr_array(([0.0, -1.0], [1, 2], [0, 2]), (1, 3))
    assert fl.solve_batch(stored, None, [], k=3).sample().tolist() == [[1, 2, -1]]


@scopes
def test_memory_follows_the_candidates(scope):
    lengths = np.append(np.full(20_000, 4), 20_000)
    starts, rng = np.append(0, lengths.cumsum()), np.random.default_rng(0)
    columns = np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)
    stored = sparse.csr_array((rng.random(starts[-1]), columns, starts))
    batch = fl.solve_batch(stored, np.arange(20_000) % 2, scope=scope)
    assert len(pickle.dumps(batch)) < 400 * starts[-1]
    assert batch.violation.max() < 1e-7
    assert (len(batch[0].sample()), len(batch[-1].sample())) == (4, 20_000)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": [[np.nan, 1]]}, "NaN or infinite values: 1 of 2"),
        ({"scores": [[np.inf, -np.inf]]}, "NaN or infinite values: 1 of 2"),
        ({"scores": [[-np.inf, -np.inf]]}, "no candidates"),
        ({"items": [[0, 0]]}, "an id twice in a list"),
        ({"items": [[0, 2]]}, r"none for the ids \[2\]"),
        ({"items": [[0, -2]]}, "integer ids"),
        ({"items": [["x", "y"]]}, "use rerank"),
        ({"items": [0, 1]}, r"items has shape \(2,\)"),
        ({"scores": sparse.coo_array(([1, 2], ([0, 0], [1, 1])))}, "an item twice"),
        ({"scores": sparse.csr_array([[1, 2, 3]])}, "one label an item"),
        ({"scores": sparse.csr_array([[1, 2]]), "items": [[0, 1]]}, "take no items"),
        ({"scores": [[-np.inf, 1], [1, 1]], "groups": [None, "b"]}, r"first at \(1, 0\)"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(fl.InputError, match=message):
        fl.solve_batch(**{"scores": [[0.9, 0.5]], "groups": ["a", "b"]} | change)


def test_an_error_names_the_callers_list():
    scores = [[-np.inf, -np.inf], [0.5, 0.4], [0.9, 0.01], [1e-300, 1]]
    with pytest.raises(fl.InfeasibleError, match="In list 2: DisparateTreatment"):
        fl.solve_batch(scores[:3], ["a", "b"], fl.DisparateTreatment())
    with pytest.raises(fl.InputError, match=r"In list 3: .*too small"):
        fl.solve_batch(scores, ["a", "b"], fl.DisparateTreatment())


class Tensor:
    """Stands in for a torch tensor in bfloat16 that requires grad, which NumPy cannot read."""

    dtype, ndim = "torch.bfloat16", 0

    def __init__(self, values, steps=()):
        self.values, self.steps = values, steps

    def _after(self, name):
        return Tensor(self.values, (*self.steps, name))

    detach, cpu, double = map(partial(partialmethod, _after), ("detach", "cpu", "double"))

    def is_floating_point(self):
        return True

    def item(self):
        return self.values

    def numpy(self):
        assert {"detach", "cpu", "double"} <= set(self.steps)
        return np.array(self.values)


def test_a_tensor_is_read_without_its_gradient():
    assert fl.solve(Tensor([1.0, 0.5]), ["a", "b"], k=1).utility == 0.75
    assert fl.solve_batch([Tensor([1.0, 0.5])] * 2, ["a", "b"], k=1).utility.tolist() == [0.75] * 2
    assert fl.solve([Tensor(1.0), Tensor(0.5)], [Tensor(0), Tensor(1)], k=1).utility == 0.75


NO_ADS = fl.ExposureShare({"ad": (0, 0)})
LAST_IS_BEST = {
    "items": {"scores": [[0.1, 0.5, 0.9]], "items": [[0, 1, 2]]},
    "sparse": {"scores": sparse.csr_array([[0.1, 0.5, 0.9]])},
}


@pytest.mark.parametrize("given", LAST_IS_BEST.values(), ids=LAST_IS_BEST)
def test_a_shuffled_index_holds_ids_if_it_has_a_name_and_is_else_ambiguous(given):
    labels = pd.Series(["ad", "x", "x"], index=[2, 1, 0])
    named = fl.solve_batch(groups=labels.rename_axis("id"), constraints=NO_ADS, k=1, **given)
    assert named.sample().tolist() == [[1]]
    with pytest.raises(fl.InputError, match="unnamed index out of order"):
        fl.solve_batch(groups=labels, constraints=NO_ADS, k=1, **given)


def test_any_two_arguments_must_agree_on_the_order_of_their_index():
    forward, back = pd.Series([0, 1], index=["p", "q"]), pd.Series([0, 1], index=["q", "p"])
    for arguments, options in [
        (([0.9, 0.5], forward, [fl.DemographicParity(), fl.LinearConstraint(back, upper=1)]), {}),
        (([0.9, 0.5], forward, fl.LinearConstraint(back, upper=1)), {}),
        (([0.9, 0.5], {"g": forward, "h": back}, fl.DemographicParity(on=("g", "h"))), {}),
        ((forward, ["a", "b"]), {"items": back}),
    ]:
        with pytest.raises(fl.InputError, match="same index in different orders"):
            fl.solve(*arguments, **options)


@pytest.mark.parametrize("rows", [list, tuple, pd.Series])
def test_a_mask_counts_in_any_row_of_scores_or_ids(rows):
    scores, ids, mask = np.array([0.9, 0.5]), np.array([0, 1], np.uint8), [True, False]
    masked = rows([scores, np.ma.array(scores, mask=mask)])
    assert fl.solve_batch(masked, None, [], k=1).sample().tolist() == [[0], [1]]
    masked = rows([ids, np.ma.array(ids, mask=mask)])
    assert fl.solve_batch([scores] * 2, None, [], k=1, items=masked).sample().tolist() == [[0], [1]]


@pytest.mark.parametrize(
    "column", [pl.Series, partial(pd.Series, dtype="Int64"), partial(pd.Series, dtype="category")]
)
def test_a_null_does_not_merge_large_integer_labels(column):
    labels = column([2**60 + 1, 2**60 + 2, None])
    assert fl.solve([0.9, 0.5, -np.inf], labels, k=1).exposure.tolist() == [0.5, 0.5, 0]
    ranker = fl.OnlineRanker(k=1)
    ranker.rank([0.9, 0.5, -np.inf], labels)
    assert ranker.audit().by_group["group"] == [2**60 + 1, 2**60 + 2]


def test_a_list_without_candidates_has_an_empty_matrix():
    assert fl.solve_batch([[0.9, 0.5], [-np.inf] * 2], ["a", "b"], k=1)[1].matrix.shape == (2, 0)


def test_a_batch_takes_a_frame_of_attributes_and_one_of_nullable_ids():
    scores, frame = [[0.9, 0.5]], pd.DataFrame({"g": ["a", "b"], "h": ["x", "x"]})
    for items in (None, pd.DataFrame([[0, 1]], dtype="Int64")):
        batch = fl.solve_batch(scores, frame, fl.DemographicParity(on="g"), k=1, items=items)
        assert batch.exposure.tolist() == [[0.5, 0.5]]


def test_rows_that_could_be_labels_or_weights_are_refused():
    with pytest.raises(fl.InputError, match="a label for each score, or several for each item"):
        fl.solve_batch(np.eye(2), [["drama", "war"], ["drama", "comedy"]], items=[[0, 1], [1, 0]])
    with pytest.raises(fl.InputError, match="If they are probabilities"):
        fl.solve([0.9, 0.5], [(0.8, 0.2), (0.1, 0.9)])


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("width", [4, 9])
def test_the_columns_of_sparse_scores_are_looked_up_in_the_catalogues_index(form, width):
    scores = sparse.csr_array(([0.9, 0.8, 0.1], [1, 2, 3], [0, 3]), (1, width)).asformat(form)
    labels = pd.Series(list("aabb"), index=[1, 2, 3, 4])
    for catalogue in (labels, labels[::-1], labels.to_frame("g"), fl.Membership(labels)):
        assert fl.solve_batch(scores, catalogue, fl.AtMost(1), k=2).sample().tolist() == [[1, 3]]
    with pytest.raises(fl.InputError, match=r"none for the ids \[1\] in the columns.*to_numpy"):
        fl.solve_batch(scores, labels.set_axis([2, 3, 4, 5]), fl.AtMost(1), k=2)


def test_a_catalogue_indexed_by_text_pairs_with_sparse_columns_by_position():
    scores, labels = sparse.csr_array([[0.9, 0.8, 0.1]]), pd.Series([*"aab"], index=[*"zyx"])
    assert fl.solve_batch(scores, labels, fl.AtMost(1), k=2).sample().tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("last", "shown"),
    [
        (-2, r"\[-2\] \(1 of 5, first at 4\)"),
        (None, r"\[None\]"),
        (0.5, r"\[0.5\]"),
        (4.0, "float"),
    ],
)
def test_an_error_shows_the_ids_that_are_bad(last, shown):
    with pytest.raises(fl.InputError, match=f"not (an array of )?{shown}"):
        fl.solve(np.ones(5), None, [], items=[0, 1, 2, 3, last])


@pytest.mark.parametrize("index", [range(4), range(1, 5), range(0, 8, 2), [3, 5, 6, 9]])
@pytest.mark.parametrize("dtype", ["str", "category", object])
def test_a_catalogue_is_looked_up_by_its_index_whatever_its_kind(index, dtype):
    catalogue = pd.Series(list("aabb"), index, dtype)
    items = np.array(index)[[3, 0, 1]]
    solution = fl.solve([0.1, 0.9, 0.8], catalogue, fl.AtMost(1), k=2, items=items)
    assert solution.sample().tolist() == [index[0], index[3]]
    with pytest.raises(fl.InputError, match=r"none for the ids \[10\]"):
        fl.solve([0.1, 0.9], catalogue, items=[index[0], 10])


def test_an_enum_of_many_labels_is_not_asked_for_its_dtype(monkeypatch):
    labels = pl.Series(["7", "3"], dtype=pl.Enum(map(str, range(1000))))
    monkeypatch.setattr(pl.Series, "dtype", property(lambda _: pytest.fail("it reads all labels")))
    assert fl.solve([0.9, 0.5], labels, k=1).by_group["group"] == ["3", "7"]


@pytest.mark.parametrize("column", [np.array, pd.Series, pl.Series, pa.array])
def test_a_value_may_be_a_float_past_the_exact_integers(column):
    groups = {"g": ["a", "b"], "price": column([1.0, 1e17])}
    quota = fl.Quota({"b": (2.5e16, None)}, on="g", value="price")
    assert fl.solve([0.9, 0.5], groups, quota, k=1).exposure == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms"), pl.Duration("ms")])
def test_a_polars_time_may_be_too_far_off_for_python(dtype):
    labels = pl.Series([10**9 if dtype == pl.Date else 10**18, 1]).cast(dtype)
    assert fl.solve([0.9, 0.5], labels, k=1).exposure == pytest.approx([0.5, 0.5])
