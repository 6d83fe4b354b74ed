"""Fair exposure in rankings: solve for the best fair policy, prove it, and sample from it."""

from fairlp import plot, simulate
from fairlp.carousel.bandit.thompson import ThompsonBandit
from fairlp.carousel.cascade import CascadeReport, cascade
from fairlp.carousel.ears import ears
from fairlp.carousel.reference import ears_reference
from fairlp.carousel.results import EarsBatch, EarsSolution
from fairlp.errors import FairlpError, InfeasibleError, InputError, MissingExtraError, SolverError
from fairlp.model.attention import Cascade, position_weights
from fairlp.model.constraint import Constraint, GroupConstraint, RatioConstraint
from fairlp.model.constraints import (
    DemographicParity,
    DisparateImpact,
    DisparateTreatment,
    ExposureShare,
    LinearConstraint,
)
from fairlp.model.goals import Goal
from fairlp.model.ledger import Ledger
from fairlp.model.measures import Measures
from fairlp.model.membership import Membership
from fairlp.model.objectives import Gini, IndividualFairness, NashWelfare
from fairlp.model.rules import AtLeast, AtMost, FairPrefixes, Pin, Rule
from fairlp.model.sessions import MultiSession, SourceParity
from fairlp.results.batch import Batch, PooledBatch
from fairlp.results.birkhoff import decompose
from fairlp.results.duals import Duals
from fairlp.results.frontier import Frontier
from fairlp.results.individual import IndividualSolution
from fairlp.results.result import Result
from fairlp.results.solution import Solution
from fairlp.results.table import Table
from fairlp.serving.dual_ranker import DualRanker
from fairlp.serving.online_audit import OnlineAudit
from fairlp.serving.online_ranker import OnlineRanker
from fairlp.solvers.batch import solve_batch
from fairlp.solvers.compare import compare
from fairlp.solvers.fairest import fairest, frontier
from fairlp.solvers.solve import solve
from fairlp.tables.audit import Audit, Change, audit
from fairlp.tables.rerank import rerank
from fairlp.warmup import warmup

__version__ = "0.2.0"

__all__ = [
    "AtLeast",
    "AtMost",
    "Audit",
    "Batch",
    "Cascade",
    "CascadeReport",
    "Change",
    "Constraint",
    "DemographicParity",
    "DisparateImpact",
    "DisparateTreatment",
    "DualRanker",
    "Duals",
    "EarsBatch",
    "EarsSolution",
    "ExposureShare",
    "FairPrefixes",
    "FairlpError",
    "Frontier",
    "Gini",
    "Goal",
    "GroupConstraint",
    "IndividualFairness",
    "IndividualSolution",
    "InfeasibleError",
    "InputError",
    "Ledger",
    "LinearConstraint",
    "Measures",
    "Membership",
    "MissingExtraError",
    "MultiSession",
    "NashWelfare",
    "OnlineAudit",
    "OnlineRanker",
    "Pin",
    "PooledBatch",
    "RatioConstraint",
    "Result",
    "Rule",
    "Solution",
    "SolverError",
    "SourceParity",
    "Table",
    "ThompsonBandit",
    "audit",
    "cascade",
    "compare",
    "decompose",
    "ears",
    "ears_reference",
    "fairest",
    "frontier",
    "plot",
    "position_weights",
    "rerank",
    "simulate",
    "solve",
    "solve_batch",
    "warmup",
]
