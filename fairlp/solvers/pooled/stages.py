"""TEMP, until tables has moved."""

compile_pooled = solve_pooled = None
