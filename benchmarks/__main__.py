"""Run every benchmark, or those named, and print one Markdown table of results for each."""

import argparse
import importlib
import os
import platform
from importlib.metadata import version

import fairlp as fl

SUITES = (
    "paths", "exact", "startup", "rules", "scale", "providers", "viewers", "quotas", "tables",
    "partitions", "serving", "online_objectives", "marketplace", "dual", "ears",
)  # fmt: skip
PACKAGES = ("numpy", "scipy", "numba", "cvxpy", "scs", "osqp", "clarabel", "pandas", "dask")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=", ".join(SUITES))
    suites = parser.parse_args().suites or SUITES
    if unknown := set(suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    print(f"Python {platform.python_version()} on {os.cpu_count()} {platform.machine()} cores")
    print(", ".join(f"{name} {version(name)}" for name in PACKAGES), flush=True)
    fl.warmup()
    for suite in suites:
        print(f"\n## {suite}\n\n| Work | Measured |\n|---|---|", flush=True)
        try:
            importlib.import_module(f"benchmarks.{suite}").main()
        except FileNotFoundError as error:
            print(f"\nThe rest of this suite needs {error.filename}; see docs/benchmarks.md.")


if __name__ == "__main__":
    main()
