"""The layout of an online ranker's arrays. Importing this does not load numba.

Numba freezes these into its cache, so clear ``__pycache__`` after changing one.
"""

# The books, each of shape (accounts, 3): this worker's requests, every worker's, those again
# with the discount, those less the past that could not be made fair, and the part of the last
# that this worker answers for.
OWN, POOLED, DISCOUNTED, OWED, STEERING = 0, 1, 2, 3, 4

# The columns of a group's account.
GAIN, MERIT, EXPOSURE = 0, 1, 2

# Account 0 belongs to no group, and has these columns instead.
REQUESTS, UTILITY, GREEDY = 0, 1, 2

# The columns of `limits`, and of `control`, each with a row an account.
LOWER, UPPER, SIZE = 0, 1, 2
INTEGRAL, IDLE = 0, 1

# The gauges: a count of requests, the logarithms of three running scales of the scores, and the
# mean score in units of the typical one, which heavy tails raise.
SAMPLES, SPREAD, TYPICAL, REACH, TAIL = 0, 1, 2, 3, 4
HEAVIEST = 100.0  # no request counts for more in that mean, so one absurd score cannot set it

PATIENCE = 100.0  # requests without a candidate, after which a population stops counting
TINY = 1e-180  # the least scale of scores; any score divided by it is finite
