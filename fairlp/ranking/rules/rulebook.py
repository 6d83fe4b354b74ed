"""The rules of some lists, compiled and settled: what each list can obey, and at what length.

Each list is ranked once by score, which is what "greedy" means under rules.

1. Find its longest feasible ranking.
2. If caps leave the list *short* of its slots, choose the best of its lengths.
3. If it has no feasible ranking, or a relaxed rule may be what leaves it short, weaken its table to
   the *closest* one that it can obey: lift every bound, and put each back as far as it holds, in
   the order of the rules. The strict rules come first, and set the length. The relaxed ones follow,
   and hold as far as they can at that length.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairlp._jit import Array, apart, copy_into, kernel, segment, step
from fairlp.errors import InputError, SolverError
from fairlp.inputs import Groups, Lists, take_runs
from fairlp.ranking.best import best_feasible_ranking
from fairlp.ranking.ranker import Ranker, new_ranker
from fairlp.ranking.rules.definitions import Rule
from fairlp.ranking.rules.search import GAVE_UP, INFEASIBLE, MAX_SEARCH
from fairlp.ranking.rules.table import (
    BROKEN,
    GREEDY,
    NO_RULES,
    RELAXED,
    UNCAPPED,
    RuleTables,
    compile_tables,
    in_chunks,
    obeys,
    state_rules,
    table_of,
)
from fairlp.ranking.rules.turns import take_turns
from fairlp.ranking.ties import copy_ranking, longest_list, mixture_exposure, tie_blocks

ROUNDING = 1e-13  # A shorter ranking must gain more than this part of the utility.
WHOLE_RULE = -1  # This stands in place of one bound.


class Rulebook(NamedTuple):
    """Which rankings of each list are feasible. A list that cannot obey has its closest rules.

    All of a list's feasible rankings fill the same slots: all of them if any ranking can, and
    otherwise as many as the best ranking by score does.
    """

    rules: tuple[Rule, ...]
    tables: RuleTables  # what the kernels take
    filled: np.ndarray  # int64, one a list: the length of its rankings
    best: np.ndarray  # int32 (lists, k): its best feasible ranking by score, and then -1
    outcomes: np.ndarray  # int8 (lists, rules): KEPT, RELAXED or BROKEN
    absent: tuple[Rule, ...]  # the rules whose group no candidate is in
    keys: np.ndarray | None = None  # what errors call each list, if not its position

    @property
    def broken(self) -> np.ndarray:
        """Whether each list cannot obey the strict rules."""
        return (self.outcomes == BROKEN).any(axis=1)

    @property
    def relaxed(self) -> np.ndarray:
        """Whether each rule gave way in each list: shape (lists, rules)."""
        return self.outcomes == RELAXED

    def take(self, which: slice | np.ndarray, items: slice | np.ndarray) -> "Rulebook":
        """The book of some of the lists, whose candidates are `items`."""
        first, rows = take_runs(self.tables.first, np.arange(len(self.filled))[which])
        return self._replace(
            tables=self.tables._replace(
                codes=self.tables.codes[items], first=first, table=self.tables.table.take(rows)
            ),
            filled=self.filled[which],
            best=self.best[which],
            outcomes=self.outcomes[which],
            keys=None if self.keys is None else self.keys[which],
        )

    def turns(self, lists: Lists) -> tuple[Array, Array, Array, Array]:
        """The last four fields of the `Mixture` that shows `best`, with ties shared."""
        first, best = np.arange(lists.size + 1), self.best[:, : lists.slots.k].copy()
        ties = tie_blocks(lists.scores, lists.starts, NO_RULES.codes, first, best)
        return take_turns(lists, self.tables, first, np.ones(lists.size), best, ties)

    def greedy(self, lists: Lists, weights: np.ndarray) -> np.ndarray:
        """What each candidate gets of these slot `weights` in those `turns`."""
        return mixture_exposure(lists.starts, *self.turns(lists), weights, weights[:0])

    def explain(self, at: int) -> str:
        """Why list `at` is broken."""
        first = self.outcomes[at].argmax()
        rule = self.rules[first]
        if rule in self.absent:
            return f"{rule!r} cannot hold: no candidate is in the group {rule.group!r}."
        beside = ", beside the rules before it" if first else ""
        return f"{rule!r} cannot hold in any ranking of the candidates{beside}."

    def relaxed_in_words(self) -> str:
        """A line for each rule that gave way, each after a line break."""
        words = "\n{!r} gave way" + " in {:,} of the lists" * (len(self.filled) > 1)
        counts = zip(self.rules, self.relaxed.sum(axis=0), strict=True)
        return "".join(words.format(rule, count) for rule, count in counts if count)

    def search_limit_error(self, at: int) -> SolverError:
        """The error to raise when the search gives up on list `at`."""
        return SolverError(
            f"the search for the best ranking under {list(self.rules)} passed its limit of "
            f"{MAX_SEARCH:,} steps. Use fewer slots or candidates, or fewer "
            "rules on groups that cross or overlap."
        ).about(at if self.keys is None else self.keys[at])


def compile_rules(
    rules: Sequence[Rule], lists: Lists, groups: Groups, assume_feasible: bool = False
) -> Rulebook:
    """The book of `rules`, which are in order of priority.

    With `assume_feasible`, one list that lacks no candidates is taken to fill its slots. It is not
    ranked, so the book has no `best`.
    """
    if lists.slots.stop:
        raise InputError(
            f"rules such as {rules[0]!r} do not work under Cascade attention. Use position weights."
        )
    rules = tuple(rules)
    stated, absent = state_rules(rules, groups, lists)
    tables, outcomes = compile_tables(stated, lists, NO_RULES.first)
    if assume_feasible and BROKEN not in outcomes.tolist()[0]:
        return Rulebook(rules, tables, np.array([lists.slots.k]), NO_RULES.codes, outcomes, absent)
    filled, best = np.empty(lists.size, np.int64), np.empty((lists.size, lists.slots.k), np.int32)
    book = Rulebook(rules, tables, filled, best, outcomes, absent)
    if any(rule.lapses for rule in rules):
        _rank_lists(book, lists, settle=False)
        if (filled == lists.filled()).all():
            return book
        # A prefix past the end of a list asks nothing of it, but only strict caps may end it
        # early. So each list's horizon is its length under those alone.
        tables.table["least"] = 0
        tables.table["most"][tables.table["relax"] > 0] = UNCAPPED
        _rank_lists(book, lists, settle=False)
        tables, outcomes = compile_tables(stated, lists, filled)
        book = book._replace(tables=tables, outcomes=outcomes)
    _rank_lists(book, lists, settle=True)
    return book


def _rank_lists(book: Rulebook, lists: Lists, settle: bool) -> None:
    """Write the book's `best` and `filled`.

    Unless it is to `settle` the lists, this takes only the first of the module's three steps.
    """
    relax = np.array([rule.relax for rule in book.rules])

    def rank(some: slice) -> None:
        stuck = _rank_by_score(
            lists.scores, lists.starts, lists.slots.position_weights, book.tables, some.start,
            some.stop, settle, relax, book.best, book.filled, book.outcomes,
        )  # fmt: skip
        if stuck >= 0:
            raise book.search_limit_error(stuck)

    in_chunks(rank, lists.starts)


class RuledList(NamedTuple):
    """One list, to be ranked by score. Its ranker's `keys` hold the scores."""

    ranker: Ranker
    table: Array
    scores: Array
    zeros: Array
    codes: Array
    ranking: Array  # an entry for each slot that it has candidates for
    spare: Array  # room for another ranking


@kernel
def _rank_by_score(
    scores: Array,
    starts: Array,
    v: Array,
    rules: RuleTables,
    begin: int,
    end: int,
    settle: bool,
    relax: Array,
    best: Array,
    filled: Array,
    outcomes: Array,
) -> int:
    """Rank the lists from `begin` up to `end`. Returns one whose search gave up, or else -1."""
    longest = longest_list(starts[begin : end + 1])
    ranker, zeros = new_ranker(v, v, 0.0, 0.0, longest, rules), np.zeros(longest)
    ranking, spare = np.empty(len(v), np.int64), np.empty(len(v), np.int64)
    for at in range(begin, end):
        own = segment(starts, at)
        u = scores[own]
        copy_into(ranker.keys, u)
        one = RuledList(
            ranker, table_of(rules, at), u, zeros, rules.codes[own], ranking[: len(u)], spare
        )
        length = _rank_longest(one, len(one.ranking) if settle and True in relax else 0)
        if settle and length == INFEASIBLE:
            length = _weaken(one, one.table.copy(), relax, outcomes[at])
        elif settle and length < len(one.ranking):
            length = _best_length(one, length)
        filled[at] = length
        if length == GAVE_UP:
            return at
        copy_ranking(ranking[: max(length, 0)], best[at])
    return -1


@step
def _rank(one: RuledList, ranking: Array) -> int:
    return best_feasible_ranking(one.ranker, one.table, one.scores, one.zeros, one.codes, ranking)


@step
def _rank_longest(one: RuledList, needed: int) -> int:
    """Write the best feasible ranking of the `needed` length or, if that is 0, the longest.

    Returns its length, INFEASIBLE or GAVE_UP.
    """
    length, shortest, capped = needed or len(one.ranking), needed, False
    for row in one.table:
        if row.least:
            shortest = max(shortest, row.begin + row.least)
        capped |= row.most < UNCAPPED
    while length >= (shortest if capped else len(one.ranking)):  # Only a cap may end a list early.
        reached = _rank(one, one.ranking[:length])
        if reached in (length, GAVE_UP):
            return reached
        length = reached
    return INFEASIBLE


@apart
def _weaken(one: RuledList, stated: Array, relax: Array, outcomes: Array) -> int:
    """Make the list's table the closest that it can obey, given a copy of it as `stated`.

    It writes the `outcomes` of the rules that yield, and returns as `_rank_longest` does.
    """
    lifted, needed = len(one.ranking) + 1, 0
    for rule in range(len(relax)):
        _loosen(one, stated, rule, WHOLE_RULE, lifted)
    # The strict rules come first, and one that must yield is broken. The relaxed rules follow.
    for outcome in (BROKEN, RELAXED):
        relaxed = outcome == RELAXED
        for rule in range(len(relax)):
            if relax[rule] != relaxed:
                continue
            _loosen(one, stated, rule, WHOLE_RULE, 0)
            if _rank_longest(one, needed) >= 0:
                continue
            _loosen(one, stated, rule, WHOLE_RULE, lifted)
            outcomes[rule] = outcome
            for at in range(1, len(stated)):
                if stated[at].rule == rule and stated[at].bound == at:
                    # A relaxed cap stays the same for all its groups.
                    bound = WHOLE_RULE if relaxed and not stated[at].least else at
                    if not _restore(one, stated, rule, bound, needed):
                        return GAVE_UP
                    if bound == WHOLE_RULE:
                        break
        needed = _rank_longest(one, needed)
        if not relaxed:
            needed = _best_length(one, needed)
        if needed == GAVE_UP:
            break
    return needed


@step
def _restore(one: RuledList, stated: Array, rule: int, bound: int, needed: int) -> bool:
    """Put a lifted `bound` back, by bisection, as far as it leaves the `needed` length feasible.

    Returns False if a search gave up.
    """
    fails, holds, steps = -1, len(one.ranking) + 1, 0  # Most need not yield, so try that first.
    while holds - fails > 1:
        _loosen(one, stated, rule, bound, steps)
        length = _rank_longest(one, needed)
        if length == GAVE_UP:
            return False
        if length == INFEASIBLE:
            fails = steps
        else:
            holds = steps
        steps = (fails + holds) // 2
    _loosen(one, stated, rule, bound, holds)
    return True


@step
def _loosen(one: RuledList, stated: Array, rule: int, bound: int, steps: int) -> None:
    """Make a `bound`, or the WHOLE_RULE, this many `steps` weaker than was `stated`.

    A step changes a count by one, and more than k steps lift the bound. But two kinds keep their
    count, and move their end by one slot: a floor that `lapses` is postponed, and a window that
    `slides` narrows.
    """
    k = len(one.ranking)
    for at, given in enumerate(stated):
        if given.rule == rule and (bound == WHOLE_RULE) | (bound == given.bound):
            row, slack = one.table[at], 0 if given.lapses or given.slides else steps
            later = steps if given.lapses else -steps if given.slides else 0
            row.end = min(given.end + later, k)
            row.least = 0 if steps > k else max(given.least - slack, 0)
            row.most = UNCAPPED if steps > k else min(given.most + slack, UNCAPPED)


@apart
def _best_length(one: RuledList, longest: int) -> int:
    """Replace the best ranking of the `longest` length by the best of any. Returns its length.

    Under caps on groups that cross or overlap, one good candidate may bar several poor ones, so the
    longest ranking need not be the best. A shorter one counts only if the caps bar every other
    candidate from its next slot, so a negative score never ends a list.
    """
    # The maximal sets of a matroid are all of one size, so nested caps leave no choice.
    if not 0 < longest < len(one.ranking) or one.table[0].method == GREEDY:
        return longest
    length, best = longest, _utility(one, one.ranking[:longest])
    for size in range(longest - 1, 0, -1):
        needed, shorter = best + ROUNDING * abs(best), one.spare[:size]
        reached = _rank(one, shorter)
        if reached == GAVE_UP:
            return GAVE_UP
        is_better = reached == size and _utility(one, shorter) > needed
        if is_better and not _can_grow(one, one.spare[: size + 1]):
            length, best = size, _utility(one, shorter)
            copy_ranking(shorter, one.ranking)
    return length


@step
def _utility(one: RuledList, ranking: Array) -> float:
    total = 0.0
    for j in range(len(ranking)):
        total += one.scores[ranking[j]] * one.ranker.v[j]
    return total


@step
def _can_grow(one: RuledList, longer: Array) -> bool:
    """Whether some candidate could take the last slot of `longer`, after the ranking before it."""
    for i in range(len(one.codes)):
        longer[-1] = i
        if i not in longer[:-1] and obeys(one.table, one.codes, longer, one.ranker.counts):
            return True
    return False
