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
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from fairlp.errors import InputError, explained

VERSION = 3


class RemotePath(Protocol):
    """A path that reads and writes itself, as those of cloudpathlib and universal_pathlib do."""

    def read_bytes(self) -> bytes: ...

    def write_bytes(self, data: bytes, /) -> object: ...


FilePath = str | os.PathLike[str]
File = FilePath | RemotePath | IO[bytes]
State = dict[str, Any]
T = TypeVar("T")

_URL = re.compile(r"(?!file:)[a-z][\w+.-]+://", re.IGNORECASE)


def save(file: File, kind: str, state: State) -> None:
    """Write `state`. At a local path, a kill at any moment leaves the old file or the new one."""
    text = _canonical(state)
    data = (
        f'{{"format": "fairlp.{kind}", "version": {VERSION}, "sha256": "{_digest(text)}", '
        f'"state": {text}}}\n'
    ).encode()
    with _reporting("write", file):
        # A path object that names a URL may give `os.fspath` a local name, but of a cached copy.
        remote = not isinstance(file, os.PathLike) or _URL.match(str(file))
        if remote and hasattr(file, "write_bytes"):
            _finished(file.write_bytes(data))
        elif _is_stream(file, "write"):
            _write(file, data)
        else:
            _replace(_as_path(file), data)


def load(
    file: File,
    kind: str,
    restore: Callable[[State], T],
    migrations: Mapping[int, Callable[[State], State]] = {},
) -> T:
    """Read a file of this `kind`, and build the object from its state with `restore`.

    ``migrations[v]`` turns a state of version v into one of version v + 1, where they differ.
    """
    name = _name(file, "read")
    document = _read(file, name)
    stated = document.get("format") if isinstance(document, dict) else None
    if stated != f"fairlp.{kind}":
        raise InputError(f"{name} is not a fairlp.{kind} file: its format is {stated!r}")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise InputError(f"{name} is damaged: there is no format version {version!r}")
    if version > VERSION:
        raise InputError(
            f"{name} has format version {version}, from a newer fairlp; this one reads up to "
            f"version {VERSION}. Upgrade fairlp to open it."
        )
    try:
        state = document["state"]
        if document["sha256"] != _digest(_canonical(state)):
            raise ValueError("its state does not match its checksum")
        for older in sorted(migrations):
            if older >= version:
                state = migrations[older](state)
        return restore(state)
    # Building an object from the wrong JSON values can raise any of these.
    except (
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        lacks = "it lacks " if type(error) is KeyError else ""
        raise InputError(f"{name} is damaged: {lacks}{error}") from error


def _canonical(state: State) -> str:
    return json.dumps(state, sort_keys=True, separators=(",", ":"), allow_nan=False)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


# Labels


def label_to_json(label: Hashable) -> object:
    """A label as JSON: itself, a list for a tuple, or else ``{tag: value}``."""
    if type(label) in (str, int, bool) or (type(label) is float and math.isfinite(label)):
        return label
    if isinstance(label, tuple):
        return [label_to_json(part) for part in label]
    for name, tag in _TAGS.items():
        # A subclass may hold more than is stored, as pandas' times hold nanoseconds.
        if isinstance(label, tag.kind) and tag.read(value := tag.write(label)) == label:
            return {name: value}
    raise InputError(
        f"cannot store the label {label!r}: stored labels are text, bytes, numbers, booleans, "
        "dates, times, durations, UUIDs, enums, or tuples of these. Turn it into text."
    )


def label_from_json(value: object) -> Hashable:
    """The inverse of `label_to_json`."""
    match value:
        case list():
            return tuple(map(label_from_json, value))
        case str() | int() | float():
            return value
        case dict() if len(value) == 1 and (name := min(value)) in _TAGS:
            return _TAGS[name].read(value[name])
    raise InputError(f"{value!r:.60} is not a stored label")


@dataclass(frozen=True, eq=False, repr=False)
class _StoredMember:
    """A stored member of an enum that this process has not imported. It equals the real one."""

    module: str
    owner: str  # the enum's qualified name
    name: str

    def __eq__(self, other: object) -> bool:
        # Not by module, which for one script is "__main__" here and "__mp_main__" in a worker.
        return isinstance(other, _MEMBER) and _write_member(other)[1:] == (self.owner, self.name)

    def __hash__(self) -> int:
        return hash(self.name)  # This is how `Enum` hashes its members.

    def __repr__(self) -> str:
        return f"<{self}>"

    def __str__(self) -> str:
        return f"{self.owner.rpartition('.')[2]}.{self.name}"


_MEMBER = enum.Enum | _StoredMember


def _write_member(member: enum.Enum | _StoredMember) -> tuple[str, ...]:
    if isinstance(member, _StoredMember):
        return astuple(member)
    return type(member).__module__, type(member).__qualname__, member.name


def _read_member(stored: list[str]) -> Hashable:
    """Look only at what is already imported, and so run no code."""
    module, owner, name = stored
    scope: object = sys.modules.get(module)
    for part in owner.split("."):
        scope = getattr(scope, "__dict__", {}).get(part)
    members: Any = scope.__members__ if isinstance(scope, enum.EnumType) else {}
    return members.get(name, _StoredMember(*stored))


class _Tag(NamedTuple):
    """A type of label that JSON lacks, and the functions to and from a JSON value."""

    kind: Any
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


_TAGS = {
    "enum": _Tag(_MEMBER, _write_member, _read_member),
    "datetime": _Tag(datetime, datetime.isoformat, datetime.fromisoformat),
    "date": _Tag(date, date.isoformat, date.fromisoformat),
    "time": _Tag(time, time.isoformat, time.fromisoformat),
    "timedelta": _Tag(
        timedelta, lambda span: span // timedelta.resolution, lambda us: timedelta(microseconds=us)
    ),
    "datetime64": _Tag(np.datetime64, str, np.datetime64),
    "uuid": _Tag(uuid.UUID, str, uuid.UUID),
    "decimal": _Tag(Decimal, str, Decimal),
    "fraction": _Tag(Fraction, Fraction.as_integer_ratio, lambda q: Fraction(*q)),
    "float": _Tag(float, str, float),
    "bytes": _Tag(bytes, bytes.hex, bytes.fromhex),
    "frozenset": _Tag(
        frozenset,
        lambda parts: sorted(map(label_to_json, parts), key=repr),
        lambda parts: frozenset(map(label_from_json, parts)),
    ),
}


# Files


def _is_stream(file: File, method: str) -> bool:
    return hasattr(file, method) and not isinstance(file, os.PathLike)


def _name(file: File, method: str) -> object:
    return getattr(file, "name", "the file") if _is_stream(file, method) else file


def _as_path(path: Any) -> Path:
    if _URL.match(str(path)):
        raise InputError(f"{path} is not a local file: open it in binary mode, and pass the file")
    if not isinstance(path, str | os.PathLike) or not Path(path).name:
        raise InputError(f"path must name a file, or be a binary file object, not {path!r:.200}")
    return Path(path)


@contextmanager
def _reporting(method: str, file: File) -> Iterator[None]:
    """Turn a failure to "read" or to "write" into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        raise InputError(f"cannot {method} {_name(file, method)}: {cause}") from error


def _finished(result: T) -> T:
    """The result of a read or a write. An async file, which returns a coroutine, is refused."""
    if inspect.iscoroutine(result):
        result.close()
    if inspect.isawaitable(result):
        raise InputError(
            "path is an async file, and save and load cannot await. Pass an io.BytesIO, and move "
            "its bytes yourself; or pass a path, and call them through asyncio.to_thread."
        )
    return result


def _read(file: Any, name: object) -> Any:
    with _reporting("read", file):
        if hasattr(file, "read_bytes"):
            data = _finished(file.read_bytes())
        elif not _is_stream(file, "read"):
            data = _as_path(file).read_bytes()
        elif not (data := _finished(file.read())):
            raise InputError(f"{name} is empty, or at its end: seek(0) after writing it")
    with explained(f"{name} is damaged, or is not JSON", (ValueError, RecursionError)):
        return json.loads(data)


def _write(file: Any, data: bytes) -> None:
    """A raw stream may take only a part at a time. Other writers may not say what they took."""
    while data:
        try:
            written = _finished(file.write(data))
        except TypeError as error:
            raise OSError(0, "open it in binary mode, 'wb'") from error
        if type(written) is not int and not isinstance(file, io.RawIOBase):
            break
        if not written:
            raise OSError(0, f"it took none of the last {len(data):,} bytes")
        data = data[written:]
    if hasattr(file, "flush"):
        with suppress(io.UnsupportedOperation):  # An upload may be sent only when it is closed.
            _finished(file.flush())


def _replace(path: Path, data: bytes) -> None:
    """Write a temporary file beside the target, and rename it, which is atomic."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():  # A rename would destroy a pipe or a device.
        raise OSError(0, "it exists, and is not a regular file")
    temporary = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                _copy_permissions(target, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()


def _copy_permissions(old: Path, new: Path) -> None:
    """Keep the mode; and the group and the owner, as far as this process may give a file away."""
    shutil.copymode(old, new)
    if os.name == "posix":
        for ownership in (-1, old.stat().st_gid), (old.stat().st_uid, -1):
            with suppress(OSError):
                os.lchown(new, *ownership)
