"""Rules, compiled for the candidates of some lists."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fairlp.errors import SolverError
from fairlp.inputs import Lists, take_runs
from fairlp.ranking.rules import by_score, ties
from fairlp.ranking.rules.law import MAX_SEARCH, RUNAWAY
from fairlp.ranking.rules.rule import Rule
from fairlp.ranking.state import RuleTables
from fairlp.threads import chunks, in_threads

CHUNK = 2**15  # candidates; few, as Ctrl-C must wait for a search in each list

_AS_GIVEN = np.zeros(0, bool)


class Rulebook(NamedTuple):
    """Which rankings of each list are lawful. A list that cannot obey has its closest rules.

    All of a list's lawful rankings fill the same slots: all of them if any ranking can, and
    otherwise as many as the best ranking by score does.
    """

    rules: tuple[Rule, ...]
    tables: RuleTables  # what the kernels take
    filled: np.ndarray  # int64, one a list
    best: np.ndarray  # int32: where a list's scores start, its best lawful ranking, and then -1
    first_broken: np.ndarray  # one a list: the first rule that it cannot obey, or -1
    absent: tuple[Rule, ...]  # the rules whose group no candidate is in
    keys: np.ndarray | None = None  # what errors call each list, if not its position

    @property
    def codes(self) -> np.ndarray:
        """One a candidate. Within a list, they are equal where the rules cannot tell two apart."""
        return self.tables.codes

    @property
    def broken(self) -> np.ndarray:
        """Whether each list cannot obey the rules as they were given."""
        return self.first_broken >= 0

    def take(self, which: slice | np.ndarray, items: slice | np.ndarray) -> "Rulebook":
        """The book of some of the lists, whose candidates are `items`."""
        first, laws = self.tables.first, self.tables.table
        if isinstance(which, slice):
            first = first[which.start : which.stop + 1]
            first, laws = first - first[0], laws[first[0] : first[-1]]
        else:
            first, rows = take_runs(first, which)
            laws = laws[rows]
        arrays = self.tables._replace(codes=self.codes[items], first=first, table=laws)
        filled, blamed = self.filled[which], self.first_broken[which]
        keys = None if self.keys is None else self.keys[which]
        return Rulebook(self.rules, arrays, filled, self.best[items], blamed, self.absent, keys)

    def rank(self, lists: Lists, weaken: bool = False) -> int:
        """Write `best` and `filled`, and count the lists that are short.

        Where no ranking obeys, `filled` is `UNLAWFUL`; or else `weaken` that list's law, in place.
        """
        lapses = np.array([rule.lapses for rule in self.rules], bool) if weaken else _AS_GIVEN
        given = lists.scores, lists.starts, lists.slots.position_weights, self.tables, lapses
        out = self.best, self.filled, self.first_broken

        def work(some: slice) -> int:
            short = by_score.rankings(*given, (some.start, some.stop), out)
            if short == RUNAWAY:
                raise self.search_limit_error(
                    some.start + int((self.filled[some] == RUNAWAY).argmax())
                )
            return short

        if len(lists.scores) <= CHUNK:
            return work(slice(0, len(self.filled)))
        return sum(in_threads(work, chunks(lists.starts, CHUNK)))

    def greedy(self, lists: Lists, weights: np.ndarray) -> np.ndarray:
        """What each candidate gets of these slot `weights` in `best`, with ties shared."""
        candidates = self._candidates(lists, self.codes[:0])
        return ties.exposure(candidates, self.tables, lists.starts, self.best, weights)

    def share_ties(self, lists: Lists, cells: np.ndarray, policy: Iterable[np.ndarray]) -> Any:
        """A `Mixture`'s arrays, with the candidates equal in score and cell taking lawful turns."""
        return ties.spread(self._candidates(lists, cells), self.tables, tuple(policy))

    def _candidates(self, lists: Lists, cells: np.ndarray) -> tuple[np.ndarray, ...]:
        return lists.scores, lists.scores.view(np.uint64), cells, self.codes

    def explain(self, at: int) -> str:
        """Why list `at` is broken."""
        rule = self.rules[self.first_broken[at]]
        if rule in self.absent:
            return f"{rule!r} cannot hold: no candidate is in the group {rule.group!r}."
        beside = ", beside the rules before it" if self.first_broken[at] else ""
        return f"{rule!r} cannot hold in any ranking of the candidates{beside}."

    def search_limit_error(self, at: int) -> SolverError:
        """The error to raise when the ranker gives up on list `at`."""
        return SolverError(
            f"the search for the best ranking under {list(self.rules)} passed its limit of "
            f"{MAX_SEARCH:,} steps. Use fewer slots or candidates, or fewer "
            "rules on groups that cross or overlap."
        ).about(at if self.keys is None else self.keys[at])
