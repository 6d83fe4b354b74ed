"""Measure any ranker's output: match its rows, tally each part of the queries, and report."""

from fairlp.audits.change import Change
from fairlp.audits.entry import audit
from fairlp.audits.report import Audit

__all__ = ["Audit", "Change", "audit"]
