"""Rules read straight from their definitions, and random problems to try them on."""

from dataclasses import replace

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from fairlp import AtLeast, AtMost, FairPrefixes, Pin
from tests.oracles.enumeration import all_rankings


def members(rule, groups):
    """For each group that `rule` concerns, whether each item is in it."""
    sets = [set(g) if isinstance(g, list | set) else {g} - {None} for g in groups[rule.on]]
    labels = set().union(*sets) if rule.group is None else [rule.group]
    return [np.array([label in own for own in sets]) for label in labels]


def windows(rule, k, horizon):
    """The (first slot, end, least, most) that `rule` asks of its group."""
    if isinstance(rule, AtMost) and rule.within:
        return [(first, first + rule.within, 0, rule.count) for first in range(k)]
    if isinstance(rule, AtLeast) and rule.within:
        return [(t, t + rule.within, rule.count, k) for t in range(horizon - rule.within + 1)]
    if isinstance(rule, AtMost):
        return [(0, rule.top or k, 0, rule.count)]
    if isinstance(rule, AtLeast):
        return [(0, rule.top or k, rule.count, k)]
    if isinstance(rule, Pin):
        return [(rule.slot - 1, rule.slot, 1, 1)]
    return [(0, t + 1, least, k) for t, least in enumerate(rule.minimums(k)[:horizon])]


def obey(rankings, rules, groups, k, horizon=None):
    """Whether each of `rankings`, which are as long as one another, obeys every rule."""
    rankings = np.asarray(rankings, int)
    feasible = np.ones(len(rankings), bool)
    for rule in rules:
        for inside in members(rule, groups):
            for first, end, least, most in windows(
                rule, k, rankings.shape[1] if horizon is None else horizon
            ):
                count = inside[rankings[:, first:end]].sum(1)
                feasible &= (least <= count) & (count <= most)
    return feasible


def feasible_by_length(n, rules, groups, k):
    """The feasible rankings of each length that has any, longest first."""
    caps, horizon, found = [rule for rule in rules if isinstance(rule, AtMost)], None, []
    for length in range(min(n, k), -1, -1):
        rankings = all_rankings(n, length)
        if horizon is None and obey(rankings, caps, groups, k).any():
            horizon = length
        if horizon is not None and (feasible := obey(rankings, rules, groups, k, horizon)).any():
            found.append(rankings[feasible])
    return found


def feasible_rankings(n, rules, groups, k, scores=None, v=None):
    """Every feasible ranking of one length; None if there is none.

    That is the greatest length or, given `scores` and weights `v`, the one that the list takes.
    """
    found = feasible_by_length(n, rules, groups, k)
    if scores is None or not found or found[0].shape[1] == min(n, k):
        return found[0] if found else None
    every, best, chosen = {tuple(r) for own in found for r in own.tolist()}, -np.inf, None
    for own in found:
        utilities = scores[own] @ v[: own.shape[1]]
        top = tuple(own[utilities.argmax()].tolist())
        if utilities.max() > best + 1e-12 and not any((*top, i) in every for i in range(n)):
            best, chosen = utilities.max(), own
    return chosen


def best_by_milp(gains, rules, groups, k):
    """The most that a feasible ranking earns of ``gains[item, slot]``; None if none fills them."""
    n, length = gains.shape
    rows = [
        LinearConstraint(np.kron(np.eye(n), np.ones(length)), 0, 1),
        LinearConstraint(np.kron(np.ones(n), np.eye(length)), 1, 1),
    ]
    for rule in rules:
        for inside in members(rule, groups):
            for first, end, least, most in windows(rule, k, length):
                slots = (first <= np.arange(length)) & (np.arange(length) < end)
                rows.append(LinearConstraint(np.outer(inside, slots).ravel(), least, most))
    found = milp(
        -gains.ravel(),
        constraints=rows,
        integrality=1,
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": 0},
    )
    return None if found.x is None else gains.ravel() @ found.x.round()


def random_groups(rng, n):
    """Attributes that nest (artist in kind), cross (genre) and overlap (tags)."""
    artist = rng.integers(0, max(n // 3, 3), n)
    return {
        "artist": artist.tolist(),
        "kind": (artist % 2).tolist(),
        "genre": rng.integers(0, 3 + n // 25, n).tolist(),
        "tags": [np.flatnonzero(row).tolist() for row in rng.random((n, 3 + n // 25)) < 0.4],
    }


def random_rules(rng, k, names=("artist", "kind", "genre", "tags")):
    names, rules = rng.choice(names, rng.integers(1, 4)), []
    for _ in range(rng.integers(1, 5)):
        options = {"on": str(rng.choice(names)), "missing": "ignore", "absent": "ignore"}
        group, slot = int(rng.integers(2)), int(rng.integers(1, k + 1))
        top = slot if rng.random() < 0.5 else None
        count = int(rng.integers(1, (top or k) // 2 + 2))
        rules.append(
            [
                AtMost(count, top=top, **options),
                AtMost(1 + count // 3, **options),
                AtMost(count - 1, group, top=top, **options),
                AtLeast(count, group, top=top, **options),
                Pin(group, slot, **options),
                FairPrefixes(group, rng.choice([0.5, 0.7]), 0.3, **options),
            ][rng.integers(6)]
        )
    return rules


def random_spacing(rng, k, names=("artist", "kind", "genre", "tags")):
    """A rule with `within`, and perhaps others, in any order."""
    options = {"on": str(rng.choice(names)), "missing": "ignore", "absent": "ignore"}
    count = int(rng.choice([1, 1, 2]))
    options["within"] = int(rng.integers(count + 1, count + 5))
    rules = [
        AtMost(count, **options),
        AtMost(count, **options),
        AtMost(count, 0, **options),
        AtLeast(count, 0, **options),
    ]
    rules = [rules[rng.integers(4)]]
    if rng.random() < 0.2:
        rules += random_spacing(rng, k, names)[:1]
    if rng.random() < 0.6:
        rules += random_rules(rng, k, [options["on"]] if rng.random() < 0.5 else names)[:2]
    return [rules[at] for at in rng.permutation(len(rules))]


def weaker_forms(rule, k):
    """The strict rules that a relaxed cap, floor or pin may become, from itself down to none."""
    strict = replace(rule, relax=False)
    if isinstance(rule, Pin):
        return [[strict], []]
    if isinstance(rule, AtLeast):
        return [[replace(strict, count=count)] for count in range(rule.count, -1, -1)]
    if rule.within and not rule.count:
        strict = replace(strict, within=None)
    elif rule.within:
        return [[replace(strict, within=w)] for w in range(rule.within, 0, -1)] + [[]]
    return [[replace(strict, count=count)] for count in range(rule.count, k + 1)] + [[]]


def settle(n, rules, groups, k, scores, v):
    """The rankings that `rules` leave, and the rules that gave way; None if none can hold."""
    kept, gave_way = [rule for rule in rules if not rule.relax], []
    if (left := feasible_rankings(n, kept, groups, k, scores, v)) is None:
        return None
    for rule in filter(lambda rule: rule.relax, rules):
        forms = weaker_forms(rule, k)
        at = next(at for at, form in enumerate(forms) if obey(left, form, groups, k).any())
        left = left[obey(left, forms[at], groups, k)]
        gave_way += [rule] * (at > 0)
    return left, tuple(gave_way)


def random_weights(rng, k):
    """Options for weights that fall, that do not, or that differ between utility and exposure."""
    return [
        {},
        {},
        {"position_weights": np.sort(rng.integers(1, 4, k))[::-1] / 3},
        {"position_weights": rng.integers(1, 9, k) / 8},
        {"exposure_weights": rng.integers(1, 9, k) / 8},
    ][rng.integers(5)]


def random_scores(rng, shape):
    return rng.random(shape) if rng.random() < 0.6 else rng.integers(1, 4, shape) / 4
