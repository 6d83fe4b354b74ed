"""Ranking policies, their samples, and the results that report on them.

A policy is a distribution over rankings, in one of three forms. Each is a `Policy`.

- `mixture`: a few weighted rankings for each list.
- `schedule`: a point of the permutahedron for each list, read as a preemptive schedule.
- `matrix`: a matrix of probabilities, which `birkhoff` decomposes.

`batch.Pieces` holds several mixtures or schedules side by side.

A result pairs a policy with its problem: `solution` for one list, and `batch` for many. `result`
has what they share, `individual` what `IndividualFairness` adds to both, `duals` and `closed_form`
their multipliers, and `report` their tables and messages. Every figure on groups comes from
`model.evaluate`.
"""

from fairlp.policy.batch import Batch, Pieces, PooledBatch
from fairlp.policy.birkhoff import decompose
from fairlp.policy.closed_form import Charge, ClosedForm, ScoreScale, UnpricedError
from fairlp.policy.duals import Duals, by_goal
from fairlp.policy.individual import IndividualBatch, IndividualSolution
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
from fairlp.policy.schedule import Schedule, order_slots, schedule
from fairlp.policy.solution import Solution
