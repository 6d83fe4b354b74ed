"""A simplex whose columns are rankings, and whose pricing step is the ranker.

The master problem mixes rankings, with weights θ that sum to 1 (row 0), under the goals' rows. For
multipliers y on those rows, the best new column is the best ranking at their prices. When even
that column cannot improve the mixture, y proves the mixture optimal.

Every row has a slack on either side, and a slack that breaks its row is *elastic*: allowed, at a
penalty. So any ranking starts a feasible basis, and one loop both finds and improves policies.

Scores may spread too far for any one scale. So a proof judges each number against the rounding
error of its own terms, never against a fixed tolerance.
"""

from fairlp.solvers.simplex.driver import solve

__all__ = ["solve"]
