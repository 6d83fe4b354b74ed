"""Rules and candidates in, a `Rulebook` out."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fairlp._kernels.ranker import Rules, drafting, law
from fairlp._kernels.ranker.drafting import EACH, LABELS, MEMBERS, TARGET, Draft
from fairlp.errors import InputError
from fairlp.model.attribute import Attribute
from fairlp.model.groups import Groups
from fairlp.model.lists import Lists
from fairlp.model.rules.checks import check_rules
from fairlp.model.rules.closest import best_by_score, closest
from fairlp.model.rules.rule import Rule
from fairlp.model.rules.rulebook import Rulebook

_NO_FIRST, _NO_GROUP = np.zeros(0, np.int64), np.zeros(0, np.int32)


def compile_rules(rules: Sequence[Rule], lists: Lists, groups: Groups) -> Rulebook:
    """The book of `rules`, in order of priority."""
    if lists.slots.stop:
        raise InputError(
            f"rules such as {rules[0]!r} do not work under Cascade attention. Use position weights."
        )
    rules = tuple(rules)
    attributes = [groups.attribute(rule.on, rule.missing) for rule in rules]
    draft, absent = _draft(rules, attributes, lists)
    book = _write(rules, draft, lists, _NO_FIRST, absent)
    if any(rule.lapses for rule in rules) and (book.filled < lists.filled()).any():
        # A prefix past the end of a list asks nothing of it, but only caps may end it early.
        book.arrays.laws[:, law.LEAST] = 0
        book = _write(rules, draft, lists, best_by_score(book, lists).filled, absent)
    return closest(book, lists)


def _write(
    rules: tuple[Rule, ...],
    draft: Draft,
    lists: Lists,
    horizons: np.ndarray,
    absent: tuple[Rule, ...],
) -> Rulebook:
    room, rows = 12 * lists.size + 256, -1
    while rows < 0:
        laws, room = np.empty((room, law.COLUMNS), np.int32), 4 * room
        codes, first, blamed, rows = drafting.write_laws(
            draft, lists.starts, lists.slots.k, horizons, laws
        )
    arrays = Rules(codes, first, laws[: first[-1]], rows)
    return best_by_score(Rulebook(rules, arrays, _NO_FIRST, _NO_GROUP, blamed, absent), lists)


def _draft(
    rules: tuple[Rule, ...], attributes: list[Attribute], lists: Lists
) -> tuple[Draft, tuple[Rule, ...]]:
    """What the kernel needs to know, and the rules whose group has no candidate."""
    exclusive = tuple(each.members is None for each in attributes)
    table, bounds = _prepare(rules, lists.slots.asked, exclusive)
    table, first, group, absent = table.copy(), _NO_FIRST, _NO_GROUP, []
    longest = len(lists.scores) if lists.size == 1 else int(np.diff(lists.starts).max())
    memberships = most = 0
    for at, (rule, (labels, codes, _, members)) in enumerate(zip(rules, attributes, strict=True)):
        table[at, LABELS], most, entries = len(labels), max(most, len(labels)), longest
        if rule.group is not None:
            table[at, TARGET] = target = rule.target(labels)
            absent += [rule] * (target == len(labels))
        if members is not None:
            table[at, MEMBERS] = len(first)
            first = np.append(first, members.first + len(group))
            group = np.append(group, members.group)
            entries = int(lists.sums(np.diff(members.first)[codes]).max())
        memberships += entries
    stacked = attributes[0].codes[None] if len(rules) == 1 else [a.codes for a in attributes]
    codes = np.ascontiguousarray(stacked, np.int32)
    return Draft(table, bounds, codes, first, group, most, max(memberships, longest)), tuple(absent)


@lru_cache(maxsize=256)
def _prepare(
    rules: tuple[Rule, ...], k: int, exclusive: tuple[bool, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """A draft's `rules` and `bounds`, as far as they do not depend on the candidates."""
    k = min(k, law.UNCAPPED - 1)
    check_rules(rules, k, exclusive)
    table, found = [], []
    for rule in rules:
        own = rule.bounds(k)
        table.append((len(found), len(found) + len(own), rule.lapses, EACH, 0, -1))
        found += [(*bound[:3], law.UNCAPPED if bound.most is None else bound.most) for bound in own]
    bounds = np.zeros((len(found), law.COLUMNS), np.int32)
    bounds[:, [law.BEGIN, law.END, law.LEAST, law.MOST]] = np.reshape(found, (-1, 4))
    return np.array(table, np.int64), bounds
