"""Parity or treatment at ratio 1, which fixes each group's total exposure: no basis is needed.

Level j is the first j + 1 slots, and hands ``depth_j = v_j − v_{j+1}`` of exposure to each of
j + 1 items. Sharing the levels among the groups is then a transportation problem.
"""

from fairlp.solvers.transport.driver import solve

__all__ = ["solve"]
