"""Compiled kernels on disk, named by the source that they were compiled from.

An entry is one file, written whole and never changed. So any processes may share a folder, and
a folder that cannot be written can still be read.
"""

import functools
import hashlib
import os
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parents[1]
_PACKAGE = "fairlp._kernels."
_IMPORT = re.compile(r"^ *(?:from|import) (fairlp\._kernels[\w.]*)(?: import (\([^)]*|.*))?", re.M)
# Another install may share the folder, so an entry that is of no use to this one stays a while.
_KEPT_SECONDS = 7 * 86400

writes = 0  # the kernels that this process has compiled and stored


def entry(function: Any) -> str:
    """What the names of this kernel's files begin with."""
    module = function.__module__
    return f"{module.removeprefix(_PACKAGE)}.{function.__name__}-{checksum(module)}"


@functools.cache
def checksum(module: str) -> str:
    """A digest of a module, and of every file of kernels that it imports, however indirectly.

    Take it on import: a running process must not put old code under an upgrade's name.
    """
    sources, waiting = {}, [module]
    while waiting:
        if (name := waiting.pop()) not in sources:
            sources[name] = _source(name)
            for parent, names in _IMPORT.findall(sources[name]):
                waiting += [parent, *(f"{parent}.{part}" for part in re.findall(r"\w+", names))]
    return _digest("\0".join(filter(None, map(sources.get, sorted(sources)))).encode()).decode()


def holds(entry: str) -> bool:
    """Whether some form of this kernel has been compiled."""
    return any(path.name.startswith(entry) for folder in _folders() for path in _files(folder))


def read(entry: str, variant: str) -> bytes | None:
    """What `write` stored, if it is there and whole."""
    for folder in _folders():
        with suppress(OSError):
            digest, _, data = (folder / _name(entry, variant)).read_bytes().partition(b"\n")
            if digest == _digest(data):
                return data
    return None


def write(entry: str, variant: str, data: bytes) -> None:
    """Store a kernel for one signature and machine, in the first folder that takes it, if any."""
    global writes
    name = _name(entry, variant)
    for folder in _folders():
        draft = folder / f"draft-{secrets.token_hex(8)}.nbc"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _prune(folder, entry)
            draft.write_bytes(_digest(data) + b"\n" + data)
            draft.replace(folder / name)
            writes += 1
            return
        except OSError:
            with suppress(OSError):
                draft.unlink()


def _prune(folder: Path, entry: str) -> None:
    """Delete old files: those of other sources, and this kernel's for other compilers."""
    for path in _files(folder):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                module = _PACKAGE + path.name.partition("-")[0].rpartition(".")[0]
                if path.name.startswith(entry) or checksum(module) not in path.name:
                    path.unlink()


def _folders() -> list[Path]:
    if chosen := os.getenv("NUMBA_CACHE_DIR"):
        return [Path(chosen, "fairlp")]
    home = os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [_ROOT / "__pycache__", Path(home, "fairlp")]


def _files(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in os.listdir(folder) if name.endswith(".nbc")]
    except OSError:
        return []


@functools.cache
def _source(module: str) -> str:
    """A module's text, or nothing where the name is not a module's."""
    path = _ROOT.joinpath(*module.split(".")[2:])
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return path.read_text(encoding="utf-8") if path.is_file() else ""


def _name(entry: str, variant: str) -> str:
    return f"{entry}-{_digest(variant.encode()).decode()}.nbc"


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest()[:16].encode()
