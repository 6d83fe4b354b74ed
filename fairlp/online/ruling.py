"""Rules in an online ranker: what they ask of a short request, and which of them it broke."""

from functools import lru_cache

import numpy as np

from fairlp.inputs import Groups, Lists
from fairlp.ranking import AtLeast, Rule, Rulebook, compile_rules


def compile_request(
    rules: tuple[Rule, ...], k: int, lists: Lists, groups: Groups, hopeful: bool
) -> Rulebook | None:
    """The book of one request to a ranker of `k` slots, or of any number if that is 0."""
    if not rules:
        return None
    if (asked := lists.slots.asked) and not 0 < k <= asked:
        rules, k = _shortened(rules, asked, k)
        lists = lists._replace(slots=lists.slots._replace(asked=k))
    return compile_rules(rules, lists, groups, hopeful)


@lru_cache(maxsize=1024)
def _shortened(rules: tuple[Rule, ...], slots: int, k: int) -> tuple[tuple[Rule, ...], int]:
    """The rules as far as so many `slots` can hold each, and a k at which to state them."""

    def shorten(rule: Rule) -> Rule:
        if isinstance(rule, AtLeast) and rule.count > slots:
            return AtLeast(slots, rule.group, top=rule.top, on=rule.on, missing=rule.missing)
        if rule.lapses or rule.bounds(slots)[0].begin < slots:
            return rule
        return AtLeast(0, rule.group, on=rule.on, missing=rule.missing)

    # Floors that crowd each other out of a short request are infeasible there, and not malformed.
    room = sum(max(b.end, b.least) for rule in rules if not rule.lapses for b in rule.bounds(1))
    return tuple(map(shorten, rules)), k or max(slots, room)


def broken(
    book: Rulebook,
    lists: Lists,
    k: int,
    groups: Groups,
    ranking: np.ndarray,
    shown: np.ndarray | None,
) -> list[int]:
    """The places of the rules that what was `shown` breaks, or else the ranker's own `ranking`."""
    if shown is not None:
        return _broken_by_shown(book, lists, k, groups, shown)
    if book.first_broken[0] < 0:
        return []
    k = max(k, lists.slots.asked) or lists.slots.k
    found = [at for at, rule in enumerate(book.rules) if _breaks(rule, k, groups, ranking)]
    return found or [int(book.first_broken[0])]


def _broken_by_shown(
    book: Rulebook, lists: Lists, k: int, groups: Groups, shown: np.ndarray
) -> list[int]:
    """Anyone else's ranking may have met a floor in slots that were not `shown`."""

    def is_open(rule: Rule) -> bool:
        bounds = [] if rule.lapses else rule.bounds(k or len(lists.scores))
        return any(bound.least and bound.end > len(shown) for bound in bounds)

    return [
        at
        for at, rule in enumerate(book.rules)
        if not is_open(rule) and _breaks(rule, max(k, len(shown)), groups, shown)
    ]


def _breaks(rule: Rule, k: int, groups: Groups, ranking: np.ndarray) -> bool:
    attribute, slots = groups.attribute(rule.on, rule.missing), np.arange(len(ranking))
    return bool(rule.broken(attribute, np.zeros_like(slots), slots, ranking, 1, k)[0])
