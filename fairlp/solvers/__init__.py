"""The methods that find a policy. They see goals and rules, and no label or class of constraint.

- `per_query` solves each list on its own, by `long_step` or `simplex`.
- `pooled` solves many lists together, by `column_generation` or `pdhg`, and `rounding` then fixes
  one ranking for each of them.
- `matrix` solves one list as the papers do, and `individual` is fair to each item.

`lexicographic` holds the order of the stages, which `per_query` and both pooled methods follow.
"""
