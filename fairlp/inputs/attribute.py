"""The groups of some items, as integer codes."""

from collections.abc import Hashable, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs.checks import LARGEST
from fairlp.inputs.labels import as_label, is_zoned, require_distinct, sort_labels
from fairlp.inputs.member_kernels import tidy
from fairlp.inputs.members import Members, identity, owners_of, renumber, starts_of

_UINT8, _INT32 = np.dtype(np.uint8), np.dtype(np.int32)
_BYTES = bytes(range(256))

# The latest text labels, and the code of each. A service sees the same few in every request.
_latest: tuple[Sequence[Hashable], dict[Hashable, int]] = (), {}


class Attribute(NamedTuple):
    """Item i has the label ``labels[codes[i]]`` or, with `members`, that row's groups and weights.

    The code ``len(labels)``, or an empty row, marks a missing label. Labels are plain Python
    values in sorted order, so that the order of the items leaves no trace.
    """

    labels: Sequence[Hashable]
    codes: np.ndarray  # int32, flat
    incomplete: bool  # whether any label is missing
    members: Members | None = None

    def matrix(self) -> Members:
        """The row of groups and weights for each code."""
        return identity(len(self.labels)) if self.members is None else self.members

    def unlabelled(self) -> np.ndarray:
        """Whether each item's label is missing."""
        return (np.diff(self.matrix().first) == 0)[self.codes]

    def take(self, items: slice | np.ndarray) -> "Attribute":
        """The attribute of some of the items, with only their labels."""
        matrix = self.matrix()
        rows, codes = renumber(self.codes[items])
        if len(rows) == matrix.size - (self.members is None and not self.incomplete):
            return self._replace(codes=self.codes[items])
        matrix = matrix.take(rows)
        used, group = renumber(matrix.group)
        labels = tuple(map(self.labels.__getitem__, used.tolist()))
        return from_members(labels, matrix._replace(group=group.astype(np.int32)), codes)


def encode(values: np.ndarray | list[Any], name: str = "groups") -> Attribute:
    """The attribute of a flat array of labels. A TypeError means that some value is no label."""
    if isinstance(values, list):
        if len(values) > 1 and type(values[0]) is str:
            try:
                return _encode_as_latest(values)
            except KeyError:
                pass
        return _encode_objects(values, name)
    kind = values.dtype.kind
    if kind == "i" or (kind == "u" and values.itemsize < 8):
        unique, codes = renumber(values)
        return Attribute(tuple(unique.tolist()), codes, False)
    if kind not in "bufmM":
        return encode(values.tolist(), name)
    unique, codes = np.unique(values, return_inverse=True)
    return from_codes(list(unique), codes, name)


def _encode_as_latest(values: list[Any]) -> Attribute:
    """The attribute of text labels that are all among the latest; or else a KeyError."""
    labels, position = _latest
    packed = bytearray(itemgetter(*values)(position))
    codes = np.frombuffer(packed, _UINT8).astype(_INT32)
    if _BYTES[: len(labels)].translate(None, packed):  # These are the codes that no item has.
        used, codes = renumber(codes)
        labels = tuple(map(labels.__getitem__, used.tolist()))
    return Attribute(labels, codes, False)


def _encode_objects(values: list[Any], name: str) -> Attribute:
    global _latest
    distinct = frozenset(values)
    text = len(distinct) <= 256 and set(map(type, distinct)) == {str}
    if not text and any(map(is_zoned, distinct)):
        values = [as_label(value, name) for value in values]
        distinct = frozenset(values)
    labels, position, incomplete = (_number_text if text else _number)(distinct, name)
    if text and not incomplete:
        _latest = labels, position
    codes = np.fromiter(map(position.__getitem__, values), np.int32, len(values))
    return Attribute(labels, codes, incomplete)


def from_codes(values: Sequence[Any], codes: np.ndarray, name: str = "groups") -> Attribute:
    """The attribute in which item i has the label ``values[codes[i]]``."""
    cleaned = list(map(as_label, values, repeat(name)))
    if any(isinstance(label, frozenset) for label in cleaned):
        raise TypeError("a set is several labels")
    labels = sort_labels(set(cleaned) - {None})
    _refuse_probabilities(labels, name)
    require_distinct(labels, name)
    position = {label: code for code, label in enumerate((*labels, None))}
    table = np.fromiter(map(position.__getitem__, cleaned), np.int32, len(cleaned))
    return Attribute(labels, table[codes], None in cleaned)


def _number(values: frozenset[Any], name: str) -> tuple[Sequence[Hashable], dict[Any, int], bool]:
    """The labels among `values`, each value's code, and whether any is missing."""
    labels, codes, incomplete, _ = from_codes(list(values), np.arange(len(values)), name)
    return labels, dict(zip(values, codes.tolist(), strict=True)), incomplete


# A service sees the same few labels in every request. Only text equals nothing of another type.
_number_text = lru_cache(maxsize=1024)(_number)


def _refuse_probabilities(labels: Sequence[Any], name: str) -> None:
    if labels and all(isinstance(label, tuple) for label in labels):
        labels = list(chain.from_iterable(labels))
    within = all(isinstance(g, int | float | Decimal) and 0 <= g <= 1 for g in labels)
    if within and (fractions := [label for label in labels if label % 1]):
        raise InputError(
            f"{name} holds fractions from 0 to 1, such as {fractions[0]}, and each would be a "
            "group of its own. If they are probabilities, give each item its weights, as in "
            '{"f": 0.9, "m": 0.1}, or pass a Membership. If they are labels, turn them into text.'
        )


def encode_members(
    lengths: np.ndarray, entries: Attribute, weights: np.ndarray | None, name: str
) -> Attribute:
    """The attribute in which item i has the next ``lengths[i]`` of the labels of `entries`.

    Each has its entry of `weights`, or else weight 1, however often an item repeats it.
    """
    first, (labels, group, _, _) = starts_of(lengths), entries
    if weights is not None and not (sound := (weights >= 0) & (weights <= LARGEST)).all():
        at = sound.argmin()
        raise InputError(
            f"{name} must have weights from 0 up, not negative, NaN or infinite ones, but item "
            f"{owners_of(first)[at]} has {weights[at]} for {(*labels, None)[group[at]]!r}"
        )
    given = np.ones(len(group)) if weights is None else np.array(weights, float)
    *matrix, used, repeated = tidy(first, group, given, len(labels))
    if weights is not None and repeated >= 0:
        raise InputError(f"{name} gives item {repeated} a label twice")
    labels = tuple(map(labels.__getitem__, used.tolist()))
    return from_members(labels, Members(*matrix), slice(None))


def from_members(labels: Sequence[Hashable], matrix: Members, rows: Any) -> Attribute:
    """The attribute of items that have these `rows` of `matrix`; plain, if the rows allow."""
    lengths = matrix.first[1:] - matrix.first[:-1]
    if lengths.max(initial=0) <= 1 and (matrix.weight == 1).all():
        codes = np.full(matrix.size, len(labels), np.int32)
        codes[lengths > 0] = matrix.group
        return Attribute(labels, codes[rows], not lengths.all())
    distinct, codes = matrix.distinct()
    return Attribute(labels, codes[rows], not lengths.all(), distinct)


def intersect(attributes: Sequence[Attribute]) -> Attribute:
    """A group for each combination of labels that occurs: their tuple, with weights multiplied."""
    found = attributes[0]._replace(labels=[(label,) for label in attributes[0].labels])
    for other in attributes[1:]:
        left, right, width = found.matrix(), other.matrix(), len(other.labels)
        keys = found.codes.astype(np.int64) * right.size + other.codes
        pairs, codes = renumber(keys)
        left = left.take(pairs // right.size)
        right = right.take((pairs % right.size)[owners_of(left.first)])  # once an entry of left
        entry = owners_of(right.first)
        keys = left.group[entry].astype(np.int64) * width + right.group
        used, group = renumber(keys)
        labels = [(*found.labels[g // width], other.labels[g % width]) for g in used.tolist()]
        weight = left.weight[entry] * right.weight
        matrix = Members(right.first[left.first], group.astype(np.int32), weight)
        found = from_members(labels, matrix.only(weight > 0), codes)
    return found._replace(labels=tuple(found.labels))


def relabel(attribute: Attribute, labels: Sequence[Hashable], name: str) -> Attribute:
    """The same items in the groups `labels`; any other label of theirs counts as missing."""
    if attribute.labels == labels:
        return attribute._replace(labels=labels)
    position = dict(zip(labels, range(len(labels)), strict=True))
    table = np.array([position.get(g, len(labels)) for g in (*attribute.labels, None)], np.int32)
    others = [attribute.labels[g] for g in np.flatnonzero(table[:-1] == len(labels)).tolist()]
    if others and len(attribute.labels) - len(others) < len(labels):
        require_distinct((*others, *labels), f"the labels in groups and the keys of {name}")
    if attribute.members is None:
        return Attribute(labels, table[attribute.codes], attribute.incomplete or bool(others))
    matrix = attribute.members._replace(group=table[attribute.members.group])
    first, group, weight, used, _ = tidy(*matrix, len(labels))
    matrix = Members(first, used.astype(np.int32)[group], weight)
    return from_members(labels, matrix, attribute.codes)
