"""A ranker is changed wholly or not at all: by an assignment, and under Ctrl-C."""

import copy
import gc
import itertools
import linecache
import signal
import sys
from functools import partial

import numpy as np
import pytest

import fairlp as fl
from tests.streams import loaded, saved, serve, stream


@pytest.mark.parametrize(
    "name", ["constraints", "k", "position_weights", "attention", "discount", "on_infeasible"]
)
def test_a_setting_cannot_be_assigned(name):
    ranker = fl.OnlineRanker(k=2)
    for each in (ranker, copy.copy(ranker), loaded(saved(ranker))):
        with pytest.raises(AttributeError, match=f"{name} cannot be changed"):
            setattr(each, name, getattr(each, name))


def test_nor_can_the_weights_be_written_or_a_dual_ranker_s_constraints_assigned():
    ranker = fl.OnlineRanker(position_weights=(weights := np.array([1, 0.5])))
    weights[0] = 0.1
    assert ranker.rank([1, 2], [0, 0]).tolist() == [1, 0]
    for each in (ranker, copy.copy(ranker)):
        with pytest.raises(ValueError, match="read-only"):
            each.position_weights[0] = 0.1
    with pytest.raises(AttributeError, match="constraints cannot be changed"):
        fl.DualRanker().constraints = ()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
def test_a_signal_comes_out_as_its_own_exception_and_loses_no_exposure():
    ranker, rng = (
        fl.OnlineRanker([fl.DemographicParity(), fl.AtMost(2)], k=5),
        np.random.default_rng(0),
    )
    for at in range(2000):  # enough for every kernel to be compiled before the first signal
        ranker.rank(rng.random(30), rng.integers(0, 30 + at // 10, 30))
    gc.disable()  # Python ignores an exception in a finaliser
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)

    def serve_until(delay, labels):
        signal.setitimer(signal.ITIMER_REAL, delay)
        for _ in range(10_000):
            ranker.rank(rng.random(30), rng.integers(0, labels, 30))

    try:
        for at, delay in enumerate(rng.uniform(1e-5, 5e-4, 150)):
            with pytest.raises(KeyboardInterrupt):
                serve_until(delay, 230 + at)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        gc.enable()
    assert sum(ranker.audit().by_group["share"]) == pytest.approx(1)


def interrupted(call, after):
    """Whether `call` was stopped, at that many lines into the package for serving."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith("fairlp.online"):
            return None
        # Python takes no signal between the end of a `with` block and the release of its lock.
        if event == "line" and "_lock" not in source(frame) and next(lines) == after:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


def source(frame):
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno)


def busy(seed=0):
    """One request short of judging its first ones, of which one is absurd."""
    ledger = fl.Ledger(dict.fromkeys(range(6), 1))
    goals = [fl.ExposureShare(each=(0.1, 1)), fl.MultiSession(ledger), fl.Pin(5, slot=1)]
    ranker = fl.OnlineRanker(goals, k=5, discount=0.9, on_infeasible="closest", rng=0)
    scores, groups = stream(14, seed, n=8)
    scores[2, 0] = 1e9
    serve(ranker, scores, groups + seed)
    return ranker


REQUEST = np.linspace(1, 0.1, 8), np.arange(8) % 5


def future(ranker):
    """All that can be seen of a ranker, now and after another request."""
    figures = []
    for _ in range(2):
        audit = ranker.audit(discounted=True)
        figures += [audit.requests, audit.clipped, *audit.by_rule["broken"]]
        figures += [*audit.by_group["group"], *audit.by_group["measure"]]
        figures += [*ranker.constraints[1].ledger.levels.values()]
        figures += ranker.rank(np.linspace(0.1, 1, 8), np.arange(8) % 6).tolist()
    return pytest.approx(figures)


@pytest.mark.parametrize(
    ("call", "step"),
    [
        (lambda ranker, _: ranker.rank(*REQUEST), 7),
        (lambda ranker, _: ranker.record([4, 3], *REQUEST), 23),
        (lambda ranker, _: ranker.fit([REQUEST[0]], [REQUEST[1]]), 29),
        (lambda ranker, other: ranker.merge(other), 37),
        (lambda ranker, _: ranker.forget([1]), 3),
    ],
    ids=["rank", "record", "fit", "merge", "forget"],
)
def test_an_interrupted_call_is_done_wholly_or_not_at_all(call, step):
    original, other = busy(), copy.copy(busy(1))
    call(done := copy.copy(original), other)
    outcomes, seen = [future(copy.copy(original)), future(done)], set()
    for after in itertools.count(0, step):
        ranker = copy.copy(original)
        stopped = interrupted(partial(call, ranker, other), after)
        seen.add(outcomes.index(future(ranker).expected))
        if not stopped:
            break
    assert (seen, after > 20) == ({0, 1}, True)
