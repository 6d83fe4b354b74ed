"""Measure any ranker's output: match its rows, tally each part of the queries, and report."""

from fairlp.tables.audit.change import Change
from fairlp.tables.audit.entry import audit
from fairlp.tables.audit.report import Audit

__all__ = ["Audit", "Change", "audit"]
