"""All that the contract tests know of fairlp's internals: how to watch and force each backend.

When the source moves, change the names here, and nothing else in this folder.
"""

from contextlib import contextmanager
from pkgutil import resolve_name

import pytest

# A function that Python calls only when that backend or step runs, named as its caller finds it.
ENTRY_POINTS = {
    "simplex": "fairlp.solvers.simplex.solve",
    "long_step": "fairlp.solvers.long_step.solve",
    "column_generation": "fairlp.solvers.column_generation.solve",
    "pdhg": "fairlp.solvers.pdhg.solve",
    "primal": "fairlp.solvers.matrix.path.solve_primal",
    "dual": "fairlp.solvers.matrix.path.newton",
    # PDHG's two projections share a kernel, but each has its own way to make the policy.
    "permutahedron": "fairlp.solvers.pdhg.part.schedule",
    "convex_hull": "fairlp.solvers.pdhg.part.tie_blocks",
}


def force(patch, backend):
    """Send every problem to `backend` first. The primal and dual paths need only `method`."""
    if backend == "simplex":
        patch.setattr("fairlp.solvers.per_query.programs.takes_long_steps", lambda *_: False)
    if backend in ("simplex", "long_step"):
        # A prepared call has its own way to these kernels, and its own tests against this one.
        for method in ("solve", "solve_arrays"):
            patch.setattr(f"fairlp.api.prepared.PreparedCall.{method}", lambda *_: None)
    elif backend in ("column_generation", "pdhg"):
        method = resolve_name(ENTRY_POINTS[backend])
        patch.setattr("fairlp.solvers.pooled._methods", lambda _: [method])


@contextmanager
def watching(forced=None):
    """Yield a set that collects the names in `ENTRY_POINTS` which run to their end."""
    ran = set()

    def spy(name, function):
        def call(*arguments, **options):
            result = function(*arguments, **options)
            ran.add(name)
            return result

        return call

    functions = {name: resolve_name(path) for name, path in ENTRY_POINTS.items()}
    with pytest.MonkeyPatch.context() as patch:
        for name, path in ENTRY_POINTS.items():
            patch.setattr(path, spy(name, functions[name]))
        force(patch, forced)
        yield ran
