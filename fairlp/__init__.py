"""Fair exposure in rankings: solve for the best fair policy, prove it, and sample from it."""

from fairlp import plot, simulate
from fairlp.api.batch import solve_batch
from fairlp.api.fairest import fairest, frontier
from fairlp.api.solve import solve
from fairlp.api.trade_off import Frontier
from fairlp.audits.entry import audit
from fairlp.audits.report import Audit, Change
from fairlp.carousel.bandit import ThompsonBandit
from fairlp.carousel.cascade import CascadeReport, cascade
from fairlp.carousel.ears import ears, ears_reference
from fairlp.carousel.results import EarsBatch, EarsSolution
from fairlp.comparison import compare
from fairlp.errors import FairlpError, InfeasibleError, InputError, MissingExtraError, SolverError
from fairlp.inputs import Cascade, Membership, position_weights
from fairlp.model import (
    Constraint,
    DemographicParity,
    DisparateImpact,
    DisparateTreatment,
    EquityOfExposure,
    ExposureShare,
    Gini,
    Goal,
    GroupConstraint,
    IndividualFairness,
    LinearConstraint,
    Measures,
    NashWelfare,
    Quota,
    RatioConstraint,
    UtilityFloor,
)
from fairlp.multi_session.constraints import MultiSession, SourceParity
from fairlp.multi_session.ledger import Ledger
from fairlp.online.dual_ranker import DualRanker
from fairlp.online.online_audit import OnlineAudit
from fairlp.online.online_ranker import OnlineRanker
from fairlp.policy import (
    Batch,
    Duals,
    IndividualBatch,
    IndividualSolution,
    PooledBatch,
    Result,
    Solution,
    Table,
    decompose,
)
from fairlp.ranking import AtLeast, AtMost, FairPrefixes, Pin, Rule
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
    "EquityOfExposure",
    "ExposureShare",
    "FairPrefixes",
    "FairlpError",
    "Frontier",
    "Gini",
    "Goal",
    "GroupConstraint",
    "IndividualBatch",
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
    "Quota",
    "RatioConstraint",
    "Result",
    "Rule",
    "Solution",
    "SolverError",
    "SourceParity",
    "Table",
    "ThompsonBandit",
    "UtilityFloor",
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
