"""`OnlineRanker`: fair in the totals over a stream of requests, at the cost of a sort each."""

import copy
import os
import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairlp import _kernels, storage
from fairlp._kernels.books import DISCOUNTED, INTEGRAL, POOLED
from fairlp._kernels.kinds import SCORE
from fairlp.errors import InputError
from fairlp.model.attention import MAX_SLOTS, Weights, as_slots
from fairlp.model.constraints import Constraints
from fairlp.model.groups import Groups
from fairlp.model.inputs import Rng, as_count, as_floats, as_number, as_seed
from fairlp.model.lists import Lists, as_lists
from fairlp.model.rows import Rows
from fairlp.model.sessions import MultiSession
from fairlp.serving.accounts import Accounts
from fairlp.serving.online_audit import OnlineAudit, audit_book
from fairlp.serving.steered import as_steered, from_json, to_json
from fairlp.solvers.batch import solve_batch


class OnlineRanker:
    """Rank requests as they come, so that the constraints hold in the totals over all of them.

    Each request is sorted by ``u_i − λ_g·gain_i``, with ties in random order. The prices λ are
    steered by the groups' pooled imbalance, in units of the scores' own spread, so there is
    nothing to tune. The constraints are approached, not guaranteed: `audit` says how closely.
    One ranker is safe to share between threads.

    Parameters
    ----------
    constraints
        `DemographicParity` (the default), `DisparateTreatment`, `DisparateImpact`,
        `ExposureShare` or `MultiSession`, or a list of them. The ranker records each request in
        a `MultiSession`'s ledger itself.
    k, position_weights
        As for `solve`. Exposure has the same weights as utility.
    discount
        What is left of a request's weight after each later request, in (0, 1]. Below 1, the
        constraints hold over about the last ``1/(1 − discount)`` requests.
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
        discount: float = 1.0,
        rng: Rng = None,
    ) -> None:
        self.constraints = as_steered(constraints)
        self.k = None if k is None else as_count(k, "k")
        if not isinstance(position_weights, str | None):
            position_weights = as_floats(position_weights, "position_weights")
        given = isinstance(position_weights, np.ndarray)
        as_slots(self.k, position_weights, None, MAX_SLOTS if given else 1)
        self.position_weights: Any = position_weights
        self.discount = as_number(discount, "discount", 0, 1, open_low=True)
        self._seed = as_seed(rng)
        self._accounts = Accounts(self.constraints)
        self._lock = threading.Lock()

    def rank(self, scores: ArrayLike, groups: Any, *, time: float | None = None) -> np.ndarray:
        """Rank one request, and count it as shown.

        Parameters
        ----------
        scores, groups
            As for `solve`. Lists may differ in length and in their groups.
        time
            For a `MultiSession`'s ledger: the request's time, by default the ledger's plus 1.

        Returns
        -------
        ndarray, shape (k,)
            Distinct item positions in slot order; all n, if there are fewer than k.

        Raises
        ------
        InputError
            The request is malformed. The ranker and its ledgers are unchanged.
        """
        lists, shape = as_lists(scores, 1, self.k, self.position_weights)
        found = self._rows(lists, Groups(groups, shape, scores))
        sessions = [rows for rows in found if type(rows.constraint) is MultiSession]
        if time is not None and not sessions:
            raise InputError("time is for the ledger of a MultiSession, and this ranker has none")
        with self._lock:
            for rows in sessions:
                rows.constraint.ledger.balance.next_time(time)
            ranking = self._serve(lists, found)
            for rows in sessions:
                gains = lists.scores[ranking] * lists.slots.position_weights
                totals = np.bincount(rows.codes[ranking], gains, len(rows.labels) + 1)
                rows.constraint.ledger.add(totals[:-1], time)
        return ranking

    def _rows(self, lists: Lists, groups: Groups) -> list[Rows]:
        return [constraint.rows(lists, groups)[0] for constraint in self.constraints]

    def _serve(self, lists: Lists, found: list[Rows]) -> np.ndarray:
        accounts = self._claim()
        try:
            tables = _tables(accounts, found)
        except KeyError:
            accounts.open([rows.labels for rows in found])
            tables = _tables(accounts, found)
        items = np.empty((len(found), len(lists.scores)), np.int32)
        for f, rows in enumerate(found):
            _kernels.online.translate(rows.codes, tables[f], items, f)
        return _kernels.online.rank(
            lists.scores,
            items,
            lists.slots.position_weights,
            lists.slots.order,
            accounts.terms,
            accounts.owner,
            accounts.limits,
            accounts.books,
            accounts.control,
            accounts.gauges,
            self.discount,
            self._seed,
        )

    def _claim(self) -> Accounts:
        """The accounts, under a name of their own if this process is a fork."""
        if self._accounts.process != os.getpid():
            self._accounts.branch()
        return self._accounts

    def fit(
        self, past_scores: ArrayLike, past_groups: Any, *, on_infeasible: str = "raise"
    ) -> "OnlineRanker":
        """Start from the prices that were best for past requests, and return the ranker.

        The arguments are those of ``solve_batch(..., scope="pooled")``. The past requests do not
        enter the audit. A `MultiSession` has no pooled solve, and keeps its prices.
        """
        lists, shape = as_lists(past_scores, 2, self.k, self.position_weights, name="past_scores")
        found = self._rows(lists, Groups(past_groups, shape, past_scores))
        pooled = {f: rows for f, rows in enumerate(found) if not rows.constraint.sequential}
        batch: Any = solve_batch(
            past_scores,
            past_groups,
            [rows.constraint for rows in pooled.values()],
            k=self.k,
            position_weights=self.position_weights,
            scope="pooled",
            on_infeasible=on_infeasible,
        )
        # A few hundred lists settle the scale of the scores.
        scores, slots = lists.scores.reshape(shape)[:: shape[0] // 400 + 1].copy(), lists.slots
        with self._lock:
            accounts = self._accounts
            accounts.open([rows.labels for rows in found])
            _kernels.online.gauge(
                scores, slots.position_weights, slots.order, accounts.terms, accounts.gauges
            )
            for (f, rows), prices in zip(pooled.items(), batch.duals.multipliers, strict=True):
                merits = dict(zip(rows.labels, rows.merits(lists).mean(0).tolist(), strict=True))
                merits[None] = float(slots.position_weights.sum())
                for label, price in prices.items():
                    accounts.control[accounts.index[f][label], INTEGRAL] = (
                        _kernels.online.pressure_of(
                            price / merits[label] if merits[label] else 0.0,
                            rows.gain == SCORE and label is not None,
                            accounts.gauges,
                        )
                    )
        return self

    def audit(self, *, discounted: bool = False) -> OnlineAudit:
        """Each group's measure, pooled over every request served or merged.

        With `discounted`, requests weigh what the ranker's discount has left of them.
        """
        with self._lock:
            return audit_book(self._accounts, DISCOUNTED if discounted else POOLED)

    def merge(self, *others: "OnlineRanker") -> "OnlineRanker":
        """Take in the requests that other workers have served, and return this ranker.

        No request counts twice, however often and by whatever route it arrives, and also when
        the workers began as copies of one ranker. The `others` and all ledgers are unchanged.

        Raises
        ------
        InputError
            A ranker has other settings, or labels that clash. Nothing is merged.
        """
        for other in others:
            if not isinstance(other, OnlineRanker):
                raise InputError(f"only an OnlineRanker can be merged, not {other!r:.60}")
            for (name, own), given in zip(
                self._settings().items(), other._settings().values(), strict=True
            ):
                if own != given:
                    raise InputError(
                        f"rankers must have the same {name} to be merged, but one has "
                        f"{given!r:.200} and this one {own!r:.200}"
                    )
        theirs = [copy.copy(other)._accounts for other in others]
        with self._lock:
            merged = self._claim().copy()
            for accounts in theirs:
                merged.merge(accounts, self.discount)
            self._accounts = merged
        return self

    def _settings(self) -> dict[str, Any]:
        constraints = [
            (c.ledger.population, c.on, c.missing) if isinstance(c, MultiSession) else c
            for c in self.constraints
        ]
        weights = np.asarray(self.position_weights).tolist() or "logarithmic"
        return {
            "constraints": constraints,
            "k": self.k,
            "position_weights": weights,
            "discount": self.discount,
        }

    def save(self, path: storage.FilePath) -> None:
        """Write the ranker and its ledgers as JSON. A kill leaves the old file or the new one."""
        with self._lock:
            state = {
                "constraints": [to_json(constraint) for constraint in self.constraints],
                "k": self.k,
                "position_weights": np.asarray(self.position_weights).tolist(),
                "discount": self.discount,
                "seed": self._seed,
                "accounts": self._accounts.state(),
            }
        storage.save(path, "ranker", state)

    @classmethod
    def load(cls, path: storage.FilePath) -> "OnlineRanker":
        """Read what `save` wrote. The ranker continues exactly as the original would.

        A `MultiSession`'s ledger comes back as a new object, ``ranker.constraints[i].ledger``.
        A damaged or newer file is an `InputError`.
        """

        def restore(state: dict[str, Any]) -> "OnlineRanker":
            ranker = cls(
                [from_json(constraint) for constraint in state["constraints"]],
                k=state["k"],
                position_weights=state["position_weights"],
                discount=state["discount"],
                rng=as_count(state["seed"], "seed", 0),
            )
            ranker._accounts.restore(state["accounts"])
            return ranker

        return storage.load(path, "ranker", restore)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return copy.deepcopy(self.__dict__ | {"_lock": None})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock())
        self._accounts.branch()

    def __repr__(self) -> str:
        return f"OnlineRanker({list(self.constraints)}, k={self.k}, discount={self.discount:g})"


def _tables(accounts: Accounts, found: list[Rows]) -> list[np.ndarray]:
    """For each constraint, the account of each of this request's codes."""
    return [
        np.array([index[label] for label in (*rows.labels, None)])
        for index, rows in zip(accounts.index, found, strict=True)
    ]
