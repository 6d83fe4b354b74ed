"""The package as a whole: its layers, its start-up and its optional parts."""

import ast
import re
import subprocess
import sys
from collections import Counter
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
    "comparison",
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


def test_no_class_name_is_used_twice():
    # Besides a reader, this confuses numba's dispatcher, which knows a named tuple by its name.
    names = Counter(
        node.name.lstrip("_")
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ClassDef)
    )
    assert "Solution" in names
    assert [name for name, count in names.items() if count > 1] == []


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
