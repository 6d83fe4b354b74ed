"""Compile ahead of traffic."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from fairlp._jit import always_compile, cache
from fairlp.api.batch import solve_batch
from fairlp.api.fairest import fairest
from fairlp.api.solve import solve
from fairlp.carousel.ears import ears
from fairlp.inputs import Cascade
from fairlp.model import DemographicParity, ExposureShare, Gini, IndividualFairness, UtilityFloor
from fairlp.online.dual_ranker import DualRanker
from fairlp.online.online_ranker import OnlineRanker
from fairlp.policy import Result
from fairlp.ranking import AtMost, Pin
from fairlp.threads import count, using

_SCORES = np.array([0.9, 0.8, 0.8, 0.7, 0.6, 0.5])
_GROUPS = np.array([0, 1, 1, 0, 2, 2])


def warmup(*, threads: int | None = None) -> None:
    """Compile every kernel, or load it from the cache on disk, so that no request waits for one.

    Call it once when a server starts, and while building its image: an empty cache takes far
    longer to fill than a full one takes to load. It does not import cvxpy.

    The cache is in the folder ``NUMBA_CACHE_DIR`` if that is set, or else beside the package, or
    else in ``~/.cache/fairlp``. It may be read-only. It suits one model of processor, unless
    ``NUMBA_CPU_NAME=generic`` is set both times.

    Parameters
    ----------
    threads
        The most cores to use, by default as for `solve_batch`. Given two, a second Python process
        fills the cache from the other end, as a process compiles one kernel at a time.
    """
    always_compile()
    with using(threads), ExitStack() as stack:
        before, unaided = cache.writes, True
        for work in _WORK:
            # A write shows that there is work to share, and a cache to share it through.
            if unaided and cache.writes > before and count() > 1:
                stack.enter_context(_second_process())
                unaided = False
            work()


@contextmanager
def _second_process() -> Iterator[None]:
    """Nothing waits for it: whatever it has not cached in time, the first process compiles."""
    program = "import sys; sys.path = sys.argv[1:]; from fairlp.warmup import _assist; _assist()"
    command, child = [sys.executable, "-c", program, *map(str, sys.path)], None
    if sys.executable and not hasattr(sys, "frozen"):  # a frozen program would start itself again
        with suppress(OSError):
            quiet = subprocess.DEVNULL
            child = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
    try:
        yield
    finally:
        if child:
            child.kill()
            child.wait()


def _assist() -> None:
    always_compile()
    for work in reversed(_WORK):
        work()


def _simplex() -> None:
    share = ExposureShare(each=(0.1, 1.0))  # A share looks for ties.
    _use(solve(_SCORES, _GROUPS, share, k=2, exposure_weights="reciprocal"))
    solve(_SCORES, _GROUPS, k=2, attention=Cascade())


def _long_step() -> None:
    solve(_SCORES, _GROUPS, k=2)


def _individual() -> None:
    _use(fairest(_SCORES, None, IndividualFairness(), k=2, max_loss=0.05))


def _dual() -> None:
    solution = solve(_SCORES, _GROUPS, k=2, method="dual")
    _use(solution)
    solution.duals.project(_SCORES, _GROUPS)
    DualRanker().rank(_SCORES, _GROUPS)


def _rules() -> None:
    # The best item is in both capped groups, and only a search finds that it must go.
    crossing = {"a": [0, 0, 1, 2], "b": [0, 1, 0, 2]}
    constraints = [AtMost(1, on="a"), AtMost(1, on="b"), DemographicParity(0.1, on="b")]
    _use(solve([0.9, 0.8, 0.8, 0.0], crossing, constraints, k=2, on_infeasible="closest"))
    solve(_SCORES, _GROUPS, Pin(2, slot=1), k=2)
    # No order of these items keeps the window, so a record is judged against a narrower one.
    OnlineRanker(AtMost(1, within=3, relax=True)).record([0, 1, 2], _SCORES[:3], _GROUPS[:3])


def _pooled() -> None:
    shares = [UtilityFloor(0.9), ExposureShare(each=(0.2, 1.0))]
    batch = solve_batch([_SCORES] * 3, _GROUPS, shares, k=2, scope="pooled")
    batch.policy.rows(np.arange(3), 0)
    batch.round(on_infeasible="closest")


def _providers() -> None:
    fairest(_SCORES, _GROUPS, Gini(), k=2, max_loss=0.05, subject_to=DemographicParity(0.1))


def _online() -> None:
    constraints = [UtilityFloor(0.99), DemographicParity()]  # The floor binds.
    ranker = OnlineRanker(constraints, k=2).fit([_SCORES], _GROUPS, on_infeasible="closest")
    ranker.record(ranker.rank(_SCORES, _GROUPS, record=False), _SCORES, _GROUPS)
    ranker.audit()


def _carousel() -> None:
    for method in ("shuffle", "optimal"):
        _use(ears(_SCORES, k=3, method=method))


def _use(result: Result) -> None:
    result.sample()
    result.sequence(2)
    repr(result)


# Two processes start from the two ends. They meet among short work, so little is done twice.
# The second process starts only after the first entry, which must therefore be short too.
_WORK: tuple[Callable[[], None], ...] = (
    _individual,
    _simplex,
    _rules,
    _dual,
    _carousel,
    _pooled,
    _providers,
    _online,
    _long_step,
)
