"""What remains to be entered once the kernel has counted a request.

An interruption such as Ctrl-C may come between any two steps. The kernel counts a request whole or
not at all, so it is the point of no return. Before it, the only changes are accounts on trial.
After it, every step is one that can be done again, and `FollowUp.enter` is called once more.
"""

from typing import Any

import numpy as np

from fairlp.inputs import Lists
from fairlp.online.accounts import Accounts, Write
from fairlp.online.request import Entries, ledger_gains
from fairlp.ranking import Rulebook


class FollowUp:
    """A request with its `entries` under each constraint, and the `ranking` that was shown."""

    def __init__(
        self,
        lists: Lists,
        entries: list[Entries],
        rules: Rulebook | None,
        ranking: np.ndarray,
        time: float | None,
    ) -> None:
        self.lists, self.entries, self.rules = lists, entries, rules
        self.ranking, self.time = ranking, time
        self._writes: list[Write] | None = None  # those that count the broken rules
        self._balances: dict[int, Any] = {}  # what each ledger held before it got this request

    def enter(self, accounts: Accounts, ledgers: dict[int, Any], broken: list[int]) -> Accounts:
        """Enter the request and the rules that it has `broken`, and return the accounts to use."""
        if accounts.kept < len(accounts.labels):
            accounts.keep()
        if self.rules is not None:
            accounts.note_present(self.rules)
            if self._writes is None:
                self._writes = accounts.count_broken(broken) if broken else []
            for write in self._writes:
                write.array[write.at] = write.value
        for f, ledger in ledgers.items():
            if f not in self._balances or self._balances[f] is ledger.balance:
                gains = ledger_gains(ledger, accounts, self.entries[f], self.lists, self.ranking)
                self._balances[f] = ledger.balance
                ledger.add(gains, self.time)
        return accounts.come_of_age() if accounts.young else accounts
