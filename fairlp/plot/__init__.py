"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes.

Drawing needs matplotlib, from the extra ``plot``.
"""

from fairlp.plot.solution import groups, matrix

__all__ = [
    "groups",
    "matrix",
]
