"""Stored state: versioned JSON, written atomically and checked on the way back in."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from fairlp.errors import InputError

VERSION = 1

FilePath = str | os.PathLike[str]
T = TypeVar("T")

# What building an object from the wrong JSON values can raise.
_MALFORMED = ValueError, TypeError, IndexError, AttributeError, OverflowError, RecursionError


def save(path: FilePath, kind: str, state: dict[str, Any]) -> None:
    """Write `state`, so that a kill at any moment leaves the old file or the new one."""
    target = _as_path(os.path.realpath(_as_path(path)))
    document = {"format": f"fairlp.{kind}", "version": VERSION, "sha256": _digest(state)}
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        if target.exists() and not target.is_file():  # a rename would destroy a pipe or a device
            raise InputError(f"cannot write {path}: it exists, and is not a regular file")
        with draft.open("x", encoding="utf-8") as file:
            if target.exists():
                shutil.copymode(target, draft)
            json.dump(document | {"state": state}, file, allow_nan=False)
            file.write("\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def load(path: FilePath, kind: str, restore: Callable[[dict[str, Any]], T]) -> T:
    """Read a file of this `kind`, and build the object from its state with `restore`."""
    source = _as_path(path)
    try:
        document = json.loads(source.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not JSON: {error}") from error

    found = document.get("format") if isinstance(document, dict) else None
    if found != f"fairlp.{kind}":
        raise InputError(f"{path} is not a fairlp.{kind} file: its format is {found!r}")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{path} has format version {version}, from a newer fairlp; this one reads up to "
            f"version {VERSION}. Upgrade fairlp to open it."
        )
    try:
        if version != VERSION:
            raise ValueError(f"there is no format version {version!r}")
        if document["sha256"] != _digest(document["state"]):
            raise ValueError("its state does not match its checksum")
        return restore(document["state"])
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks {error}") from error
    except _MALFORMED as error:
        raise InputError(f"{path} is damaged: {error}") from error


def label_to_json(label: Hashable) -> Any:
    """A group label as a JSON value of the same type; an intersection becomes a list."""
    if isinstance(label, tuple):
        return [label_to_json(part) for part in label]
    if type(label) in (str, int, bool) or (type(label) is float and abs(label) < float("inf")):
        return label
    raise InputError(
        f"cannot store the label {label!r}: stored labels are text, finite numbers, booleans "
        "or tuples of these"
    )


def label_from_json(value: Any) -> Hashable:
    """The inverse of `label_to_json`."""
    if isinstance(value, list):
        return tuple(label_from_json(part) for part in value)
    return label_to_json(value)


def _as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path) or not Path(path).name:
        raise InputError(f"path must name a file, not {path!r}")
    return Path(path)


def _digest(state: Any) -> str:
    text = json.dumps(state, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()
