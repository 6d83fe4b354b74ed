"""The rules of a list that cannot obey them all: in the order given, each as far as it can hold."""

from bisect import bisect_left

import numpy as np

from fairlp._kernels.ranker.law import BOUND, END, LEAST, MOST, RULE, UNCAPPED, UNLAWFUL
from fairlp.errors import SolverError
from fairlp.model.lists import Lists
from fairlp.model.rules.rulebook import Rulebook


def closest(book: Rulebook, lists: Lists) -> Rulebook:
    """Weaken, in place, the law of each list that has no lawful ranking."""
    for at in np.flatnonzero(book.filled == UNLAWFUL).tolist():
        one, items = lists.take(slice(at, at + 1))
        page = book.take(slice(at, at + 1), items)  # views, which write through
        try:
            blamed = _weaken(page, one)
            page.rank(one)
        except SolverError:
            raise book.runaway(at) from None
        book.blamed[at] = min(blamed, book.blamed[at]) if book.broken[at] else blamed
    return book


def _weaken(page: Rulebook, one: Lists) -> int:
    """Lift every bound, and put each back as far as it holds. Returns the first rule to yield."""
    law, k = page.arrays.laws, min(one.slots.k, len(one.scores))
    asked, yielded = law.copy(), []
    bounds = np.flatnonzero(law[:, BOUND] == np.arange(len(law)))[1:]
    law[bounds, LEAST], law[bounds, MOST] = 0, UNCAPPED

    def holds(rows: np.ndarray | int, values: np.ndarray) -> bool:
        law[rows] = values
        page.rank(one)
        return page.filled[0] != UNLAWFUL

    for at, rule in enumerate(page.rules):
        own = bounds[asked[bounds, RULE] == at]
        lifted = law[own]
        if not len(own) or holds(own, asked[own]):
            continue
        law[own] = lifted
        yielded.append(at)
        for row in own.tolist():
            if not holds(row, asked[row]):
                forms = _weaker(asked[row], rule.lapses, k)
                found = bisect_left(
                    forms, True, 1, len(forms) - 1, key=lambda form: holds(row, form)
                )
                law[row] = forms[found]
    return yielded[0]


def _weaker(bound: np.ndarray, lapses: bool, k: int) -> np.ndarray:
    """The forms of a bound, from itself to one that always holds."""
    forms, steps = np.tile(bound, (k + 2, 1)), np.arange(k + 2)
    if lapses:  # the later prefixes ask as much, so the item comes as soon as it can
        forms[:, END] = np.minimum(bound[END] + steps, k)
    else:
        forms[:, LEAST] = np.maximum(bound[LEAST] - steps, 0)
        forms[:, MOST] = np.minimum(bound[MOST] + steps, UNCAPPED)
    forms[-1, LEAST], forms[-1, MOST] = 0, UNCAPPED
    return forms
