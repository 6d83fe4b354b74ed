"""Fairness over a series of requests, from Basu et al. (2020).

`ledger` keeps each group's discounted utility: what its members gained by being shown, and what
they received as viewers. `constraints` turns those totals into conditions on the next request.
"""
