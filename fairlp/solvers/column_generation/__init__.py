"""Dantzig–Wolfe column generation: the pooled method for few groups, exact to the last digits.

It maximises the total utility of many lists under conditions on their groups' totals. Only those
few rows couple the lists, so at given prices for the rows each list can be ranked on its own.

1. A *sweep* ranks every list at the prices, and returns only totals (`sweep`). The lists are dealt
   into buckets, and each bucket's totals are one column of the `pool`.
2. The `master`, a small linear program for HiGHS, finds the best mixture of the columns so far. Its
   multipliers are the next prices.
3. Every sweep also gives a Lagrangian bound. The two steps alternate until the mixture is near
   enough to the best bound, with the prices held in a box to steady them (`master.boxstep`).

`stages` builds from this loop the programs that `lexicographic` asks for.
"""

from fairlp.solvers.column_generation.stages import solve
