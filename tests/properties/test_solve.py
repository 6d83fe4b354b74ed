"""Any call to the exact solvers gives an answer that checks out, or a FairlpError."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

import fairlp as fl
from tests.oracles import rational, reference
from tests.oracles.reference import RATIOS, Case

plain = st.integers(0, 4).map(lambda x: x / 4) | st.floats(0.01, 1)
spread = plain | st.floats(-15, 15).map(lambda power: 10**power)
extreme = plain | st.floats(0, 1e100) | st.sampled_from([5e-324, 1e-300, 1e-30, 1e-10, 1 + 1e-15])
junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=2)
    | st.binary(max_size=2),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text(max_size=1), inner, max_size=2)
    ),
    max_leaves=6,
)
ratios = st.builds(
    lambda kind, ratio, on: kind(ratio, on, "ignore"),
    st.sampled_from(RATIOS),
    st.just(1) | st.floats(0.01, 1),
    st.sampled_from(["a", "b", ("a", "b")]),
)
shares = st.builds(
    lambda floor, room: fl.ExposureShare(
        {0: (floor / 8, min(1, (floor + room) / 8))}, "a", "ignore", absent="ignore"
    ),
    st.integers(0, 8),
    st.integers(0, 8),
)


@st.composite
def cases(draw, scores=plain, constraints=st.lists(ratios | shares, max_size=3), small=False):  # noqa: B008
    n = draw(st.integers(1, 5 if small else 9))
    k = draw(st.integers(1, min(n, 3) if small else n))

    def row(elements, size):
        return draw(st.lists(elements, min_size=size, max_size=size))

    weights = st.lists(plain, min_size=k, max_size=k).filter(any).map(np.array)
    v = draw(weights)
    groups = {"a": row(st.sampled_from([0, 1, 2, 0, 1, None]), n), "b": row(st.integers(0, 1), n)}
    return Case(np.array(row(scores, n)), groups, draw(constraints), v, draw(st.just(v) | weights))


def check(solution):
    """The result is a real policy, and an optimal one is fair."""
    matrix, slots = solution.matrix, solution.problem.lists.slots
    assert matrix.min() >= 0
    assert matrix.sum(1).max() <= 1 + 1e-9
    np.testing.assert_allclose(matrix.sum(0), 1, atol=1e-9)
    assert np.isfinite([solution.utility, solution.gap, solution.violation]).all()
    assert solution.status == "closest" or solution.violation <= 1e-9
    assert len(set(solution.sample())) == slots.k
    assert repr(solution).startswith("Solution")


@given(cases())
def test_solve_is_fair_and_no_worse_than_highs(case):
    solution, best = case.solve(on_infeasible="closest"), reference.best_utility(case)
    check(solution)
    if solution.status == "optimal":
        assert reference.violation(case, solution.exposure) <= 1e-9
        assert best is None or solution.utility == pytest.approx(best, abs=1e-7)
    else:
        assert best is None or solution.violation < 1e-7


@given(cases(spread, st.lists(ratios, min_size=1, max_size=1), small=True))
def test_solve_finds_the_optimum_on_spread_scores(case):
    rational.check_closest(case)


@given(cases(extreme, st.lists(ratios, min_size=1, max_size=1), small=True))
def test_solve_on_extreme_scores(case):
    """Scores hundreds of orders apart may be refused, but no answer may be wrong."""
    try:
        rational.check_closest(case)
    except (fl.SolverError, fl.InputError):
        assert case.scores[case.scores > 0].min() < 1e-24 * max(case.scores.max(), 1.0)
        reject()


@pytest.mark.parametrize("groups", ["aabbab", "abcabc"])
@pytest.mark.parametrize("kind", RATIOS)
def test_each_kernel_finds_the_optimum(kind, groups):
    v, scores = fl.position_weights("logarithmic", 3), np.array([0.9, 0.8, 0.5, 0.5, 0.4, 0.2])
    assert rational.check_closest(Case(scores, {"g": list(groups)}, [kind(on="g")], v, v))


@given(cases(), st.integers(1, 3))
def test_a_batch_agrees_with_solve(case, copies):
    scores = np.array([np.roll(case.scores, shift) for shift in range(copies)])
    groups = {name: np.array(labels, object) for name, labels in case.groups.items()}
    options = {"position_weights": case.v, "exposure_weights": case.w, "on_infeasible": "closest"}
    for row, solution in zip(
        scores, fl.solve_batch(scores, groups, case.constraints, **options), strict=True
    ):
        check(solution)
        alone = fl.solve(row, groups, case.constraints, **options)
        assert solution.utility == pytest.approx(alone.utility, abs=1e-7)


@given(cases(spread, st.lists(ratios, min_size=1, max_size=1), small=True), st.floats(0, 1))
def test_fairest_and_frontier_keep_their_budgets(case, max_loss):
    rational.check_fairest(case, max_loss)
    rational.check_frontier(case)


@given(cases(spread), st.floats(0, 1))
def test_individual_fairness_spends_no_more_than_its_budget(case, max_loss):
    scores, goal = case.scores + 1e-9, fl.IndividualFairness()
    solution = fl.fairest(scores, None, goal, position_weights=case.v, max_loss=max_loss)
    assert solution.utility >= solution.greedy_utility * (1 - max_loss - 1e-8)
    assert solution.distance <= solution.greedy_distance + 1e-9


COMMON = ["scores", "groups", "k", "position_weights", "exposure_weights"]


@pytest.mark.parametrize(
    ("call", "valid", "names"),
    [
        (fl.solve, {}, ["constraints", "method", "solver", "regularization", "on_infeasible"]),
        (fl.solve_batch, {"scores": [[0.9, 0.5]]}, ["constraints", "scope", "on_infeasible"]),
        (fl.fairest, {"max_loss": 0.1}, ["constraint", "max_loss"]),
        (fl.frontier, {"points": 2}, ["constraint"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
@given(data=st.data())
def test_malformed_arguments(call, valid, names, data):
    changes = data.draw(st.dictionaries(st.sampled_from(COMMON + names), junk, max_size=2))
    with suppress(fl.FairlpError):
        result = call(**{"scores": [0.9, 0.5], "groups": ["a", "b"]} | valid | changes)
        check(result if isinstance(result, fl.Solution) else result[0])


@given(
    st.sampled_from([*RATIOS, fl.ExposureShare, fl.LinearConstraint]),
    st.lists(junk, min_size=1, max_size=3),
)
def test_malformed_constraints(kind, arguments):
    with suppress(fl.FairlpError):
        check(fl.solve([0.9, 0.5], ["a", "b"], kind(*arguments)))


@given(junk.filter(lambda size: not isinstance(size, int) or size < 100), junk)
def test_malformed_requests_for_samples_and_weights(size, other):
    with suppress(fl.FairlpError):
        assert set(fl.solve([0.9, 0.5], ["a", "b"]).sample(size, other).ravel()) <= {0, 1}
    with suppress(fl.FairlpError):
        assert fl.position_weights("geometric", size, patience=other)[0] == 1
