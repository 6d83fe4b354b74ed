import datetime
import pickle
import tracemalloc
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fairlp as fl
from tests.data import movie_table
from tests.synthetic_table import (
    KINDS,
    NAMES,
    as_pandas,
    assert_same_audit,
    candidates,
    padded,
    rankings,
    tags,
)

SCOPES = ("query", "pooled")
TABLE = candidates()
INDIVIDUAL = {"constraints": fl.IndividualFairness(), "max_loss": 0.05}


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


@pytest.mark.parametrize("stride", [1, 10**6, 2**55])
def test_integer_ids_of_any_size_and_sign_keep_their_order(stride):
    ranked = rerank(TABLE.assign(film=(TABLE["film"] - 100) * stride))
    assert list(ranked.index) == list(rerank(TABLE).index)


def test_ids_that_differ_in_case_or_as_text_are_distinct():
    table = pd.DataFrame({"user": ["a", "A", "07", "7", 1], "film": 7, "score": 0.5, "era": "new"})
    assert list(rerank(table)["rank"]) == [1] * 5


@pytest.mark.parametrize("column", ["user", "film"])
@pytest.mark.parametrize(
    "ids",
    [
        (43690, "43690"),
        (7, "007"),
        (7, "7.0"),
        ("a", "a "),
        ("a", b"a"),
        (datetime.date(2020, 1, 2), "2020-01-02"),
    ],
)
def test_ids_that_differ_only_in_spaces_or_type_are_refused(column, ids):
    table = pd.DataFrame({"user": 1, "film": [1, 2], "score": 0.5, "era": "new"})
    with pytest.raises(fl.InputError, match=f"'{column}' has both") as caught:
        rerank(table.assign(**{column: pd.Series(ids, dtype=object)}))
    assert all(repr(each) in str(caught.value) for each in ids)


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
    # Without ties but at 0, so that each list has one best policy.
    table = TABLE.assign(
        score=TABLE["score"] * np.random.default_rng(0).uniform(0.9, 1, len(TABLE))
    )
    ranked = rerank(table, constraint)
    assert ranked["closest"].any() == isinstance(constraint, fl.DisparateTreatment)
    for user, rows in table.sort_values("film").groupby("user"):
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
    "infinite": (spoiled("score", np.inf), r"'score' has .*first at 3, 7"),
    "negative": (spoiled("score", -1.0), r"'score'.*negative.*first at 3, 7"),
    "text": (
        TABLE.astype({"score": str}),
        r"'score' must hold numbers, but is stored as text.*'0\.",
    ),
    "dates": (TABLE.assign(score=datetime.date(2020, 1, 1)), r"'score' must hold numbers"),
    "no label": (spoiled("era", None), r"'era' has missing labels.*first at 3, 7"),
    "spelling": (spoiled("era", "New"), r"'era': 'New' and 'new'"),
    "one word": (
        TABLE.assign(score=TABLE["score"].astype(str).mask(TABLE.index == 9, "n.a.")),
        r"'score'.*text, such as \['n\.a\.'\].*1 of \d+, first at 9",
    ),
    "lists as ids": (TABLE.assign(user=[["u"]] * len(TABLE)), r"'user' must hold text"),
    "lists as text": (TABLE.assign(era=[*map(str, tags(TABLE))]), r"'era' holds lists that were"),
    "ids as text": (TABLE.assign(era=[str([0] * f) for f in TABLE["film"] % 3]), "holds lists"),
    "one-hot": (TABLE.assign(era=[[s, 1 - s] for s in TABLE["studio"]]), "rows of 0 and 1"),
    "probabilities": (TABLE.assign(era=TABLE["score"]), r"'era' holds fractions"),
    "rounded ids": (TABLE.assign(film=TABLE["film"] + 2.0**60), r"'film' holds ids as float64"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", BAD)
def test_bad_tables_name_the_column_and_rows(case, kind):
    table, message = BAD[case]
    with pytest.raises(fl.InputError, match=message):
        rerank(KINDS[kind](table), fl.DisparateTreatment())


def test_individual_fairness_draws_from_each_query_s_own_policy():
    table = TABLE.assign(score=TABLE["score"].round(1))
    ranked = rerank(table, **INDIVIDUAL)
    assert rankings(ranked) == rankings(rerank(table.sample(frac=1, random_state=1), **INDIVIDUAL))
    for user, rows in table.sort_values("film").groupby("user"):
        solution = fl.fairest(rows["score"], None, fl.IndividualFairness(), k=5, max_loss=0.05)
        shown = ranked[ranked["user"] == user]
        chances = solution.matrix[rows.index.get_indexer(shown.index), shown["rank"] - 1]
        assert chances.min() > 0
        np.testing.assert_allclose(shown["propensity"], chances, atol=1e-12)
    alone = rerank(table[table["user"] == user], **INDIVIDUAL)
    assert rankings(alone) == rankings(shown)
    with pytest.raises(fl.InputError, match=r"column 'score'.*negative values: 1 of .*first at 3"):
        rerank(table.assign(score=np.where(np.arange(len(table)) == 3, -1, 1)), **INDIVIDUAL)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {"group": ["era", "studio"]}, r"on=None picks no column"),
        (TABLE, {"constraints": fl.DemographicParity(on="x")}, r"no column 'x' for on="),
        (TABLE, {"constraints": fl.ExposureShare({"old": (0, 0.2)})}, r"names \['old'\]"),
        (TABLE, {"constraints": fl.Gini(), "max_loss": 0.1}, 'needs scope="pooled"'),
        (TABLE[:3], {"constraints": fl.Gini(), "max_loss": 0.1}, 'needs scope="pooled"'),
        (TABLE[:3], INDIVIDUAL | {"scope": "pooled"}, 'needs scope="query"'),
        (TABLE, {"constraints": fl.Gini(), "scope": "pooled"}, "max_loss"),
        (TABLE, {"draw": "round"}, 'needs scope="pooled"'),
        (TABLE, {"threads": 0}, "threads must be"),
        (TABLE.assign(score=2.0), {"attention": fl.Cascade(0.9, 1)}, "must lie in"),
        (TABLE, {"constraints": fl.LinearConstraint([1.0], 0)}, "Use solve_batch"),
        (TABLE, {"query": [["user"]]}, "query must be the name of a column"),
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


def test_arrow_views_and_wide_scores_are_read():
    expected = rankings(rerank(TABLE))
    unused = {"tags": tags(TABLE), "poster": b"\xff", "about": [{"title": "x"}] * len(TABLE)}
    table = pl.from_pandas(TABLE.assign(**unused))
    views = pa.table(table.with_columns(pl.col("era").cast(pl.Categorical)))
    assert views.schema.field("user").type == pa.string_view()
    assert rankings(rerank(views)) == expected
    assert rerank(views)["tags"].to_pylist() == rerank(table)["tags"].to_list()
    users = pd.arrays.ArrowExtensionArray(views["user"])
    assert rankings(rerank(TABLE.assign(user=users))) == expected
    narrow, wide = (
        table.with_columns(pl.col("film").cast(t).alias("score")) for t in (int, pl.Int128)
    )
    assert rerank(wide)["film"].equals(rerank(narrow)["film"])


@pytest.mark.parametrize("kind", KINDS)
def test_output_columns_are_replaced_and_no_others(kind):
    table = KINDS[kind](TABLE.assign(rank=0.5, propensity=-1, closest="mine"))
    ranked = as_pandas(rerank(table, on_infeasible="raise"))
    assert rankings(ranked) == rankings(rerank(TABLE))
    assert set(ranked["closest"]) == {"mine"}


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("kind", KINDS)
def test_blocked_rows_are_never_shown_and_need_no_label(kind, scope):
    gone = (TABLE.index % 3 == 0) | (TABLE["user"] == "u1")
    table = TABLE.assign(score=TABLE["score"].mask(gone, -np.inf), era=TABLE["era"].mask(gone))
    options = {"constraints": fl.DisparateTreatment(), "scope": scope}
    assert rankings(rerank(KINDS[kind](table), **options)) == rankings(
        rerank(TABLE[~gone], **options)
    )
    assert not len(rerank(KINDS[kind](TABLE.assign(score=-np.inf)), **options))


def test_a_share_may_name_a_label_that_only_blocked_rows_have_or_that_may_be_absent():
    table = TABLE.assign(score=TABLE["score"].mask(TABLE["era"] == "classic", -np.inf))
    for share in ({"classic": (0, 0.2)}, {"old": (0, 0.2)}):
        absent = "ignore" if "old" in share else "raise"
        ranked = rerank(table, fl.ExposureShare(share, absent=absent))
        assert not ranked["closest"].any()


def test_a_query_of_several_columns():
    number = TABLE["user"].str[1:].astype(int)
    table = TABLE.assign(user=number, week=(number // 7).astype(str), day=number % 7)
    ranked = rerank(table, [], query=["week", "day"])
    assert (
        ranked.groupby("user")["score"]
        .agg(list)
        .equals(table.groupby("user")["score"].agg(lambda scores: sorted(scores)[::-1][:5]))
    )
    with pytest.raises(fl.InfeasibleError, match=r"\('week', 'day'\) is \('0', \d\)"):
        rerank(table, fl.DisparateTreatment(), query=["week", "day"], on_infeasible="raise")


@pytest.mark.parametrize("scope", SCOPES)
def test_memory_follows_the_rows_not_the_longest_query(scope):
    rng, users = np.random.default_rng(0), np.minimum(np.arange(12_000) // 4, 2000)
    table = pd.DataFrame(
        {"user": users, "score": rng.random(len(users)), "era": rng.integers(2, size=len(users))}
    )
    rerank(table[:100], item=None, k=None, scope=scope)
    tracemalloc.start()
    ranked = rerank(table, item=None, k=None, scope=scope)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sorted(ranked.index) == list(table.index)
    assert peak < 1000 * len(table)  # a row of 4,000 slots for each query would take 2,700 a row


def test_an_error_about_one_list_names_its_query():
    sizes = {"small": 3, "large": 300}
    table = pd.concat(
        pd.DataFrame({"user": u, "film": range(n), "score": 0.5}) for u, n in sizes.items()
    )
    with pytest.raises(fl.InputError, match=r"In the query where 'user' is 'large'.*256"):
        rerank(table, group="film")
    assert len(rerank(table[:200], group="film")) == 8
    assert len(rerank(table.assign(user=table["film"] // 3, film=range(303)), group="film")) == 302


GRID = candidates(400, longest=12).sort_values(["user", "film"])
GRID = GRID[GRID.groupby("user")["film"].transform("size") >= 8].groupby("user").head(8)
GRID["score"] = np.random.default_rng(0).uniform(0.1, 1, len(GRID)) * (1 - GRID["film"] / 300)
GRID["artist"] = GRID["film"] // 10


class ClickFloor(fl.GroupConstraint):
    gain, merit = "score", "fixed"

    def goal(self, measures):
        return fl.Goal(self, measures, lower=0.03)


@pytest.mark.parametrize(
    ("constraint", "options"),
    [
        (ClickFloor(), {"scope": "pooled"}),
        (ClickFloor(), {}),
        (fl.DemographicParity(), {"attention": fl.Cascade(0.8, 0.5)}),
        (fl.DemographicParity(), {"attention": fl.Cascade(0.8, 0.5), "scope": "pooled"}),
        (fl.DemographicParity(), {"max_loss": 0.02}),
        (fl.DemographicParity(), {"max_loss": 0.002, "scope": "pooled"}),
        (fl.Gini(), {"max_loss": 0.02, "scope": "pooled", "subject_to": [fl.AtMost(1)]}),
        (fl.NashWelfare(), {"max_loss": 0.02, "scope": "pooled"}),
        ([fl.DemographicParity(), fl.AtMost(1, on="artist"), fl.Pin(0, slot=2, on="studio")], {}),
        ([fl.ExposureShare(each=(0.015, 1)), fl.AtMost(1)], {"scope": "pooled"}),
    ],
)
def test_propensities_are_those_of_the_batch(constraint, options):
    groups = {name: GRID[name].to_numpy().reshape(-1, 8) for name in ("artist", "studio")}
    if not isinstance(constraint, list) or "scope" in options:
        groups = groups["artist"]
    else:
        constraint = [fl.DemographicParity(on="artist"), *constraint[1:]]
    solve = (
        fl.fairest if "max_loss" in options else partial(fl.solve_batch, on_infeasible="closest")
    )
    batch = solve(GRID["score"].to_numpy().reshape(-1, 8), groups, constraint, k=3, **options)
    ranked = rerank(GRID, constraint, k=3, group="artist", **options)
    lists, items = np.divmod(GRID.index.get_indexer(ranked.index), 8)
    matrices = np.array([solution.matrix for solution in batch])
    np.testing.assert_allclose(ranked["propensity"], matrices[lists, items, ranked["rank"] - 1])
    assert list(ranked["closest"]) == list(batch.closest[lists])


@pytest.mark.parametrize("scope", SCOPES)
def test_every_list_obeys_the_rules_and_one_that_cannot_is_named(scope):
    rules = [fl.AtMost(2), fl.Pin("classic", slot=1)]
    ranked = rerank(TABLE, [fl.DemographicParity(0.5, on="studio"), *rules], scope=scope)
    lacking = sorted(set(TABLE["user"]) - set(TABLE[TABLE["era"] == "classic"]["user"]))
    assert fl.audit(TABLE, ranked, rules=rules, **NAMES).by_rule["broken"] == [0, len(lacking)]
    assert ranked[ranked["user"].isin(lacking)]["closest"].all()
    with pytest.raises(fl.InfeasibleError, match=f"'user' is '{lacking[0]}'.*Pin"):
        rerank(TABLE, rules, scope=scope, on_infeasible="raise")
    alone = fl.rerank(TABLE, fl.AtMost(1, on="era"), query="user", scope=scope)
    assert len(alone) == TABLE.groupby("user")["era"].nunique().sum()


def test_rounded_lists_meet_their_floors_as_delivered():
    options = {"k": 3, "group": "artist", "scope": "pooled", "on_infeasible": "raise"}
    floors = fl.ExposureShare(each=(0.015, 1))
    ranked = rerank(GRID, floors, draw="round", **options)
    assert set(ranked["propensity"]) == {1}
    assert (
        min(fl.audit(GRID, ranked, **NAMES | {"group": "artist"}).by_group["share"]) >= 0.015 - 1e-9
    )
    one = pd.DataFrame({"user": 1, "film": [1, 2], "score": [0.9, 0.5], "artist": [*"ab"]})
    with pytest.raises(fl.InfeasibleError, match="found no whole lists") as caught:
        rerank(one, floors, draw="round", **options | {"k": 1})
    assert list(caught.value.closest["closest"]) == [True]


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("kind", KINDS)
def test_list_columns_are_memberships(kind, scope):
    table = TABLE.assign(era=tags(TABLE))
    ranked = rerank(KINDS[kind](table), scope=scope)
    assert rankings(ranked) == rankings(
        rerank(table.assign(era=table["era"].map(set)), scope=scope)
    )
    single = KINDS[kind](TABLE.assign(era=[[era] for era in TABLE["era"]]))
    assert rankings(rerank(single, scope=scope)) == rankings(rerank(TABLE, scope=scope))
    if scope == "query":
        rows = table[table["user"] == "u0"].sort_values("film")
        matrix = fl.solve(rows["score"], list(rows["era"]), k=5, on_infeasible="closest").matrix
        shown = as_pandas(ranked).query("user == 'u0'")
        chances = matrix[np.searchsorted(rows["film"], shown["film"]), shown["rank"] - 1]
        np.testing.assert_allclose(shown["propensity"], chances, atol=1e-9)


def test_a_pooled_search_that_runs_away_names_its_query(monkeypatch):
    user, film = np.divmod(np.arange(40), 4)
    table = pd.DataFrame({"user": user + 100, "group": film // 2, "score": 1 / (1 + film)})
    options = {"k": 2, "query": "user", "scope": "pooled"}
    monkeypatch.setattr("fairlp.solvers.column_generation.sweep.rank", lambda *arguments: 7)
    with pytest.raises(fl.SolverError, match="In the query where 'user' is 107: the search"):
        fl.rerank(table, [fl.DemographicParity(), fl.AtMost(1)], **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("dtype", "film"),
    [(int, -1), (int, 0), ("Int64", None), (float, None), ("string", None), ("string", "")],
)
def test_padding_rows_change_no_ranking_and_no_audit(kind, dtype, film):
    table = TABLE.astype({"film": dtype})
    longer = KINDS[kind](padded(table, film))
    ranked = rerank(longer)
    assert rankings(ranked) == rankings(rerank(table))
    assert_same_audit(fl.audit(longer, ranked, **NAMES), fl.audit(table, ranked, **NAMES))


def test_padding_does_not_hide_a_candidate_that_is_there_twice_or_has_no_item():
    table = padded(TABLE.astype({"film": "Int64"}), None)
    with pytest.raises(fl.InputError, match=rf"twice.*2 of [\d,]+, first at 5, {len(table)}\."):
        rerank(pd.concat([table, table[5:6]]))
    with pytest.raises(fl.InputError, match=r"'film' has missing.* 1 of [\d,]+, first at 5$"):
        rerank(table.assign(film=table["film"].mask(table.index == 5)))
