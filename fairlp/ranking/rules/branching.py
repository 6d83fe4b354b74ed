"""Branch and bound on `program`: the lawful ranking of least cost."""

import numpy as np

from fairlp._jit import Array, routine, step
from fairlp.ranking.rules.law import (
    BEGIN,
    BOUND,
    COLUMNS,
    END,
    LEAST,
    MAX_SEARCH,
    MOST,
    PARENT,
    RULE,
)
from fairlp.ranking.rules.program import ACTIVE, BASIC, Program, pivot

FOUND, NONE, GAVE_UP = range(3)
OWNER = RULE  # the column in which a branch names its item
JITTER = 2e-14  # costs vary by this part of themselves, or else ties would stall the simplex
WHOLE = 1e-6  # how near to 0 or 1 a part must be to count as whole


@routine
def branch_and_bound(law: Array, codes: Array, places: Array, costs: Array, ranking: Array) -> int:
    """Rank `places`, which have these `codes` and columns of `costs`. An infinite cost bans."""
    k, m = costs.shape
    slack = _jitter(costs) * k
    program = _new_program(law, codes, k)
    branches, room = len(law) + m, len(program.law) - k
    top, best, work, r, value = branches, np.inf, 0, -1, 0.0
    while True:
        if r < 0:
            r, value = 0, 0.0
            for j in range(k):
                for i in range(m):
                    program.reduced[j, i] = costs[j, i]
        work += k * m + 16 * r + len(program.law)
        if work > MAX_SEARCH or r == len(program.inverse) or top == room:
            return GAVE_UP
        r, rise = pivot(program, r)
        if rise >= 0:
            value += rise
            if value < best * (1 - 4 * JITTER) - slack:
                continue
        elif _branch(program, r, top, len(law)):
            top += 1
            continue
        else:
            best = value
            for q in range(r):
                if program.basic[q].x > 0.5:
                    ranking[program.basic[q].slot] = places[program.basic[q].place]
        top, r = _backtrack(program, top, branches), -1
        if top == branches:
            return FOUND if best < np.inf else NONE


@step
def _jitter(costs: Array) -> float:
    """Count each slot's costs from its least, and part the ties. Returns the most added to a 0."""
    k, m = costs.shape
    unit = np.inf
    for j in range(k):
        least = np.inf
        for i in range(m):
            least = min(least, costs[j, i])
        for i in range(m):
            costs[j, i] -= least
            unit = min(unit, costs[j, i] if costs[j, i] > 0 else np.inf)
    unit, noise = unit if unit < np.inf else 1.0, 1
    for j in range(k):
        for i in range(m):
            noise = noise * 48271 & 0x7FFFFFF
            costs[j, i] += (costs[j, i] + unit) * JITTER * noise / 2**27
    return unit * JITTER


@routine
def _new_program(law: Array, codes: Array, k: int) -> Program:
    """A program with the rows of `law`, the items, any branches and the slots, in that order."""
    m = len(codes)
    size = len(law) + m + (4 * k + 32) + k
    rows, links = np.zeros((size, COLUMNS), np.int32), np.empty(m, np.int64)
    for row in range(len(law)):
        for column in range(COLUMNS):
            rows[row, column] = law[row, column]
    for i in range(m):
        links[i] = len(law) + i
        _write(rows, links[i], codes[i], 0, k, 0)
    for j in range(k):
        _write(rows, size - k + j, 0, j, j + 1, 1)
    r = min(size, 4 * k + 256)
    return Program(
        rows, links, np.empty((k, m)), np.empty((k + 1, m)), np.empty((r, r)), np.empty(r, BASIC),
        np.empty(r, ACTIVE), np.empty(r), np.empty(size), np.zeros(size),
    )  # fmt: skip


@step
def _write(law: Array, row: int, parent: int, begin: int, end: int, least: int) -> None:
    law[row, PARENT], law[row, BOUND], law[row, BEGIN], law[row, END] = parent, row, begin, end
    law[row, LEAST], law[row, MOST] = least, 1


@step
def _branch(program: Program, r: int, row: int, items: int) -> bool:
    """Demand in `row` that an item that is partly shown, or else partly in a slot, be wholly so."""
    k = len(program.reduced)
    item, begin, end = -1, k, k
    for q in range(r):
        j, i = program.basic[q].slot, program.basic[q].place
        if WHOLE < program.basic[q].x < 1 - WHOLE:
            if program.weights[items + i] < 1 - WHOLE:
                item, begin, end = i, 0, k
                break
            if j < begin:
                item, begin, end = i, j, j + 1
    if item >= 0:
        _write(program.law, row, program.codes[item], begin, end, 1)
        program.law[row, OWNER], program.codes[item] = item, row
    return item >= 0


@step
def _backtrack(program: Program, top: int, branches: int) -> int:
    """Turn the last demand that is still untried into a ban. Returns where the branches now end."""
    law = program.law
    while top > branches and law[top - 1, LEAST] == 0:
        top -= 1
        program.codes[law[top, OWNER]] = law[top, PARENT]
    if top > branches:
        law[top - 1, LEAST] = law[top - 1, MOST] = 0
    return top
