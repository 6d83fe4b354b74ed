"""Ranking policies, their samples, and the results that report on them."""

from fairlp.policy.balancing import BalancedPolicy
from fairlp.policy.batch import Batch, PooledBatch
from fairlp.policy.birkhoff import MatrixPolicy, decompose
from fairlp.policy.closed_form import Charge, ClosedForm, Scale, project_rows
from fairlp.policy.duals import Duals
from fairlp.policy.frontier import Frontier
from fairlp.policy.individual import IndividualSolution
from fairlp.policy.measured import Measured
from fairlp.policy.mixture import Mixture, join, require_entries, share_ties
from fairlp.policy.pieces import Pieces
from fairlp.policy.report import PRINTED, WORST, GroupReport, by_group
from fairlp.policy.result import Result, given_up, read_only
from fairlp.policy.schedule import Schedule, padded, preemptive_schedule
from fairlp.policy.shortfall import ADVICE, NAMED, describe, explain
from fairlp.policy.solution import Solution
from fairlp.policy.table import Table, cell
