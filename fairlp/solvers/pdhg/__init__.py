"""The first-order pooled method, for many groups and for objectives on their totals.

It solves

    maximise  Σ h(totals),  where totals = A·exposure,

and each list's exposure lies in the polytope of its rankings. The totals are those of utility and
of every group. Each term h is concave: it is an objective, or the indicator of a condition.

The method is the primal-dual hybrid gradient (PDHG) of Chambolle and Pock, with reflected Halpern
averaging and restarts. Its adaptive step size and its feasibility polishing follow PDLP. The dual
variables are called prices, and a pass over all the lists is called a sweep.

1. The primal step adds the priced scores to each list's exposure, and projects that back onto the
   list's polytope. Under plain position weights this is a permutahedron (`permutahedron`).
   Otherwise it is known only through the ranker, and Wolfe's method projects onto it (`wolfe`).
2. The dual step moves the prices by the prox of each term (`objectives`, and
   `solvers.conditions`).
3. After an epoch of such steps, the best rankings at the prices give a dual bound, and the
   iteration restarts. Once the gap is small, polishing meets the conditions exactly (`search`).

`stages` runs one such search for each stage of the lexicographic order. `sweeps` stands between the
search and the lists, so that prices go in and totals come out. `part` sweeps over the lists of one
part, and `lists` has what its kernels share.
"""

from fairlp.solvers.pdhg.stages import solve
