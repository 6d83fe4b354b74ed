"""Ranking policies, their samples, and the results that report on them.

A policy is a distribution over rankings, in one of three forms. Each is a `Policy`.

- `mixture`: a few weighted rankings for each list. `batch.Pieces` holds several side by side.
- `schedule`: a point of the permutahedron, read as a preemptive schedule.
- `matrix`: a matrix of probabilities, which `birkhoff` decomposes.

A result pairs a policy with its problem: `solution` for one list, and `batch` for many. `result`
has what they share, `duals` their multipliers, and `report` their tables and messages. Every figure
on groups comes from `model.evaluate`.
"""

from fairlp.policy.batch import Batch, Pieces, PooledBatch
from fairlp.policy.birkhoff import decompose
from fairlp.policy.closed_form import Charge, ClosedForm, ScoreScale, UnpricedError
from fairlp.policy.duals import Duals, by_goal
from fairlp.policy.matrix import MatrixPolicy
from fairlp.policy.mixture import MAX_ENTRIES, Mixture, join, require_entries, share_ties
from fairlp.policy.report import (
    ADVICE,
    NAMED,
    PRINTED,
    WORST,
    GroupReport,
    Table,
    by_group,
    cell,
    describe,
    describe_binding,
    describe_floor,
    explain,
    given_up,
    losses_in_words,
)
from fairlp.policy.result import Measured, Result, read_only
from fairlp.policy.schedule import Schedule, padded, preemptive_schedule
from fairlp.policy.solution import IndividualSolution, Solution
