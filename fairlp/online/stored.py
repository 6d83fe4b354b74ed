"""An online ranker's constraints and accounts as JSON values; docs/formats.md describes them.

One reader serves every format. It ignores a field that the state has dropped, and takes 0 for one
that a file lacks. Only format 1, which was laid out differently, is converted first.
"""

import base64
import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from fairlp import storage
from fairlp.errors import InputError, explained
from fairlp.inputs import as_count, as_label, as_number
from fairlp.model import Grouped
from fairlp.online.accounts import Accounts, Snapshot
from fairlp.online.state import (
    COLUMNS,
    DISCOUNTED,
    EXPOSURE,
    GAIN,
    HEAD,
    MERIT,
    POOLED,
    RECENT,
    REQUESTS,
    SINCE,
    SLOTS,
    STREAM,
    TINY,
    RankerState,
    bring_up_to_date,
    by_account,
    clocks,
    new_state,
)
from fairlp.online.workers import REMEMBERED, Line, Team, Worker

# These fields come from the constraints, or are scratch.
_NOT_STORED = (
    "lower", "upper", "population", "visit", "latest", "kind", "gains", "merits", "has_value",
    "has_budget", "max_loss",
)  # fmt: skip
_STORED_AS = {"is_active": "bound", "log_deviation": "wildness"}
_NEW_COLUMNS = 3  # Formats 1 and 2 lack this many of the last columns of the totals.

# The kernel checks nothing, so a field that no ranker could have come to is refused.
_COUNTS = "requests", "samples", "lists", "length", "sized", "delay", "tail", "streak", "age"
_RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(_COUNTS, (0, 2**53)),
    **dict.fromkeys(
        ("exposure", "merit", "value", "multiplier", "settled", "sampled"), (0, np.inf)
    ),
    **dict.fromkeys(("spread", "typical", "reach", "usual"), (-420, 420)),
    **dict.fromkeys(("deficit", "held_deficit"), (-2, 2)),
    "wildness": (0, 3),
    "relaxed": (0, 1),
    "level": (TINY, np.inf),
    "integral": (-20, 20),
}


class UnknownConstraintError(Exception):
    """A stored constraint's class has not been imported. The file itself is sound."""


def constraint_to_json(constraint: Grouped) -> dict[str, Any]:
    """Its class and its options."""
    kind = type(constraint)
    options = constraint.state()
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


def _pack(values: np.ndarray) -> str:
    """Numbers as text: float64, little-endian, a column at a time, through zlib and Base64."""
    return base64.b64encode(zlib.compress(values.astype("<f8").T.tobytes(), 1)).decode()


def _unpack(stored: Any, name: str, *sizes: int) -> np.ndarray:
    """Packed or plain numbers as a flat array, of one of these `sizes`. The first is the most."""
    if isinstance(stored, str):
        with explained(f"{name} cannot be unpacked", zlib.error):
            data = zlib.decompressobj().decompress(base64.b64decode(stored), 8 * sizes[0] + 8)
        stored = np.frombuffer(data, "<f8")
    values = np.array(stored, float).ravel()
    if len(values) not in sizes or not np.isfinite(values).all():
        raise InputError(f"{name} must hold {sizes[0]:,} finite numbers")
    return values


def _unpack_totals(stored: Any, name: str, rows: int, columns: int = COLUMNS) -> np.ndarray:
    """A table that is stored a column at a time, with 0 in the columns that its format lacks."""
    values = _unpack(stored, name, rows * columns, rows * (columns - _NEW_COLUMNS))
    return np.pad(values, (0, rows * columns - len(values))).reshape(columns, rows).T


def _fields(records: np.ndarray, convert: Callable[[np.ndarray], Any]) -> dict[str, Any]:
    """Each of the fields that are stored, converted, by its key in a file."""
    names = records.dtype.names or ()
    return {
        _STORED_AS.get(name, name): convert(records[name])
        for name in names
        if name not in _NOT_STORED
    }


def snapshot_to_json(snapshot: Snapshot) -> dict[str, Any]:
    """The accounts."""
    state = snapshot.state
    return {
        "labels": [storage.label_to_json(label) for label in snapshot.labels if label is not None],
        "pooled": _pack(state.totals[:, POOLED]),
        "recent": _pack(state.totals[:, POOLED + 1 :]),
        "fields": _fields(state.accounts, _pack),
        "goals": _fields(state.goals, np.ndarray.tolist),
        "scales": _fields(state.scales, np.ndarray.item),
        "sizes": state.sizes.tolist(),
        "sample": state.sample.tolist(),
        "sharing": snapshot.sharing,
        **_team_to_json(snapshot.team),
    }


def _team_to_json(team: Team) -> dict[str, Any]:
    active = []
    retired = np.zeros((REMEMBERED, 4), "<f8")
    free_rows = iter(retired)
    for name, worker in sorted(team.workers.items()):
        if worker.is_active:
            table = np.column_stack([np.diff(worker.rows, prepend=0), worker.totals])
            entry = worker._asdict() | {
                "name": name,
                "totals": _pack(table),
                "accounts": len(table),
            }
            del entry["rows"]
            active.append(entry)
        else:
            next(free_rows)[:] = name, worker.line, worker.born, worker.requests
    return {
        "workers": active,
        "retired": base64.b64encode(retired.tobytes()).decode(),  # Random names do not compress.
        "lines": [{"name": name, **line._asdict()} for name, line in sorted(team.lines.items())],
    }


def snapshot_from_json(stored: dict[str, Any], new: Accounts) -> Snapshot:
    """The inverse of `snapshot_to_json`, for a ranker that began with the `new` accounts."""
    labels = [as_label(storage.label_from_json(label)) for label in stored["labels"]]
    if None in labels:
        raise InputError("a label is blank")
    goals = len(new.directories)
    first = new.first
    rows = first + len(labels)
    owners = _unpack(stored["fields"]["goal"], "goal", rows)
    if (owners[:first] != new.state.accounts["goal"][:first]).any() or not np.isin(
        owners[first:], range(goals)
    ).all():
        raise InputError("its groups do not match its constraints")
    state = new_state(owners, goals, new.state.discount, new.state.seed)
    state.totals[:, POOLED] = _unpack_totals(stored["pooled"], "pooled", rows)
    if state.discount < 1:
        state.totals[:, DISCOUNTED] = _unpack_totals(stored["recent"], "recent", rows)
    state.sizes.flat[:] = _unpack(stored["sizes"], "sizes", state.sizes.size)
    sample = stored.get("sample", [])
    state = state._replace(sample=_unpack(sample, "sample", np.size(sample)).reshape(2, -1))
    # Before format 3, the bounds of every group that had merit applied from the first request.
    state.accounts["is_active"] = state.totals[:, POOLED, MERIT] > 0
    for key, records in (
        ("fields", state.accounts),
        ("goals", state.goals),
        ("scales", state.scales),
    ):
        columns = _fields(records, np.asarray)
        for name in stored[key].keys() & columns:
            values = _unpack(stored[key][name], name, len(records))
            least, most = _RANGES.get(name, (-np.inf, np.inf))
            if not ((least <= values) & (values <= most)).all():
                raise InputError(f"its {name} is out of range")
            columns[name][:] = values
    # Every request brings these rows up to date, which earlier writers did not note.
    state.accounts["dated"][:HEAD] = state.scales["requests"]
    _require_consistent(state)
    if "gain" not in stored["goals"]:  # Format 1 kept no sums.
        bring_up_to_date(state)
    return Snapshot(
        constraints=new.constraints,
        labels=[None] * first + labels,
        state=state,
        team=_team_from_json(stored, state._replace(goals=new.state.goals)),
        sharing=as_count(stored["sharing"], "sharing"),
    )


def _require_consistent(state: RankerState) -> None:
    accounts = state.accounts
    scales = state.scales[0]
    if state.totals[STREAM, :, REQUESTS].min() < 0 or state.totals[SLOTS:].min() < 0:
        raise InputError("its totals are out of range")
    if (state.sizes[:2, : int(scales.sized)] <= 0).any() or scales.length < min(scales.lists, 1):
        raise InputError("its scales are out of range")
    is_ahead = np.maximum(accounts["seen"], accounts["dated"]) > scales.requests
    if (is_ahead | (accounts["faded"] < by_account(state, state.goals["faded"]))).any():
        raise InputError("its accounts are out of range")


def _team_from_json(stored: dict[str, Any], state: RankerState) -> Team:
    accounts = len(state.accounts)
    retired = np.frombuffer(base64.b64decode(stored["retired"]), "<f8")
    table = _unpack(retired, "retired", len(retired)).reshape(-1, 4).tolist()
    workers = {
        int(name): Worker(int(line), born, born, int(requests))
        for name, line, born, requests in table
        if requests > 0
    }
    for entry in stored["workers"]:
        name, line, requests, size = _counts(entry, "name", "line", "requests", "accounts")
        table = _unpack_totals(
            entry["totals"], "a worker's totals", min(size, accounts), 1 + COLUMNS
        )
        rows = np.cumsum(table[:, 0])
        if not ((rows >= 0) & (rows < accounts)).all():
            raise InputError("a worker has accounts that the ranker lacks")
        born, last = (as_number(entry[key], key, 0) for key in ("born", "last"))
        rows, totals = rows.astype(np.int64), table[:, 1:]
        if "is_partial" not in entry:  # Before format 3, all bounds applied from its first request.
            every = np.zeros((accounts, COLUMNS))
            every[rows] = totals
            every[HEAD:, SINCE] = clocks(state, every)[HEAD:]
            totals = every[rows := np.flatnonzero(every.any(axis=1))]
        workers[name] = Worker(
            line, born, last, requests, rows, totals, bool(entry.get("is_partial"))
        )
    lines = {}
    for entry in stored["lines"]:
        name, requests = _counts(entry, "name", "requests")
        checksum = entry.get("checksum") and as_count(entry["checksum"], "checksum")
        lines[name] = Line(as_number(entry["horizon"], "horizon"), requests, checksum)
    return Team(workers, lines)


def _counts(entry: dict[str, Any], *keys: str) -> list[int]:
    return [as_count(entry[key], key, 0) for key in keys]


def from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """A ranker of format 1 as one of format 2. Every total, price and worker carries over."""
    constraints = [
        {"kind": options.pop("kind"), "module": "fairlp", "options": options}
        for options in map(dict, stored["constraints"])
    ]
    accounts = _accounts_of_format_1(stored["accounts"], [each["kind"] for each in constraints])
    return stored | {
        "constraints": constraints,
        "accounts": accounts,
        "attention": None,
        "on_infeasible": "raise",
    }


def _accounts_of_format_1(old: dict[str, Any], kinds: list[str]) -> dict[str, Any]:
    owners = [-1] * HEAD + [*range(len(kinds))] + [f for f, _ in old["groups"]]

    def totals(rows: list[list[float]]) -> np.ndarray:
        """With the row SLOTS, which it lacked. Each constraint's accounts had all the exposure."""
        table = np.insert(np.array(rows, float).reshape(-1, 3), SLOTS, 0.0, axis=0)
        table[SLOTS, EXPOSURE] = table[np.equal(owners[: len(table)], 0), EXPOSURE].sum()
        return table

    scales = dict(
        zip(("samples", "spread", "typical", "reach", "tail"), old["gauges"], strict=True)
    )
    pooled = totals(old["pooled"])
    past = np.maximum(totals(old["owed"]), 0.0)
    scales["exposure"] = pooled[SLOTS, EXPOSURE] / max(pooled[STREAM, REQUESTS], 1.0)
    integral = np.insert([value for value, _ in old["control"]], SLOTS, 0.0)
    # Each share's merit was all the exposure, less any past that had been forgiven.
    exposure = [
        past[owners.index(f, HEAD + f + 1), MERIT]
        if kind == "ExposureShare"
        else past[SLOTS, EXPOSURE]
        for f, kind in enumerate(kinds)
    ]
    workers = []
    for text, rows in old["workers"].items():
        if len(text) != 16:
            raise InputError("a worker's name is not 16 hexadecimal digits")
        name = int(text, 16) >> 11
        own = totals(rows)
        table = np.vstack([np.arange(len(own)) > 0, own.T])  # It has every account in turn.
        # It has no dates, and so counts as older than any that comes after.
        workers.append(
            {
                "name": name,
                "line": name,
                "born": 0.0,
                "last": 0.0,
                "accounts": len(own),
                "requests": int(own[STREAM, REQUESTS]),
                "totals": table,
            }
        )
    return {
        "labels": [label for _, label in old["groups"]],
        "pooled": pooled.T,
        "recent": totals(old["discounted"]).T,
        "fields": {
            "goal": owners,
            "integral": integral,
            "gain": past[:, GAIN],
            "merit": past[:, MERIT],
        },
        "goals": {"requests": [past[STREAM, REQUESTS]] * len(kinds), "exposure": exposure},
        "scales": scales,
        "sizes": [0] * 3 * RECENT,
        "sharing": 1,
        "workers": workers,
        "retired": "",
        "lines": [],
    }
