"""The package as a whole: its layers, its start-up and its optional parts."""

import ast
import re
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
    "online",
    "audits",
    "tables",
    "api",
    "carousel",
    "solvers",
    "policy",
    "multi_session",
    "problem",
    "ranking",
    "model",
    "inputs",
    "threads",
    "storage",
    "hashing",
    "errors",
    "_jit",
    "locks",
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down_and_only_the_compiler_layer_imports_numba():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            package, *rest = name.split(".")
            assert package != "numba" or layer == "_jit", path
            if package == "fairlp":
                assert rest[0] in LAYERS[LAYERS.index(layer) :], f"{path} imports {name}"


def test_no_two_named_tuples_look_alike_to_numba():
    # Numba's dispatcher knows a named tuple by its name and fields. A call with the second of two
    # such classes misses that lookup every time, which costs far more than a small kernel does.
    seen = {}
    for path in PACKAGE.rglob("*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef) and "NamedTuple" in map(ast.unparse, node.bases):
                fields = [each.target.id for each in node.body if isinstance(each, ast.AnnAssign)]
                assert seen.setdefault((node.name, *fields), path) == path, node.name


def run(program, **options):
    return subprocess.check_output([sys.executable, "-c", program], text=True, **options).strip()


def test_import_loads_nothing_heavy():
    loaded = run("import sys, fairlp; print(*sys.modules)").split()
    assert not {"cvxpy", "numba", "matplotlib", "scipy", "narwhals", "networkx"} & set(loaded)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(fl.MissingExtraError, match=r'pip install "\.\[plot\]"'):
        fl.plot.matrix(fl.solve([1, 0], ["a", "b"]))


def test_the_api_page_lists_every_public_name():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"`(\w+)[`(]", page))
    assert {*fl.__all__, *fl.plot.__all__, *fl.simulate.__all__} - listed == set()
