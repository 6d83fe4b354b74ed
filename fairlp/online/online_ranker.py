"""`OnlineRanker`: fair in the totals over a stream of requests, at the cost of a sort each."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Hashable, Iterable
from dataclasses import asdict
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
from fairlp.model import (
    VERIFIED,
    Constraints,
    UtilityFloor,
    as_constraints,
)
from fairlp.online import fitting, stored
from fairlp.online.accounts import Accounts, Snapshot, first_snapshot
from fairlp.online.merging import merge
from fairlp.online.online_audit import OnlineAudit, audit
from fairlp.online.recording import RequestLog, fingerprint, shown_outcomes
from fairlp.online.request import NO_ACCOUNTS, join_entries, serve
from fairlp.online.scales import clip_first_outliers, first_outliers
from fairlp.online.settings import (
    as_group_constraints,
    constraint_identity,
    refuse_change,
    shortened_rules,
    strictest_floor,
)
from fairlp.online.state import RECENT
from fairlp.problem import compile_problem
from fairlp.ranking import BROKEN, Rule, Rulebook, check_rules, compile_rules

_OPTIONS = "k", "position_weights", "attention", "discount", "on_infeasible"


class OnlineRanker:
    """Rank requests as they come, so that the constraints hold in the totals over all of them.

    Each request gets the best feasible ranking by ``u_i − λ_g·gain_i``, with ties in random order.
    The prices λ are steered by the groups' pooled imbalance, in units of the scores' own spread,
    so there is nothing to tune. Rules and a `UtilityFloor` hold in every ranking. Other constraints
    are approached, not guaranteed: `audit` says how closely. A request costs what its candidates
    cost, whatever the number of groups, and one ranker is safe to share between threads. Its
    settings can be read as attributes, but not changed.

    Parameters
    ----------
    constraints
        `DemographicParity` (the default), any other `GroupConstraint`, a rule, a `UtilityFloor`
        without `on`, or a list of them. A floor prevails wherever it stands in the list. A `Quota`
        needs `per`. The ranker records each request in a `MultiSession`'s ledger itself.
    k, position_weights, attention
        As for `solve`. Exposure has the same weights as utility.
    discount
        What is left of a request's weight after each later request, in (0, 1]. Below 1, the
        constraints hold over about the last ``1/(1 − discount)`` requests.
    on_infeasible : {"raise", "closest"}
        Whether a request that cannot obey the rules is an error, or keeps them as far as it can. A
        rule with ``relax=True`` gives way in either case.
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
        self.attention = attention
        self.discount = as_number(discount, "discount", 0, 1, open_low=True)
        self.on_infeasible = as_choice(on_infeasible, "on_infeasible", ("raise", "closest"))
        # The number of slots `_asked` for is 0 if every request fills as many as it can.
        self._top, self._asked = slots.position_weights.max(), slots.asked if k or given else 0
        self._rules = tuple(rule for rule in self.constraints if isinstance(rule, Rule))
        if self._rules and slots.stop:
            raise InputError("rules do not work under Cascade attention. Use position weights.")
        if self._asked:
            check_rules(self._rules, self._asked)
        for rule in self._rules:
            rule.state()  # This refuses a group that no file could hold.
        floor = strictest_floor(self.constraints)
        self._max_loss = 1 - floor[0].keep if floor else np.inf
        self._outright = *self._rules, *floor  # These hold in every ranking.
        self._grouped = as_group_constraints(
            [c for c in self.constraints if not isinstance(c, Rule | UtilityFloor)]
        )
        for constraint in self._grouped:
            constraint.check_attention(slots)
        self._ledgers = {f: c.ledger for f, c in enumerate(self._grouped) if hasattr(c, "ledger")}
        self._log, self._lock = RequestLog(), Lock()
        self._start(first_snapshot(self._grouped, self._outright, self.discount, as_seed(rng)))

    def _start(self, snapshot: Snapshot) -> None:
        """Go on from `snapshot` as a new worker, since its original may go on as the old one."""
        self._accounts = Accounts(self._grouped, self._outright, snapshot)
        if isinstance(self.position_weights, np.ndarray):  # A copy would be writable.
            self.position_weights.flags.writeable = False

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
        lists, encoded = self._read(scores, groups, self.k if k is None else k)
        # Most requests can obey the rules, and finding that out first is dear. So the first attempt
        # takes it for granted.
        for hopeful in (True, False):
            book = self._compile_rules(lists, encoded, hopeful)
            if book and self.on_infeasible == "raise" and BROKEN in book.outcomes[0].tolist():
                slots = "" if k is None else f"With k={k}, "
                raise InfeasibleError(f"{slots}{book.explain(0)} {fitting.ADVICE}")
            ranking = np.empty(lists.slots.k if book is None else book.filled.item(), np.int64)
            if self._serve(lists, encoded, book, ranking, None, bool(record), time):
                kept = encoded.layout.kept
                return ranking if kept is None else kept[ranking]
        raise book.search_limit_error(0)  # type: ignore[union-attr]

    def record(
        self, shown: ArrayLike, scores: ArrayLike, groups: Any, *, time: float | None = None
    ) -> None:
        """Count the item positions `shown`, in slot order, as all that a request displayed.

        They may be the start of ``rank(..., record=False)``, or any other ranker's. A slot that
        held something else is -1, and its exposure is nobody's. If no candidate was shown, the
        request does not count. The other arguments are as for `rank`: the ranker knows a request
        by its scores, and moves its prices more gently the later its records come.

        Another ranker's ranking breaks a `UtilityFloor` if it keeps too little of what the greedy
        ranking has in the slots that were shown. It still counts, and the audit reports it.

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
        given = as_floats(shown, "shown")
        (taken,) = np.nonzero(given != -1)
        lists, encoded = self._read(scores, groups, max(len(taken), 1))
        book = self._compile_rules(lists, encoded, hopeful=False)
        if not len(taken):
            with self._lock:
                self._log.pop_pending(fingerprint(lists.scores, NO_ACCOUNTS), taken)
            return
        ranking = by_slot = encoded.layout.candidates(given[taken], lists, "shown").astype(np.int64)
        if (count := int(taken[-1]) + 1) > len(taken):  # Some slots held something else.
            by_slot = np.full(count, -1)
            by_slot[taken] = ranking
            slots = as_slots(count, self.position_weights, None, count, self.attention)
            slots = slots._replace(position_weights=slots.position_weights[taken])
            lists = lists._replace(slots=slots)
        if not self._serve(lists, encoded, book, ranking, by_slot, True, time) and book is not None:
            raise book.search_limit_error(0)

    def _read(self, scores: ArrayLike, groups: object, k: int | None) -> tuple[Lists, Groups]:
        lists, layout = as_lists(
            scores, 1, k, self.position_weights, None, "scores", self.attention
        )
        encoded = Groups(groups, layout, scores)
        if lists.slots.stop:
            compile_problem(lists, encoded, ())  # It has the limit on a cascade's size.
        return lists, encoded

    def _compile_rules(self, lists: Lists, groups: Groups, hopeful: bool) -> Rulebook | None:
        if not (rules := self._rules):
            return None
        if (asked := lists.slots.asked) and not 0 < self._asked <= asked:
            rules, k = shortened_rules(rules, asked, self._asked)
            lists = lists._replace(slots=lists.slots._replace(asked=k))
        return compile_rules(rules, lists, groups, hopeful)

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
        if time is not None and not self._ledgers:
            raise InputError("time is for the ledger of a MultiSession, and this ranker has none")
        balances: dict[int, object] = {}
        with self._lock:
            accounts = self._accounts
            if accounts.worker.process != os.getpid():  # A fork must serve under a name of its own.
                accounts.worker.rejoin(accounts.own)
            before = accounts.now
            try:
                for ledger in self._ledgers.values():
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
        entries = [accounts.read(f, lists, groups) for f in range(len(self._grouped))]
        outcomes = [] if book is None else book.outcomes[0].tolist()
        state, delay, max_loss = accounts.state, 0.0, self._max_loss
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
                outcomes = shown_outcomes(self._rules, lists, self._asked, groups, shown)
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
        for f, ledger in self._ledgers.items():
            if f not in balances or balances[f] is ledger.balance:
                gains = accounts.latest_gains(f, ledger.labels)
                balances[f] = ledger.balance
                ledger.add(gains, time)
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
                self._accounts = Accounts(self._grouped, self._outright, snapshot, worker)
                raise

    def fit(
        self,
        past_scores: Any,
        past_groups: Any = None,
        *,
        items: ArrayLike | None = None,
        traffic: Any = None,
        on_infeasible: str | None = None,
        **columns: Any,
    ) -> Self:
        """Start from the prices that were best for past requests, and return the ranker.

        The past requests do not enter the audit. A `MultiSession` keeps its prices.

        Parameters
        ----------
        past_scores, past_groups, items
            As for `solve_batch`, or with rows of different lengths. Or `past_scores` is a table.
        traffic
            How often each past request counts: one number for each, or a column of the table.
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
        pooled = *self._outright, *(each for each in self._grouped if not each.sequential)
        lists, groups = fitting.read_past(
            past_scores,
            past_groups,
            items,
            traffic,
            columns,
            k=self.k,
            position_weights=self.position_weights,
            attention=self.attention,
        )
        solved = fitting.best_prices(lists, groups, pooled, closest)
        self._change(lambda accounts: fitting.start_from(accounts, lists, groups, solved))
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
        are skipped. With `on`, only the constraints on that attribute forget. A call costs what all
        the groups cost, so forget many at once.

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
        cleaned = list(map(as_label, given))
        with self._lock:
            accounts = self._accounts
            directories = [d for d in accounts.directories if on in (None, d.constraint.on)]
            if on is not None and not directories:
                raise InputError(f"no constraint of this ranker has on={on!r}")
            rows = np.concatenate([NO_ACCOUNTS, *(each.find(cleaned) for each in directories)])
            self._accounts = accounts.without(rows[rows >= 0])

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
            self._require_alike(other)
            with other._lock:
                snapshots.append(other._accounts.snapshot())
        self._change(lambda accounts: merge(accounts, snapshots))
        return self

    def _require_alike(self, other: OnlineRanker) -> None:
        """Refuse to merge a ranker whose totals mean something else."""
        ours = self._options()
        theirs = other._options()
        for ranker, options in (self, ours), (other, theirs):
            options["constraints"] = list(map(constraint_identity, ranker.constraints))
            options["position_weights"] = options["position_weights"] or "logarithmic"
        for name in ours:
            if ours[name] != theirs[name] and name != "on_infeasible":
                raise InputError(
                    f"rankers must have the same {name} to be merged, but one has "
                    f"{getattr(other, name)!r:.200} and this one {getattr(self, name)!r:.200}"
                )

    def _options(self) -> dict[str, Any]:
        """The options, as JSON values."""
        return {name: getattr(self, name) for name in _OPTIONS} | {
            "position_weights": np.asarray(self.position_weights).tolist(),
            "attention": self.attention and asdict(self.attention),
        }

    def save(self, path: storage.File) -> None:
        """Write the ranker and its ledgers as JSON, to a path or a binary file object.

        At a path, a kill leaves the old file or the new one.
        """
        with self._lock:  # A ledger must agree with the accounts.
            constraints = list(map(stored.constraint_to_json, self.constraints))
            snapshot = self._accounts.snapshot()
        state = {"constraints": constraints, "seed": snapshot.state.seed, **self._options()}
        storage.save(path, "ranker", state | {"accounts": stored.snapshot_to_json(snapshot)})

    @classmethod
    def load(cls, path: storage.File) -> Self:
        """Read what `save` wrote. The ranker continues exactly as the original would.

        A `MultiSession`'s ledger comes back as a new object, ``ranker.constraints[i].ledger``.
        Import the class of any constraint of your own first. A damaged or newer file is an
        `InputError`.
        """

        def restore(state: dict[str, Any]) -> Any:
            options = {name: state[name] for name in _OPTIONS}
            options["attention"] = state["attention"] and Cascade(**state["attention"])
            ranker = cls(list(map(stored.constraint_from_json, state["constraints"])), **options)
            seed = as_seed(as_count(state["seed"], "seed", 0))
            ranker._start(stored.snapshot_from_json(state["accounts"], ranker._accounts, seed))
            return ranker

        try:
            return storage.load(path, "ranker", restore, {1: stored.from_format_1})
        except stored.UnknownConstraintError as error:
            raise InputError(str(error)) from None

    def __setattr__(self, name: str, value: object) -> None:
        refuse_change(self, name, ("constraints", *_OPTIONS))
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            settings = copy.deepcopy(vars(self) | {"_accounts": None})
            return settings | {"_accounts": self._accounts.snapshot()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start(state["_accounts"])

    def __repr__(self) -> str:
        return f"OnlineRanker({list(self.constraints)}, k={self.k}, discount={self.discount:g})"
