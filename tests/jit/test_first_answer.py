"""Answers are the same before the kernels compile, and `warmup` leaves nothing to compile."""

import ast
import inspect
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fairlp as fl
from fairlp._jit import interpreter  # noqa: F401  # for the programs that `run` starts
from fairlp._jit.callgraph import ROLES, full_name


def results(seed):
    """Small work of every kind, by name. Even seeds have ties."""
    rng = np.random.default_rng(seed)
    u = rng.random((6, 40)).round(2 if seed % 2 == 0 else 17)
    groups = {"era": rng.integers(0, 3, u.shape), "tag": rng.integers(0, 5, u.shape)}
    one = {name: labels[0] for name, labels in groups.items()}
    era, tags = one["era"], [set(rng.integers(0, 4, 2).tolist()) for _ in u[0]]
    options = {"k": 10, "on_infeasible": "closest"}
    parity, floors = fl.DemographicParity(on="era"), fl.ExposureShare(each=(0.15, 1), on="tag")
    caps = [fl.AtMost(4, on="era"), fl.AtMost(2, on="tag")]
    for kind in (fl.DemographicParity, fl.DisparateTreatment, fl.DisparateImpact):
        yield kind.__name__, fl.solve(u[0], era, kind(), **options)
    yield "two groups", fl.solve(u[0], era % 2, fl.DemographicParity(0.9), **options)
    yield "weights", fl.solve(u[0], era, exposure_weights="reciprocal", **options)
    yield "cascade", fl.solve(u[0], era, attention=fl.Cascade(0.9, 0.5), **options)
    yield "memberships", fl.solve(u[0], tags, **options)
    yield "dual", fl.solve(u[0], era, method="dual", k=4)
    yield "caps", fl.solve(u[0], one, [fl.DemographicParity(0.8, on="era"), *caps], **options)
    yield "pin", fl.solve(u[0], one, [parity, fl.Pin(1, slot=3, on="era")], **options)
    yield "spacing", fl.solve(u[0], one, fl.AtMost(1, within=6, relax=True, on="tag"), **options)
    ledger = fl.Ledger({"a": 1})
    for viewer, received in enumerate([1.0, 0.1]):
        ledger.record_ranking([0], [received], ["a"], viewer=viewer)
    yield "levelled", fl.solve(u[0], one, [parity, fl.SourceParity(ledger, 0, 0.1)], **options)
    sessions = fl.MultiSession(fl.Ledger({0: 30, 1: 20, 2: 10}))
    yield "sessions", fl.solve(u[0], era, sessions, **options)
    yield "fairest", fl.fairest(u[0], era, k=10, max_loss=0.001)
    yield "individual", fl.fairest(u[0], None, fl.IndividualFairness(), k=10, max_loss=0.02)
    yield "individuals", fl.fairest(u[:3], None, fl.IndividualFairness(), k=4, max_loss=0)
    for scope, size in {"query": 2, "pooled": 6}.items():
        some = {name: labels[:size] for name, labels in groups.items()}
        yield scope, fl.solve_batch(u[:size], some, [parity, floors], scope=scope, **options)
    floor, weighted = fl.UtilityFloor(0.995), {"k": 3, "scope": "pooled", "traffic": u[:3, 0]}
    for goal in (fl.DemographicParity(), fl.NashWelfare()):
        batch = u[:3, :8], groups["era"][:3, :8], goal
        yield f"floor {goal}", fl.fairest(*batch, max_loss=0.004, subject_to=floor, **weighted)
    for goal in (fl.Gini(), fl.NashWelfare()):
        yield (
            repr(goal),
            fl.fairest(u[:3], groups["tag"][:3], goal, k=3, max_loss=0.01, scope="pooled"),
        )
    for method in ("shuffle", "optimal"):
        yield method, fl.ears(u / 3, method=method)
        yield f"long {method}", fl.ears(u.ravel() / 3, method=method)


def answers(seed):
    found = {
        name: [result.utility, result.gap, result.exposure, result.sample(3, 0), result.sequence(5)]
        for name, result in results(seed)
    }
    rng = np.random.default_rng(seed)
    u, groups = rng.random((20, 30)), rng.integers(0, 4, (20, 30))
    shares = fl.ExposureShare(each=(0.24, 1))
    found["round"] = [
        fl.solve_batch(u[:8], groups[:8], shares, k=3, scope="pooled").round(
            on_infeasible="closest"
        )
    ]
    for constraints in ([fl.DisparateImpact()], [shares, fl.AtMost(2), fl.UtilityFloor(0.98)]):
        ranker = fl.OnlineRanker(constraints, k=5, rng=0)
        found[repr(constraints)] = [*map(ranker.rank, u, groups), ranker.audit().utility]
    found["bandit"] = [fl.ThompsonBandit(5, 2, rng=0).sample(u[:3, :2])]
    return found


def run(program, **variables):
    program = f"import pickle, sys\nfrom tests.jit.test_first_answer import *\n{program}"
    program += "\npickle.dump(found, sys.stdout.buffer)"
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", program]
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | variables, "timeout": 300}
    return pickle.loads(subprocess.check_output(command, **options))


@pytest.mark.parametrize("seed", range(int(os.getenv("SEEDS", 2))))
def test_uncompiled_answers_have_the_same_bits(seed, tmp_path):
    program = f"interpreter.SECONDS = 1e9; found = answers({seed}), 'numba' in sys.modules"
    uncompiled, used_numba = run(program, NUMBA_CACHE_DIR=str(tmp_path))
    compiled = answers(seed)
    differ = [
        name for name in compiled if not all(map(np.array_equal, compiled[name], uncompiled[name]))
    ]
    assert (differ, used_numba) == ([], False)


def power_differs(node, names):
    """Whether `node` is a power that Python leaves to C's `pow`, and the compiler may not.

    The compiler turns whole exponents into products, halves into roots, and a constant base into
    an exponential. A power of two constants is worked out by Python either way.
    """
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
        base, exponent = node.left, node.right
    elif isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Pow):
        base, exponent = node.target, node.value
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("pow", "power")):
        base, exponent = node.args
    else:
        return False
    try:
        exponent = names.get(ast.unparse(exponent)) or ast.literal_eval(exponent)
    except ValueError:
        return True
    return not isinstance(base, ast.Constant) and exponent % 0.5 == 0


def test_no_kernel_takes_a_power_whose_last_bit_depends_on_the_compiler():
    powers = [
        f"{full_name(each)}: {ast.unparse(node)}"
        for each in ROLES
        for node in ast.walk(ast.parse(inspect.getsource(each)))
        if power_differs(node, inspect.unwrap(each).__globals__)
    ]
    assert ROLES
    assert powers == [], "write these with `square`, `math.sqrt` or `math.exp`"


def signatures():
    """How many forms of each kernel, and of each part compiled apart, this process holds."""
    from fairlp._jit.tuned import DISPATCHERS

    return {
        full_name(each): len(DISPATCHERS[each].overloads) if each in DISPATCHERS else 0
        for each, role in ROLES.items()
        if role in ("kernel", "apart")
    }


def test_warmup_compiles_each_kernel_once_and_for_all():
    warm, used = run("fl.warmup(); warm = signatures(); answers(0); found = warm, signatures()")
    assert len(warm) > 20
    assert {name: count for name, count in warm.items() if count != 1} == {}
    assert used == warm


def test_a_call_compiles_no_method_that_it_does_not_reach():
    program = """
interpreter.always_compile()
scores, artists = np.random.default_rng(0).random((4, 30)), np.arange(30) % 10
fl.solve_batch(scores, artists, fl.AtMost(1), k=5).sample()
fl.fairest(scores, artists, fl.Gini(), k=5, max_loss=0.02, subject_to=fl.AtMost(1), scope="pooled")
found = signatures()
"""
    counts = run(program)
    unreached = """
        solvers.simplex.solve ranking.ranker.assign ranking.ranker.cascade
        ranking.rules.queues.merge_queues ranking.rules.search.search
        ranking.rules.spacing.space_out ranking.rules.rulebook._weaken
    """
    assert counts["fairlp.ranking.best.best_feasible_ranking"] == 1
    assert [name for name in unreached.split() if counts[f"fairlp.{name}"]] == []


def test_no_field_of_a_record_is_hidden_by_an_attribute_of_numpy():
    # Uncompiled, a field called `size` would read as NumPy's own, which is 1.
    modules = [module for name, module in sys.modules.items() if name.startswith("fairlp.")]
    values = [value for module in modules for value in vars(module).values()]
    fields = {name for each in values if isinstance(each, np.dtype) for name in each.names or ()}
    assert "population" in fields
    assert fields & set(dir(np.record)) == set()
