"""Fairness over a series of requests: the ledger, and the constraints that look back over it."""
