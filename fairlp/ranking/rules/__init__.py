"""Rules: what holds in every ranking, where a constraint holds in expectation.

The best ranking that obeys some rules is an assignment problem with side constraints, each of the
form "these slots hold from `least` to `most` of these candidates". It is NP-hard in general, as it
contains set packing, but the usual rules have quick exact methods.

Once for each list:

1. `definitions`: each rule states itself as `Bound`s on its group.
2. `table`: the bounds that can bind the list's candidates are compiled into a *rule table*, which
   says for each bound which method heeds it.
3. `rulebook`: the list is ranked by score, which settles how many slots it can fill. If it cannot
   obey at all, or a relaxed rule would leave it short, its table is weakened until it can.

Then, at each set of prices, `best.best_feasible_ranking` tries three methods in turn. Each solves a
relaxation exactly, so the first answer that obeys the whole table is optimal.

4. `greedy`: the matroid greedy algorithm, for caps on nested groups.
5. `queues`: a merge of per-group queues, which adds floors and pins on disjoint groups.
6. `search`: LP-based branch and bound, for any bounds. Its LPs are solved in `dual_simplex`.

Under a cap on every window of slots, the search in `spacing` takes the place of the first two.

Nested caps alone also shorten a shortlist (`shortlist.select_ruled_shortlist`).

Last, `turns` lets tied candidates that the rules tell apart take turns in the policy.
`verdicts` judges rankings that were made elsewhere.

A new rule is a subclass of `Rule` in `definitions`. If its bounds have a new shape, the search
already handles them; `table.bound_kind` is the one place that offers a shape to a quicker method.
"""
