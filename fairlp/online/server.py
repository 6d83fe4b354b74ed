"""The base of `OnlineRanker`: change the accounts wholly or not at all, under one lock."""

import copy
import os
from collections.abc import Callable

import numpy as np

from fairlp.errors import FairlpError, InputError
from fairlp.inputs import Groups, Lists, Slots
from fairlp.locks import Lock
from fairlp.model import VERIFIED
from fairlp.online.accounts import Accounts
from fairlp.online.objective import RESAMPLING
from fairlp.online.recording import RequestLog, fingerprint, shown_outcomes
from fairlp.online.request import NO_ACCOUNTS, join_entries, serve
from fairlp.online.scales import clip_first_outliers, first_outliers
from fairlp.online.state import RECENT
from fairlp.ranking import Rulebook


class Server:
    """The state that requests change. Whoever calls `_serve` holds the lock."""

    _accounts: Accounts
    _log: RequestLog
    _lock: Lock
    _slots: Slots  # of the ranker, which a request may shorten

    def _serve(
        self,
        lists: Lists,
        groups: Groups,
        book: Rulebook | None,
        ranking: np.ndarray,
        shown: np.ndarray | None,
        record: bool,
        time: float | None,
    ) -> bool:
        """Fill `ranking`, unless it is what was `shown` by slot, and perhaps `record` it.

        Returns False, with nothing changed, if no ranking was found that obeys the rules.

        An interruption such as Ctrl-C may come between any two lines. The kernel counts a request
        wholly or not at all, so it is the point of no return. Before it, the only changes are
        accounts on trial. After it, `_commit` is safe to call again.
        """
        accounts = self._accounts
        ledgers = accounts.constraints.ledgers
        if time is not None and not ledgers:
            raise InputError("time is for the ledger of a MultiSession, and this ranker has none")
        balances: dict[int, object] = {}
        if accounts.worker.process != os.getpid():  # A fork must serve under a name of its own.
            accounts.worker.rejoin(accounts.state)
        before = accounts.now
        try:
            for ledger in ledgers.values():
                ledger.balance.next_time(time)
            is_found = self._run_kernel(lists, groups, book, ranking, shown, record)
            if is_found and record:
                self._commit(time, balances)
            else:
                accounts.undo()
        except FairlpError:
            accounts.undo()
            raise
        except BaseException:
            if accounts.now > before:
                self._commit(time, balances)
            else:
                self._accounts = accounts.rebuilt(accounts.snapshot())
            raise
        return is_found

    def _run_kernel(
        self,
        lists: Lists,
        groups: Groups,
        book: Rulebook | None,
        ranking: np.ndarray,
        shown: np.ndarray | None,
        record: bool,
    ) -> bool:
        """Find the request's delay and the outcomes of its rules, serve it, and log it."""
        accounts, log, choose = self._accounts, self._log, shown is None
        entries = [accounts.read(f, lists, groups) for f in range(len(accounts.directories))]
        outcomes = [] if book is None else book.outcomes[0].tolist()
        state, delay, max_loss = accounts.state, 0.0, accounts.constraints.max_list_loss
        if shown is not None:
            if pending := log.pop_pending(fingerprint(lists.scores, NO_ACCOUNTS), shown):
                delay = accounts.now - pending.time
            else:
                joined, *_ = join_entries(entries, len(lists.scores))
                log.require_uncounted(fingerprint(lists.scores, joined))
            if pending and pending.outcomes is not None:
                # This ranker's own ranking met the floor as a whole, so its top is not checked.
                outcomes, max_loss = pending.outcomes, np.inf
            elif book is not None:
                rules = accounts.constraints.rules
                outcomes = shown_outcomes(rules, lists, self._slots.asked, groups, shown)
            max_loss += VERIFIED
        key = serve(state, lists, entries, book, ranking, choose, record, delay, outcomes, max_loss)
        if key < 0:
            return False
        if not record:
            log.add_pending(key, ranking, accounts.now, outcomes)
        elif shown is None:
            log.add_counted(key)
        return True

    def _commit(self, time: float | None, balances: dict[int, object]) -> None:
        """Finish a request that the kernel has counted.

        `balances` notes what each ledger held before it, so that none gets the request twice.
        """
        accounts = self._accounts
        accounts.keep()
        for f, ledger in accounts.constraints.ledgers.items():
            if f not in balances or balances[f] is ledger.balance:
                gains = accounts.latest_gains(f, ledger.labels)
                balances[f] = ledger.balance
                ledger.add(gains, time)
        if accounts.has_sample:
            is_young = accounts.past_requests[-1] < RESAMPLING  # Its totals still change quickly.
            if is_young or not accounts.now % RESAMPLING:
                accounts.resample()
        is_due = RECENT in (accounts.lists.item(), accounts.sized.item())
        if is_due and (outliers := first_outliers(accounts.state)).any():
            snapshot = accounts.snapshot()
            clip_first_outliers(snapshot.state, outliers, snapshot.team.workers.values())
            self._accounts = accounts.rebuilt(snapshot)

    def _change(self, change: Callable[[Accounts], Accounts]) -> None:
        """Change many accounts wholly or, after an error or an interruption, not at all."""
        with self._lock:
            accounts = self._accounts
            snapshot = accounts.snapshot()
            worker = copy.copy(accounts.worker)
            try:
                self._accounts = change(accounts)
            except BaseException:
                self._accounts = Accounts(snapshot, worker)
                raise
