"""Ids in and out of the online ranker, and the prices in its audit. All data is synthetic."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fairlp as fl
from tests.streams import V, serve, stream

LABELS = np.random.default_rng(0).choice(["a", "b", "c"], 500).tolist()
SHUFFLED = np.random.default_rng(1).permutation(500)
CATALOGUES = {
    "list": LABELS,
    "tuple": tuple(LABELS),
    "array": np.array(LABELS),
    "Series": pd.Series(LABELS).iloc[SHUFFLED].rename_axis("id"),
    "categorical": pd.Series(LABELS, dtype="category"),
    "frame": pd.DataFrame({"kind": LABELS}),
    "mapping": {"kind": LABELS},
    "Polars": pl.Series(LABELS),
    "Polars Enum": pl.Series(LABELS, dtype=pl.Enum(["a", "b", "c"])),
    "Series in chunks": pd.concat(
        [pd.Series(LABELS[:100]), pd.Series(LABELS[100:])], ignore_index=True
    ),
    "Arrow dictionary": pa.array(LABELS).dictionary_encode(),
    "Polars frame": pl.DataFrame({"kind": LABELS}),
    "Arrow": pa.chunked_array([LABELS[:100], LABELS[100:]]),
    "Arrow view": pa.array(LABELS, pa.string_view()),
    "Membership": fl.Membership([{label} for label in LABELS]),
}


@pytest.mark.parametrize("catalogue", CATALOGUES.values(), ids=CATALOGUES)
def test_ids_give_what_the_labels_of_the_candidates_give(catalogue):
    rng = np.random.default_rng(0)
    by_id, by_position = (
        fl.OnlineRanker([fl.DemographicParity(), fl.AtMost(2)], k=4, rng=0) for _ in "ab"
    )
    for turn in range(20):
        ids, scores = rng.permutation(500)[:30], rng.random(30)
        ids[3], scores[3], scores[5] = -1, -np.inf, -np.inf
        labels = [LABELS[item] for item in ids]
        ranking = by_position.rank(scores, labels, record=turn % 2)
        shown = by_id.rank(scores, catalogue, items=ids, record=turn % 2)
        assert shown.tolist() == ids[ranking].tolist()
        if not turn % 2:
            by_position.record([ranking[0], -1, ranking[1]], scores, labels)
            by_id.record([shown[0], -1, shown[1]], scores, catalogue, items=ids)
    assert by_id.audit() == by_position.audit()


def test_only_the_candidates_of_a_catalogue_are_read():
    class Catalogue(list):
        def __iter__(self):
            raise AssertionError("the whole catalogue was read")

    catalogue, ranker = Catalogue(LABELS), fl.OnlineRanker(fl.AtMost(1), k=2)
    ids = [LABELS.index("a"), 499 - LABELS[::-1].index("a"), LABELS.index("b")]
    assert ranker.rank([3, 2, 1], catalogue, items=ids).tolist() == ids[::2]


def test_ids_beyond_the_digits_of_a_float_stay_apart():
    ids = [2**62, 2**62 + 1]
    catalogue, ranker = pd.Series(["a", "b"], ids), fl.OnlineRanker(k=1)
    shown = ranker.rank([0.1, 0.9], catalogue, items=ids, record=False)
    ranker.record(shown, [0.1, 0.9], catalogue, items=ids)
    assert (shown.tolist(), ranker.audit().by_group["share"]) == (ids[1:], [0, 1])


@pytest.mark.parametrize(
    ("items", "shown", "words"),
    [([0, 500], [0], r"none for the ids \[500\]"), ([7, 7], [7], "twice"), ([7, 8], [0], "shown")],
)
def test_a_wrong_id_is_refused_and_nothing_is_counted(items, shown, words):
    ranker = fl.OnlineRanker(k=1)
    with pytest.raises(fl.InputError, match=words):
        ranker.record(shown, [0.9, 0.1], LABELS, items=items)
    assert ranker.audit().requests == 0


@pytest.mark.parametrize(
    ("unit", "settings"),
    [
        ("exposure", {"constraints": fl.ExposureShare({2: (0.3, 1), 1: (0, 0.2)})}),
        ("exposure", {"constraints": fl.DisparateTreatment()}),
        ("exposure", {"constraints": fl.DemographicParity(missing="ignore")}),
        ("exposure", {"constraints": fl.Gini(), "max_loss": 0.02}),
        ("clicks", {"constraints": fl.DisparateImpact()}),
        ("clicks", {"constraints": fl.NashWelfare(unit="clicks"), "max_loss": 0.02}),
        ("impressions", {"constraints": fl.Quota({2: (1.5, None)}, unit="impressions", per=1)}),
    ],
)
def test_the_prices_of_an_audit_give_the_next_ranking(unit, settings):
    scores, groups = stream(1100, n=12)
    ranker = fl.OnlineRanker(**settings, position_weights=2 * V[:3], rng=0)
    is_outside = (groups == 1) & (settings["constraints"].missing == "ignore")
    labels = np.where(is_outside, None, groups)
    serve(ranker, scores[:1000], labels[:1000])
    table = ranker.audit().by_group
    by_label = dict(zip(table["group"], table["price"], strict=True))
    by_label[None] = table.get("outside_price", [0])[0]
    rankings, same, greedy = np.array([*itertools.permutations(range(12), 3)]), 0, 0
    for row, own in zip(scores[1000:], labels[1000:], strict=True):
        price = np.array([by_label.get(label, 0.0) for label in own])
        keys = row + {"exposure": price, "clicks": price * row, "impressions": 0}[unit]
        values = keys[rankings] @ (2 * V[:3]) + (unit == "impressions") * price[rankings].sum(1)
        ranking = ranker.rank(row, own, record=False)
        same += (ranking == rankings[values.argmax()]).all()
        greedy += (ranking == np.argsort(-row)[:3]).all()
    # A request's own merit moves the prices a little.
    assert same >= 90
    assert greedy < 60
