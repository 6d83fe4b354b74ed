"""The constants that Python and the kernels share. Importing this does not load numba."""

# The kind of a `Goal`: three conditions, and three objectives.
RATIO, LEVEL, BOUNDS, GINI, NASH, DISTANCE = range(6)

# What an item gains from exposure, and what a group's gain is divided by; see `Measures`.
COUNT, SCORE, FIXED, TOTAL, LOSS = 0, 1, 2, 3, 4

# How a solve ended.
SOLVED, INFEASIBLE, FAILED = 0, 1, 2

# The most that a policy may violate a row by, and still count as solved.
VERIFIED = 2e-10
