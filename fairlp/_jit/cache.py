"""Compiled kernels on disk, named by the code and the machine that they were compiled for.

An entry is one file, written whole and never changed. So any processes may share a folder, and
a folder that cannot be written can still be read.
"""

import functools
import os
import secrets
import time
from contextlib import suppress
from glob import glob
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from fairlp._jit.callgraph import ROLES, Function, checksum, describe, digest, full_name

_SETTINGS = "BOUNDSCHECK", "CPU_FEATURES", "CPU_NAME", "ENABLE_AVX", "OPT"
# Another install may share the folder, so an entry that is of no use to this one stays a while.
_KEPT_SECONDS = 7 * 86400

writes = 0  # the kernels that this process has compiled and stored


def holds(function: Function) -> bool:
    """Whether this kernel has been compiled for this machine. It does not import numba."""
    return any(_prefix(function) in path.name for folder in _folders() for path in _files(folder))


def read(function: Function, variant: str) -> bytes | None:
    """What `write` stored, if it is there and whole."""
    for folder in _folders():
        with suppress(OSError):
            stored, _, data = (folder / _name(function, variant)).read_bytes().partition(b"\n")
            if stored == digest(data).encode():
                return data
    return None


def write(function: Function, variant: str, data: bytes) -> None:
    """Store a kernel for one signature and machine, in the first folder that takes it, if any."""
    global writes
    for folder in _folders():
        draft = folder / f"draft-{secrets.token_hex(8)}.nbc"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _prune(folder, function)
            draft.write_bytes(digest(data).encode() + b"\n" + data)
            draft.replace(folder / _name(function, variant))
            writes += 1
            return
        except OSError:
            with suppress(OSError):
                draft.unlink()


def _prune(folder: Path, function: Function) -> None:
    """Delete the old files of this kernel, and those of kernels that no longer exist."""
    others = {full_name(other) for other in ROLES if other is not function}
    for path in _files(folder):
        with suppress(OSError):
            old = time.time() - path.stat().st_mtime > _KEPT_SECONDS
            if old and path.name.partition("-")[0] not in others:
                path.unlink()


def _folders() -> list[Path]:
    if chosen := os.getenv("NUMBA_CACHE_DIR"):
        return [Path(chosen, "fairlp")]
    home = os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [Path(__file__).with_name("__pycache__"), Path(home, "fairlp")]


def _files(folder: Path) -> list[Path]:
    # Unlike `Path.glob`, this takes any folder that cannot be read for an empty one.
    return [folder / name for name in glob("*.nbc", root_dir=folder)]


@functools.cache
def _machine() -> str:
    """A digest of the interpreter's ABI, the compiler, its settings and the processor."""
    from importlib import metadata

    from llvmlite import binding

    # A frozen program may have no metadata.
    versions = [each.version for each in metadata.distributions(name="numba")][:1]
    settings = {name: os.getenv(f"NUMBA_{name}") for name in _SETTINGS}
    processor = [settings["CPU_NAME"] or binding.get_host_cpu_name()]
    if processor[0].lower() != "generic" and settings["CPU_FEATURES"] is None:
        with suppress(RuntimeError):  # LLVM cannot list the features of every processor
            processor.append(binding.get_host_cpu_features().flatten())
    specs: Any = map(find_spec, ("fairlp._jit.tuned", "fairlp._jit.pipeline"))
    tuning = [describe(spec.loader.get_code(spec.name)) for spec in specs]
    # The suffix names the ABI, which differs between builds of one version, as 3.14 and 3.14t.
    machine = EXTENSION_SUFFIXES[0], versions, np.__version__, settings, tuning, processor
    return digest(repr(machine).encode())


def _prefix(function: Function) -> str:
    return f"{full_name(function)}-{checksum(function)}-{_machine()}"


def _name(function: Function, variant: str) -> str:
    return f"{_prefix(function)}-{digest(variant.encode())}.nbc"
