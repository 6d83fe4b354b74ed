"""Ids, labels and weights mean the same in every type of column, library and interface."""

import datetime
import subprocess
import sys
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import fairlp as fl

NAMES = {"query": "user", "item": "film"}
SCORES = [0.9, 0.5, 0.8, 0.7]
ROWS = {"user": [0, 0, 1, 1], "film": [0, 1, 0, 1], "group": [0, 1, 0, 1], "unused": [0, 1, 1, 0]}
LIBRARIES = {
    "pyarrow": lambda table: table,
    "pandas": lambda table: table.to_pandas(),
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
}

# In New York, both of these times read 01:00.
NEW_YORK = "America/New_York"
TIMES = [datetime.datetime(2025, 11, 2, hour, tzinfo=datetime.UTC) for hour in (5, 6)]
ZONED = pa.timestamp("us", NEW_YORK)
UUIDS = [uuid.UUID(int=1), uuid.UUID(int=2)]
LARGE = [2**60 + 1, 2**60 + 2]


def table_of(**columns):
    """Two users with two films each. Each of `columns` is a function of the usual codes.

    The columns are slices, so that their offsets count.
    """
    made = {name: make([1, *ROWS[name]])[1:] for name, make in columns.items()}
    return pa.table(ROWS | {"score": SCORES} | made)


def column(values, kind=None):
    return lambda codes: pa.array([values[code] for code in codes], kind)


def dictionary(values, kind=None):
    return lambda codes: pa.DictionaryArray.from_arrays(codes, pa.array(values, kind))


def exposures(result, total=15, share="share"):
    shares = np.round(np.multiply(result.by_group[share], total), 9)
    return dict(zip(result.by_group["group"], shares.tolist(), strict=True))


def through_each_interface(table):
    """Each group's exposure when the four rows fill slots worth 8, 4, 2 and 1, in their order."""
    options, groups = {"position_weights": [8, 4, 2, 1]}, table["group"]
    scores, idle = [4.0, 3.0, 2.0, 1.0], fl.ExposureShare(each=(0, 1))
    yield exposures(fl.solve(scores, groups, idle, **options), share="policy")
    batch = fl.solve_batch([scores], groups, idle, items=[range(4)], **options)
    yield exposures(batch[0], share="policy")
    ranker = fl.OnlineRanker(idle, **options)
    ranker.rank(scores, groups)
    yield exposures(ranker.audit())
    log = pd.DataFrame({"score": SCORES, "rank": [1, 2, 3, 4]})
    yield exposures(fl.audit(table, log, item="score", **options))


IDS = {
    "zoned": (column(TIMES, ZONED), TIMES),
    "zoned in ns": (column(TIMES, pa.timestamp("ns", NEW_YORK)), TIMES),
    "uuid": (column([each.bytes for each in UUIDS], pa.uuid()), UUIDS),
    "string view": (column("ab", pa.string_view()), "ab"),
    "dictionary": (dictionary(LARGE), LARGE),
    "zoned dictionary": (dictionary(TIMES, ZONED), TIMES),
    "runs": (lambda codes: pc.run_end_encode(column("ab")(codes)), "ab"),
    "json view": (column("12", pa.json_(pa.string_view())), "12"),
    "interval": (lambda codes: pa.array(pd.interval_range(0, 2)[codes]), [(0, 1), (1, 2)]),
}
# Elsewhere the libraries' own conversions would change the type, or refuse it.
ARROW_ONLY = {"uuid", "zoned dictionary", "runs", "json view", "interval"}
ARROW_ONLY |= {"list view", "large list view", "list view of pairs"}


def cases(names):
    return [
        (name, library)
        for name in names
        for library in LIBRARIES
        if name not in ARROW_ONLY or library in ("pyarrow", "pandas on Arrow")
        if (name, library) != ("list of times", "pandas")  # whose lists have no zones
    ]


@pytest.mark.parametrize(("name", "library"), cases(IDS))
def test_two_values_are_two_queries_items_and_groups(name, library):
    make, (first, second) = IDS[name]
    table = LIBRARIES[library](table_of(**dict.fromkeys(ROWS, make)))
    ranked = fl.rerank(table, [], k=1, **NAMES)
    assert np.asarray(ranked["score"]).tolist() == [0.9, 0.8]
    report = fl.audit(table, ranked, **NAMES)
    assert report.by_query["query"] == [first, second]
    assert exposures(report, 2) == {first: 2, second: 0}
    assert list(through_each_interface(table)) == [{first: 10, second: 5}] * 4


def test_uuids_in_several_dictionaries_are_ranked_in_memory_and_on_dask():
    ids = [each.bytes for each in UUIDS]
    users = [dictionary(order, pa.uuid())([0, 0]) for order in (ids, ids[::-1])]
    table = pa.table(ROWS | {"score": SCORES, "user": pa.chunked_array(users)})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    with dask.config.set(scheduler="synchronous"):
        spread = fl.rerank(dd.from_pandas(frame, npartitions=2), [], k=1, **NAMES).compute()
    for ranked in (fl.rerank(table, [], k=1, **NAMES).to_pandas(), spread):
        assert dict(zip(ranked["user"], ranked["score"], strict=True)) == {
            UUIDS[0]: 0.9,
            UUIDS[1]: 0.8,
        }


def test_zoned_python_times_are_told_apart_and_can_be_named():
    local = [time.astimezone(ZoneInfo(NEW_YORK)) for time in TIMES]
    table = pd.DataFrame({"score": SCORES, "group": pd.Series(local * 2, dtype=object)})
    assert list(through_each_interface(table)) == [{TIMES[0]: 10, TIMES[1]: 5}] * 4
    assert len(fl.rerank(table, [], k=1, query="group")) == 2
    later = fl.ExposureShare({local[1]: (1, 1)})
    assert fl.solve([0.9, 0.5], local, later, k=1).exposure.tolist() == [0, 1]


@pytest.mark.parametrize("library", ["pyarrow", "pandas on Arrow", "polars"])
def test_times_of_day_a_nanosecond_apart_are_two_queries_items_and_groups(library):
    make, noon = column([43_200 * 10**9, 43_200 * 10**9 + 1], pa.time64("ns")), datetime.time(12)
    table = LIBRARIES[library](table_of(**dict.fromkeys(ROWS, make)))
    ranked = fl.rerank(table, [], k=1, **NAMES)
    assert np.asarray(ranked["score"]).tolist() == [0.9, 0.8]
    later = np.timedelta64(43_200 * 10**9 + 1, "ns")
    assert exposures(fl.audit(table, ranked, **NAMES), 2) == {noon: 2, later: 0}
    assert fl.solve(SCORES, table["group"]).by_group["group"] == [noon, later]
    gap = LIBRARIES[library](table_of(user=column([1, None], pa.time64("ns"))))
    with pytest.raises(fl.InputError, match="'user' has missing values in some rows: 2 of 4"):
        fl.rerank(gap, **NAMES)


def maps(weight, kind):
    rows = [[("a", weight(2))], [("b", weight(1)), ("a", weight(1))]]
    return column(rows, pa.map_(pa.string(), kind))


LISTS, PAIRS = [["a"], ["b", "a"]], [[{"g": "a", "w": 2}], [{"g": "b", "w": 1}, {"g": "a", "w": 1}]]
LISTED, WEIGHTED = {"a": 15, "b": 5}, {"a": 25, "b": 5}
MEMBERSHIPS = {
    "list view": (column(LISTS, pa.list_view(pa.string())), LISTED),
    "large list view": (column(LISTS, pa.large_list_view(pa.string_view())), LISTED),
    "list of times": (
        column([[time] for time in TIMES], pa.list_(ZONED)),
        {TIMES[0]: 10, TIMES[1]: 5},
    ),
    "map of integers": (maps(int, pa.int32()), WEIGHTED),
    "map of floats": (maps(float, pa.float32()), WEIGHTED),
    "map of decimals": (maps(Decimal, pa.decimal128(3, 0)), WEIGHTED),
    "map of booleans": (maps(bool, pa.bool_()), LISTED),
    "map with a null": (
        column([[("b", None), ("a", 1)], [("b", 1), ("a", 1)]], pa.map_(pa.string(), pa.int8())),
        LISTED,
    ),
    "list of pairs": (column(PAIRS), WEIGHTED),
    "list view of pairs": (
        column(PAIRS, pa.list_view(pa.struct({"g": pa.string_view(), "w": pa.int8()}))),
        WEIGHTED,
    ),
}


@pytest.mark.parametrize(("name", "library"), cases(MEMBERSHIPS))
def test_lists_and_maps_mean_what_python_ones_do(name, library):
    make, expected = MEMBERSHIPS[name]
    whole = table_of(group=make, unused=make)
    table = LIBRARIES[library](pa.concat_tables([whole[:1], whole[1:]]))
    assert list(through_each_interface(table)) == [expected] * 4
    ranked = fl.rerank(table, fl.AtMost(2), k=1, **NAMES)
    assert np.asarray(ranked["score"]).tolist() == [0.9, 0.8]
    if library == "pyarrow":
        assert ranked["unused"].to_pylist() == whole["unused"].to_pylist()[::2]


def test_a_parquet_map_is_read_by_pandas_and_dask_and_refused_as_text(tmp_path):
    pq.write_table(table_of(group=maps(int, pa.int32())), tmp_path / "t.parquet")
    log = pa.table({"user": [0, 1], "film": [0, 1], "rank": [1, 1]})
    table = pd.read_parquet(tmp_path / "t.parquet")
    with dask.config.set(scheduler="synchronous"):
        for read in (pd.read_parquet, dd.read_parquet):
            for options in ({}, {"dtype_backend": "pyarrow"}):
                report = fl.audit(read(tmp_path / "t.parquet", **options), log, **NAMES)
                assert exposures(report, 2) == {"a": 3, "b": 1}
    with pytest.raises(fl.InputError, match="lists that were turned into text"):
        fl.rerank(table.assign(group=table["group"].map(str)), **NAMES)


def test_tuples_in_a_set_or_without_a_weight_are_labels():
    for rows in ([{("a", 1)}, {("b", 2)}], [[("a", "x")], [("b", "y")]]):
        assert fl.solve([0.9, 0.5], rows).by_group["group"] == [min(row) for row in rows]


def test_pairs_are_labels_in_a_python_list_and_weights_in_a_column():
    rows = [[("genre", 3)], [("genre", 7)]]
    for groups in (rows, fl.Membership(rows)):
        assert fl.solve([0.9, 0.5], groups).by_group["group"] == [("genre", 3), ("genre", 7)]
    for groups in (pd.Series(rows), fl.Membership(pd.Series(rows))):
        assert fl.solve([0.9, 0.5], groups).by_group["group"] == ["genre"]


def test_a_bare_tuple_is_a_label_also_beside_lists():
    rows = [("a", 2), [("a", 2), ("b", 3)]]
    assert fl.solve([0.9, 0.5], rows).by_group["group"] == [("a", 2), ("b", 3)]


def test_polars_lists_need_no_pyarrow():
    program = """
import sys
sys.modules["pyarrow"] = sys.modules["pandas"] = None
import polars as pl, fairlp as fl
pairs = [[{"g": "a", "w": 2}], None, [], [{"g": "b", "w": 1}, {"g": "a", "w": 1}]]
structs = [{"a": 2, "b": None}, None, {"a": 0, "b": 0}, {"a": 1, "b": 1}]
for groups in ([["a"], None, [], ["b", "a"]], pairs, structs):
    table = pl.DataFrame({"score": [4, 3, 2, 1], "group": groups})
    ranked = fl.rerank(table, [])
    report = fl.audit(table, ranked, missing="ignore", position_weights=[8, 4, 2, 1])
    print(report.by_group["exposure"])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[9.0, 1.0]", "[17.0, 1.0]", "[17.0, 1.0]"], done.stderr


def test_large_integers_in_a_list_with_a_null_stay_apart():
    table = table_of(group=column([[LARGE[0], None], [LARGE[1]]]))
    assert list(through_each_interface(table)) == [{LARGE[0]: 10, LARGE[1]: 5}] * 4


FLOATS = {
    "array": lambda values: values,
    "list": list,
    "masked": lambda values: np.ma.array(values, mask=[0, 0, 1]),
    "tuples": lambda values: [("a", value) for value in values],
    "pandas": pd.Series,
    "pandas on Arrow": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
    "pyarrow": lambda values: pa.array(values, from_pandas=True),
    "pyarrow lists": lambda values: pa.ListArray.from_arrays(range(4), values),
    "polars": lambda values: pl.Series(values, nan_to_null=True),
    "polars lists": lambda values: pl.Series(pa.ListArray.from_arrays(range(4), values)),
}


@pytest.mark.parametrize("kind", FLOATS)
@pytest.mark.parametrize(("dtype", "bits"), [("float16", 11), ("float32", 24), ("float64", 53)])
def test_float_labels_are_refused_from_where_they_could_have_merged(kind, dtype, bits):
    scores, parity = [0.9, 0.5, 0.1], fl.DemographicParity(missing="ignore")
    calls = [
        lambda groups: fl.solve(np.array(scores), groups, parity),
        lambda groups: fl.solve_batch([scores], groups, parity, items=[range(3)]),
        lambda groups: fl.OnlineRanker(parity).rank(scores, groups),
    ]
    frames = {"pandas": pd.DataFrame, "pyarrow": pa.table, "polars": pl.DataFrame}
    if frame := frames.get(kind.split()[0]):
        calls.append(lambda groups: fl.rerank(frame({"score": scores, "group": groups}), parity))
    if kind == "array":
        calls.append(lambda groups: fl.solve_batch([scores] * 2, [groups] * 2, parity))
    for call in calls:
        with pytest.raises(fl.InputError, match=f"group.* as {dtype}, .* past {2**bits:,}"):
            call(FLOATS[kind](np.array([2**bits, 2**bits + 1, np.nan], dtype)))
    exact = FLOATS[kind](np.array([2**bits - 2, 2**bits - 1, np.nan], dtype))
    assert len(fl.solve(scores, exact, parity).by_group["group"]) == 2


@pytest.mark.parametrize("dtype", ["Float32", "category"])
def test_narrow_floats_are_refused_in_pandas_own_types(dtype):
    labels = pd.Series([2**24, 2**24 + 1, None], dtype="float32").astype(dtype)
    with pytest.raises(fl.InputError, match="as float32"):
        fl.solve([0.9, 0.5, -np.inf], labels)
    with pytest.raises(fl.InputError, match="'group' holds ids as float32"):
        fl.rerank(pd.DataFrame({"score": [0.9, 0.5, -np.inf], "group": labels}))
