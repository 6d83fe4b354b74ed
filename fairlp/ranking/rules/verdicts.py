"""Whether rankings that were made elsewhere kept the rules.

A ranking that misses a relaxed rule has not broken it if its list's own rule had to give way, and
the ranking obeys what is left of that rule in the list's settled table.
"""

import numpy as np

from fairlp._jit import Array, kernel, segment_range
from fairlp.inputs import Groups, Lists, as_slots
from fairlp.ranking.rules.definitions import Rule
from fairlp.ranking.rules.rulebook import compile_rules
from fairlp.ranking.rules.table import (
    BROKEN,
    KEPT,
    RELAXED,
    UNSHOWN,
    RuleTables,
    move,
    table_of,
    unroll,
)


def judge(
    rules: tuple[Rule, ...],
    lists: Lists,
    groups: Groups,
    asked: int,
    owner: Array,
    ranking: Array,
    slot: Array,
    item: Array,
) -> Array:
    """The outcome of each rule in each ranking, of the slots `asked`: shape (rankings, rules).

    Each ranking is of the list that is its `owner`. The last three arguments are as for
    `Rule.broken`, and are sorted by ranking and then by slot.
    """
    k, missed = max(asked, slot.max(initial=0) + 1), np.zeros((len(owner), len(rules)), bool)
    for at, rule in enumerate(rules):
        attribute = groups.attribute(rule.on, rule.missing)
        missed[:, at] = rule.broken(attribute, ranking, slot, item, len(owner), k)
    excused = missed & np.array([rule.relax for rule in rules], bool)
    if excused.any():
        slots = as_slots(asked or None, None, None, np.diff(lists.starts).max())
        book = compile_rules(rules, lists._replace(slots=slots), groups)
        excused &= book.relaxed[owner]
        first = np.searchsorted(ranking, np.arange(len(owner) + 1))
        codes = np.append(book.tables.codes, 0)[item]
        _withdraw_excuses(book.tables, slots.k, owner, first, slot, codes, excused)
    return np.where(excused, RELAXED, np.where(missed, BROKEN, KEPT))


@kernel
def _withdraw_excuses(
    rules: RuleTables, k: int, owner: Array, first: Array, slot: Array, codes: Array, excused: Array
) -> None:
    """Leave `excused` only the rules whose bounds each ranking keeps in its owner's table."""
    for r, at in enumerate(owner):
        table, length = unroll(table_of(rules, at), k), 0
        counts = np.zeros(len(table), np.int64)
        for i in segment_range(first, r):
            move(table, codes[i], UNSHOWN, slot[i], counts)
            length = slot[i] + 1
        for row in table:
            is_due = not row.lapses or row.end <= length
            excused[r, row.rule] &= row.least * is_due <= counts[row.bound] <= row.most
