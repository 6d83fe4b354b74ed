"""Ctrl-C comes out of every call as KeyboardInterrupt, also when it arrives inside a kernel."""

import json
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import fairlp as fl
from fairlp._jit import always_compile


def outcome(call, seconds):
    """The name of what a signal after so many `seconds` raises out of `call`."""
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            call()
        call()
    except BaseException as error:
        return type(error).__name__
    return "nothing"  # Python drops an exception that is raised in a finaliser


def outcomes():
    rng = np.random.default_rng(0)
    scores, groups = rng.random((200, 100)), rng.integers(3, size=(200, 100))
    calls = [
        lambda: fl.solve(scores[0], groups[0], k=10).sample(),
        lambda: fl.solve(scores[0].round(1), groups[0], fl.AtMost(4), k=10).sample(),
        lambda: fl.solve_batch(scores, groups, [], k=10, scope="pooled").sample(),
        lambda: fl.ears(scores, k=10, method="optimal").sample(),
    ]
    always_compile()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for call in calls:
        call()
    return Counter(outcome(call, delay) for call in calls for delay in np.linspace(2e-4, 4e-3, 60))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a POSIX timer")
def test_an_interrupt_is_neither_a_crash_nor_another_error():
    program = "import json, tests.jit.test_interruptions as t; print(json.dumps(t.outcomes()))"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[2], capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    seen = json.loads(done.stdout)
    assert set(seen) <= {"KeyboardInterrupt", "nothing"}
    assert seen["KeyboardInterrupt"] > 200
