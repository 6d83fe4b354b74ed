import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fairlp as fl
from tests.data import movie_table
from tests.synthetic_table import KINDS, NAMES, as_pandas, candidates, rankings

SCOPES = ("query", "pooled")
TABLE = candidates()


def rerank(table, constraints=None, **options):
    defaults = NAMES | {"k": 5, "rng": 0, "on_infeasible": "closest"}
    return fl.rerank(table, constraints, **defaults | options)


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("kind", KINDS)
def test_any_kind_of_frame_in_any_order_gets_the_same_draws(kind, scope):
    table = KINDS[kind](TABLE.sample(frac=1, random_state=1))
    ranked = rerank(table, scope=scope)
    assert type(ranked) is type(table)
    assert list(as_pandas(ranked)) == [*TABLE, "rank", "propensity", "closest"]
    assert rankings(ranked) == rankings(rerank(TABLE, scope=scope))
    assert rankings(ranked) != rankings(rerank(TABLE, scope=scope, rng=1))


@pytest.mark.parametrize("kind", KINDS)
def test_categories_and_other_types_of_id_get_the_same_draws(kind):
    backwards = {
        name: pd.CategoricalDtype(sorted(set(TABLE[name]))[::-1]) for name in ("user", "era")
    }
    for types in (backwards, {"film": float}, {"film": "Int16", "user": object}):
        assert rankings(rerank(KINDS[kind](TABLE.astype(types)))) == rankings(rerank(TABLE))
    days = TABLE["user"].str[1:].astype(int)
    for users in (days.astype(float), pd.Timestamp("2020-01-01") + days * pd.Timedelta(days=1)):
        table = TABLE.assign(user=users)
        assert rankings(rerank(KINDS[kind](table))) == rankings(rerank(table))
    assert rankings(rerank(TABLE.assign(user=days * 1.0))) == rankings(
        rerank(TABLE.assign(user=days))
    )


def test_ids_may_differ_only_in_case_or_type():
    table = pd.DataFrame({"user": ["a", "A", 1, "1"], "film": 7, "score": 0.5, "era": "new"})
    assert list(rerank(table)["rank"]) == [1, 1, 1, 1]


def test_decimal_scores_are_numbers():
    columns = {"score": [Decimal("0.25"), Decimal("0.75")], "group": ["a", "a"]}
    for table in (pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns)):
        assert list(as_pandas(fl.rerank(table))["score"]) == columns["score"][::-1]


@pytest.mark.parametrize(
    "constraints",
    [
        fl.DisparateTreatment(missing="ignore", on="era"),
        fl.DisparateImpact(0.8, missing="ignore", on=("era", "studio")),
        [
            fl.ExposureShare({0: (0.3, 0.6)}, on="studio"),
            fl.DemographicParity(0.7, "era", "ignore"),
        ],
    ],
    ids=["treatment", "intersection", "two"],
)
def test_a_query_is_ranked_the_same_whichever_others_are_solved_with_it(constraints):
    table = TABLE.assign(era=TABLE["era"].mask(TABLE["film"] < 8))
    # Every partition is told of all the labels; here one more query brings them.
    labels = TABLE.drop_duplicates(["era", "studio"]).assign(user="all", score=1.0)
    options = {"constraints": constraints, "group": ["era", "studio"]}
    whole = rankings(rerank(pd.concat([table, labels]), **options))
    alone = [rerank(pd.concat([rows, labels]), **options) for _, rows in table.groupby("user")]
    assert set(rankings(pd.concat(alone))) == set(whole)


@pytest.mark.parametrize("constraint", [fl.DemographicParity(), fl.DisparateTreatment(0.9)])
def test_propensities_and_marks_are_those_of_solve(constraint):
    ranked = rerank(TABLE, constraint)
    assert ranked["closest"].any() == isinstance(constraint, fl.DisparateTreatment)
    for user, rows in TABLE.sort_values("film").groupby("user"):
        solution = fl.solve(rows["score"], rows["era"], constraint, k=5, on_infeasible="closest")
        shown = ranked[ranked["user"] == user]
        assert list(shown["rank"]) == list(range(1, min(5, len(rows)) + 1))
        chances = solution.matrix[rows.index.get_indexer(shown.index), shown["rank"] - 1]
        np.testing.assert_allclose(shown["propensity"], chances, atol=1e-9)
        assert set(shown["closest"]) == {solution.status == "closest"}


@pytest.mark.parametrize("exposure_weights", [None, [0.2, 1.0, 0.5]])
def test_pooled_lists_of_different_lengths_are_fair_in_expectation(exposure_weights):
    table = pd.concat([TABLE.assign(user=TABLE["user"] + f"-{copy}") for copy in range(100)])
    weights = {"k": 3, "position_weights": [0.5, 1.0, 0.3], "exposure_weights": exposure_weights}
    ranked = rerank(table, scope="pooled", **weights)
    assert not ranked["closest"].any()
    assert (
        ranked.groupby("user")["rank"].max() == table.groupby("user").size().clip(upper=3)
    ).all()
    assert fl.audit(table, ranked, **NAMES, **weights).ratios["demographic_parity"] > 0.97


@pytest.mark.parametrize("constraint", ["DemographicParity", "DisparateTreatment"])
def test_sampled_pooled_movie_rankings_pass_their_audit(constraint):
    ranked = rerank(movie_table(), getattr(fl, constraint)(), k=10, scope="pooled")
    name = {"DemographicParity": "demographic_parity"}.get(constraint, "disparate_treatment")
    assert fl.audit(movie_table(), ranked, **NAMES).ratios[name] >= 0.98


def test_any_index_is_kept_and_the_table_is_untouched():
    for index in (np.arange(len(TABLE)) % 3, pd.MultiIndex.from_frame(TABLE[["user", "film"]])):
        table = TABLE.set_axis(index).assign(row=np.arange(len(TABLE)))
        before = table.copy()
        ranked = rerank(table)
        pd.testing.assert_frame_equal(ranked[list(table)], table.iloc[ranked["row"]])
        pd.testing.assert_frame_equal(table, before)
        assert rankings(ranked) == rankings(rerank(TABLE))


def test_one_list_needs_no_query_or_item_and_columns_may_be_numbered():
    table = pd.DataFrame([[0.2, "a"], [0.9, "a"], [0.5, "a"]])
    ranked = fl.rerank(table, score=0, group=1)
    assert list(ranked) == [0, 1, "rank", "propensity"]
    assert list(ranked.index) == [1, 2, 0]


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_table_gives_an_empty_result(kind, scope):
    ranked = as_pandas(rerank(KINDS[kind](TABLE[:0]), scope=scope, on_infeasible="raise"))
    assert (list(ranked), len(ranked)) == ([*TABLE, "rank", "propensity"], 0)


def test_infeasible_queries_are_counted_and_named():
    table = pd.DataFrame(
        {"user": [*"xxyy"], "film": [1, 2, 1, 2], "score": [0.9, 0.6, 0.9, 0.01], "era": [*"abab"]}
    )
    with pytest.raises(fl.InfeasibleError, match=r"1 of 2, first where 'user' is 'y'") as caught:
        rerank(table, fl.DisparateTreatment(), on_infeasible="raise")
    closest = pickle.loads(pickle.dumps(caught.value)).closest
    assert list(closest["closest"]) == [False, False, True, True]
    with pytest.raises(fl.InfeasibleError, match="Pooled over all lists"):
        rerank(table, fl.DisparateTreatment(), on_infeasible="raise", scope="pooled")


def spoiled(column, value):
    return TABLE.assign(**{column: TABLE[column].mask(TABLE.index.isin([3, 7]), value)})


BAD = {
    "no column": (TABLE.drop(columns="era"), r"no column 'era' for group=.*\['user', 'film'"),
    "twice": (
        TABLE.iloc[[0, 1, 2, 1]],
        r"'film' has an item twice.*'user' is.*2 of 4, first at 1, 3",
    ),
    "no query": (spoiled("user", None), r"'user' has missing.*first at 3, 7"),
    "blank query": (spoiled("user", " "), r"'user' has missing.*first at 3, 7"),
    "no item": (spoiled("film", None), r"'film' has missing.*first at 3, 7"),
    "no score": (spoiled("score", None), r"'score' has missing.*first at 3, 7"),
    "infinite": (spoiled("score", np.inf), r"'score' has NaN or infinite.*first at 3, 7"),
    "negative": (spoiled("score", -1.0), r"'score'.*negative.*first at 3, 7"),
    "text": (
        TABLE.astype({"score": str}),
        r"'score' must hold numbers, but is stored as text.*'0\.",
    ),
    "dates": (TABLE.assign(score=datetime.date(2020, 1, 1)), r"'score' must hold numbers"),
    "no label": (spoiled("era", None), r"'era' has missing labels.*first at 3, 7"),
    "spelling": (spoiled("era", "New"), r"'era': 'New' and 'new'"),
    "lists": (TABLE.assign(era=[["new"]] * len(TABLE)), r"'era' must hold text"),
    "clash": (TABLE.assign(rank=1), r"already has a column 'rank'"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", BAD)
def test_bad_tables_name_the_column_and_rows(case, kind):
    table, message = BAD[case]
    with pytest.raises(fl.InputError, match=message):
        rerank(KINDS[kind](table), fl.DisparateTreatment())


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {"group": ["era", "studio"]}, r"on=None picks no column"),
        (
            TABLE,
            {"constraints": fl.DemographicParity(on="studio")},
            r"no column of group=\['era'\]",
        ),
        (TABLE, {"constraints": fl.LinearConstraint([1.0], 0)}, "Use solve_batch"),
        (TABLE, {"query": ["user"]}, "query must be the name of a column"),
        (TABLE, {"group": []}, "group must be the name of a column"),
        (TABLE, {"query": None}, "without query=, the table is one list"),
        (TABLE, {"k": 0}, "k must be"),
        (TABLE.to_dict(), {}, "must be a pandas, Polars or PyArrow table"),
        (pl.from_pandas(TABLE).lazy(), {}, "not LazyFrame.*collect"),
        (TABLE[["user", "film", "score", "era", "era"]], {}, "two columns of one name"),
    ],
)
def test_bad_arguments(table, options, message):
    with pytest.raises(fl.InputError, match=message):
        rerank(table, **options)


@pytest.mark.parametrize("kind", [pl.Datetime("ns"), pl.Duration("ns"), pl.Int128])
def test_fine_and_wide_ids_stay_apart(kind):
    queries = pl.Series([1, 1, 2, 2, 1000, 1000]).cast(kind)
    table = pl.DataFrame({"user": queries, "score": [0.9, 0.5] * 3, "group": ["a", "b"] * 3})
    assert fl.rerank(table, k=1, query="user")["user"].sort().equals(queries[::2])


def test_arrow_views_of_text_are_text():
    table = KINDS["pyarrow"](TABLE.assign(title="untitled"))
    views = [
        pa.field(f.name, pa.string_view()) if "string" in str(f.type) else f for f in table.schema
    ]
    assert rankings(rerank(table.cast(pa.schema(views)))) == rankings(rerank(TABLE))
