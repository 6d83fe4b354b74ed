"""Any pooled batch, `rerank` or `audit` gives an answer that checks out, or a FairlpError."""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fairlp as fl
from fairlp.solvers import pooled
from tests.oracles import memberships, pooled_reference
from tests.oracles.pooled_rational import check_exactly
from tests.oracles.reference import Case
from tests.properties.test_solve import cases, extreme, junk, plain, ratios, shares
from tests.synthetic_table import KINDS, as_pandas, rankings

NAMES = {"query": "user", "item": "film", "group": ["a", "b"]}
fewer = settings(max_examples=settings().max_examples // 2)


@st.composite
def batches(draw, scores=plain):
    """One of `cases`, with a few more lists of the same items under other scores."""
    case = draw(cases(scores))
    n = len(case.scores)
    more = draw(st.lists(st.lists(scores, min_size=n, max_size=n), max_size=3))
    groups = {
        name: np.tile(np.array(x, object), (len(more) + 1, 1)) for name, x in case.groups.items()
    }
    return case._replace(scores=np.array([case.scores, *more]), groups=groups)


def few_rankings(case):
    """The case cut down to what exact fractions can solve quickly."""
    groups = {name: labels[:2, :4] for name, labels in case.groups.items()}
    v, w = (weights[:2] + (not weights[:2].any()) for weights in (case.v, case.w))
    return Case(case.scores[:2, :4], groups, case.constraints[:2], v, w)


@st.composite
def tables(draw):
    pairs = draw(st.lists(st.tuples(st.sampled_from("xyz"), st.integers(0, 5)), unique=True))
    rest = st.tuples(plain, st.sampled_from([0, 1, 2, None]), st.integers(0, 1))
    table = pd.DataFrame(
        [(*pair, *draw(rest)) for pair in pairs], columns=["user", "film", "score", "a", "b"]
    )
    return table.astype({"user": str, "film": int, "score": float, "a": float, "b": int})


@fewer
@given(batches())
def test_pooled_agrees_with_highs(case):
    assert pooled_reference.check_against_highs(case) in (True, False)


@fewer
@given(batches(extreme).map(few_rankings))
def test_pooled_is_never_silently_unfair_on_extreme_scores(case):
    positive = case.scores[case.scores > 0]
    divides = any(getattr(each, "merit", None) == "score" for each in case.constraints)
    # A merit has limits: it is at least 1e-200, and resolved over twelve orders of magnitude.
    beyond = divides and len(positive) and positive.min() < max(1e-12 * positive.max(), 1e-200)
    with suppress(*[fl.FairlpError] * bool(beyond)), pytest.MonkeyPatch.context() as patch:
        if beyond:  # A refusal is allowed here, and need not wait for all the sweeps.
            patch.setattr(pooled, "PooledTask", partial(pooled.PooledTask, max_sweeps=500))
        assert check_exactly(case) in (True, False)


@fewer
@given(st.integers(0, 2**32), st.sampled_from([0, 0.5]))
def test_pooled_memberships_agree_with_the_lp_over_all_rankings(seed, stop):
    rng = np.random.default_rng(seed)
    lists = memberships.random_lists(rng, 2, "fractional", n=4)
    constraints, attention = [memberships.random_constraint(rng)], fl.Cascade(0.9, stop)
    assert memberships.check(lists, constraints, "pooled", [1, 0.9], stop, attention=attention) < 2


@fewer
@given(
    tables(),
    st.lists(ratios | shares, max_size=2),
    st.integers(1, 7),
    st.sampled_from(["query", "pooled"]),
    st.sampled_from(list(KINDS)),
)
def test_rerank_gives_true_rankings_that_audit_accepts(table, constraints, k, scope, kind):
    constraints = pooled_reference.tolerant(constraints)
    options = NAMES | {"k": k, "scope": scope, "rng": 0, "on_infeasible": "closest"}
    ranked = fl.rerank(KINDS[kind](table), constraints, **options)
    assert rankings(ranked) == rankings(fl.rerank(table[::-1], constraints, **options))
    shown, filled = as_pandas(ranked), table.groupby("user").size().clip(upper=k)
    assert shown["rank"].tolist() == [rank for size in filled for rank in range(1, size + 1)]
    assert shown["propensity"].between(0, 1, inclusive="right").all()

    report = fl.audit(table, ranked, **NAMES | {"group": "b"})
    exposure = (1 / np.log2(1 + shown["rank"])).groupby(shown["b"]).sum()
    expected = exposure.reindex(report.by_group["group"], fill_value=0)
    np.testing.assert_allclose(report.by_group["exposure"], expected)
    assert not report.ndcg > 1 + 1e-12
    for name, (low, high) in report.intervals.items():
        assert np.isnan(low) or 0 <= low <= report.ratios[name] <= high <= 1


def small():
    columns = {"user": [1, 1, 2], "film": [1, 2, 1], "score": [0.9, 0.5, 0.1], "group": [*"aba"]}
    return pd.DataFrame(columns), {"query": "user", "item": "film"}


@given(
    st.sampled_from(["user", "film", "score", "group", "rank"]),
    st.tuples(junk, junk, junk),
    st.booleans(),
)
def test_junk_in_a_column(column, values, named):
    table, names = small()
    names["item"] = "film" if named else None
    spoiled = table.assign(rank=[1, 2, 1]).assign(**{column: pd.Series(values, dtype=object)})
    for frame in (spoiled, spoiled.infer_objects()):
        with suppress(fl.FairlpError):
            assert len(fl.rerank(frame.drop(columns="rank"), **names)) == 3
        with suppress(fl.FairlpError):
            report = fl.audit(frame.drop(columns="rank"), frame, **names)
            assert sum(report.by_group["candidates"]) == 3


SHARED = [
    "table",
    "query",
    "item",
    "score",
    "group",
    "k",
    "position_weights",
    "exposure_weights",
]


@given(
    st.sampled_from([*SHARED, "constraints", "scope", "on_infeasible", "tolerance", "rng"]), junk
)
def test_junk_for_rerank(name, value):
    table, names = small()
    with suppress(fl.FairlpError):
        assert 1 <= len(fl.rerank(**{"table": table, "scope": "pooled", **names, name: value})) <= 3


@given(st.sampled_from([*SHARED, "ranked", "rank", "missing", "confidence"]), junk)
def test_junk_for_audit(name, value):
    table, names = small()
    arguments = {"table": table, "ranked": table.assign(rank=[1, 2, 1]), **names, name: value}
    with suppress(fl.FairlpError):
        assert "Audit" in repr(fl.audit(**arguments))
