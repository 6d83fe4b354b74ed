"""Rules and candidates in, a `Rulebook` out."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import Attribute, Groups, Lists, starts_of
from fairlp.ranking.rules import drafting, law
from fairlp.ranking.rules.checks import check_rules
from fairlp.ranking.rules.drafting import EACH, Draft
from fairlp.ranking.rules.rule import Rule
from fairlp.ranking.rules.rulebook import CHUNK, Rulebook
from fairlp.ranking.state import RuleTables
from fairlp.threads import chunks, in_threads

_NONE, _NO_GROUP = np.zeros(0, np.int64), np.zeros(0, np.int32)


def compile_rules(
    rules: Sequence[Rule], lists: Lists, groups: Groups, assume_feasible: bool = False
) -> Rulebook:
    """The book of `rules`, in order of priority.

    With `assume_feasible`, a book of one list may have no `best`, and fills its slots.
    """
    if lists.slots.stop:
        raise InputError(
            f"rules such as {rules[0]!r} do not work under Cascade attention. Use position weights."
        )
    rules = tuple(rules)
    attributes = [groups.attribute(rule.on, rule.missing) for rule in rules]
    draft, absent = _draft(rules, attributes, lists)
    book = _write(rules, draft, absent, lists, _NONE)
    if assume_feasible and book.first_broken[0] < 0:
        book.filled[0] = lists.slots.k
        return book
    lapses = any(rule.lapses for rule in rules)
    if book.rank(lists, weaken=not lapses) and lapses:
        # A prefix past the end of a list asks nothing of it, but only caps may end it early.
        book.tables.table[:, law.LEAST] = 0
        book.rank(lists)
        book = _write(rules, draft, absent, lists, book.filled)
        book.rank(lists, weaken=True)
    return book


def _write(
    rules: tuple[Rule, ...],
    draft: Draft,
    absent: tuple[Rule, ...],
    lists: Lists,
    horizons: np.ndarray,
) -> Rulebook:
    """The book of the rules as they are given, not yet ranked."""
    starts, k = lists.starts, lists.slots.k
    if len(lists.scores) <= CHUNK:
        arrays, blamed = _laws(draft, starts, k, horizons)
    else:
        found = in_threads(
            lambda some: _laws(draft, starts[some.start : some.stop + 1], k, horizons[some]),
            chunks(starts, max(CHUNK, draft.labels)),  # each chunk keeps a number for each group
        )
        parts, blames = zip(*found, strict=True)
        codes, firsts, laws, rows = zip(*parts, strict=True)
        first = starts_of(np.concatenate(list(map(np.diff, firsts))))
        arrays = RuleTables(np.concatenate(codes), first, np.concatenate(laws), max(rows))
        blamed = np.concatenate(blames)
    filled, best = np.empty(len(blamed), np.int64), np.empty(len(lists.scores), np.int32)
    return Rulebook(rules, arrays, filled, best, blamed, absent)


def _laws(draft: Draft, starts: np.ndarray, k: int, horizons: np.ndarray) -> tuple[RuleTables, Any]:
    """The laws of some lists, and the first rule for which each lacks candidates."""
    room, rows = 12 * len(starts) + 256, -1
    while rows < 0:
        laws, room = np.empty((room, law.COLUMNS), np.int32), 4 * room
        codes, first, blamed, rows = drafting.write_laws(draft[:], starts, k, horizons, laws)
    return RuleTables(codes, first, laws[: first[-1]], rows), blamed


def _draft(
    rules: tuple[Rule, ...], attributes: list[Attribute], lists: Lists
) -> tuple[Draft, tuple[Rule, ...]]:
    """What the kernel needs to know, and the rules whose group has no candidate."""
    longest = len(lists.scores) if len(lists.starts) == 2 else int(np.diff(lists.starts).max())
    first, group, columns, absent, memberships, most = _NONE, _NO_GROUP, [], [], 0, 0
    for rule, (labels, codes, _, members) in zip(rules, attributes, strict=True):
        target = EACH if rule.group is None else rule.target(labels)
        if target == len(labels):
            absent.append(rule)
        columns.append((target, len(labels), -1 if members is None else len(first)))
        memberships, most = memberships + longest, max(most, len(labels))
        if members is not None:
            first = np.append(first, members.first + len(group))
            group = np.append(group, members.group)
            memberships += int(lists.sums(np.diff(members.first)[codes]).max())
    asked = lists.slots.asked
    table, bounds = _table(rules, asked or lists.slots.k, asked > 0, tuple(columns))
    stacked = attributes[0].codes[None] if len(rules) == 1 else [a.codes for a in attributes]
    codes = np.ascontiguousarray(stacked, np.int32)
    return Draft(table, bounds, codes, first, group, most, memberships), tuple(absent)


@lru_cache(maxsize=1024)  # a service meets the same few again and again
def _table(
    rules: tuple[Rule, ...], k: int, asked: bool, columns: tuple[tuple[int, int, int], ...]
) -> tuple[np.ndarray, np.ndarray]:
    """A draft's `rules` and `bounds`, given each rule's `target`, `labels` and `members`."""
    spans, bounds = _bounds(rules, k, asked, tuple(members < 0 for _, _, members in columns))
    stated = [span + own for span, own in zip(spans, columns, strict=True)]
    return np.array(stated, drafting.STATED), bounds


@lru_cache(maxsize=256)
def _bounds(
    rules: tuple[Rule, ...], k: int, asked: bool, exclusive: tuple[bool, ...]
) -> tuple[list[tuple[bool, int, int]], np.ndarray]:
    """Each rule's `lapses`, `first` and `last`, and the bounds of all, once they are checked."""
    k = min(k, law.UNCAPPED - 1)
    check_rules(rules, k, exclusive, asked)
    spans = []
    found: list[tuple[int, ...]] = []
    for rule in rules:
        own = rule.bounds(k)
        spans.append((rule.lapses, len(found), len(found) + len(own)))
        for begin, end, least, most in own:  # all slots past k are alike, and these fit an int32
            most = law.UNCAPPED if most is None else most
            found.append((min(begin, k), min(end, k + 1), min(least, k + 1), most))
    bounds = np.zeros((len(found), law.COLUMNS), np.int32)
    bounds[:, [law.BEGIN, law.END, law.LEAST, law.MOST]] = np.reshape(found, (-1, 4))
    return spans, bounds
