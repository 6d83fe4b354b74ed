"""Carousels, where a user stops at the first click: EARS, and a bandit that learns relevance.

EARS (exposure-aware arm selection) orders a user's k most relevant items so that their shares of
clicks follow their shares of relevance, within a budget of clicks. It is from Jeunen and Goethals,
"Top-K Contextual Bandits with Equity of Exposure", 2021.

- `cascade` has the cascade model of clicks, and the measures of disparity.
- `shuffle` has the paper's method: shuffle the longest head that the budget allows.
- `optimal` finds the exposure of least disparity, and rankings that give it.
- `policy` finds the top k, and turns either method's answer into figures and rankings.
- `ears` reads the users and solves a batch, for `ears` and for `fairest` with `EquityOfExposure`.
- `results` has the figures, rankings and reports of one user and of a batch.
- `bandit` learns relevance from clicks, by Thompson sampling.
"""
