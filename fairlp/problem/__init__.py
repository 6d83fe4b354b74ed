"""A whole problem, checked once, as each scope states it to the solvers."""

from fairlp.problem.parts import LocalParts, Parts, Work, split
from fairlp.problem.problem import (
    LEAST_MERIT,
    ItemClasses,
    Problem,
    compile_problem,
    count_measures,
    linear,
    require_conditions,
)
from fairlp.problem.scopes import (
    MAX_GROUPS,
    Revision,
    find_revision,
    per_query_problem,
    pooled_problem,
)
from fairlp.problem.statistics import MAX_LOSS, Statistics, gather_statistics, most_exposure
from fairlp.problem.totals import (
    add_exactly,
    add_to_limbs,
    add_up,
    exact_sum,
    from_digits,
    from_limbs,
    group_limbs,
    no_digits,
    steps_for,
    typical_size,
)
