"""Stored state: versioned JSON, written atomically and checked on the way back in."""

import enum
import hashlib
import inspect
import io
import json
import math
import os
import re
import secrets
import shutil
import sys
import uuid
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from fairlp.errors import InputError

VERSION = 3


class RemotePath(Protocol):
    """A path that reads and writes itself, as those of cloudpathlib and universal_pathlib do."""

    def read_bytes(self) -> bytes: ...

    def write_bytes(self, data: bytes, /) -> Any: ...


FilePath = str | os.PathLike[str]
File = FilePath | RemotePath | IO[bytes]
State = dict[str, Any]
T = TypeVar("T")

_URL = re.compile(r"(?!file:)[a-z][\w+.-]+://", re.IGNORECASE)
# What building an object from the wrong JSON values can raise.
_MALFORMED = ValueError, TypeError, IndexError, AttributeError, ArithmeticError, RecursionError


def save(file: File, kind: str, state: State) -> None:
    """Write `state`. At a local path, a kill at any moment leaves the old file or the new one."""
    text = _canonical(state)
    envelope = json.dumps({"format": f"fairlp.{kind}", "version": VERSION, "sha256": _digest(text)})
    data = f'{envelope[:-1]}, "state": {text}}}\n'.encode()
    try:
        if _is_remote(file) and hasattr(file, "write_bytes"):
            _finished(file.write_bytes(data))
        elif isinstance(file, str | os.PathLike) or not hasattr(file, "write"):
            _replace(_as_path(file), data)
        else:
            _write(file, data)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {_name(file)}: {_cause(error)}") from error
    except TypeError as error:
        raise InputError(f"cannot write {_name(file)}: open it in binary mode, 'wb'") from error


def load(
    file: File,
    kind: str,
    restore: Callable[[State], T],
    migrations: Mapping[int, Callable[[State], State]] | None = None,
) -> T:
    """Read a file of this `kind`, and build the object from its state with `restore`.

    ``migrations[v]`` turns a state of version v into one of version v + 1, where they differ.
    """
    document, name = _read(file), _name(file)
    found = document.get("format") if isinstance(document, dict) else None
    if found != f"fairlp.{kind}":
        raise InputError(f"{name} is not a fairlp.{kind} file: its format is {found!r}")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{name} has format version {version}, from a newer fairlp; this one reads up to "
            f"version {VERSION}. Upgrade fairlp to open it."
        )
    try:
        if type(version) is not int or version < 1:
            raise ValueError(f"there is no format version {version!r}")
        state = document["state"]
        if document["sha256"] != _digest(_canonical(state)):
            raise ValueError("its state does not match its checksum")
        for older in range(version, VERSION):
            if migrations and older in migrations:
                state = migrations[older](state)
        return restore(state)
    except KeyError as error:
        raise InputError(f"{name} is damaged: it lacks {error}") from error
    except _MALFORMED as error:
        raise InputError(f"{name} is damaged: {error}") from error


def label_to_json(label: Hashable) -> Any:
    """A label as JSON: itself, a list for a tuple, or else ``{tag: value}``."""
    if type(label) in (str, int, bool) or (type(label) is float and math.isfinite(label)):
        return label
    if isinstance(label, tuple):
        return [label_to_json(part) for part in label]
    for name, tag in _TAGS.items():
        if isinstance(label, tag.kind):
            value = tag.write(label)
            if tag.read(value) == label:  # a subclass may hold more, as pandas' nanoseconds
                return {name: value}
    raise InputError(
        f"cannot store the label {label!r}: stored labels are text, bytes, numbers, booleans, "
        "dates, times, durations, UUIDs, enums, or tuples of these. Turn it into text."
    )


def label_from_json(value: Any) -> Hashable:
    """The inverse of `label_to_json`."""
    if isinstance(value, list):
        return tuple(map(label_from_json, value))
    if type(value) in (str, int, bool, float):
        return value
    if not isinstance(value, dict) or len(value) != 1 or not value.keys() <= _TAGS.keys():
        raise InputError(f"{value!r:.60} is not a stored label")
    [(name, content)] = value.items()
    return _TAGS[name].read(content)


class _Member:
    """A stored member of an enum that this process has not imported. It equals the real one."""

    def __init__(self, module: str, owner: str, name: str) -> None:
        self.stored = [module, owner, name]

    def __eq__(self, other: object) -> bool:
        # Not by module, which for one script is "__main__" here and "__mp_main__" in a worker.
        return (
            isinstance(other, enum.Enum | _Member) and _write_member(other)[1:] == self.stored[1:]
        )

    def __hash__(self) -> int:
        return hash(self.stored[2])  # as `Enum` does

    def __repr__(self) -> str:
        return f"<{self}>"

    def __str__(self) -> str:
        return f"{self.stored[1].rpartition('.')[2]}.{self.stored[2]}"


def _write_member(member: Any) -> list[str]:
    if isinstance(member, _Member):
        return member.stored
    return [type(member).__module__, type(member).__qualname__, member.name]


def _read_member(stored: list[str]) -> Hashable:
    """Look only at what is already imported, and so run no code."""
    module, owner, name = stored
    found: Any = sys.modules.get(module)
    for part in owner.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, enum.EnumType) and name in found.__members__:
        return found.__members__[name]
    return _Member(module, owner, name)


class _Tag(NamedTuple):
    kind: Any
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


_TAGS = {
    "enum": _Tag(enum.Enum | _Member, _write_member, _read_member),
    "datetime": _Tag(datetime, datetime.isoformat, datetime.fromisoformat),
    "date": _Tag(date, date.isoformat, date.fromisoformat),
    "time": _Tag(time, time.isoformat, time.fromisoformat),
    "timedelta": _Tag(
        timedelta, lambda span: span // timedelta.resolution, lambda us: timedelta(microseconds=us)
    ),
    "datetime64": _Tag(np.datetime64, str, np.datetime64),
    "uuid": _Tag(uuid.UUID, str, uuid.UUID),
    "decimal": _Tag(Decimal, str, Decimal),
    "fraction": _Tag(Fraction, lambda q: [q.numerator, q.denominator], lambda q: Fraction(*q)),
    "float": _Tag(float, str, float),
    "bytes": _Tag(bytes, bytes.hex, bytes.fromhex),
    "frozenset": _Tag(
        frozenset,
        lambda parts: sorted(map(label_to_json, parts), key=repr),
        lambda parts: frozenset(map(label_from_json, parts)),
    ),
}


def _write(file: Any, data: bytes) -> None:
    """A raw stream may take only a part at a time. Other writers may not say what they took."""
    while data:
        written = _finished(file.write(data))
        if type(written) is not int and not isinstance(file, io.RawIOBase):
            break
        if not written:
            raise OSError(0, f"it took none of the last {len(data):,} bytes")
        data = data[written:]
    if hasattr(file, "flush"):
        with suppress(io.UnsupportedOperation):  # an upload may be sent only when it is closed
            _finished(file.flush())


def _finished(result: T) -> T:
    """The result of a read or a write, unless that is still to be awaited."""
    if not inspect.isawaitable(result):
        return result
    if inspect.iscoroutine(result):
        result.close()
    raise InputError(
        "path is an async file, and save and load cannot await. Pass an io.BytesIO, and move its "
        "bytes yourself; or pass a path, and call them through asyncio.to_thread."
    )


def _replace(path: Path, data: bytes) -> None:
    target = _as_path(os.path.realpath(path))
    if target.exists() and not target.is_file():  # a rename would destroy a pipe or a device
        raise InputError(f"cannot write {path}: it exists, and is not a regular file")
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                _copy_permissions(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()


def _copy_permissions(old: Path, new: Path) -> None:
    """Keep the mode; and the group and the owner, as far as this process may give a file away."""
    shutil.copymode(old, new)
    if os.name == "posix":
        status = old.stat()
        with suppress(OSError):
            os.chown(new, -1, status.st_gid, follow_symlinks=False)
        with suppress(OSError):
            os.chown(new, status.st_uid, -1, follow_symlinks=False)


def _read(file: Any) -> Any:
    opened = hasattr(file, "read") and not isinstance(file, os.PathLike)
    if _is_remote(file) and hasattr(file, "read_bytes"):
        read = file.read_bytes
    else:
        read = file.read if opened else _as_path(file).read_bytes
    try:
        data = _finished(read())
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {_name(file)}: {_cause(error)}") from error
    if opened and not data:
        raise InputError(f"{_name(file)} is empty, or at its end: seek(0) after writing it")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{_name(file)} is damaged, or is not JSON: {error}") from error


def _is_remote(path: Any) -> bool:
    """Whether a path object is one that only its own methods can reach.

    One that names a URL may still give `os.fspath` a local name, but that is of a cached copy.
    """
    if isinstance(path, str | os.PathLike):
        return bool(_URL.match(str(path)))
    return hasattr(path, "read_bytes")


def _as_path(path: Any) -> Path:
    if _is_remote(path):
        raise InputError(f"{path} is not a local file: open it in binary mode, and pass the file")
    if not isinstance(path, str | os.PathLike) or "\0" in str(path) or not Path(path).name:
        raise InputError(f"path must name a file, or be a binary file object, not {path!r:.200}")
    return Path(path)


def _name(file: Any) -> str:
    is_path = isinstance(file, str | os.PathLike) or _is_remote(file)
    return str(file if is_path else getattr(file, "name", "the file"))


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"


def _canonical(state: Any) -> str:
    return json.dumps(state, sort_keys=True, separators=(",", ":"), allow_nan=False)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
