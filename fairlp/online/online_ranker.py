"""`OnlineRanker`: fair in the totals over a stream of requests, at the cost of a sort each."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable
from dataclasses import asdict
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fairlp import storage
from fairlp.api.runner import by_priority
from fairlp.errors import InfeasibleError, InputError, explained
from fairlp.inputs import (
    MAX_SLOTS,
    Cascade,
    Groups,
    Lists,
    On,
    Rng,
    Weights,
    as_array,
    as_choice,
    as_count,
    as_floats,
    as_lists,
    as_number,
    as_seed,
    as_slots,
    factorize,
    require_type,
)
from fairlp.locks import Lock
from fairlp.model import (
    Constraints,
)
from fairlp.online import fitting, stored
from fairlp.online.accounts import Accounts, Snapshot, first_snapshot
from fairlp.online.merging import merge, unlike
from fairlp.online.online_audit import OnlineAudit, audit
from fairlp.online.recording import RequestLog, fingerprint
from fairlp.online.request import NO_ACCOUNTS
from fairlp.online.server import Server
from fairlp.online.settings import (
    ConstraintSet,
    refuse_change,
    shortened_rules,
)
from fairlp.online.updating import carry_over, pair_goals
from fairlp.problem import compile_problem
from fairlp.ranking import BROKEN, Rulebook, compile_rules

_OPTIONS = "k", "position_weights", "attention", "discount", "on_infeasible"


class OnlineRanker(Server):
    """Rank requests as they come, so that the constraints hold in the totals over all of them.

    Each request gets the best feasible ranking by ``score + price[group]``, with ties in random
    order. The prices are steered by the groups' totals, in units of the scores' own spread, so
    there is nothing to tune. Rules and a `UtilityFloor` hold in every ranking. Other constraints
    are approached, not guaranteed: `audit` says how closely. A request costs what its candidates
    cost, whatever the number of groups, and one ranker is safe to share between threads. Its
    settings can be read as attributes, and `update` changes the first three.

    Parameters
    ----------
    constraints
        `DemographicParity` (the default), any other `GroupConstraint`, a rule, a `UtilityFloor`
        without `on`, or a list of them. A floor prevails wherever it stands in the list. A `Quota`
        needs `per`. The ranker records each request in a `MultiSession`'s ledger itself.
    max_loss, subject_to
        As for ``fairest(..., scope="pooled")``. `constraints` is then one objective: `Gini`,
        `NashWelfare` or a ratio. The ranker spends up to this part of all the greedy utility on it,
        and more only if the constraints on groups in `subject_to` need more.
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
        max_loss: float | None = None,
        subject_to: Constraints = None,
        k: int | None = None,
        position_weights: Weights = None,
        attention: Cascade | None = None,
        discount: float = 1.0,
        on_infeasible: str = "raise",
        rng: Rng = None,
    ) -> None:
        self.k = None if k is None else as_count(k, "k")
        if not isinstance(position_weights, str | None):
            position_weights = as_floats(position_weights, "position_weights")
        longest = MAX_SLOTS if isinstance(position_weights, np.ndarray) else 1
        self._slots = as_slots(self.k, position_weights, None, longest, attention)
        self.position_weights: Any = position_weights
        self.attention = attention
        self.discount = as_number(discount, "discount", 0, 1, open_low=True)
        self.on_infeasible = as_choice(on_infeasible, "on_infeasible", ("raise", "closest"))
        self._log, self._lock = RequestLog(), Lock()
        asked = ConstraintSet(*by_priority(constraints, max_loss, subject_to), self._slots)
        self._start(first_snapshot(asked, self.discount, as_seed(rng)))

    def _start(self, snapshot: Snapshot) -> None:
        """Go on from `snapshot` as a new worker, since its original may go on as the old one."""
        self._accounts = Accounts(snapshot)
        if isinstance(self.position_weights, np.ndarray):  # A copy would be writable.
            self.position_weights.flags.writeable = False

    @property
    def constraints(self) -> tuple[Any, ...]:
        """The constraints or, with `max_loss`, the objective alone."""
        return self._accounts.constraints.arguments[0]

    @property
    def max_loss(self) -> float | None:
        """The budget, if there is one."""
        return self._accounts.constraints.max_loss

    @property
    def subject_to(self) -> tuple[Any, ...]:
        """The constraints that come before the objective."""
        return self._accounts.constraints.arguments[1]

    def rank(
        self,
        scores: ArrayLike,
        groups: Any,
        k: int | None = None,
        record: bool = True,
        *,
        items: ArrayLike | None = None,
        time: float | None = None,
    ) -> np.ndarray:
        """Rank one request.

        Parameters
        ----------
        scores, groups, items
            As for `solve`. Lists may differ in length and in their groups. With `items`, `groups`
            is a catalogue, of which only the candidates' entries are read.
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
            Item positions, or the ids in `items`, in slot order. There are fewer if the candidates
            or a cap allow no more.

        Raises
        ------
        InputError, InfeasibleError
            The request is malformed, or cannot obey a rule. The ranker and its ledgers are
            unchanged.
        """
        lists, encoded = self._read(scores, groups, items, self.k if k is None else k)
        with self._lock:
            # Most requests can obey the rules, and finding that out first is dear. So the first
            # attempt takes it for granted.
            for hopeful in (True, False):
                book = self._compile_rules(lists, encoded, hopeful)
                if book and self.on_infeasible == "raise" and BROKEN in book.outcomes[0].tolist():
                    slots = "" if k is None else f"With k={k}, "
                    raise InfeasibleError(f"{slots}{book.explain(0)} {fitting.ADVICE}")
                ranking = np.empty(lists.slots.k if book is None else book.filled.item(), np.int64)
                if self._serve(lists, encoded, book, ranking, None, bool(record), time):
                    ids = encoded.layout.ids
                    return ranking if ids is None else ids[ranking].astype(np.int64)
        raise book.search_limit_error(0)  # type: ignore[union-attr]

    def record(
        self,
        shown: ArrayLike,
        scores: ArrayLike,
        groups: Any,
        *,
        items: ArrayLike | None = None,
        time: float | None = None,
    ) -> None:
        """Count the positions or the `items` that were `shown`, in slot order, as one request.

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
        (taken,) = np.nonzero(as_floats(shown, "shown") != -1)
        lists, encoded = self._read(scores, groups, items, max(len(taken), 1))
        with self._lock:
            book = self._compile_rules(lists, encoded, hopeful=False)
            if not len(taken):
                self._log.pop_pending(fingerprint(lists.scores, NO_ACCOUNTS), taken)
                return
            ranking = by_slot = encoded.layout.candidates(as_array(shown)[taken], lists, "shown")
            if (count := int(taken[-1]) + 1) > len(taken):  # Some slots held something else.
                by_slot = np.full(count, -1)
                by_slot[taken] = ranking
                slots = as_slots(count, self.position_weights, None, count, self.attention)
                slots = slots._replace(position_weights=slots.position_weights[taken])
                lists = lists._replace(slots=slots)
            if not self._serve(lists, encoded, book, ranking, by_slot, True, time) and book:
                raise book.search_limit_error(0)

    def _read(self, scores: Any, groups: Any, items: Any, k: int | None) -> tuple[Lists, Groups]:
        lists, layout = as_lists(
            scores, 1, k, self.position_weights, None, "scores", self.attention, items
        )
        encoded = Groups(groups, layout, scores)
        if lists.slots.stop:
            compile_problem(lists, encoded, ())  # It has the limit on a cascade's size.
        return lists, encoded

    def _compile_rules(self, lists: Lists, groups: Groups, hopeful: bool) -> Rulebook | None:
        if not (rules := self._accounts.constraints.rules):
            return None
        if (asked := lists.slots.asked) and not 0 < self._slots.asked <= asked:
            rules, k = shortened_rules(rules, asked, self._slots.asked)
            lists = lists._replace(slots=lists.slots._replace(asked=k))
        return compile_rules(rules, lists, groups, hopeful)

    def update(self, constraints: Any = ..., *, max_loss: Any = ..., subject_to: Any = ...) -> Self:
        """Replace any of these settings, between two requests, and return the ranker.

        An argument that is left out stays as it is. The history stays too. A bound or a rule that
        is unchanged goes on as it was, and any other counts from now: nobody is owed anything for
        the time before. A call costs what all the groups cost.

        Raises
        ------
        InputError
            A new ranker would refuse these settings. Nothing is changed.

        Examples
        --------
        >>> import fairlp as fl
        >>> ranker, request = fl.OnlineRanker([], k=2), ([0.9, 0.8, 0.5], ["a", "a", "b"])
        >>> ranker.rank(*request), ranker.update(fl.AtMost(1)).rank(*request)
        (array([0, 1]), array([0, 2]))
        >>> ranker.audit().requests
        2
        """
        with self._lock:
            accounts = self._accounts
            every, max_loss = by_priority(
                self.constraints if constraints is ... else constraints,
                self.max_loss if max_loss is ... else max_loss,
                (self.subject_to or None) if subject_to is ... else subject_to,
            )
            after = ConstraintSet(every, max_loss, self._slots)
            snapshot = carry_over(accounts.snapshot(), after)
            snapshot.state.scales["is_updated"] = True
            # Merges rely on a worker's totals only growing. So if a constraint's are dropped, the
            # ranker goes on as a new worker.
            is_whole = len(pair_goals(accounts.constraints, after)) == len(accounts.directories)
            updated = accounts.rebuilt(snapshot) if is_whole else Accounts(snapshot)
            updated.resample()
            if after.outright != accounts.constraints.outright:
                self._log.forget_outcomes()
            self._accounts = updated
        return self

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
        asked = self._accounts.constraints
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
        solved = fitting.best_prices(lists, groups, asked, closest)
        self._change(lambda accounts: fitting.start_from(accounts, lists, groups, solved))
        return self

    def audit(self, *, discounted: bool = False) -> OnlineAudit:
        """Each group's measure, pooled over every request recorded or merged.

        With `discounted`, requests weigh what the ranker's discount has left of them.
        """
        with self._lock:
            return audit(self._accounts, discounted, self._slots.position_weights.max())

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
        with explained("labels must be a list of labels", TypeError):
            if isinstance(labels, str | bytes):
                raise TypeError(f"{labels!r:.60} is one label")
            cleaned, _ = factorize(list(labels), "labels")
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
        Workers may `update` at different times: each keeps its own constraints, and a bound counts
        only the requests that were served under it.

        Raises
        ------
        InputError
            A ranker has other settings, or labels that clash, or other constraints although none
            has been updated. Or both have restarted so often since they last met that the totals
            could not be exact. Nothing is merged.
        """
        theirs = []
        for other in others:
            require_type(other, OnlineRanker, "only an OnlineRanker can be merged")
            self._require_alike(other)
            with other._lock:
                theirs.append(other._accounts.snapshot())
        self._change(lambda accounts: merge(accounts, theirs))
        return self

    def _require_alike(self, other: OnlineRanker) -> None:
        """Refuse to merge a ranker whose totals mean something else."""
        ours = self._options()
        theirs = other._options()
        for options in ours, theirs:
            options["position_weights"] = options["position_weights"] or "logarithmic"
        for name in ours:
            if ours[name] != theirs[name] and name != "on_infeasible":
                raise unlike(name, getattr(other, name), getattr(self, name))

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
            snapshot = self._accounts.snapshot()
            constraints = list(map(stored.constraint_to_json, snapshot.constraints.every))
        state = {
            "constraints": constraints,
            "max_loss": snapshot.constraints.max_loss,
            "seed": snapshot.state.seed,
            "accounts": stored.snapshot_to_json(snapshot),
        }
        storage.save(path, "ranker", state | self._options())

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
            every = tuple(map(stored.constraint_from_json, state["constraints"]))
            if (max_loss := state.get("max_loss")) is not None:
                every, options["subject_to"] = every[-1:], every[:-1]
            ranker = cls(every, max_loss=max_loss, rng=state["seed"], **options)
            ranker._start(stored.snapshot_from_json(state["accounts"], ranker._accounts))
            return ranker

        try:
            return storage.load(path, "ranker", restore, {1: stored.from_format_1})
        except stored.UnknownConstraintError as error:
            raise InputError(str(error)) from None

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("constraints", "max_loss", "subject_to"):
            raise AttributeError(f"OnlineRanker.{name} cannot be changed in this way. Call update.")
        refuse_change(self, name, _OPTIONS)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            snapshot = self._accounts.snapshot()
            state = copy.deepcopy(vars(self) | {"_accounts": snapshot.constraints})
        return state | {"_accounts": snapshot._replace(constraints=state["_accounts"])}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start(state["_accounts"])

    def __repr__(self) -> str:
        return f"OnlineRanker({self._accounts.constraints}, k={self.k}, discount={self.discount:g})"
