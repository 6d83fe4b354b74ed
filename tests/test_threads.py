"""How many threads work, and what a fork leaves of their locks."""

import copy
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref

import dask
import joblib
import numpy as np
import pytest

import fairlp as fl
from fairlp import threads
from fairlp.locks import Lock


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(threads, "_cores", threads._cores.__wrapped__)  # It remembers no count.
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)


@pytest.mark.parametrize(
    ("omp", "numba", "count"),
    [("", "", 8), ("3", "", 3), ("3,2", "5", 3), ("", "2", 2), ("64", "", 8), ("0", "many", 8)],
)
def test_the_default_is_the_least_that_the_process_is_allowed(omp, numba, count, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    monkeypatch.setenv("NUMBA_NUM_THREADS", numba)
    assert threads.count() == count
    with threads.using(12), threads.using(None):
        assert threads.count() == 12


def test_a_dask_task_and_a_worker_thread_start_no_more():
    assert dask.delayed(threads.count)().compute(scheduler="threads") == 1
    assert threads.in_threads(lambda _: threads.count(), range(3)) == [1, 1, 1]


@pytest.mark.parametrize("count", [1, 3])
def test_work_runs_on_as_many_threads_as_were_asked_for(count):
    together = threading.Barrier(count, timeout=60)

    def work(_):
        together.wait()
        return threading.get_ident()

    with threads.using(count):
        assert len(set(threads.in_threads(work, range(6)))) == count


@pytest.mark.parametrize("count", [0, -1, 1.5, True, "2"])
def test_a_bad_count_is_refused(count):
    with pytest.raises(fl.InputError, match="threads must be"):
        fl.ears([0.5], threads=count)


def test_threads_leave_no_trace_in_ears():
    relevance = np.random.default_rng(0).random((4000, 100))
    one, four = (fl.ears(relevance, threads=count).sample(rng=0) for count in (1, 4))
    assert np.array_equal(one, four)


LATE = """
import atexit, threading

def work():
    import numpy as np
    import fairlp as fl

    # A large batch and a very long list both go to other threads.
    scores = np.tile([0.9, 0.7, 0.5, 0.1], 510_000)
    batch = fl.solve_batch(scores[:300_000].reshape(-1, 100), np.arange(100) % 2, k=1)
    single = fl.solve(scores, np.arange(len(scores)) % 2, k=1)
    print(round(batch.utility.mean(), 6), round(single.utility, 6), flush=True)

def refuse(thread):
    raise RuntimeError("can't create new thread at interpreter shutdown")

def at_exit():
    work()
    threading.Thread.start = refuse  # as Python 3.12 does
    work()

atexit.register(at_exit)
threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()
"""


def test_work_goes_on_after_the_main_thread_has_ended():
    ended = subprocess.run(
        [sys.executable, "-c", LATE], capture_output=True, text=True, timeout=300
    )
    assert ended.stdout.splitlines() == ["0.8 0.8"] * 3, ended.stderr


def test_an_error_in_a_thread_reaches_the_caller():
    with pytest.raises(IndexError, match="out of range"):
        threads.in_threads([0, 1].__getitem__, range(50))


def test_ctrl_c_while_threads_start_leaves_none_at_work(monkeypatch):
    start, begun, ended = threading.Thread.start, threading.Event(), []

    def interrupted(thread):
        start(thread)
        begun.wait()
        raise KeyboardInterrupt

    def work(part):
        begun.set()
        time.sleep(0.2)
        ended.append(part)

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        threads.in_threads(work, range(50))
    assert 0 < len(ended) < 50
    assert "fairlp" not in [thread.name for thread in threading.enumerate()]


def test_a_copy_of_a_held_lock_is_free():
    lock = Lock()
    with lock:
        taken = threads.in_threads(lambda it: it.acquire(False), [lock, copy.deepcopy(lock)])
    assert taken == [False, True]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("order", [1, -1])
def test_a_fork_waits_for_an_update_under_nested_locks(order):
    outer, inner = [Lock(), Lock()][::order]
    halves, begun = [0, 0], threading.Event()

    def update():
        with outer:
            halves[0] = 1
            begun.set()
            time.sleep(0.2)
            with inner, Lock():
                halves[1] = 1

    thread = threading.Thread(target=update)
    thread.start()
    begun.wait()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        free = threads.in_threads(lambda lock: lock.acquire(False), [outer, inner])
        os._exit(0 if all(free) and halves == [1, 1] else 1)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_a_batch_that_is_dropped_frees_its_scores_without_the_garbage_collector():
    scores = np.random.default_rng(0).random((5, 8))
    gc.disable()
    try:
        kept = weakref.ref(fl.solve_batch(scores, np.arange(8) % 2, k=2).lists.scores)
        assert kept() is None
    finally:
        gc.enable()
