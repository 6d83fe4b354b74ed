"""Fair exposure in rankings: solve for the best fair policy, prove it, and sample from it."""

from fairlp.errors import FairlpError, InfeasibleError, InputError, MissingExtraError, SolverError
from fairlp.problem.attention import position_weights
from fairlp.problem.constraints import (
    DemographicParity,
    DisparateImpact,
    DisparateTreatment,
    ExposureShare,
    LinearConstraint,
)

__all__ = [
    "DemographicParity",
    "DisparateImpact",
    "DisparateTreatment",
    "ExposureShare",
    "FairlpError",
    "InfeasibleError",
    "InputError",
    "LinearConstraint",
    "MissingExtraError",
    "SolverError",
    "position_weights",
]
