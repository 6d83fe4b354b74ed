"""Constraints, the goals that they compile to, and how a policy is measured against them."""

from fairlp.model.constraint import (
    Constraint,
    GroupConstraint,
    Grouped,
    RatioConstraint,
    require_merit,
)
from fairlp.model.constraints import (
    Constraints,
    DemographicParity,
    DisparateImpact,
    DisparateTreatment,
    LinearConstraint,
    UtilityFloor,
    as_constraints,
)
from fairlp.model.goals import (
    BOUNDS,
    COUNT,
    DISTANCE,
    FAILED,
    FIXED,
    GINI,
    GREEDY,
    INFEASIBLE,
    LEVEL,
    LOSS,
    NASH,
    ONCE,
    RATIO,
    SCORE,
    SHOWN,
    SOLVED,
    TOTAL,
    VERIFIED,
    Goal,
    Measures,
    cap_goal,
    loss_goal,
)
from fairlp.model.objectives import (
    EquityOfExposure,
    Gini,
    IndividualFairness,
    ItemObjective,
    NashWelfare,
)
from fairlp.model.promises import ExposureShare, Quota
