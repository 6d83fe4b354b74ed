"""A request's labels as accounts, with no Python work for each label that is already known."""

from typing import Any

import numpy as np

from fairlp._kernels.online.lookup import UNKNOWN
from fairlp.model.constraint import GroupConstraint, require_merit
from fairlp.model.groups import Groups, pandas_axes
from fairlp.model.inputs import as_array
from fairlp.model.lists import Lists
from fairlp.model.members import Members, starts_of
from fairlp.serving.accounts import Accounts

_NO_FIRST, _NO_WEIGHT = np.empty(0, np.int64), np.empty(0)
_INT64 = np.dtype(np.int64)


def read_request(
    accounts: Accounts, lists: Lists, groups: Groups
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `account`, `first` and `weight` of a `Request`. New groups' accounts are on trial."""
    found: list[Any] = [_read(accounts, f, lists, groups) for f in range(len(accounts.constraints))]
    if Members not in map(type, found):
        joined = found[0] if len(found) == 1 else np.concatenate([np.empty(0, np.int32), *found])
        return joined, _NO_FIRST, _NO_WEIGHT
    n = len(lists.scores)
    rows = [m if type(m) is Members else Members(np.arange(n + 1), m, np.ones(n)) for m in found]
    first, account, weight = zip(*rows, strict=True)
    lengths = np.concatenate(list(map(np.diff, first)))
    return np.concatenate(account), starts_of(lengths), np.concatenate(weight)


def _read(accounts: Accounts, f: int, lists: Lists, groups: Groups) -> np.ndarray | Members:
    """Each candidate's account under constraint f, or its row of accounts and weights."""
    constraint = accounts.constraints[f]
    source: Any
    if type(constraint).measures is not GroupConstraint.measures:
        source = constraint.measures(lists, groups)
    else:  # as that method does, but it would go through every label that the constraint names
        if "score" in (constraint.gain, constraint.merit):
            require_merit(lists.scores, constraint, groups)
        if (found := _plain(accounts, f, groups)) is not None:
            return found
        source = groups.attribute(constraint.on, constraint.missing)
    table = np.append(accounts.resolve(f, source.labels), np.int32(-1))
    if source.members is None:
        return table[source.codes]
    rows = source.members.take(source.codes)
    return rows._replace(group=table[rows.group])


def _plain(accounts: Accounts, f: int, groups: Groups) -> np.ndarray | None:
    """The accounts of a column of known labels, text and integers; None for any other."""
    directory, labels = accounts.directories[f], _column(groups, accounts.constraints[f].on)
    if type(labels) is np.ndarray:
        if labels.dtype is _INT64 or (labels.dtype.kind in "iu" and labels.itemsize < 8):
            if labels.dtype is not _INT64 or not labels.flags.carray:
                labels = np.array(labels, np.int64)
            if (found := directory.find_integers(labels)) is not None:
                return found
        labels = labels.tolist() if labels.dtype.kind in "biufUOT" else None
    if labels is None:
        return None
    try:
        return np.fromiter(map(directory.index.__getitem__, labels), np.int32, len(labels))
    except (KeyError, TypeError):
        pass
    try:
        new = [labels[at] for at in np.flatnonzero(directory.find(labels) == UNKNOWN).tolist()]
    except TypeError:  # an item has several labels
        return None
    clean = all(type(label) is int or (type(label) is str and label.strip()) for label in new)
    return accounts.resolve(f, labels) if clean else None


def _column(groups: Groups, on: Any) -> np.ndarray | list[Any] | None:
    """The candidates' entries in a flat column, as they are."""
    if type(on) is tuple:
        return None
    column, (shape, kept) = groups.column(on), groups.layout[:2]
    if type(column) is list:
        if len(column) != shape[0]:
            return None
        return column if kept is None else list(map(column.__getitem__, kept.tolist()))
    if hasattr(column, "to_numpy"):
        groups.require_aligned(
            pandas_axes(column, 1), "groups" if on is None else f"groups[{on!r}]"
        )
        column = as_array(column, nested=True)
    if type(column) is not np.ndarray or column.shape != shape:
        return None
    return column if kept is None else column[kept]
