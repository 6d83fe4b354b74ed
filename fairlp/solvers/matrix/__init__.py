"""The primal and dual paths, which solve for P, the probability of each item in each slot.

They solve the linear program of Singh and Joachims (2018) or, given γ, the quadratic program of
Basu et al. (2020), which subtracts ``(γ/2)‖P‖²`` from its utility. The exact path runs first, and
says which goals can be met.

1. `program` states those goals as scaled rows of one `MatrixProgram`.
2. `primal` hands that to a general solver, or `newton` minimises its dual.
3. `path` checks the answer, and turns it into a `Solution`.
"""
