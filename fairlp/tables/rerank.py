"""`rerank`: from a table of candidates to fair rankings."""

from collections.abc import Sequence
from typing import Any

from fairlp.errors import InfeasibleError, InputError
from fairlp.model.attention import Weights, as_slots
from fairlp.model.constraints import Constraints, GroupConstraint
from fairlp.model.inputs import Rng, as_choice, as_seed
from fairlp.results.shortfall import ADVICE
from fairlp.solvers.batch import as_batch_constraints, as_tolerance, solve_together
from fairlp.solvers.pooled.stages import compile_pooled
from fairlp.tables.candidates import read_candidates
from fairlp.tables.columns import Name, as_names, is_partitioned
from fairlp.tables.job import Job, no_rows
from fairlp.tables.partitions import rerank_partitions


def rerank(
    table: Any,
    constraints: Constraints = None,
    *,
    k: int | None = None,
    query: Name | None = None,
    item: Name | None = None,
    score: Name = "score",
    group: Name | Sequence[Name] = "group",
    position_weights: Weights = None,
    exposure_weights: Weights = None,
    scope: str = "query",
    on_infeasible: str = "raise",
    tolerance: float = 1e-6,
    rng: Rng = None,
    progress: bool = True,
) -> Any:
    """Solve for the best fair policy of every query in a table, and draw a ranking from each.

    The constraints hold in expectation, not for any one drawn ranking; `audit` measures the draws.

    Parameters
    ----------
    table
        A pandas, Polars, PyArrow or Dask table with a row for each candidate, in any order.
        Queries may have different numbers of candidates.
    constraints
        As for `solve`, but for `LinearConstraint`, whose coefficients go by position.
    query
        The column that says which list a row belongs to. Without it the table is one list.
    item
        The column that names the candidates. With it, a seed gives each query the same ranking
        whatever the order of the rows, the number of threads or the partitioning.
    score
        The column of scores.
    group
        The column of group labels, or several, among which each constraint picks with `on`.
    on_infeasible
        ``"raise"``, or ``"closest"`` to accept the nearest policy and mark the queries affected.
    rng
        A seed or a NumPy generator. One seed repeats its draws, so change it between runs that
        the same people see.
    k, position_weights, exposure_weights, scope, tolerance, progress
        As for `solve_batch`.

    Returns
    -------
    table
        The chosen rows in the same kind of table, by query and rank (on Dask, within each
        partition). Every column and a pandas index are kept, and these columns are added:

        - ``rank``: the slot, from 1.
        - ``propensity``: the policy's probability of this item in this slot. Most other pairs
          have none, so it cannot evaluate an arbitrary other policy.
        - ``closest``, only under ``on_infeasible="closest"``: whether the constraints could not
          be met in this query or, when pooled, in the totals.

    Raises
    ------
    InputError
        A column is absent, malformed or named like an output column, or a query has an item
        twice. The message names the column and the first rows, by position from 0.
    InfeasibleError
        Some queries, or the pooled totals, have no fair policy. Its ``closest`` is a table.

    Examples
    --------
    >>> import fairlp as fl, pandas as pd
    >>> table = pd.DataFrame(
    ...     {"user": [1, 1, 2, 2], "score": [0.9, 0.5, 0.2, 0.6], "group": ["a", "b", "a", "b"]}
    ... )
    >>> fl.rerank(table, fl.DemographicParity(), k=1, query="user", scope="pooled")
       user  score group  rank  propensity
    0     1    0.9     a     1         1.0
    3     2    0.6     b     1         1.0
    """
    import narwhals as nw

    as_choice(on_infeasible, "on_infeasible", ("raise", "closest"))
    job = Job(
        as_names(query, item, score, group),
        _as_group_constraints(constraints),
        (k, position_weights, exposure_weights),
        as_choice(scope, "scope", ("query", "pooled")) == "pooled",
        as_tolerance(tolerance),
        as_seed(rng),
        progress,
    )
    spread = is_partitioned(table)
    ranked, shortfall = rerank_partitions(table, job) if spread else _rerank(job.frame(table), job)
    if on_infeasible == "closest":
        return ranked
    if shortfall:
        raise InfeasibleError(f"{shortfall} {ADVICE}", ranked)
    if spread:
        return ranked.drop(columns="closest")
    return nw.from_native(ranked).drop("closest").to_native()


def _as_group_constraints(constraints: Any) -> tuple[GroupConstraint, ...]:
    found = []
    for constraint in as_batch_constraints(constraints):
        if not isinstance(constraint, GroupConstraint):
            raise InputError(
                f"rerank takes constraints on groups, not {type(constraint).__name__}: a table's "
                "rows have no fixed positions. Use solve_batch."
            )
        found.append(constraint)
    return tuple(found)


def _rerank(frame: Any, job: Job) -> tuple[Any, str | None]:
    """The ranked rows of a frame in memory, and how they fall short, if they do."""
    if not len(frame):
        return no_rows(frame), None
    candidates = read_candidates(frame, job.names)
    lists, groups = job.lists(frame, candidates, as_slots(*job.weights, candidates.longest))
    if not job.pooled:
        ranked, found = job.rank_each(frame, candidates, lists, groups)
        return ranked, found.describe(job.names)
    problem, keys = compile_pooled(lists, groups, job.constraints), candidates.queries.keys()
    batch, shortfall = solve_together(problem, keys, job.tolerance, job.progress)
    return job.draw(frame, candidates, batch.policy, batch.closest), shortfall
