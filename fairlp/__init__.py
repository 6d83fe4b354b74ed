"""Fair exposure in rankings: solve for the best fair policy, prove it, and sample from it."""

from fairlp import plot, simulate
from fairlp.bandit.thompson import ThompsonBandit
from fairlp.errors import FairlpError, InfeasibleError, InputError, MissingExtraError, SolverError
from fairlp.policy.audit import Audit
from fairlp.policy.batch import Batch, PooledBatch
from fairlp.policy.birkhoff import decompose
from fairlp.policy.cascade import CascadeReport, cascade
from fairlp.policy.duals import Duals
from fairlp.policy.ears import EarsBatch, EarsSolution
from fairlp.policy.frontier import Frontier
from fairlp.policy.solution import Solution
from fairlp.problem.attention import position_weights
from fairlp.problem.constraints import (
    DemographicParity,
    DisparateImpact,
    DisparateTreatment,
    ExposureShare,
    IndividualFairness,
    LinearConstraint,
)
from fairlp.problem.ledger import Ledger
from fairlp.problem.sessions import MultiSession, SourceParity
from fairlp.serving.dual_ranker import DualRanker
from fairlp.serving.online_audit import OnlineAudit
from fairlp.serving.online_ranker import OnlineRanker
from fairlp.solvers.batch import solve_batch
from fairlp.solvers.compare import compare
from fairlp.solvers.ears import ears
from fairlp.solvers.ears_reference import ears_reference
from fairlp.solvers.fairest import fairest, frontier
from fairlp.solvers.solve import solve
from fairlp.tables.audit import audit
from fairlp.tables.rerank import rerank
from fairlp.warmup import warmup

__all__ = [
    "Audit",
    "Batch",
    "CascadeReport",
    "DemographicParity",
    "DisparateImpact",
    "DisparateTreatment",
    "DualRanker",
    "Duals",
    "EarsBatch",
    "EarsSolution",
    "ExposureShare",
    "FairlpError",
    "Frontier",
    "IndividualFairness",
    "InfeasibleError",
    "InputError",
    "Ledger",
    "LinearConstraint",
    "MissingExtraError",
    "MultiSession",
    "OnlineAudit",
    "OnlineRanker",
    "PooledBatch",
    "Solution",
    "SolverError",
    "SourceParity",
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
