"""Writing each list's law: the bounds that can bind its candidates, and no others."""

from typing import Any, NamedTuple

import numpy as np

from fairlp._jit import Array, kernel, record, step, unsigned
from fairlp.ranking.rules.law import (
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
from fairlp.ranking.selection import top_k

# A rule has the rows of `bounds` from `first` up to `last`. Its `target` is the group it names,
# or EACH. Its codes are groups, below `labels`; or else rows of a draft's `first`, from `members`
# on. If it `lapses`, a bound that ends past the list's horizon is void.
STATED = record("lapses", "first last target labels members", "")
EACH = -1

# A team is one rule's group in one list. Its members are linked from the `newest` to the `older`.
TEAM = record("", "group rule count newest lane", "")
MEMBER = record("", "place older", "")
WHOLE, PLACED, FLOORED = range(1, 4)  # a team's strictest bound, if any binds


class Draft(NamedTuple):
    """The rules, and the candidates' groups under each."""

    rules: Array  # STATED
    bounds: Array  # int32, with a law's columns
    codes: Array  # int32 (rules, candidates)
    first: Array  # int64; with `group`, the rows of groups of the items that have several
    group: Array  # int32
    labels: int  # no rule has more groups
    memberships: int  # no list has more, under all rules together


class Work(NamedTuple):
    """Room for any one of the lists."""

    teams: Array
    members: Array
    team_of: Array  # one a group
    innermost: Array  # one a candidate: the least team around it that the quick methods heed
    kinds: Array  # one a team: the kind of its strictest bound, and then its size as a fraction
    order: Array  # the teams by falling kind
    near: Array  # for `top`, like the next
    origin: Array


@kernel
def write_laws(
    given: Any, starts: Array, k: int, horizons: Array, laws: Array
) -> tuple[Array, Array, Array, int]:
    """Fill `laws`, and return the rest of `Rules`, with each list's first rule that lacks items.

    That rule is -1 if there is none. The most rows in a law is -1 if `laws` is too short.
    """
    draft, size = Draft(*given), len(starts) - 1
    codes, first = np.zeros(starts[size] - starts[0], np.int32), np.zeros(size + 1, np.int64)
    lacking, room, most = np.zeros(size, np.int64), draft.memberships + len(draft.rules) + 1, 0
    reals, integers = np.empty((2, room)), np.empty((3, room), np.int64)
    work = Work(
        np.empty(room, TEAM), np.empty(room, MEMBER), np.zeros(draft.labels + 1, np.int32),
        integers[0], reals[0], integers[1], reals[1], integers[2],
    )  # fmt: skip
    for at in range(size):
        own, law = codes[starts[at] - starts[0] : starts[at + 1] - starts[0]], laws[first[at] :]
        limits = min(k, len(own)), horizons[at] if len(horizons) else min(k, len(own))
        teams = _gather(draft, starts[at], len(own), work)
        binding, lacking[at] = _rank_teams(draft, teams, len(own), limits, work)
        rows = _write_law(draft, binding, limits, work, own, law)
        if rows < 0:
            return codes, first, lacking, -1
        first[at + 1], most = first[at] + rows, max(most, rows)
    return codes, first, lacking, most


@step
def _gather(draft: Draft, start: int, n: int, work: Work) -> int:
    """List the members of each team, newest first. Returns how many teams there are."""
    teams = entries = 0
    for r in range(len(draft.rules)):
        rule, codes, oldest = draft.rules[r], draft.codes[r, start : start + n], teams
        if rule.target != EACH:  # a floor on a group with no candidate must be found lacking
            work.team_of[rule.target], teams = teams, _new_team(work, teams, rule.target, r)
        for i in range(n):
            low, high = codes[i], codes[i] + 1
            if rule.members >= 0:
                low, high = draft.first[rule.members + low], draft.first[rule.members + high]
            for entry in range(low, high):
                g = draft.group[entry] if rule.members >= 0 else entry
                if g < rule.labels and (rule.target == EACH) | (rule.target == g):
                    own = work.team_of[unsigned(g)]
                    if not (oldest <= own < teams and work.teams[unsigned(own)].group == g):
                        work.team_of[g], own, teams = teams, teams, _new_team(work, teams, g, r)
                    team, member = work.teams[unsigned(own)], work.members[unsigned(entries)]
                    member.place, member.older = i, team.newest
                    team.newest, team.count, entries = entries, team.count + 1, entries + 1
    return teams


@step
def _new_team(work: Work, team: int, group: int, rule: int) -> int:
    new = work.teams[team]
    new.group, new.rule, new.count, new.newest = group, rule, 0, -1
    return team + 1


@step
def _fit(
    draft: Draft, rule: int, b: int, size: int, limits: tuple[int, int]
) -> tuple[int, int, int, bool]:
    """Bound b for a team of `size`: its END, LEAST and MOST, and whether that LEAST falls short."""
    (k, horizon), bound = limits, draft.bounds[b]
    end, least, most = min(bound[END], k), bound[LEAST], bound[MOST]
    if draft.rules[rule].lapses and bound[END] > horizon:
        least = 0
    reach = max(min(size, end - bound[BEGIN]), 0)
    return end, min(least, reach), most if most < reach else UNCAPPED, least > reach


@step
def _rank_teams(
    draft: Draft, teams: int, n: int, limits: tuple[int, int], work: Work
) -> tuple[int, int]:
    """Order the teams: floors, caps on the first slots, other caps; and in each, the largest first.

    Returns how many have a bound that can bind, and the first rule that lacks candidates.
    """
    binding, lacking = 0, -1
    for team in range(teams):
        rule, kind = work.teams[team].rule, 0
        for b in range(draft.rules[rule].first, draft.rules[rule].last):
            end, least, most, short = _fit(draft, rule, b, work.teams[team].count, limits)
            capped = 0 if most == UNCAPPED else WHOLE if end == limits[0] else PLACED
            kind = max(kind, FLOORED if least else capped)
            lacking = rule if short and lacking < 0 else lacking
        work.kinds[team] = kind + work.teams[team].count / (n + 1)
        binding += kind > 0
    top_k(work.kinds[:teams], work.order[:binding], work.near, work.origin)
    return binding, lacking


@step
def _write_law(
    draft: Draft,
    teams: int,
    limits: tuple[int, int],
    work: Work,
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
        work.innermost[i] = -1
    rows, lanes, floors = 1, 1, teams > 0 and work.kinds[work.order[0]] >= FLOORED
    for team in work.order[:teams]:
        role, lanes = _heed(work, team, work.kinds[team] >= PLACED, floors, lanes)
        if role != PASSED or work.kinds[team] >= PLACED:
            law[0, ROLE] = MERGED if floors else CHECKED
        rule, oldest = work.teams[team].rule, rows
        for b in range(draft.rules[rule].first, draft.rules[rule].last):
            end, least, most, _ = _fit(draft, rule, b, work.teams[team].count, limits)
            if least or most < UNCAPPED:
                if rows == len(law):
                    return -1
                row = law[rows]
                row[BOUND], row[BEGIN], row[END] = rows, draft.bounds[b, BEGIN], end
                row[LEAST], row[MOST], row[RULE], row[ROLE] = least, most, rule, role
                row[PARENT], row[LANE], rows = rows - 1, work.teams[team].lane, rows + 1
        rows = _link(work, team, oldest, rows, codes, law)
        if rows < 0:
            return -1
    for i in range(len(codes)):
        around = work.innermost[i]
        law[unsigned(codes[i]), LANE] = work.teams[around].lane if around >= 0 else 0
    return rows


@step
def _heed(work: Work, team: int, placed: bool, floors: bool, lanes: int) -> tuple[int, int]:
    """The role of a team's bounds, and the number of lanes with it.

    The quick methods heed teams that nest; those with `placed` bounds must be outermost.
    """
    entry = work.teams[team].newest
    around = work.innermost[unsigned(work.members[entry].place)]
    nests = not placed or around < 0 or work.teams[around].count == work.teams[team].count
    while entry >= 0:
        nests &= work.innermost[unsigned(work.members[entry].place)] == around
        entry = work.members[entry].older
    opens = placed and floors and around < 0
    work.teams[team].lane = 0
    if not nests or (opens and lanes == MAX_LANES):
        return CHECKED, lanes
    work.teams[team].lane = lanes if opens else 0 if around < 0 else work.teams[around].lane
    entry = work.teams[team].newest
    while entry >= 0:
        work.innermost[unsigned(work.members[entry].place)], entry = team, work.members[entry].older
    return MERGED if placed and floors else PASSED, lanes + opens


@step
def _link(work: Work, team: int, oldest: int, rows: int, codes: Array, law: Array) -> int:
    """Hang the rows from `oldest` on under the members' codes: a copy under each distinct one."""
    length, entry = rows - oldest, work.teams[team].newest
    law[oldest, PARENT] = codes[work.members[entry].place]
    while entry >= 0:
        i, chain = work.members[entry].place, oldest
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
        codes[i], entry = chain + length - 1, work.members[entry].older
    return rows
