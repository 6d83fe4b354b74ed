"""When kernels compile, and what they keep on disk. Each case is a process, on a toy kernel."""

import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fairlp as fl

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs terminals and file limits")

TOY = """
import math

import numpy as np

from fairlp._jit import kernel
from fairlp.toy_part import rise


@kernel
def climb(totals, steps, x):
    for _ in range(steps):
        totals[0] += rise()
    return 1.0 / x, np.uint64(2**63) * np.uint64(2 + steps), math.log(1.0 + x)
"""
PART = """
from fairlp._jit import step
from fairlp.toy_size import SIZE


@step
def rise():
    return SIZE
"""
PRELUDE = """
import sys, numpy as np
from fairlp import _jit as jit, toy
jit.interpreter.SECONDS_IF_CACHED = 0  # so that a call shows whether its kernel is in the cache
sys.stderr.isatty = lambda: True
def climb(steps=1, x=0.0, size=1):
    totals = np.zeros(size)
    print(toy.climb(totals, steps, x), totals[0], "numba" in sys.modules)
"""
NOTICE = "fairlp: compiling for this machine; later runs will not need to"
COMPILED = "(inf, 9223372036854775808, 0.0) 1.0 True"
UNCOMPILED = COMPILED.replace("True", "False")
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); "


def run(site, program, **variables):
    """The lines that `program` prints, to a terminal, beside the package in `site`."""
    environment = os.environ | {"NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(site / "home")}
    command = [sys.executable, "-B", "-u", "-W", "error::RuntimeWarning", "-c", PRELUDE + program]
    options = {"stderr": subprocess.STDOUT, "text": True, "timeout": 90}
    printed = subprocess.check_output(command, cwd=site, env=environment | variables, **options)
    return printed.splitlines()


def install(site):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(fl.__file__).parent, site / "fairlp", ignore=ignore)
    for name, text in (("toy", TOY), ("toy_part", PART), ("toy_size", "SIZE = 1")):
        (site / "fairlp" / f"{name}.py").write_text(text)
    return site


def entries(site):
    return sorted(site.rglob("*.nbc"))


@pytest.fixture
def cold(tmp_path):
    return install(tmp_path)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    site = install(tmp_path_factory.mktemp("image"))
    assert run(site, "jit.always_compile(); climb()") == [NOTICE, COMPILED]
    return site


@pytest.fixture
def warm(image, tmp_path):
    """The warmed install, at another path and with other times on its files."""
    return shutil.copytree(image, tmp_path / "moved", copy_function=shutil.copy)


def test_small_work_needs_no_compiler_and_large_work_compiles_at_once(cold):
    assert run(cold, "climb(); climb(size=10**5); climb()") == [UNCOMPILED, NOTICE, *[COMPILED] * 2]


def test_long_work_on_small_arguments_starts_again_compiled(cold):
    assert run(cold, "climb(10**8)") == [NOTICE, "(inf, 0, 0.0) 100000000.0 True"]


def test_what_python_refuses_is_left_to_the_compiler(cold):
    assert run(cold, "climb(x=-1.0)") == [NOTICE, "(-1.0, 9223372036854775808, -inf) 1.0 True"]


def test_a_cache_that_cannot_be_written_is_still_read(warm):
    program = FULL_DISK + "climb()"
    assert run(warm, program) == [COMPILED]


def test_the_first_small_calls_need_no_compiler_though_the_cache_is_full(warm):
    program = "importlib.reload(jit.interpreter); climb(); climb(10**8)"
    assert run(warm, "import importlib; " + program) == [
        UNCOMPILED,
        "(inf, 0, 0.0) 100000000.0 True",
    ]


def test_a_numba_without_some_private_part_compiles_plainly(warm):
    program = """
import numba.core.compiler
del numba.core.compiler.CompileResult._rebuild
jit.always_compile()
climb(10**9)
print("fairlp._jit.tuned" in sys.modules)
"""
    assert run(warm, program) == ["(inf, 0, 0.0) 1000000000.0 True", "False"]


def test_new_words_about_the_same_code_compile_nothing(warm):
    for words in ("One thing.", "Another."):
        part = PART.replace("    return", f'    "{words}"\n    return')
        (warm / "fairlp" / "toy_part.py").write_text(part)
        printed = run(warm, "jit.always_compile(); climb()")
    assert printed == [COMPILED]


def test_a_change_to_an_imported_file_compiles_again_and_clears_out_old_entries(warm):
    [stale] = entries(warm)
    os.utime(stale, (0, 0))
    (warm / "fairlp" / "toy_size.py").write_text("SIZE = 2")
    assert run(warm, "jit.always_compile(); climb()") == [NOTICE, COMPILED.replace("1.0", "2.0")]
    [fresh] = entries(warm)
    assert fresh != stale


@pytest.mark.parametrize("form", ["zip", "bytecode"])
def test_an_upgrade_never_runs_old_code_however_it_is_installed(tmp_path, form):
    site, printed = install(tmp_path / "site"), []
    for size, program in ((1, "jit.always_compile(); climb()"), (2, "climb()")):
        (site / "fairlp" / "toy_size.py").write_text(f"SIZE = {size}")
        if form == "zip":
            path = shutil.make_archive(tmp_path / "release", "zip", site)
        else:
            compileall.compile_dir(site, quiet=1, legacy=True, force=True)
            path, sources = tmp_path / "release", shutil.ignore_patterns("*.py")
            shutil.copytree(site, path, ignore=sources, dirs_exist_ok=True)
        printed += run(tmp_path, program, PYTHONPATH=str(path))
    assert printed == [NOTICE, COMPILED, UNCOMPILED.replace("1.0", "2.0")]
    assert len(entries(tmp_path)) == 1


def test_another_build_of_this_python_does_not_load_its_code(warm):
    program = "import importlib.machinery as m; m.EXTENSION_SUFFIXES.insert(0, '.cpython-3t.so'); "
    assert run(warm, program + "climb()") == [UNCOMPILED]


def test_a_cache_from_another_processor_leaves_small_work_uncompiled(warm):
    program = "from llvmlite import binding; binding.get_host_cpu_name = lambda: 'other'; climb()"
    assert run(warm, program) == [UNCOMPILED]
    assert run(warm, "climb()", NUMBA_CPU_NAME="generic") == [UNCOMPILED]


def test_a_cache_from_another_numba_leaves_small_work_uncompiled(warm):
    (warm / "numba-0.1.dist-info").mkdir()
    (warm / "numba-0.1.dist-info" / "METADATA").write_text("Name: numba\nVersion: 0.1\n")
    assert run(warm, "climb()") == [UNCOMPILED]


def test_a_generic_cache_suits_any_processor(cold):
    assert run(cold, "jit.always_compile(); climb()", NUMBA_CPU_NAME="generic")[0] == NOTICE
    program = "from llvmlite import binding as b; "
    program += "b.get_host_cpu_name, b.get_host_cpu_features = (lambda: 'other'), b.FeatureMap; "
    assert run(cold, program + "climb()", NUMBA_CPU_NAME="generic") == [COMPILED]


@pytest.mark.parametrize("kept", [0, 0.9])
def test_a_damaged_entry_is_replaced(warm, kept):
    [entry] = entries(warm)
    whole = entry.stat().st_size
    os.truncate(entry, int(kept * whole))
    assert run(warm, "climb()") == [NOTICE, COMPILED]
    assert entry.stat().st_size > 0.95 * whole


def test_a_full_disk_only_costs_the_cache(cold):
    assert run(cold, FULL_DISK + "jit.always_compile(); climb()") == [NOTICE, COMPILED]
    assert entries(cold) == []


def test_an_install_that_cannot_be_written_caches_in_the_home_folder(cold):
    (cold / "fairlp" / "_jit" / "__pycache__").touch()  # this stops root too
    assert run(cold, "jit.always_compile(); climb()") == [NOTICE, COMPILED]
    assert run(cold, "climb()") == [COMPILED]


def test_a_fork_during_compilation_leaves_the_child_able_to_compile(cold):
    program = """
import faulthandler, os, threading, time
jit.always_compile()
def compiling():
    dispatchers = getattr(sys.modules.get("fairlp._jit.tuned"), "DISPATCHERS", {})
    return toy.climb in dispatchers and dispatchers[toy.climb].is_compiling
thread = threading.Thread(target=lambda: toy.climb(np.zeros(1), 1, 0.0))
thread.start()
while "numba" not in sys.modules:
    time.sleep(0.001)
for dtype in ("f4", "i8"):  # while it imports numba, and then while it compiles
    if not os.fork():
        faulthandler.dump_traceback_later(60, exit=True)
        toy.climb(np.zeros(1, dtype), 1, 0.0)
        os._exit(0)
    while thread.is_alive() and not compiling():
        time.sleep(0.001)
print(os.wait()[1], os.wait()[1])
"""
    assert run(cold, program, PYTHONWARNINGS="ignore::DeprecationWarning")[-1] == "0 0"
