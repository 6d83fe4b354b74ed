"""The groups of some items, as integer codes."""

from collections.abc import Hashable, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs.checks import LARGEST
from fairlp.inputs.labels import INTEGERS, factorize, positions, require_distinct
from fairlp.inputs.sparse import Members, identity, owners_of, renumber, renumber_pairs

_INT32 = np.dtype(np.int32)


class TextVocabulary(NamedTuple):
    """Up to 256 text labels that have been checked, so that a code fits in a byte."""

    labels: Sequence[Hashable]
    code_of: dict[Hashable, int]
    codes: bytes


# This is the latest vocabulary under each name of an attribute. A service sees the same few labels
# in every request, and checking them takes several times as long as looking them up.
_latest_text: dict[str, TextVocabulary] = {}


class Attribute(NamedTuple):
    """One way to group the items, such as by genre or by seller: a categorical variable.

    Item i has the label ``labels[codes[i]]``, and the code ``len(labels)`` marks a missing one.
    If items can be in several groups, or in one with a weight, then its groups are instead row
    ``codes[i]`` of `members`, and an empty row marks a missing label.

    Labels are plain Python values in sorted order, so that the order of the items leaves no trace.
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

    def spread(self, index: slice | np.ndarray) -> "Attribute":
        """The attribute of items that are these, reordered or repeated by `index`."""
        return Attribute(self.labels, self.codes[index], self.incomplete, self.members)

    def take(self, items: slice | np.ndarray) -> "Attribute":
        """The attribute of some of the items, with only their labels."""
        rows, codes = renumber(self.codes[items])
        return _from_used(self.labels, self.matrix().take(rows)).spread(codes)


def encode(values: np.ndarray | list[Any], name: str = "groups") -> Attribute:
    """The attribute of a flat array of labels. A TypeError means that some value is no label."""
    if isinstance(values, np.ndarray):
        if values.dtype.char in INTEGERS:
            unique, codes = renumber(values)
            return Attribute(tuple(unique.tolist()), codes, False)
        if values.dtype.kind in "OUT":
            values = values.tolist()
    if type(values) is list and len(values) > 1 and type(values[0]) is str:
        try:
            return _encode_known_text(values, _latest_text[name])
        except KeyError:
            pass
    labels, codes = factorize(values, name)
    kinds = set(map(type, labels))
    if frozenset in kinds:
        raise TypeError("a set is several labels")
    if kinds != {int}:
        _refuse_probabilities(labels, name)
        require_distinct(labels, name)
    if kinds == {str} and len(labels) <= 256:
        _latest_text[name] = TextVocabulary(labels, positions(labels), bytes(range(len(labels))))
    return Attribute(labels, codes, bool(np.count_nonzero(codes == len(labels))))


def _encode_known_text(values: list[Any], known: TextVocabulary) -> Attribute:
    """The attribute of two or more `values` that are all `known`; or else a KeyError."""
    packed = bytearray(itemgetter(*values)(known.code_of))  # `np.fromiter` takes twice as long.
    labels, codes = known.labels, np.array(packed, _INT32)
    if known.codes.translate(None, packed):  # This leaves the codes that no value has.
        labels, codes = _only_used(labels, codes)
    return Attribute(labels, codes, False)


def _refuse_probabilities(labels: Sequence[Any], name: str) -> None:
    if all(isinstance(label, tuple) for label in labels):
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
    labels, group, item = entries.labels, entries.codes, np.arange(len(lengths)).repeat(lengths)
    given = np.ones(len(group)) if weights is None else weights
    if weights is not None and not (sound := (weights >= 0) & (weights <= LARGEST)).all():
        at = sound.argmin()
        raise InputError(
            f"{name} must have weights from 0 up, not negative, NaN or infinite ones, but item "
            f"{item[at]} has {weights[at]} for {(*labels, None)[group[at]]!r}"
        )
    kept = (given > 0) & (group < len(labels))
    # Numbering the pairs of item and group sorts each row, and merges its repeats.
    item, group, entry = renumber_pairs(item[kept], group[kept], len(labels))
    if weights is not None and len(item) < len(entry):
        raise InputError(f"{name} gives item {item[np.bincount(entry).argmax()]} a label twice")
    weight = np.empty(len(item))
    weight[entry] = given[kept]
    return _from_used(
        labels, Members(item.searchsorted(np.arange(len(lengths) + 1)), group, weight)
    )


def _only_used(labels: Sequence[Hashable], codes: np.ndarray) -> tuple[Sequence[Any], np.ndarray]:
    """The labels that these `codes` pick, and codes into those."""
    used, codes = renumber(codes)
    return tuple(map(labels.__getitem__, used.tolist())), codes


def _from_used(labels: Sequence[Hashable], matrix: Members) -> Attribute:
    """`_from_rows`, without the labels that no row has."""
    labels, group = _only_used(labels, matrix.group)
    return _from_rows(labels, matrix._replace(group=group))


def _from_rows(labels: Sequence[Hashable], matrix: Members) -> Attribute:
    """The attribute with an item for each row of `matrix`. It is plain, if the rows allow."""
    lengths = matrix.first[1:] - matrix.first[:-1]
    if lengths.max(initial=0) > 1 or (matrix.weight != 1).any():
        members, codes = matrix.distinct()
    else:
        members, codes = None, np.full(matrix.size, len(labels), np.int32)
        codes[lengths > 0] = matrix.group
    return Attribute(labels, codes, not lengths.all(), members)


def intersect(attributes: Sequence[Attribute]) -> Attribute:
    """A group for each combination of labels that occurs: their tuple, with weights multiplied.

    One attribute alone keeps its labels.
    """
    if len(attributes) == 1:
        return attributes[0]
    left, right = intersect(attributes[:-1]), attributes[-1]
    prefixes: Sequence[Any] = left.labels if len(attributes) > 2 else list(zip(left.labels))
    # Each distinct pair of codes gets the Kronecker product of its two rows.
    left_rows, right_rows, codes = renumber_pairs(left.codes, right.codes, right.matrix().size)
    outer = left.matrix().take(left_rows)
    inner = right.matrix().take(right_rows[owners_of(outer.first)])  # a row for each outer entry
    entry = owners_of(inner.first)
    heads, tails, group = renumber_pairs(outer.group[entry], inner.group, len(right.labels))
    labels = tuple((*prefixes[g], right.labels[h]) for g, h in zip(heads, tails, strict=True))
    product = Members(inner.first[outer.first], group, outer.weight[entry] * inner.weight)
    return _from_rows(labels, product.only(product.weight > 0)).spread(codes)


def relabel(attribute: Attribute, labels: Sequence[Hashable], name: str) -> Attribute:
    """The same items in the groups `labels`; any other label of theirs counts as missing."""
    own = attribute.labels
    if own == labels:
        return attribute._replace(labels=labels)
    recode = _remembered if len(own) + len(labels) <= 256 else _new_codes
    table, has_others = recode(own, labels, name)
    members = attribute.members
    if members is None:
        return Attribute(labels, table.take(attribute.codes), attribute.incomplete or has_others)
    group = table[members.group]
    order = np.lexsort((group, owners_of(members.first)))
    matrix = Members(members.first, group[order], members.weight[order])
    return _from_rows(labels, matrix.only(matrix.group < len(labels))).spread(attribute.codes)


def _new_codes(
    own: Sequence[Hashable], labels: Sequence[Hashable], name: str
) -> tuple[np.ndarray, bool]:
    """The code among `labels` for each code of its `own`, and whether any of those is not there."""
    position = positions(labels)
    others = [label for label in own if label not in position]
    if others and len(own) - len(others) < len(labels):  # One may be a misspelling of another.
        require_distinct((*others, *labels), f"the labels in groups and the keys of {name}")
    table = np.array([position.get(label, len(labels)) for label in (*own, None)], np.int32)
    return table, bool(others)


_remembered = lru_cache(maxsize=256)(_new_codes)
