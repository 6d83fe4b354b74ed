"""The package as a whole: its layers, its start-up and its optional parts."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fairlp as fl

PACKAGE = Path(fl.__file__).parent

# Top to bottom, as in CONTRIBUTING.md.
LAYERS = [
    "__init__",
    "warmup",
    "plot",
    "simulate",
    "serving",
    "tables",
    "carousel",
    "solvers",
    "results",
    "model",
    "threads",
    "storage",
    "errors",
    "_kernels",
    "locks",
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down_and_only_kernels_import_numba():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            package, *rest = name.split(".")
            assert package != "numba" or layer == "_kernels", path
            if package == "fairlp":
                assert rest[0] in LAYERS[LAYERS.index(layer) :], f"{path} imports {name}"


def run(program, **options):
    return subprocess.check_output([sys.executable, "-c", program], text=True, **options).strip()


def test_import_loads_nothing_heavy():
    loaded = run("import sys, fairlp; print(*sys.modules)").split()
    assert not {"cvxpy", "numba", "matplotlib", "scipy", "narwhals", "networkx"} & set(loaded)


def test_solves_with_nowhere_to_write_a_cache(tmp_path):
    # A file where each folder should be stops every user, root included.
    shutil.copytree(PACKAGE, tmp_path / "fairlp", ignore=shutil.ignore_patterns("__pycache__"))
    for module in tmp_path.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    program = (
        "import fairlp as fl; print(fl.__file__, fl.solve([1, 0], 'a b'.split(), k=1).utility)"
    )
    printed = run(program, cwd=tmp_path, env=os.environ | homes)
    assert printed == f"{tmp_path / 'fairlp' / '__init__.py'} 0.5"


def test_warmup_leaves_no_kernel_to_compile():
    program = """
import importlib, pkgutil, numba, fairlp as fl
fl.warmup()
found = pkgutil.walk_packages(fl._kernels.__path__, "fairlp._kernels.")
parts = [part for each in found for part in vars(importlib.import_module(each.name)).values()]
kernels = [part for part in parts if getattr(part, "targetoptions", {}).get("nogil")]
print(len(kernels) > 30, [kernel for kernel in kernels if not kernel.signatures])
"""
    assert run(program) == "True []"


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(fl.MissingExtraError, match=r'pip install "\.\[plot\]"'):
        fl.plot.matrix(fl.solve([1, 0], ["a", "b"]))


def test_the_api_page_lists_every_public_name():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    listed = {line.split(".")[1] for line in page.splitlines() if line.startswith("::: ")}
    assert listed >= set(fl.__all__)
