"""Writing each list's law: the bounds that can bind its candidates, and no others."""

from typing import NamedTuple

import numpy as np

from fairlp._kernels.arrays import Array
from fairlp._kernels.jit import kernel, step
from fairlp._kernels.ranker.law import (
    BEGIN,
    BOUND,
    CHECKED,
    COLUMNS,
    END,
    LANE,
    LEAST,
    MAX_LANES,
    MERGED,
    MOST,
    PARENT,
    PASSED,
    ROLE,
    RULE,
    UNCAPPED,
)
from fairlp._kernels.ranker.selection import top

# Columns of a draft's `rules`. A rule has the rows of `bounds` from FIRST up to LAST. TARGET is the
# group that it names, or EACH. Its codes are groups, below LABELS; or else they are rows of
# `first`, from MEMBERS on. If it LAPSES, a bound that ends past the list's horizon is void.
FIRST, LAST, LAPSES, TARGET, LABELS, MEMBERS = range(6)
EACH = -1

# A *team* is one rule's group in one list. These are the rows of the scratch arrays.
GROUP, OF_RULE, SIZE, NEWEST, LANE_OF, ORDER, ORIGIN = range(7)  # one entry a team
ITEM, OLDER = range(7, 9)  # one entry a membership
INNERMOST = 9  # one entry a candidate: the least team around it that the quick methods heed
WHOLE, PLACED, FLOORED = range(1, 4)  # a team's strictest bound, if any binds


class Draft(NamedTuple):
    """The rules, and the candidates' groups under each."""

    rules: Array  # int64
    bounds: Array  # int32, with a law's columns
    codes: Array  # int32 (rules, candidates)
    first: Array  # int64; with `group`, the rows of groups of the items that have several
    group: Array  # int32
    labels: int  # no rule has more groups
    memberships: int  # no list has more, under all rules together


@kernel
def write_laws(
    draft: Draft, starts: Array, k: int, horizons: Array, laws: Array
) -> tuple[Array, Array, Array, int]:
    """Fill `laws`, and return the rest of `Rules`, with each list's first rule that lacks items.

    That rule is -1 if there is none. The most rows in a law is -1 if `laws` is too short.
    """
    size = len(starts) - 1
    codes, first = np.zeros(starts[size], np.int32), np.zeros(size + 1, np.int64)
    lacking, team_of = np.zeros(size, np.int64), np.zeros(draft.labels + 1, np.int32)
    work = np.empty((INNERMOST + 1, draft.memberships + len(draft.rules) + 1), np.int64)
    ranks, most = np.empty((2, work.shape[1])), 0
    for at in range(size):
        own, law = codes[starts[at] : starts[at + 1]], laws[first[at] :]
        limits = min(k, len(own)), horizons[at] if len(horizons) else min(k, len(own))
        teams = _gather(draft, starts[at], len(own), team_of, work)
        binding, lacking[at] = _rank_teams(draft, teams, len(own), limits, work, ranks)
        rows = _write_law(draft, binding, limits, work, ranks[0], own, law)
        if rows < 0:
            return codes, first, lacking, -1
        first[at + 1], most = first[at] + rows, max(most, rows)
    return codes, first, lacking, most


@step
def _gather(draft: Draft, start: int, n: int, team_of: Array, work: Array) -> int:
    """List the members of each team, newest first. Returns how many teams there are."""
    teams = entries = 0
    for r in range(len(draft.rules)):
        target, labels, members = (
            draft.rules[r, TARGET],
            draft.rules[r, LABELS],
            draft.rules[r, MEMBERS],
        )
        codes, oldest = draft.codes[r, start : start + n], teams
        if target != EACH:  # a floor on a group with no candidate must be found lacking
            team_of[target], teams = teams, _new_team(work, teams, target, r)
        for i in range(n):
            low, high = codes[i], codes[i] + 1
            if members >= 0:
                low, high = draft.first[members + low], draft.first[members + high]
            for entry in range(low, high):
                g = draft.group[entry] if members >= 0 else entry
                if g < labels and (target == EACH) | (target == g):
                    team = team_of[g]
                    if not (oldest <= team < teams and work[GROUP, team] == g):
                        team_of[g], team, teams = teams, teams, _new_team(work, teams, g, r)
                    work[ITEM, entries], work[OLDER, entries] = i, work[NEWEST, team]
                    work[NEWEST, team], entries = entries, entries + 1
                    work[SIZE, team] += 1
    return teams


@step
def _new_team(work: Array, team: int, group: int, rule: int) -> int:
    work[GROUP, team], work[OF_RULE, team], work[SIZE, team] = group, rule, 0
    work[NEWEST, team] = -1
    return team + 1


@step
def _fit(
    draft: Draft, rule: int, b: int, size: int, limits: tuple[int, int]
) -> tuple[int, int, int, bool]:
    """Bound b for a team of `size`: its END, LEAST and MOST, and whether that LEAST falls short."""
    (k, horizon), bound = limits, draft.bounds[b]
    end, least, most = min(bound[END], k), bound[LEAST], bound[MOST]
    if draft.rules[rule, LAPSES] and bound[END] > horizon:
        least = 0
    reach = max(min(size, end - bound[BEGIN]), 0)
    return end, min(least, reach), most if most < reach else UNCAPPED, least > reach


@step
def _rank_teams(
    draft: Draft, teams: int, n: int, limits: tuple[int, int], work: Array, ranks: Array
) -> tuple[int, int]:
    """Order the teams: floors, caps on the first slots, other caps; and in each, the largest first.

    Returns how many have a bound that can bind, and the first rule that lacks candidates.
    """
    binding, lacking = 0, -1
    for team in range(teams):
        rule, kind = work[OF_RULE, team], 0
        for b in range(draft.rules[rule, FIRST], draft.rules[rule, LAST]):
            end, least, most, short = _fit(draft, rule, b, work[SIZE, team], limits)
            capped = 0 if most == UNCAPPED else WHOLE if end == limits[0] else PLACED
            kind = max(kind, FLOORED if least else capped)
            lacking = rule if short and lacking < 0 else lacking
        ranks[0, team] = kind + work[SIZE, team] / (n + 1)
        binding += kind > 0
    top(ranks[0, :teams], work[ORDER, :binding], ranks[1], work[ORIGIN])
    return binding, lacking


@step
def _write_law(
    draft: Draft,
    teams: int,
    limits: tuple[int, int],
    work: Array,
    kinds: Array,
    codes: Array,
    law: Array,
) -> int:
    """Give each team's members a link for each of its bounds. Returns the rows used, or -1."""
    if not len(law):
        return -1
    for column in range(COLUMNS):
        law[0, column] = 0
    law[0, ROLE], law[0, MOST] = PASSED, UNCAPPED
    for i in range(len(codes)):
        work[INNERMOST, i] = -1
    rows, lanes, floors = 1, 1, teams > 0 and kinds[work[ORDER, 0]] >= FLOORED
    for team in work[ORDER, :teams]:
        role, lanes = _heed(work, team, kinds[team] >= PLACED, floors, lanes)
        if role != PASSED or kinds[team] >= PLACED:
            law[0, ROLE] = MERGED if floors else CHECKED
        rule, oldest = work[OF_RULE, team], rows
        for b in range(draft.rules[rule, FIRST], draft.rules[rule, LAST]):
            end, least, most, _ = _fit(draft, rule, b, work[SIZE, team], limits)
            if least or most < UNCAPPED:
                if rows == len(law):
                    return -1
                row = law[rows]
                row[BOUND], row[BEGIN], row[END] = rows, draft.bounds[b, BEGIN], end
                row[LEAST], row[MOST], row[RULE], row[ROLE] = least, most, rule, role
                row[PARENT], row[LANE], rows = rows - 1, work[LANE_OF, team], rows + 1
        rows = _link(work, team, oldest, rows, codes, law)
        if rows < 0:
            return -1
    for i in range(len(codes)):
        law[codes[i], LANE] = work[LANE_OF, work[INNERMOST, i]] if work[INNERMOST, i] >= 0 else 0
    return rows


@step
def _heed(work: Array, team: int, placed: bool, floors: bool, lanes: int) -> tuple[int, int]:
    """The role of a team's bounds, and the number of lanes with it.

    The quick methods heed teams that nest; those with `placed` bounds must be outermost.
    """
    entry = work[NEWEST, team]
    around = work[INNERMOST, work[ITEM, entry]]
    nests = not placed or around < 0 or work[SIZE, around] == work[SIZE, team]
    while entry >= 0:
        nests &= work[INNERMOST, work[ITEM, entry]] == around
        entry = work[OLDER, entry]
    opens = placed and floors and around < 0
    work[LANE_OF, team] = 0
    if not nests or (opens and lanes == MAX_LANES):
        return CHECKED, lanes
    work[LANE_OF, team] = lanes if opens else 0 if around < 0 else work[LANE_OF, around]
    entry = work[NEWEST, team]
    while entry >= 0:
        work[INNERMOST, work[ITEM, entry]], entry = team, work[OLDER, entry]
    return MERGED if placed and floors else PASSED, lanes + opens


@step
def _link(work: Array, team: int, oldest: int, rows: int, codes: Array, law: Array) -> int:
    """Hang the rows from `oldest` on under the members' codes: a copy under each distinct one."""
    length, entry = rows - oldest, work[NEWEST, team]
    law[oldest, PARENT] = codes[work[ITEM, entry]]
    while entry >= 0:
        i, chain = work[ITEM, entry], oldest
        while chain < rows and law[chain, PARENT] != codes[i]:
            chain += length
        if chain == rows:
            rows += length
            if rows > len(law):
                return -1
            for at in range(length):
                for column in range(COLUMNS):
                    law[chain + at, column] = 0
                law[chain + at, PARENT] = chain + at - 1 if at else codes[i]
                law[chain + at, BOUND] = oldest + at
        codes[i], entry = chain + length - 1, work[OLDER, entry]
    return rows
