"""The rule table: one list's rules, in the form that the kernels read, and how it is compiled.

A *bound* says that the slots from `begin` up to `end` hold from `least` to `most` of one group.
The table is a tree of bounds, whose root, row 0, bounds nothing. A candidate's *rule code* is a
row, and the path from there to the root passes every bound that counts the candidate. So the rules
cannot tell apart two candidates with one code.

Where groups cross, a bound lies on several branches. It then has a row on each, and all of them
name the first as their `bound`, which is where its count is kept. Take caps on genre A and on
seller X, where X has items both in A and outside it:

    0  root             the code of the items in neither group
    ├─ 1  cap on A      in A alone
    │  └─ 2  cap on X   in both; its `bound` is 2
    └─ 3  cap on X      in X alone; its `bound` is 2 as well

A cap on every window of w slots has one row, which *slides*: it is a cap on the first w slots that
holds in every suffix of the ranking too. So a method that knows nothing of windows still heeds a
relaxation of it. `unroll` writes a row for each window, for the methods that need those.

A table is compiled in three steps:

1. List the members of each group that a rule bounds.
2. Drop the bounds that cannot bind, and order the groups so that the outer ones come first.
3. For each group, choose the method that heeds it, and hang its bounds below its members' codes.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import compress
from operator import add, eq
from typing import NamedTuple, TypeVar

import numpy as np

from fairlp._jit import (
    Array,
    copy_into,
    inline,
    kernel,
    record,
    routine,
    segment,
    signed,
    step,
    unsigned,
)
from fairlp.inputs import Groups, Lists
from fairlp.ranking.rules.definitions import AtMost, Rule, check_rules
from fairlp.ranking.selection import top_k
from fairlp.threads import chunks, in_threads

T = TypeVar("T")

_FIELDS = [
    "begin",
    "end",
    "least",
    "most",
    "rule",  # the position of its rule among those given
    "lapses",  # as in `Rule`, like the next
    "relax",
    "slides",  # In the root, this says whether any row does.
    "bound",
    "parent",
    # The method that heeds the bound. In the root it says what follows the greedy pass: nothing if
    # it is GREEDY; and else, if a bound is broken, the QUEUES and then the SEARCH, or only that.
    "method",
    "queue",  # the per-group queue of the candidates with this code
    "innermost",  # only for compiling: the smallest heeded group around those candidates, or 0
    # While compiling, the latest code that was hung below this one. In a row that the branch and
    # bound adds, the item that it branches on.
    "child",
]
ROW = np.dtype((np.record, [(name, np.int32) for name in _FIELDS]))

GREEDY, QUEUES, SEARCH = range(3)  # the methods
SLACK, WHOLE_CAP, PREFIX_CAP, FLOOR, WINDOW_CAP, GENERAL = range(6)  # see `bound_kind`
KEPT, RELAXED, BROKEN = range(3)  # the *outcome* of a rule in one list
UNCAPPED = 2**30  # the `most` of a floor
UNSHOWN = -1  # the slot of a candidate that has none
MAX_QUEUES = 4  # The merge of the queues takes time exponential in their number.
CHUNK = 2**15  # A thread takes few candidates at once, as Ctrl-C must wait for their searches.


class RuleTables(NamedTuple):
    """The rule tables of many lists, end to end."""

    codes: Array  # int32, one a candidate: its row in its list's table
    first: Array  # int64 (lists + 1,): where each list's table begins
    table: Array  # ROW
    max_rows: int  # no list's table has more


NO_RULES = RuleTables(np.zeros(0, np.int32), np.zeros(0, np.int64), np.zeros(0, ROW), 0)


@inline
def table_of(rules: RuleTables, at: int) -> Array:
    """The rule table of list `at`."""
    return rules.table[segment(rules.first, at)]


@step
def move(table: Array, code: int, source: int, target: int, counts: Array) -> bool:
    """Update the bounds' `counts` for a candidate that moves between two slots, or `UNSHOWN`.

    Returns whether the bounds on that candidate then hold.
    """
    link, holds = unsigned(code), True
    while link:
        row = table[link]
        bound = unsigned(row.bound)
        counts[bound] += (row.begin <= target) & (target < row.end)
        counts[bound] -= (row.begin <= source) & (source < row.end)
        holds &= row.least <= counts[bound] <= row.most
        link = unsigned(row.parent)
    return holds


@step
def obeys(table: Array, codes: Array, ranking: Array, counts: Array) -> bool:
    """Whether `ranking` keeps every bound. It leaves each bound's count in `counts`.

    The count of a row that slides is that of its first window.
    """
    holds = True
    counts[: len(table)] = 0
    for slot, item in enumerate(ranking):
        move(table, codes[item], UNSHOWN, slot, counts)
    for row in table:
        holds &= row.least <= counts[row.bound] <= row.most
    # A window that holds too many can be moved down until it begins with one of them.
    for slot in range(len(ranking) * table[0].slides):
        link = unsigned(codes[ranking[slot]])
        while link:
            row = table[link]
            count = signed(row.slides)
            for later in range(slot + 1, min(slot + row.end * row.slides, len(ranking))):
                count += _is_counted(table, codes[ranking[later]], row.bound)
            holds &= count <= row.most
            link = unsigned(row.parent)
    return holds


@step
def _is_counted(table: Array, code: int, bound: int) -> bool:
    """Whether a `bound` counts the candidates with this `code`."""
    link = unsigned(code)
    while link and table[link].bound != bound:
        link = unsigned(table[link].parent)
    return link > 0


@routine
def unroll(table: Array, k: int) -> Array:
    """A table for `k` slots, with the same codes, in which no row slides."""
    size, first = len(table), np.empty(len(table), np.int64)  # where each row's copies begin
    for at, row in enumerate(table):
        first[at] = size
        size += _later_windows(row, k)
    rows = np.empty(size, ROW)
    copy_into(rows, table)
    for at, row in enumerate(rows[: len(table)]):
        for shift in range(_later_windows(row, k)):
            rows[first[at] + shift] = row
            copy, row.parent = rows[first[at] + shift], first[at] + shift
            copy.begin, copy.end, copy.slides = shift + 1, row.end + shift + 1, 0
            copy.bound = first[row.bound] + shift
        row.slides = 0
    return rows


@step
def _later_windows(row: np.record, k: int) -> int:
    """How many windows a row bounds after its first, in `k` slots."""
    return max(k - row.end, 0) if row.slides and row.most < row.end else 0


@step
def bound_kind(row: np.record, k: int) -> int:
    """The shape of a bound in a list of k slots, which decides the methods that may heed it.

    The greedy pass heeds caps on the whole list or on its first slots. The queues also heed a FLOOR
    on the first slots or on one slot, which is a pin. A WINDOW_CAP has a search of its own, and
    only the general one heeds a GENERAL bound.
    """
    if row.least:
        is_pin = row.begin + 1 == row.end and not row.lapses  # One that lapses may widen.
        return FLOOR if row.begin == 0 or is_pin else GENERAL
    if row.most == UNCAPPED:
        return SLACK
    if row.begin or row.slides:
        return GENERAL if row.begin else WINDOW_CAP
    return WHOLE_CAP if row.end == k else PREFIX_CAP


# A rule has the bounds from `first` up to `last`. Its `target` is the group that it names, or EACH.
# Its attribute has this many `labels`. If items have several, its rows begin at `members`; else -1.
STATED_RULE = record("", "first last target labels members", "")
EACH = -1


class StatedRules(NamedTuple):
    """The rules as they are given, and the candidates' groups under each."""

    rules: Array  # STATED_RULE
    bounds: Array  # ROW; the first is the root of every table
    codes: Array  # int32 (rules, candidates): a group, or a row of the next two
    first: Array  # int64: where each row's groups begin
    group: Array  # int32
    max_labels: int  # no rule has more groups
    max_memberships: int  # no list has more, under all rules together


def state_rules(
    rules: tuple[Rule, ...], given: Groups, lists: Lists
) -> tuple[StatedRules, tuple[Rule, ...]]:
    """What `compile_tables` needs, and the rules whose group no candidate is in."""
    longest = len(lists.scores) if lists.size == 1 else int(np.diff(lists.starts).max())
    first, group, groups, memberships = NO_RULES.first, NO_RULES.codes, [], longest * len(rules)
    codes = np.empty((len(rules), len(lists.scores)), np.int32)
    for at, rule in enumerate(rules):
        attribute = given.attribute(rule.on, rule.missing)
        labels, members, codes[at] = attribute.labels, attribute.members, attribute.codes
        target = EACH if rule.group is None else rule.target(labels)
        groups.append((target, len(labels), -1 if members is None else len(first)))
        if members is not None:
            first = np.append(first, members.first + len(group))
            group = np.append(group, members.group)
            memberships += int(lists.sums(np.diff(members.first)[attribute.codes]).max())
    asked = lists.slots.asked
    stated, bounds, max_labels, absent = _state(rules, asked or lists.slots.k, asked > 0, *groups)
    return StatedRules(stated, bounds, codes, first, group, max_labels, memberships), absent


@lru_cache(maxsize=1024)
def _state(
    rules: tuple[Rule, ...], k: int, asked: bool, *groups: tuple[int, int, int]
) -> tuple[Array, Array, int, tuple[Rule, ...]]:
    """What `state_rules` finds from the last three fields of each `STATED_RULE`, its `groups`."""
    targets, labels, members = zip(*groups, strict=True)
    spans, bounds = _bounds(rules, k, asked, tuple([first < 0 for first in members]))
    absent = tuple(compress(rules, map(eq, targets, labels)))
    return np.array(list(map(add, spans, groups)), STATED_RULE), bounds, max(labels), absent


@lru_cache(maxsize=256)  # A service meets the same few again and again.
def _bounds(
    rules: tuple[Rule, ...], k: int, asked: bool, exclusive: tuple[bool, ...]
) -> tuple[list[tuple[int, int]], Array]:
    """Check the rules. Returns where each one's bounds begin and end, and the bounds of all."""
    k = min(k, UNCAPPED - 1)
    check_rules(rules, k, exclusive, asked)
    spans = []
    rows = [_row(0, 0, 0, UNCAPPED)]
    for at, rule in enumerate(rules):
        first = len(rows)
        slides = isinstance(rule, AtMost) and rule.slides
        for begin, end, least, most in rule.bounds(k)[: 1 if slides else None]:
            # All slots past k are alike, and clipping makes them fit an int32.
            clipped = min(begin, k), min(end, k + 1), min(least, k + 1)
            cap = UNCAPPED if most is None else most
            rows.append(_row(*clipped, cap, at, rule.lapses, rule.relax, slides))
        spans.append((first, len(rows)))
    return spans, np.array(rows, ROW)


def _row(*fields: int) -> tuple[int, ...]:
    """A ROW that begins with these `fields`, and is 0 in the rest."""
    return fields + (0,) * (len(_FIELDS) - len(fields))


def in_chunks(work: Callable[[slice], T], starts: Array) -> list[T]:
    """The results of `work` on slices of the lists, in threads if there are many candidates."""
    if starts[-1] <= CHUNK:
        return [work(slice(0, len(starts) - 1))]
    return in_threads(work, chunks(starts, CHUNK))


def compile_tables(stated: StatedRules, lists: Lists, horizons: Array) -> tuple[RuleTables, Array]:
    """Every list's table, and its outcomes: KEPT for each rule that it lacks no candidates for.

    A bound that `lapses` is void if it ends past its list's horizon. With no `horizons`, that is
    the number of slots that the list has candidates for.
    """
    codes, first, table, rows, outcomes = _compile(stated[:], lists.starts, lists.slots.k, horizons)
    # Numba returns a plain structured array, whose fields would not read as attributes uncompiled.
    return RuleTables(codes, first, table.view(ROW), rows), outcomes


# One rule's group in one list. Its members are a linked list, from the `newest` to each `older`.
# Groups and members are numbered from 1, so that 0 is none.
GROUP = record("", "label rule count newest kind queue", "")
MEMBER = record("", "candidate older", "")


class TableWorkspace(NamedTuple):
    """The arrays to compile any one of the lists."""

    groups: Array  # GROUP
    members: Array  # MEMBER
    group_of: Array  # one a label; an entry counts only if its group has that label
    row: Array  # one spare ROW
    keys: Array  # one a group, like the next three
    order: Array
    spare_keys: Array
    spare_indices: Array


class ListSlots(NamedTuple):
    """The slots that a list has candidates for, and its horizon."""

    k: int
    horizon: int


@kernel
def _compile(
    fields: tuple, starts: Array, k: int, horizons: Array
) -> tuple[Array, Array, Array, int, Array]:
    """From the `fields` of `StatedRules`, those of `RuleTables`, and then the outcomes."""
    stated, first, max_rows = StatedRules(*fields), np.zeros(len(starts), np.int64), 0
    codes = np.zeros(starts[-1], np.int32)
    outcomes = np.zeros((len(starts) - 1, len(stated.rules)), np.int8)
    size = stated.max_memberships + len(stated.rules) + 2
    reals, integers = np.zeros((2, size)), np.empty((2, size), np.int64)
    work = TableWorkspace(
        np.empty(size, GROUP), np.empty(size, MEMBER), np.zeros(stated.max_labels + 1, np.int32),
        np.empty(1, ROW), reals[0], integers[0], reals[1], integers[1],
    )  # fmt: skip
    table, at = np.empty(16 * len(starts) + 32, ROW), 0
    while at < len(starts) - 1:
        own = codes[segment(starts, at)]
        slots = ListSlots(min(k, len(own)), horizons[at] if len(horizons) else min(k, len(own)))
        groups = _list_members(stated, starts[at], len(own), work)
        binding = _order_groups(stated, groups, len(own), slots, work, outcomes[at])
        rows = _write_table(stated, work.order[:binding], slots, work, own, table[first[at] :])
        if rows < 0:  # There was no room, so this list starts again in a larger table.
            table, earlier = np.empty(4 * len(table), ROW), table
            copy_into(table, earlier)
            own.fill(0)
        else:
            first[at + 1], max_rows, at = first[at] + rows, max(max_rows, rows), at + 1
    return codes, first, table[: first[-1]], max_rows, outcomes


@step
def _list_members(stated: StatedRules, start: int, n: int, work: TableWorkspace) -> int:
    """List the members of each group. Returns one more than the number of groups."""
    groups = members = 1
    for r, rule in enumerate(stated.rules):
        codes, first_group = stated.codes[r, start : start + n], groups
        if rule.target != EACH:  # Even with no member, it must be seen to lack some for a floor.
            groups = _new_group(work, groups, rule.target, r)
        for i in range(n):
            low, high = codes[i], codes[i] + 1
            if rule.members >= 0:
                low, high = stated.first[rule.members + low], stated.first[rule.members + high]
            for entry in range(low, high):
                label = stated.group[entry] if rule.members >= 0 else entry
                if label < rule.labels and (rule.target == EACH) | (rule.target == label):
                    g = work.group_of[unsigned(label)]
                    if not (first_group <= g < groups and work.groups[unsigned(g)].label == label):
                        g, groups = groups, _new_group(work, groups, label, r)
                    group, member = work.groups[unsigned(g)], work.members[unsigned(members)]
                    member.candidate, member.older, group.newest = i, group.newest, members
                    group.count += 1
                    members += 1
    return groups


@step
def _new_group(work: TableWorkspace, g: int, label: int, rule: int) -> int:
    group, work.group_of[label] = work.groups[g], g
    group.label, group.rule = label, rule
    group.count = group.newest = group.kind = group.queue = 0
    return g + 1


@step
def _fit(row: np.record, size: int, slots: ListSlots) -> bool:
    """Fit a stated bound to a group of this `size`. Returns whether its floor is out of reach."""
    least = 0 if row.lapses and row.end > slots.horizon else row.least
    row.end = min(row.end, slots.k)
    reach = max(min(size, row.end - row.begin), 0)
    row.least = min(least, reach)
    if row.most >= reach:
        row.most = UNCAPPED
    return least > reach


@step
def _order_groups(
    stated: StatedRules,
    groups: int,
    n: int,
    slots: ListSlots,
    work: TableWorkspace,
    outcomes: Array,
) -> int:
    """Write the `order` of the groups with a bound that can bind: by falling kind, and then size.

    Returns how many those are, and writes the `outcomes` of the rules that lack candidates.
    """
    binding = 0
    for g in range(1, groups):
        group = work.groups[g]
        for b in range(stated.rules[group.rule].first, stated.rules[group.rule].last):
            work.row[0] = stated.bounds[b]
            if _fit(work.row[0], group.count, slots):
                outcomes[group.rule] = BROKEN - work.row[0].relax
            group.kind = max(group.kind, bound_kind(work.row[0], slots.k))
        work.keys[g] = group.kind + group.count / (n + 1)
        binding += group.kind != SLACK
    top_k(work.keys[:groups], work.order[:binding], work.spare_keys, work.spare_indices)
    return binding


@step
def _write_table(
    stated: StatedRules,
    order: Array,
    slots: ListSlots,
    work: TableWorkspace,
    codes: Array,
    table: Array,
) -> int:
    """Write one list's `table` and `codes`. Returns the number of rows, or -1 if they do not fit.

    Each group in turn moves its members down the tree. The first member with a given code hangs a
    chain of the group's bounds below that code, whose `child` then names the end of the chain.
    Later members with that code see that `child` is one of this group's rows, and reuse it. Every
    chain lists the bounds in one order, so a row's twin in the first chain has the same offset.
    """
    if not len(table):
        return -1
    table[0] = stated.bounds[0]
    root, rows, queues, floors = table[0], 1, 1, False
    for g in order:
        group = work.groups[g]
        floors |= group.kind == FLOOR
        root.slides |= group.kind == WINDOW_CAP
        method, queues = _choose_method(work, group, codes, table, floors, queues)
        if method != GREEDY or group.kind != WHOLE_CAP:
            root.method = QUEUES if floors else SEARCH
        rule, first_row, entry = stated.rules[group.rule], rows, group.newest
        while entry:
            member = work.members[entry]
            code = codes[member.candidate]
            above = table[code]
            if above.child < first_row:  # No earlier member had this code, so start a chain.
                above.child, chain = code, rows
                for b in range(rule.first, rule.last):
                    if rows == len(table):
                        return -1
                    table[rows] = stated.bounds[b]
                    row = table[rows]
                    _fit(row, group.count, slots)
                    if bound_kind(row, slots.k) != SLACK:
                        row.bound, row.method = first_row + rows - chain, method
                        row.parent, above.child = above.child, rows
                        row.innermost = above.innermost if method == SEARCH else g
                        row.queue = group.queue or above.queue
                        rows += 1
            codes[member.candidate], entry = above.child, member.older
    return rows


@step
def _choose_method(
    work: TableWorkspace, group: np.record, codes: Array, table: Array, floors: bool, queues: int
) -> tuple[int, int]:
    """The method that heeds a group's bounds, and the number of `queues` with any that it opens.

    The quick methods need the groups that they heed to be nested or disjoint: a laminar family. A
    group with a bound on particular slots must also be outermost, or equal to such a group. In a
    list with `floors`, each of those has its own queue.
    """
    entry = group.newest
    enclosing = table[codes[work.members[entry].candidate]].innermost
    is_positional = group.kind != WHOLE_CAP
    # A positional group inside another is allowed only if the two have the same members.
    nested = not (is_positional and enclosing) or work.groups[enclosing].count == group.count
    while entry:
        nested &= table[codes[work.members[entry].candidate]].innermost == enclosing
        entry = work.members[entry].older
    opens_queue = is_positional and floors and not enclosing
    if not nested or group.kind == GENERAL or (opens_queue and queues == MAX_QUEUES):
        return SEARCH, queues
    if opens_queue:
        group.queue = queues
    return QUEUES if is_positional and floors else GREEDY, queues + opens_queue
