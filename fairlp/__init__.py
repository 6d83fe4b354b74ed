"""Fair exposure in rankings: solve for the best fair policy, prove it, and sample from it."""

from fairlp import plot
from fairlp.errors import FairlpError, InfeasibleError, InputError, MissingExtraError, SolverError
from fairlp.policy.batch import Batch
from fairlp.policy.duals import Duals
from fairlp.policy.solution import Solution
from fairlp.problem.attention import position_weights
from fairlp.problem.constraints import (
    DemographicParity,
    DisparateImpact,
    DisparateTreatment,
    ExposureShare,
    LinearConstraint,
)
from fairlp.problem.ledger import Ledger
from fairlp.problem.sessions import MultiSession, SourceParity
from fairlp.solvers.batch import solve_batch
from fairlp.solvers.solve import solve

__all__ = [
    "Batch",
    "DemographicParity",
    "DisparateImpact",
    "DisparateTreatment",
    "Duals",
    "ExposureShare",
    "FairlpError",
    "InfeasibleError",
    "InputError",
    "Ledger",
    "LinearConstraint",
    "MissingExtraError",
    "MultiSession",
    "Solution",
    "SolverError",
    "SourceParity",
    "plot",
    "position_weights",
    "solve",
    "solve_batch",
]
