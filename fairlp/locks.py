"""Locks that a fork leaves free, with what they guard whole.

A child has only the thread that forked. Had another held a lock, nothing would ever release it,
and its update would stay half made. So a fork first waits until it holds every lock.
"""

import _thread
import functools

# Its fork hook takes a lock that a holder of ours may need. Hooks run last to first, so importing
# it here lets ours finish waiting before that one starts.
import logging  # noqa: F401
import os
import weakref
from typing import TYPE_CHECKING, Any

_LOCKS: weakref.WeakSet[_thread.RLock] = weakref.WeakSet()
_REGISTRY = _thread.RLock()
_held: list[_thread.RLock] = []


class Lock(_thread.RLock):  # type: ignore[misc]
    """A re-entrant lock that is safe across a fork. A copy or a pickle of it is a new lock."""

    def __init__(self) -> None:
        hold_across_forks(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, ()


def hold_across_forks(lock: Any) -> None:
    """Make every fork wait for `lock`."""
    with _REGISTRY:
        _LOCKS.add(lock)


def _hold_all() -> None:
    while True:
        _REGISTRY.acquire()
        _held.append(_REGISTRY)
        for lock in list(_LOCKS):
            if not lock.acquire(timeout=0.05):
                break
            _held.append(lock)
        else:
            return
        # Its holder may be waiting for one that we hold, so let go of them all and start again.
        _release_all()
        with lock:
            pass


def _release_all() -> None:
    held = _held[::-1]  # the registry goes last: it guards this list from a second fork
    _held.clear()
    for lock in held:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)

# A module that another thread was importing at a fork stays locked in the child. Hold this
# around any import that happens after fairlp's own.
IMPORTING = Lock()

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Without the lock that Python 3.11 shares among all instances, and no fork waits for."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
