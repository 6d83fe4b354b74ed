"""`OnlineRanker`: fair in the totals over a stream of requests, at the cost of a sort each."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fairlp import storage
from fairlp.errors import FairlpError, InfeasibleError, InputError
from fairlp.inputs import (
    MAX_SLOTS,
    Cascade,
    Groups,
    Lists,
    On,
    Rng,
    Weights,
    as_choice,
    as_count,
    as_floats,
    as_label,
    as_lists,
    as_number,
    as_seed,
    as_slots,
)
from fairlp.locks import Lock
from fairlp.model import Constraints, as_constraints
from fairlp.online import fitting, ruling, stored
from fairlp.online.accounts import Accounts
from fairlp.online.awaited import Awaited
from fairlp.online.follow_up import FollowUp
from fairlp.online.merging import merge
from fairlp.online.migration import from_format_1, from_format_2
from fairlp.online.online_audit import OnlineAudit, audit
from fairlp.online.request import candidates_by_slot, key_of, only_slots, read, serve
from fairlp.online.settings import (
    ADVICE,
    on_groups,
    options_from,
    options_of,
    refuse_change,
    require_alike,
    require_servable,
)
from fairlp.online.state import REQUESTS, STREAM
from fairlp.problem import compile_problem
from fairlp.ranking import Rule, Rulebook

_SETTINGS = "constraints", "k", "position_weights", "attention", "discount", "on_infeasible"


class OnlineRanker:
    """Rank requests as they come, so that the constraints hold in the totals over all of them.

    Each request gets the best lawful ranking by ``u_i − λ_g·gain_i``, with ties in random order.
    The prices λ are steered by the groups' pooled imbalance, in units of the scores' own spread,
    so there is nothing to tune. Rules hold in every ranking. Constraints are approached, not
    guaranteed: `audit` says how closely. A request costs what its candidates cost, whatever the
    number of groups, and one ranker is safe to share between threads. Its settings can be read as
    attributes, but not changed.

    Parameters
    ----------
    constraints
        `DemographicParity` (the default), any other `GroupConstraint` or rule, or a list of them.
        The ranker records each request in a `MultiSession`'s ledger itself.
    k, position_weights, attention
        As for `solve`. Exposure has the same weights as utility.
    discount
        What is left of a request's weight after each later request, in (0, 1]. Below 1, the
        constraints hold over about the last ``1/(1 − discount)`` requests.
    on_infeasible : {"raise", "closest"}
        Whether a request that cannot obey the rules is an error, or keeps them as far as it can.
    rng
        A seed or a NumPy generator, for ties.

    Examples
    --------
    >>> import numpy as np
    >>> import fairlp as fl
    >>> ranker = fl.OnlineRanker(fl.DemographicParity(), k=3, rng=0)
    >>> groups = np.repeat(["a", "b"], 10)
    >>> for scores in np.random.default_rng(0).random((1000, 20)):
    ...     ranking = ranker.rank(scores + 0.3 * (groups == "a"), groups)
    >>> ranker.audit().ratio > 0.99
    True
    """

    def __init__(
        self,
        constraints: Constraints = None,
        *,
        k: int | None = None,
        position_weights: Weights = None,
        attention: Cascade | None = None,
        discount: float = 1.0,
        on_infeasible: str = "raise",
        rng: Rng = None,
    ) -> None:
        self.constraints: tuple[Any, ...] = as_constraints(constraints)
        self.k = None if k is None else as_count(k, "k")
        if not isinstance(position_weights, str | None):
            position_weights = as_floats(position_weights, "position_weights")
        given = isinstance(position_weights, np.ndarray)
        slots = as_slots(self.k, position_weights, None, MAX_SLOTS if given else 1, attention)
        self.position_weights: Any = position_weights
        self._freeze_weights()
        self.attention = attention
        self.discount = as_number(discount, "discount", 0, 1, open_low=True)
        self.on_infeasible = as_choice(on_infeasible, "on_infeasible", ("raise", "closest"))
        self._top, self._asked = slots.position_weights.max(), slots.asked if k or given else 0
        self._rules = tuple(rule for rule in self.constraints if isinstance(rule, Rule))
        require_servable(self._rules, self._asked, slots.stop)
        grouped = on_groups([c for c in self.constraints if not isinstance(c, Rule)])
        self._ledgers = {f: c.ledger for f, c in enumerate(grouped) if hasattr(c, "ledger")}
        self._accounts = Accounts(grouped, self._rules, self.discount, as_seed(rng))
        for f, constraint in enumerate(grouped):
            self._accounts.open(f, constraint.named, apart=constraint.named)
        self._accounts.keep()
        self._accounts.bind_named()
        self._awaited, self._lock = Awaited(), Lock()

    def rank(
        self,
        scores: ArrayLike,
        groups: Any,
        k: int | None = None,
        record: bool = True,
        *,
        time: float | None = None,
    ) -> np.ndarray:
        """Rank one request.

        Parameters
        ----------
        scores, groups
            As for `solve`. Lists may differ in length and in their groups.
        k
            The slots of this request, by default the ranker's. Each rule holds as far as they
            allow: a later `Pin` is skipped, and a greater `AtLeast` takes them all.
        record
            Whether to count the ranking as shown in full. If not, nothing changes until `record`.
        time
            For a `MultiSession`'s ledger: the request's time, by default the ledger's plus 1.

        Returns
        -------
        ndarray, shape (k,)
            Distinct item positions in slot order; fewer, if the candidates or a cap allow no more.

        Raises
        ------
        InputError, InfeasibleError
            The request is malformed, or cannot obey a rule. The ranker and its ledgers are
            unchanged.
        """
        lists, found = self._request(scores, groups, self.k if k is None else k)
        if self._rules:
            ranking = self._rank_by_rules(lists, found, k, bool(record), time)
        else:
            ranking = np.empty(lists.slots.k, np.int64)
            self._serve(lists, found, None, ranking, None, bool(record), time)
        return ranking if found.layout.kept is None else found.layout.kept[ranking]

    def _rank_by_rules(
        self, lists: Lists, groups: Groups, k: int | None, record: bool, time: float | None
    ) -> np.ndarray:
        for hopeful in (True, False):  # most requests can obey, and finding that out first is dear
            rules: Any = ruling.compile_request(self._rules, self._asked, lists, groups, hopeful)
            if self.on_infeasible == "raise" and rules.first_broken[0] >= 0:
                slots = "" if k is None else f"With k={k}, "
                raise InfeasibleError(f"{slots}{rules.explain(0)} {ADVICE}")
            ranking = np.empty(rules.filled[0], np.int64)
            if self._serve(lists, groups, rules, ranking, None, record, time):
                return ranking
        raise rules.search_limit_error(0)

    def record(
        self, shown: ArrayLike, scores: ArrayLike, groups: Any, *, time: float | None = None
    ) -> None:
        """Count the item positions `shown`, in slot order, as all that a request displayed.

        They may be the start of ``rank(..., record=False)``, or any other ranker's. A slot that
        held something else is -1, and its exposure is nobody's. If no candidate was shown, the
        request does not count. The other arguments are as for `rank`: the ranker knows a request
        by its scores, and moves its prices more gently the later its records come.

        Raises
        ------
        InputError
            The request is malformed, or `rank` has counted one with the same scores and groups.

        Examples
        --------
        >>> import fairlp as fl
        >>> ranker, request = fl.OnlineRanker(k=3), ([0.9, 0.8, 0.5], ["a", "a", "b"])
        >>> ranker.record(ranker.rank(*request, record=False)[:1], *request)
        >>> ranker.audit().utility
        0.9
        """
        if type(shown) is np.ndarray and shown.dtype.kind == "i":
            shown = shown.astype(float)  # much the quickest to check
        given = as_floats(shown, "shown")
        count = int(np.count_nonzero(given != -1))
        lists, found = self._request(scores, groups, max(count, 1))
        rules = ruling.compile_request(self._rules, self._asked, lists, found, False)
        if not count:
            with self._lock:
                self._awaited.pop(key_of(lists), np.empty(0))
            return
        if count == len(given):
            ranking = by_slot = found.layout.candidates(given, lists, "shown").astype(np.int64)
        else:
            by_slot = candidates_by_slot(given, lists, found.layout)
            ranking, last = by_slot[by_slot >= 0], len(by_slot)
            slots = as_slots(last, self.position_weights, None, last, self.attention)
            lists = lists._replace(slots=only_slots(slots, np.flatnonzero(by_slot >= 0)))
        if not self._serve(lists, found, rules, ranking, by_slot, True, time) and rules is not None:
            raise rules.search_limit_error(0)

    def _request(self, scores: ArrayLike, groups: Any, k: int | None) -> tuple[Lists, Groups]:
        lists, layout = as_lists(
            scores, 1, k, self.position_weights, None, "scores", self.attention
        )
        found = Groups(groups, layout, scores)
        if lists.slots.stop:
            compile_problem(lists, found, ())  # for its limit on the size
        return lists, found

    def _serve(
        self,
        lists: Lists,
        groups: Groups,
        rules: Rulebook | None,
        ranking: np.ndarray,
        shown: np.ndarray | None,
        record: bool,
        time: float | None,
    ) -> bool:
        """Fill `ranking`, unless it is what was `shown` by slot, and perhaps `record` it.

        False, with nothing changed, if no ranking was found that obeys the rules.
        """
        if time is not None and not self._ledgers:
            raise InputError("time is for the ledger of a MultiSession, and this ranker has none")
        with self._lock:
            accounts, awaited, ledgers = self._claim(), self._awaited, self._ledgers
            entries, delay, broken, rest = [], 0.0, None, None
            try:
                try:
                    for ledger in ledgers.values():
                        ledger.balance.next_time(time)
                    for f in range(len(accounts.directories)):
                        entries.append(read(accounts, f, lists, groups))
                    if shown is not None:
                        if given := awaited.pop(key_of(lists), shown):
                            delay, broken = accounts.now - given.time, given.broken
                        elif awaited.has_counted:
                            awaited.require_uncounted(key_of(lists, entries))
                except FairlpError:
                    accounts.undo()
                    raise
                on_trial, choose = accounts.kept < len(accounts.labels), shown is None
                if record and (on_trial or rules is not None or ledgers or accounts.young):
                    counted = accounts.state.own.item(STREAM, REQUESTS)
                    rest = FollowUp(lists, entries, rules, ranking, time)
                key = serve(accounts.state, lists, entries, rules, ranking, choose, record, delay)
                if on_trial and not (record and key >= 0):
                    accounts.undo()
                if key < 0:
                    return False
                if rules is not None and broken is None:
                    broken = ruling.broken(rules, lists, self._asked, groups, ranking, shown)
                if not record:
                    awaited.add(key, ranking, accounts.now, broken)
                elif choose:
                    awaited.add_counted(key)
                if rest and (aged := rest.enter(accounts, ledgers, broken or [])) is not accounts:
                    self._accounts = aged
            except FairlpError:
                raise
            except BaseException:
                if rest and accounts.state.own.item(STREAM, REQUESTS) > counted:
                    if rules is not None and broken is None:
                        broken = ruling.broken(rules, lists, self._asked, groups, ranking, shown)
                    self._accounts = rest.enter(self._accounts, ledgers, broken or [])
                self._accounts = self._accounts.repaired()
                raise
        return True

    def _change(self, change: Callable[[Accounts], None]) -> None:
        """Change many accounts wholly or, after an error or an interruption, not at all."""
        with self._lock:
            accounts = self._claim()
            snapshot, workers = accounts.snapshot(), copy.copy(accounts.workers)
            try:
                change(accounts)
            except BaseException:
                accounts.workers = workers
                self._accounts = accounts.compacted(snapshot)
                raise
            self._tidy()

    def _claim(self) -> Accounts:
        """The accounts, under a name of their own if this process is a fork."""
        accounts = self._accounts
        if accounts.workers.process != os.getpid():
            accounts.workers.branch(accounts.state.own[: len(accounts.labels)])
        return accounts

    def fit(
        self,
        past_scores: Any,
        past_groups: Any = None,
        *,
        items: ArrayLike | None = None,
        on_infeasible: str | None = None,
        **columns: Any,
    ) -> Self:
        """Start from the prices that were best for past requests, and return the ranker.

        The past requests do not enter the audit. A `MultiSession` keeps its prices.

        Parameters
        ----------
        past_scores, past_groups, items
            As for `solve_batch`, or with rows of different lengths. Or `past_scores` is a table.
        on_infeasible
            As for ``solve_batch(..., scope="pooled")``; by default the ranker's own.
        **columns
            For a table, the `query`, and perhaps the `item`, `score` and `group`, of `rerank`.

        Examples
        --------
        >>> import fairlp as fl
        >>> scores, groups = [[0.9, 0.5], [0.8, 0.7, 0.6]], [["a", "b"], ["a", "a", "b"]]
        >>> fl.OnlineRanker(k=1).fit(scores, groups).rank([0.6, 0.5], ["a", "b"])
        array([1])
        """
        choice = self.on_infeasible if on_infeasible is None else on_infeasible
        closest = as_choice(choice, "on_infeasible", ("raise", "closest")) == "closest"
        slots = {name: getattr(self, name) for name in ("k", "position_weights", "attention")}
        pooled = [constraint for constraint in self.constraints if not constraint.sequential]
        lists, groups = fitting.read_past(past_scores, past_groups, items, columns, **slots)
        solved = fitting.best_prices(lists, groups, tuple(pooled), closest)
        self._change(lambda accounts: fitting.start_from(accounts, lists, solved))
        return self

    def audit(self, *, discounted: bool = False) -> OnlineAudit:
        """Each group's measure, pooled over every request recorded or merged.

        With `discounted`, requests weigh what the ranker's discount has left of them.
        """
        with self._lock:
            return audit(self._accounts, discounted, self._top)

    def forget(self, labels: Iterable[Hashable], *, on: On = None) -> None:
        """Drop all that is known of some groups, such as providers who have left.

        They leave the audit and the saved file, and start afresh if they have a candidate again.
        Call it on each worker: a merge may bring back what another has given them. Unknown labels
        are skipped. With `on`, only the constraints on that attribute forget.

        Examples
        --------
        >>> import fairlp as fl
        >>> ranker = fl.OnlineRanker(k=1)
        >>> ranking = ranker.rank([0.9, 0.8, 0.5], ["a", "b", "c"])
        >>> ranker.forget(["b"])
        >>> ranker.audit().by_group["group"]
        ['a', 'c']
        """
        given = None if isinstance(labels, str | bytes) or not np.iterable(labels) else list(labels)
        if given is None or not all(isinstance(label, Hashable) for label in given):
            raise InputError(f"labels must be a list of labels, not {labels!r:.60}")
        cleaned = list(set(map(as_label, given)))
        with self._lock:
            found = [d for d in self._accounts.directories if on in (None, d.constraint.on)]
            if on is not None and not found:
                raise InputError(f"no constraint of this ranker has on={on!r}")
            rows = np.concatenate([np.empty(0, int), *(d.find(cleaned) for d in found)])
            try:
                self._accounts.forget(rows[rows >= 0])
            except BaseException:
                self._accounts = self._accounts.repaired()
                raise
            self._tidy()

    def _tidy(self) -> None:
        if self._accounts.wasteful:
            self._accounts = self._accounts.compacted()

    def merge(self, *others: OnlineRanker) -> Self:
        """Take in the requests that other workers have served, and return this ranker.

        No request counts twice, however often and by whatever route it arrives, and also when
        the workers began as copies of one ranker. The `others` and all ledgers are unchanged.

        Raises
        ------
        InputError
            A ranker has other settings, or labels that clash. Or both have restarted so often
            since they last met that the totals could not be exact. Nothing is merged.
        """
        snapshots = []
        for other in others:
            if not isinstance(other, OnlineRanker):
                raise InputError(f"only an OnlineRanker can be merged, not {other!r:.60}")
            require_alike(self, other)
            with other._lock:
                snapshots.append(other._accounts.snapshot())
        self._change(lambda accounts: merge(accounts, snapshots))
        return self

    def save(self, path: storage.File) -> None:
        """Write the ranker and its ledgers as JSON, to a path or a binary file object.

        At a path, a kill leaves the old file or the new one.
        """
        with self._lock:  # a ledger must agree with the accounts; the rest can be written later
            sessions = {
                id(c): stored.constraint_to_json(c) for c in self.constraints if c.sequential
            }
            snapshot = self._accounts.snapshot()
        constraints = [
            sessions.get(id(c)) or stored.constraint_to_json(c) for c in self.constraints
        ]
        accounts = {"seed": snapshot.state.seed, "accounts": stored.snapshot_to_json(snapshot)}
        storage.save(path, "ranker", {"constraints": constraints} | options_of(self) | accounts)

    @classmethod
    def load(cls, path: storage.File) -> Self:
        """Read what `save` wrote. The ranker continues exactly as the original would.

        A `MultiSession`'s ledger comes back as a new object, ``ranker.constraints[i].ledger``.
        Import the class of any constraint of your own first. A damaged or newer file is an
        `InputError`.
        """

        def restore(state: dict[str, Any]) -> Any:
            constraints = list(map(stored.constraint_from_json, state["constraints"]))
            ranker = cls(constraints, **options_from(state))
            new = ranker._accounts.blank(as_seed(as_count(state["seed"], "seed", 0)))
            ranker._accounts = new.restore(stored.snapshot_from_json(state["accounts"], new.state))
            return ranker

        try:
            return storage.load(path, "ranker", restore, {1: from_format_1, 2: from_format_2})
        except stored.UnknownConstraintError as error:
            raise InputError(str(error)) from None

    def __setattr__(self, name: str, value: Any) -> None:
        refuse_change(self, name, _SETTINGS)
        super().__setattr__(name, value)

    def _freeze_weights(self) -> None:
        if isinstance(self.position_weights, np.ndarray):
            self.position_weights.flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            self._accounts.workers.team(self._accounts.state.own)  # dates this worker's requests
            return copy.deepcopy(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._freeze_weights()
        self._accounts.workers.branch(self._accounts.state.own)

    def __repr__(self) -> str:
        return f"OnlineRanker({list(self.constraints)}, k={self.k}, discount={self.discount:g})"
