"""A simplex whose columns are rankings, and whose pricing step is a sort.

The master problem mixes rankings, with weights θ that sum to 1 (row 0), under the constraints'
rows. For multipliers y on those rows, the best new column is a sort of the scores less their
prices. When even that column cannot improve the mixture, y proves the mixture optimal.

Every row has a slack on either side, and a slack that breaks its row is *elastic*: allowed, at a
penalty. So any ranking starts a feasible basis, and one loop both finds and improves policies.

Everything is scaled: slot weights sum to 1, scores run from −1 to 0, and measures are near 1.
"""

from fairlp._kernels.simplex.driver import solve

__all__ = ["solve"]
