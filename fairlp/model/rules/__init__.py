"""Rules: what holds in every ranking, where a constraint holds in expectation."""

from fairlp.model.rules.checks import check_rules
from fairlp.model.rules.drafting import compile_rules
from fairlp.model.rules.prefixes import FairPrefixes
from fairlp.model.rules.rule import AtLeast, AtMost, Pin, Rule
from fairlp.model.rules.rulebook import Rulebook

__all__ = [
    "AtLeast",
    "AtMost",
    "FairPrefixes",
    "Pin",
    "Rule",
    "Rulebook",
    "check_rules",
    "compile_rules",
]
