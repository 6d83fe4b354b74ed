"""One list's rules, as a table of integers.

A *bound* says that the slots from BEGIN up to END hold from LEAST to MOST of some candidates. A
row of the table is a link in a chain: a candidate's code is a row, and following PARENT from it
to row 0 passes every BOUND that counts the candidate. A bound is kept in its first link's row.
Row 0 bounds nothing. Its ROLE is MERGED if any other's is, and PASSED if all the others are nested
caps on the whole list.
"""

from fairlp._jit import Array, step, unsigned

# RULE is the rule's place among those given. A LANE holds the candidates of one floor or pin.
PARENT, BOUND, BEGIN, END, LEAST, MOST, RULE, ROLE, LANE, COLUMNS = range(10)
# What heeds a bound before any search does: nothing, the greedy pass, or the merge of the lanes.
CHECKED, PASSED, MERGED = range(3)
UNCAPPED = 2**30  # the MOST of a floor
MAX_LANES = 4
OUTLYING = 1e4  # a key this many times another's size blurs that one's digits

MAX_SEARCH = 10**9  # a search may price this many pairs of an item and a slot: a few seconds
# In place of a length: the search passed its limit, or no ranking is lawful.
RUNAWAY, UNLAWFUL = -2, -1


@step
def count(law: Array, code: int, slot: int, counts: Array) -> None:
    """Add a candidate in `slot` to the `counts` of its bounds."""
    link = unsigned(code)
    while link:
        bound = unsigned(law[link, BOUND])
        counts[bound] += (law[bound, BEGIN] <= slot) & (slot < law[bound, END])
        link = unsigned(law[link, PARENT])


@step
def obeys(law: Array, codes: Array, ranking: Array, counts: Array) -> bool:
    """Whether `ranking` keeps every bound. `counts` is scratch."""
    for row in range(len(law)):
        counts[row] = 0
    for slot in range(len(ranking)):
        count(law, codes[ranking[slot]], slot, counts)
    kept = True
    for row in range(len(law)):
        kept &= (law[row, LEAST] <= counts[row]) & (counts[row] <= law[row, MOST])
    return kept
