"""The ledger, the online ranker and the marketplace: a verified answer, or a FairlpError."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fairlp as fl
from fairlp import storage
from fairlp.simulate.marketplace import block_graph, marketplace
from tests.oracles.reference import RATIOS
from tests.properties.scaling import may_give_up
from tests.properties.test_ears import junk, spoiled
from tests.test_storage import FIXTURES, KINDS, requests

POPULATION = {0: 5, 1: 1e6, 2: 0.5}
score = st.floats(0, 1) | st.floats(0, 1e100) | st.sampled_from([0, 0.5, 1])
request = st.lists(st.tuples(score, st.sampled_from([0, 1, 2, None])), min_size=1, max_size=7).map(
    lambda items: (np.array([u for u, _ in items], float), [label for _, label in items])
)
stream = st.lists(request, min_size=1, max_size=8)
constraint = st.one_of(
    *(
        st.builds(kind, st.sampled_from([1, 0.8, 1e-9]), missing=st.just("ignore"))
        for kind in RATIOS
    ),
    st.sampled_from([(0, 0), (0.3, 1), (1, 1)]).map(
        lambda bounds: fl.ExposureShare({1: bounds}, missing="ignore")
    ),
    st.just(fl.ExposureShare(each=(0.2, 0.5), missing="ignore")),
    st.builds(lambda: fl.MultiSession(fl.Ledger(POPULATION), missing="ignore")),
)
discount = st.sampled_from([1, 0.9, 1e-300])


@given(st.lists(constraint, max_size=3), st.integers(1, 8), discount, stream)
def test_a_ranker_ranks_counts_and_restores(constraints, k, discount, stream):
    ranker, utility = fl.OnlineRanker(constraints, k=k, discount=discount, rng=0), 0.0
    with tempfile.TemporaryDirectory() as folder:
        for scores, groups in stream:
            ranker.save(Path(folder, "ranker"))
            restored = fl.OnlineRanker.load(Path(folder, "ranker"))
            ranking = ranker.rank(scores, groups)
            assert restored.rank(scores, groups).tolist() == ranking.tolist()
            assert len(set(ranking) & set(range(len(scores)))) == min(k, len(scores))
            utility += scores[ranking] @ fl.position_weights("logarithmic", len(ranking))
    audit = ranker.audit()
    assert audit.utility == pytest.approx(utility / len(stream))
    assert 0 <= audit.ratio <= 1 or all(isinstance(c, fl.ExposureShare) for c in constraints)
    assert 0 <= audit.violation <= 1
    assert np.isfinite([audit.by_group[name] for name in ("share", "measure")]).all()
    assert ranker.merge(restored, ranker).audit().requests == len(stream) + 1


labels = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 5)
step = st.tuples(
    st.sampled_from(["rank", "peek", "cut", "forget"]), st.lists(labels, min_size=1, max_size=9)
)


@given(st.lists(step, max_size=12), st.sampled_from([[], [fl.AtMost(1)]]), st.booleans())
def test_providers_come_and_go(steps, rules, several):
    ranker = fl.OnlineRanker([fl.ExposureShare(each=(0.1, 1)), *rules], k=3, rng=0)
    totals, whole = {}, 0.0
    for action, found in steps:
        scores = np.arange(len(found)) % 3
        groups = [{label: 0.5} for label in found] if several else np.array(found)
        if action == "forget":
            ranker.forget(found)
            totals = {label: total for label, total in totals.items() if label not in found}
            continue
        ranking = ranker.rank(scores, groups, record=action == "rank")
        assert len(ranking) == min(3, len(set(found) if rules else found))
        if action == "cut":
            ranker.record(ranking := ranking[:1], scores, groups)
        if action != "peek":
            totals = dict.fromkeys(found, 0.0) | totals
            for item, weight in zip(ranking, fl.position_weights("logarithmic", 3), strict=False):
                totals[found[item]] += weight / (1 + several)
                whole += weight
    table = ranker.audit().by_group
    expected = {label: total / whole for label, total in totals.items()}
    assert dict(zip(table["group"], table["share"], strict=True)) == pytest.approx(expected)


@given(constraint, request, st.integers(1, 3))
def test_a_fitted_ranker_ranks(constraint, request, k):
    scores, groups = request
    ranker = fl.OnlineRanker(constraint, k=k)
    with suppress(*[fl.InputError] * bool(scores[scores > 0].min(initial=1) < 1e-200)):
        ranker.fit([scores, scores[::-1]], groups, on_infeasible="closest")
    assert len(set(ranker.rank(scores, groups))) == min(k, len(scores))


@given(stream, st.sampled_from([None, 0, 1]), discount, st.sampled_from(["attainable", "slides"]))
def test_sessions_meet_their_rows_or_say_not(stream, catch_up, discount, rule):
    ledger = fl.Ledger(POPULATION, discount)
    allowing = may_give_up(*(scores for scores, _ in stream))
    for at, (scores, groups) in enumerate(stream):
        constraints = [
            fl.MultiSession(ledger, catch_up, missing="ignore"),
            fl.SourceParity(ledger, at % 3, 0.2, rule),
        ]
        with allowing:
            solution = fl.solve(scores, groups, constraints, k=2, on_infeasible="closest")
            assert solution.status == "closest" or solution.violation <= 1e-9
            # A closest policy sits on an edge, where rounding in the rows moves the utility.
            rounding = (1e-6 if solution.status == "closest" else 1e-9) * scores.max()
            assert solution.utility >= 0.8 * solution.attainable_utility - rounding
            ledger.record(solution)
    assert np.isfinite([*ledger.levels.values(), *ledger.received.values()]).all()


@given(
    spoiled(
        constraints=None,
        k=2,
        position_weights=None,
        attention=None,
        discount=0.9,
        on_infeasible="raise",
        rng=0,
    ),
    spoiled(scores=[0.9, 0.5], groups=["a", "b"], k=None, time=None),
)
def test_junk_for_a_ranker(options, arguments):
    with suppress(fl.InputError):
        assert len(fl.OnlineRanker(**options).rank([0.9, 0.5], ["a", "b"])) in (1, 2)
    ranker = fl.OnlineRanker(k=2)
    try:
        ranker.rank(**arguments)
    except fl.InputError:
        assert (ranker.audit().requests, ranker.audit().by_group["group"]) == (0, [])


@given(
    spoiled(population={"a": 1}, discount=0.9),
    spoiled(ranking=[1], scores=[0.9, 0.5], groups=["a", "b"], time=1, viewer="v", on=None),
    spoiled(catch_up=0, time=1, on=None, missing="raise"),
    spoiled(viewer="v", max_loss=0.1, rule="slides", time=None),
)
def test_junk_for_a_ledger(options, record, session, source):
    with suppress(fl.InputError):
        assert fl.Ledger(**options).levels == {"a": 0}
    ledger = fl.Ledger({"a": 1, "b": 1})
    try:
        ledger.record_ranking(**record)
    except fl.InputError:
        assert ledger.state() == fl.Ledger({"a": 1, "b": 1}).state()
    for kind, arguments in ((fl.MultiSession, session), (fl.SourceParity, source)):
        with suppress(fl.FairlpError):
            assert fl.solve([0.9, 0.5], ["a", "b"], kind(ledger, **arguments), k=1).violation < 1e-9


@settings(max_examples=settings().max_examples * 4)
@given(st.sampled_from(["ledger-v1", "ranker-v1", "ranker-v2"]), st.data())
def test_a_wrong_state_under_a_right_checksum(name, data):
    document, kind = json.loads((FIXTURES / f"{name}.json").read_text()), name[:-3]
    state = parent = document["state"]
    while True:
        key = data.draw(
            st.sampled_from(list(parent if type(parent) is dict else range(len(parent))))
        )
        nested = isinstance(parent[key], dict | list) and parent[key]
        if not nested or data.draw(st.integers(0, 5)) == 5:
            break
        parent = parent[key]
    parent[key] = json.loads(json.dumps(data.draw(junk)), parse_constant=str)
    with tempfile.TemporaryDirectory() as folder, suppress(fl.InputError):
        with patch.object(storage, "VERSION", document["version"]):
            storage.save(Path(folder, "file"), kind, state)
        loaded = KINDS[kind].load(Path(folder, "file"))
        if kind == "ledger":
            assert np.isfinite(list(loaded.levels.values())).all()
        else:
            ranking = loaded.rank(*next(requests(1)))
            assert len(set(ranking)) == len(ranking)
            assert 0 <= loaded.audit().ratio <= 1


@given(
    spoiled(members=12, majority=0.6, within_majority=0.3, between=0.1, rng=0),
    spoiled(group="group", features=None, settings=[(2, 2)], iterations=3, closure=1, similarity=1),
)
def test_junk_for_the_marketplace(graph, options):
    with suppress(fl.InputError):
        assert len(block_graph(**graph)) == graph["members"]
    with suppress(fl.InputError):
        methods = ["primal", "onlineWithDynamic"]
        result = marketplace(block_graph(12, rng=0), methods=methods, seeds=2, rng=0, **options)
        assert all(0 < kept <= 1 + 1e-12 for kept in result.summary()["utility_kept"])
