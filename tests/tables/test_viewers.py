"""`rerank` with columns that belong to a whole query: its traffic, and its viewer's attributes."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fairlp as fl
from fairlp.tables.candidates import read_table
from tests.synthetic_table import KINDS, NAMES, candidates, padded, rankings

USERS, K = 30, 3
VIEWERS = pd.DataFrame(
    {
        "user": sorted(f"u{user}" for user in range(USERS)),
        "visits": np.arange(USERS) ** 2 % 7,  # 0, 1, 2 or 4
        "gender": np.resize(["f", "m", "m"], USERS),
        "age": [60, 60, *np.resize([20, 40], USERS - 2)],  # Some partitions lack the oldest.
    }
)
TABLE = candidates(USERS, longest=12).merge(VIEWERS)
TABLE["score"] += np.random.default_rng(0).random(len(TABLE)) / 100  # so that one policy is best
FRAMES = KINDS | {"dask": lambda table: dd.from_pandas(table, 4)}
FLOORS = [fl.UtilityFloor(0.97), fl.UtilityFloor(0.99, on="gender")]
FLOORS += [fl.UtilityFloor(0.985, on=("gender", "age"))]


@pytest.fixture(autouse=True)
def in_process():
    with dask.config.set(scheduler="synchronous"):
        yield


def rerank(table, constraints=None, **options):
    defaults = NAMES | {"k": K, "rng": 0, "scope": "pooled", "traffic": "visits"}
    ranked = fl.rerank(table, constraints, **defaults | options)
    return ranked.compute() if hasattr(ranked, "compute") else ranked


def as_arrays():
    """The scores, the eras and the films, with a row a user and in order of film."""
    rows = TABLE.sort_values("film").assign(at=lambda rows: rows.groupby("user").cumcount())
    wide = rows.pivot(index="user", columns="at")
    scores = wide["score"].fillna(-np.inf).to_numpy()
    return scores, wide["era"].fillna("").to_numpy(), wide["film"].to_numpy()


def assert_same_rankings(ranked, expected):
    ranked, expected = map(rankings, (ranked, expected))
    assert [row[:3] for row in ranked] == [row[:3] for row in expected]
    assert [row[3] for row in ranked] == pytest.approx([row[3] for row in expected], abs=1e-6)


@pytest.mark.parametrize("floor", FLOORS, ids=repr)
def test_the_policy_is_that_of_fairest_in_any_frame_and_order(floor):
    scores, eras, films = as_arrays()
    options = {"k": K, "scope": "pooled", "max_loss": 0.05, "subject_to": floor}
    arrays = {"viewers": VIEWERS, "traffic": VIEWERS["visits"]}
    batch = fl.fairest(scores, eras, fl.DemographicParity(), **arrays, **options)
    free = fl.fairest(
        scores, eras, fl.DemographicParity(), **arrays, **options | {"subject_to": []}
    )
    assert abs(batch.loss - free.loss).max() > 1e-3  # The floor binds.

    ranked = rerank(TABLE, fl.DemographicParity(), **options)
    user = VIEWERS["user"].searchsorted(ranked["user"])
    item = (films[user] == ranked[["film"]].to_numpy()).argmax(axis=1)
    chances = [
        batch[u].matrix[i, j] for u, i, j in zip(user, item, ranked["rank"] - 1, strict=True)
    ]
    assert ranked["propensity"].to_numpy() == pytest.approx(chances, abs=1e-6)
    for seed, convert in enumerate(FRAMES.values()):
        table = convert(TABLE.sample(frac=1, random_state=seed).reset_index(drop=True))
        assert_same_rankings(rerank(table, fl.DemographicParity(), **options), ranked)


def test_rounded_lists_keep_their_floors_and_meet_the_shares_by_traffic():
    constraints = [fl.UtilityFloor(0.8), fl.ExposureShare({"recent": (0.33, 1.0)})]
    ranked = rerank(TABLE, constraints, draw="round")
    assert fl.audit(TABLE, ranked, **NAMES).loss.max() <= 0.2 + 1e-9
    shares = fl.audit(TABLE, ranked, **NAMES, traffic="visits").by_group
    assert shares["share"][shares["group"].index("recent")] >= 0.33 - 1e-9
    assert_same_rankings(rerank(FRAMES["dask"](TABLE), constraints, draw="round"), ranked)


def test_a_partition_may_have_no_traffic():
    table = TABLE.assign(visits=(TABLE["user"] == "u1") * 2.5)
    assert_same_rankings(rerank(FRAMES["dask"](table)), rerank(table))


@pytest.mark.parametrize("scope", ["query", "pooled"])
def test_a_floor_on_each_list_needs_no_groups(scope):
    table = TABLE.drop(columns="era")
    ranked = fl.rerank(table, fl.UtilityFloor(0.9), k=K, query="user", scope=scope)
    assert fl.audit(TABLE, ranked, **NAMES).ndcg == pytest.approx(1)


def test_rows_that_are_no_candidates_may_hold_anything():
    table, expected = padded(TABLE, film=-1), rerank(TABLE, FLOORS)
    for convert in FRAMES.values():  # Their traffic and their viewers are null.
        assert_same_rankings(rerank(convert(table), FLOORS), expected)
    table = table.astype({"visits": object}).fillna({"visits": "n/a", "gender": "F "})
    assert_same_rankings(rerank(table, FLOORS), expected)


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("visits", -1, r"'visits' has negative values: 1 of \d+, first at 5"),
        ("visits", np.nan, r"'visits' has missing values in some rows: 1 of \d+, first at 5"),
        ("visits", np.inf, r"'visits' has NaN or infinite values: 1 of \d+, first at 5"),
        ("visits", 9, "'visits' must be constant within a query, .* where 'user' is '{}'"),
        ("gender", "x", "'gender' must be constant within a query, .* where 'user' is '{}'"),
        ("age", 30, "'age' must be constant within a query, .* where 'user' is '{}'"),
        ("gender", None, r"'gender' has missing labels in some rows: 1 of \d+, first at 5"),
    ],
)
def test_a_bad_row_is_named(kind, column, value, message):
    table = TABLE.astype({"visits": float})
    table.loc[5, column] = value
    with pytest.raises(fl.InputError, match=message.format(TABLE["user"][5])):
        rerank(FRAMES[kind](table), FLOORS)


@pytest.mark.parametrize("kind", ["pandas", "dask"])
def test_a_bad_column_or_scope_is_named(kind):
    for table, options, message in [
        (TABLE.assign(visits=0), {}, "traffic.* 0"),
        (TABLE.astype({"visits": str}), {}, "column 'visits' must hold numbers"),
        (TABLE.drop(columns="visits"), {}, "no column 'visits' for traffic="),
        (TABLE.drop(columns="age"), {}, "no column 'age' for on="),
        (TABLE, {"traffic": VIEWERS["visits"]}, "traffic must be the name of a column"),
        (TABLE, {"scope": "query"}, 'traffic weights totals .* needs scope="pooled"'),
        (TABLE, {"scope": "query", "traffic": None}, 'groups of viewers, .*scope="pooled"'),
    ]:
        with pytest.raises(fl.InputError, match=message):
            rerank(FRAMES[kind](table), FLOORS, **options)


def test_a_viewer_without_a_label_may_be_in_no_group():
    floor = fl.UtilityFloor(1.0, on="gender", missing="ignore")
    table = TABLE.assign(gender=TABLE["gender"].where(TABLE["gender"] == "f"))
    ranked = rerank(table, fl.DemographicParity(), max_loss=0.1, subject_to=floor)
    loss = fl.audit(TABLE, ranked, **NAMES).loss
    assert loss[VIEWERS["gender"] == "f"].max() < 1e-9 < loss.max()


def test_a_table_gives_each_list_its_traffic():
    lists, _ = read_table(TABLE, **NAMES, traffic="visits")
    assert lists.traffic.tolist() == VIEWERS["visits"].tolist()
