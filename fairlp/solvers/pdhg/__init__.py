"""The first-order pooled method, for many groups and for objectives on their totals."""

from fairlp.solvers.pdhg.stages import solve

__all__ = ["solve"]
