"""From a table of candidates to fair rankings: state each part's problem, solve, and draw."""

from fairlp.tables.rerank.entry import rerank

__all__ = ["rerank"]
