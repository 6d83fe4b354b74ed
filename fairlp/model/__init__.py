"""Validated input: scores, groups, attention, constraints and the ledger."""
