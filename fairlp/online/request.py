"""Hand one request to the kernel, with no Python work for each label that is already known."""

from typing import Any

import numpy as np

from fairlp.inputs import Groups, Layout, Lists, Members, Slots, as_array, pandas_axes, starts_of
from fairlp.model import require_merit
from fairlp.online.accounts import Accounts
from fairlp.online.directory import NO_GROUP, Directory
from fairlp.online.lookup import UNKNOWN, fingerprint
from fairlp.online.request_kernel import serve as online_serve
from fairlp.online.state import State
from fairlp.ranking import NO_RULES, Rulebook

Entries = np.ndarray | Members  # each candidate's account, or its row of accounts and weights

_INT64 = np.dtype(np.int64)
_PLAIN = np.empty(0, np.int64), np.empty(0)  # a `Request`'s `first` and `weight`, for plain labels
_NO_ACCOUNTS = np.empty(0, np.int32)
_NO_RULES = NO_RULES[:]


def read(accounts: Accounts, f: int, lists: Lists, groups: Groups) -> Entries:
    """The candidates' entries under constraint f. New groups' accounts are on trial."""
    directory = accounts.directories[f]
    constraint, usual = directory.constraint, directory.usual
    source: Any = None
    if directory.looks_up:
        if directory.scored:
            require_merit(lists.scores, constraint, groups)
        labels = _column(groups, constraint.on)
        if type(labels) is list and directory.may_be_rounded(labels):
            labels = None  # `Groups` refuses the floats that are too large
        if labels is not None:
            look_up = directory.find_known if type(labels) is list else directory.find_integers
            if (found := look_up(labels)) is not None:
                return found
        if usual and labels is not None and _only_simple_are_new(directory, labels):
            return accounts.resolve(f, labels if type(labels) is list else labels.tolist())
        source = groups.attribute(constraint.on, constraint.missing) if usual else None
    if source is None:
        source = constraint.measures(lists, groups)
        if (source.gain, source.merit) != constraint._units():
            constraint.goals(lists, groups)  # raises the error that `solve` gives for this
    table = np.append(accounts.resolve(f, source.labels), np.int32(NO_GROUP))
    if source.members is None:
        return table[source.codes]
    rows = source.members.take(source.codes)
    return rows._replace(group=table[rows.group])


def serve(
    state: State,
    lists: Lists,
    found: list[Entries],
    rules: Rulebook | None,
    ranking: np.ndarray,
    choose: bool = True,
    record: bool = True,
    delay: float = 0.0,
) -> int:
    """Fill `ranking` if it is to `choose`, and count it as shown if it is to `record`.

    Returns the request's key, which has its entries only if it was recorded. Or, with the state
    unchanged, it returns -1 if no ranking of that length was found that obeys the rules.
    """
    scores, slots = lists.scores, lists.slots
    if len(found) == 1 and type(found[0]) is np.ndarray:
        account, (first, weight) = found[0], _PLAIN
    else:
        account, first, weight = _end_to_end(found, len(scores))
    laws, filled = (
        (_NO_RULES, len(ranking)) if rules is None else (rules.tables[:], rules.filled[0])
    )
    request = scores, account, first, weight, slots.position_weights, slots.stop, filled, delay
    return online_serve(state[:], request, laws, ranking, choose, record)


def key_of(lists: Lists, found: list[Entries] | None = None) -> int:
    """What a request is known by: its scores, and perhaps its entries under each constraint."""
    accounts = _end_to_end(found, len(lists.scores))[0] if found else _NO_ACCOUNTS
    return fingerprint(lists.scores, accounts)


def _end_to_end(found: list[Any], n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A `Request`'s `account`, `first` and `weight`, from each constraint's entries."""
    if Members not in map(type, found):
        return np.concatenate([np.empty(0, np.int32), *found]), *_PLAIN
    rows = [m if type(m) is Members else Members(np.arange(n + 1), m, np.ones(n)) for m in found]
    first, accounts, weight = zip(*rows, strict=True)
    lengths = np.concatenate(list(map(np.diff, first)))
    return np.concatenate(accounts), starts_of(lengths), np.concatenate(weight)


def candidates_by_slot(given: np.ndarray, lists: Lists, layout: Layout) -> np.ndarray:
    """The candidate that each `given` item position stands for, up to the last; -1 stays -1."""
    taken = given != -1
    by_slot = np.full(np.flatnonzero(taken)[-1] + 1, -1)
    by_slot[taken[: len(by_slot)]] = layout.candidates(given[taken], lists, "shown")
    return by_slot


def only_slots(slots: Slots, taken: np.ndarray) -> Slots:
    """The slots at the places `taken`, as if there were no others."""
    weights = slots.position_weights[taken]
    order = np.argsort(-weights, kind="stable")
    return slots._replace(position_weights=weights, exposure_weights=weights, order=order)


def ledger_gains(
    ledger: Any, accounts: Accounts, entries: Entries, lists: Lists, ranking: np.ndarray
) -> np.ndarray:
    """What `ranking` gives each group of a `Ledger`."""
    shown, slots = lists.scores[ranking], lists.slots
    gains = shown * slots.position_weights[: len(shown)]
    gains = gains * slots.reach(shown) if slots.stop else gains
    if isinstance(entries, Members):
        first, numbers, weight = entries.take(ranking)
        gains = weight * np.repeat(gains, np.diff(first))
    else:
        numbers = entries[ranking]
    totals = dict.fromkeys(ledger.labels, 0.0)
    for account, gain in zip(numbers.tolist(), gains.tolist(), strict=True):
        if account >= 0:
            totals[accounts.labels[account]] += gain
    return np.fromiter(totals.values(), float, len(totals))


def _column(groups: Groups, on: Any) -> Any:
    """The candidates' entries in a flat column: a list, an array of int64, or else None."""
    if type(on) is tuple:
        return None
    column, layout = groups.column(on), groups.layout
    if type(column) is not np.ndarray:
        if type(column) is list and len(column) == layout.shape[0]:
            kept = layout.kept
            return column if kept is None else list(map(column.__getitem__, kept.tolist()))
        if not hasattr(column, "to_numpy"):
            return None
        name = "groups" if on is None else f"groups[{on!r}]"
        groups.require_aligned(pandas_axes(column, 1), name)
        column = as_array(column, nested=True)
    if column.shape != layout.shape:
        return None
    if layout.kept is not None:
        column = column[layout.kept]
    if column.dtype is _INT64 and column.flags.carray:
        return column
    if column.dtype.kind in "iu" and column.dtype != np.uint64:
        return np.array(column, np.int64)
    # float16 rounds ids that are too small for the directory to watch out for.
    return column.tolist() if column.dtype.kind in "bufUOT" and column.dtype != "f2" else None


def _only_simple_are_new(directory: Directory, labels: Any) -> bool:
    """Whether each new label is an integer or text, and so needs no cleaning."""
    if type(labels) is not list:
        return True
    try:
        new = [labels[at] for at in np.flatnonzero(directory.find(labels) == UNKNOWN).tolist()]
    except TypeError:
        return False
    return all(type(label) is int or (type(label) is str and label.strip()) for label in new)
