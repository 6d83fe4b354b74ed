"""An online ranker's constraints and accounts as JSON values; docs/formats.md describes them."""

import base64
import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fairlp import storage
from fairlp.errors import InputError
from fairlp.inputs import as_count, as_label, as_number
from fairlp.model import Grouped
from fairlp.online.accounts import Snapshot
from fairlp.online.state import ACCOUNT, COLUMNS, GOAL, HEAD, RECENT, SCALES, SLOTS, STREAM, State
from fairlp.online.workers import REMEMBERED, Line, Team, Worker

_DERIVED = "lower", "upper", "size", "place", "kind", "gains", "merits"
ACCOUNT_FIELDS, GOAL_FIELDS, SCALE_FIELDS = (
    [name for name in kind.names or () if name not in _DERIVED] for kind in (ACCOUNT, GOAL, SCALES)
)


class UnknownConstraintError(Exception):
    """A stored constraint's class has not been imported. The file itself is sound."""


def constraint_to_json(constraint: Grouped) -> dict[str, Any]:
    """Its class and its options."""
    kind, options = type(constraint), constraint.state()
    try:
        if kind.state is Grouped.state:
            options = {name: _tagged(value) for name, value in options.items()}
        elif not kind.__module__.startswith("fairlp."):
            json.dumps(options, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"cannot store the options of {kind.__name__}. Give it a `state` method that returns "
            "JSON values, and a `from_state` that reads them."
        ) from error
    return {"kind": kind.__name__, "module": kind.__module__, "options": options}


def constraint_from_json(stored: dict[str, Any]) -> Grouped:
    """The inverse. It looks among the classes that are already imported, and imports none."""
    kinds = [kind for kind in _subclasses(Grouped) if kind.__name__ == stored["kind"]]
    if not kinds:
        raise UnknownConstraintError(
            f"this ranker has the constraint {stored['kind']!r:.60}, of the module "
            f"{stored['module']!r:.60}. Import that class before loading it."
        )
    # Failing its own module, one of the same origin: a script is "__mp_main__" in its workers.
    own = str(stored["module"]).startswith("fairlp")
    kind = max(
        reversed(kinds),
        key=lambda k: (k.__module__ == stored["module"], k.__module__.startswith("fairlp") == own),
    )
    options = stored["options"]
    if kind.state is Grouped.state:
        options = {name: _untagged(value) for name, value in options.items()}
    return kind.from_state(options)


def _subclasses(base: type[Grouped]) -> Iterator[type[Grouped]]:
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)


def _tagged(value: Any) -> Any:
    """An option as JSON, which alone would turn tuples into lists and keys into text."""
    if isinstance(value, np.ndarray):
        return {"array": _tagged(value.tolist())}
    if isinstance(value, Mapping):
        return {"dict": [[_tagged(key), _tagged(each)] for key, each in value.items()]}
    if isinstance(value, list | tuple):
        parts = list(map(_tagged, value))
        return parts if isinstance(value, list) else {"tuple": parts}
    value = value.item() if isinstance(value, np.generic) else value
    return None if value is None else storage.label_to_json(value)


def _untagged(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_untagged, value))
    for tag, build in (("array", np.array), ("dict", dict), ("tuple", tuple)):
        if isinstance(value, dict) and tag in value:
            return build(_untagged(value[tag]))
    return None if value is None else storage.label_from_json(value)


def pack(values: Any) -> str:
    """Numbers as text: float64, little-endian, a column at a time, through zlib and Base64."""
    return base64.b64encode(zlib.compress(np.asarray(values, "<f8").T.tobytes(), 1)).decode()


def unpack(text: str, name: str, *shape: int) -> np.ndarray:
    """The inverse of `pack`, for numbers of this `shape` that errors call by this `name`."""
    size = 8 * int(np.prod(shape))
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), size + 1)
    except zlib.error as error:
        raise InputError(f"{name} cannot be unpacked: {error}") from error
    if len(data) != size:
        raise InputError(f"{name} must have the shape {shape}")
    return _finite(np.frombuffer(data, "<f8").reshape(shape[::-1]).T, name)


def _finite(values: Any, name: str) -> np.ndarray:
    array = np.array(values, float, order="C")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must hold finite numbers")
    return array


def snapshot_to_json(snapshot: Snapshot) -> dict[str, Any]:
    """The accounts."""
    labels, state, team, sharing = snapshot
    labels = labels[np.count_nonzero(state.accounts["goal"] < 0) + len(state.goals) :]
    plain = set(map(type, labels)) <= {int, str}
    return {
        "labels": labels if plain else list(map(storage.label_to_json, labels)),
        "fields": {name: pack(state.accounts[name]) for name in ACCOUNT_FIELDS},
        "pooled": pack(state.pooled),
        "recent": pack(state.recent),
        "goals": {name: state.goals[name].tolist() for name in GOAL_FIELDS},
        "scales": {name: state.scales[name].item() for name in SCALE_FIELDS},
        "sizes": state.sizes.tolist(),
        "sharing": sharing,
        **team_to_json(team),
    }


def team_to_json(team: Team) -> dict[str, Any]:
    """The workers."""
    active, retired = [], np.zeros((REMEMBERED, 4), "<f8")
    free = iter(retired)
    for name, (line, born, last, requests, rows, totals) in sorted(team.workers.items()):
        if rows is None:
            next(free)[:] = name, line, born, requests
        else:
            order = np.argsort(rows)
            table = np.column_stack([np.diff(rows[order], prepend=0), totals[order]])  # type: ignore[index]
            entry = {"name": name, "line": line, "born": born, "last": last, "requests": requests}
            active.append(entry | {"accounts": len(rows), "totals": pack(table)})
    # Random names would not compress.
    text = base64.b64encode(retired.tobytes()).decode()
    lines = [{"name": name, **line._asdict()} for name, line in sorted(team.lines.items())]
    return {"workers": active, "retired": text, "lines": lines}


def snapshot_from_json(stored: dict[str, Any], new: State) -> Snapshot:
    """The inverse of `snapshot_to_json`, for a ranker that began with the `new` state."""
    labels, goals, first = list(stored["labels"]), len(new.goals), len(new.accounts)
    if not set(map(type, labels)) <= {int}:
        labels = [as_label(storage.label_from_json(label)) for label in labels]
        if None in labels:
            raise InputError("a label is blank")
    labels = [None] * first + labels
    rows = len(labels)
    pooled, recent = unpack(stored["pooled"], "pooled", rows, COLUMNS), np.zeros((rows, 0))
    if new.discount < 1:
        recent = unpack(stored["recent"], "recent", rows, COLUMNS)
    state = new._replace(
        accounts=np.zeros(rows, ACCOUNT),
        goals=np.zeros(goals, GOAL),
        scales=np.zeros(1, SCALES),
        sizes=_finite(stored["sizes"], "sizes").reshape(3, RECENT),
        own=np.zeros((rows, COLUMNS)),
        pooled=pooled,
        recent=recent,
    )
    fields = {name: unpack(stored["fields"][name], name, rows) for name in ACCOUNT_FIELDS}
    owners, expected = fields["goal"], new.accounts["goal"]
    if (owners[:first] != expected).any() or not np.isin(owners[first:], range(goals)).all():
        raise InputError("its groups do not match its constraints")
    fields["bound"], fields["streak"] = fields["bound"] != 0, fields["streak"].clip(0, 1e6)
    for name, values in fields.items():
        state.accounts[name] = values
    for name in GOAL_FIELDS:
        state.goals[name] = _finite(stored["goals"][name], name).reshape(goals)
    for name in SCALE_FIELDS:
        state.scales[name] = as_number(stored["scales"][name], name)
    _require_sound(state)
    sharing = as_count(stored["sharing"], "sharing")
    return Snapshot(labels, state, _team_from_json(stored, rows), sharing)


def _require_sound(state: State) -> None:
    """Refuse what no ranker could have come to, as the kernel does not check."""
    accounts, goals, scales = state.accounts[HEAD:], state.goals, state.scales[0]
    counts = scales[["requests", "samples", "lists", "length", "sized", "delay", "tail"]].item()
    sound = {
        "totals": all(
            t[STREAM, 0] >= 0 and t[SLOTS:].min() >= 0
            for t in (state.pooled, state.recent)
            if t.size
        ),
        "scales": 0 <= min(counts) <= max(counts) < 2**53
        and scales.exposure >= 0
        and max(abs(scales[name]) for name in ("spread", "typical", "reach")) <= 420
        and 0 <= scales.wildness <= 3
        and (state.sizes[:2, : int(scales.sized)] > 0).all()
        and scales.length >= min(scales.lists, 1),
        "goals": (goals["level"] > 0).all()
        and (goals["requests"] >= 0).all()
        and (goals["cost"] >= 0).all()
        and (goals["withheld"] <= 2).all(),
        "accounts": (abs(accounts["integral"]) <= 20).all()
        and (np.minimum(accounts["merit"], accounts["rate"]) >= 0).all()
        and (np.maximum(abs(accounts["deficit"]), abs(accounts["withheld"])) <= 2).all()
        and (np.maximum(accounts["seen"], accounts["dated"]) <= scales.requests).all()
        and (accounts["faded"] >= np.append(goals["faded"], -np.inf)[accounts["goal"]]).all(),
    }
    if wrong := [name for name, holds in sound.items() if not holds]:
        raise InputError(f"its {wrong[0]} are out of range")


def _team_from_json(stored: dict[str, Any], accounts: int) -> Team:
    table = np.frombuffer(base64.b64decode(stored["retired"]), "<f8").reshape(REMEMBERED, 4)
    workers = {
        int(name): Worker(int(line), born, born, int(requests))
        for name, line, born, requests in _finite(table, "retired").tolist()
        if requests > 0
    }
    for entry in stored["workers"]:
        name, line, requests, size = (
            as_count(entry[key], key, 0) for key in ("name", "line", "requests", "accounts")
        )
        table = unpack(entry["totals"], "a worker's totals", min(size, accounts), 1 + COLUMNS)
        rows = np.cumsum(table[:, 0])
        if not ((rows >= 0) & (rows < accounts)).all():
            raise InputError("a worker has accounts that the ranker lacks")
        born, last = (as_number(entry[key], key, 0) for key in ("born", "last"))
        workers[name] = Worker(line, born, last, requests, rows.astype(np.int64), table[:, 1:])
    lines = {
        as_count(entry["name"], "name", 0): Line(
            as_number(entry["horizon"], "horizon"),
            as_count(entry["requests"], "requests"),
            None if entry["checksum"] is None else as_count(entry["checksum"], "checksum", 0),
        )
        for entry in stored["lines"]
    }
    return Team(workers, lines)
