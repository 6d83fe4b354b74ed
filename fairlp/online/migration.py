"""A ranker's state in each earlier format, as one in the next."""

from typing import Any

import numpy as np

from fairlp.errors import InputError
from fairlp.online.prices import MAJOR
from fairlp.online.state import (
    COLUMNS,
    EXPOSURE,
    GAIN,
    HEAD,
    MERIT,
    RECENT,
    REQUESTS,
    SLOTS,
    STREAM,
)
from fairlp.online.stored import (
    ACCOUNT_FIELDS,
    GOAL_FIELDS,
    SCALE_FIELDS,
    pack,
    team_to_json,
    unpack,
)
from fairlp.online.workers import Team, Worker


def from_format_2(state: dict[str, Any]) -> dict[str, Any]:
    """Format 2 kept neither what clipping had cut, nor when a group had its first candidate.

    So its past stays clipped, and its groups' bounds count from the first request.
    """
    old = state["accounts"]
    rows = HEAD + len(state["constraints"]) + len(old["labels"])

    def widened(text: str, rows: int, columns: int) -> str:
        return pack(np.pad(unpack(text, "the totals", rows, columns), [(0, 0), (0, COLUMNS - 3)]))

    fields = dict.fromkeys(
        ("early", "deficit", "withheld", "rate", "presence", "streak"), pack(np.zeros(rows))
    )
    # A named group's bounds apply even before its first candidate, which loading sees to.
    fields["bound"] = pack(unpack(old["pooled"], "pooled", rows, 3)[:, MERIT] > 0)
    new = {
        "fields": old["fields"] | fields,
        "pooled": widened(old["pooled"], rows, 3),
        "recent": widened(old["recent"], rows, 3),
        "goals": old["goals"]
        | dict.fromkeys(("cost", "withheld", "watch"), [0.0] * len(old["goals"]["level"])),
        "workers": [
            worker | {"totals": widened(worker["totals"], min(worker["accounts"], rows), 4)}
            for worker in old["workers"]
        ],
        "lines": [line | {"checksum": None} for line in old["lines"]],
    }
    return state | {"accounts": old | new}


def from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Every total, price and worker carries over."""
    constraints = [
        {"kind": c["kind"], "module": "fairlp", "options": {n: c[n] for n in c if n != "kind"}}
        for c in state["constraints"]
    ]
    accounts = _accounts(state["accounts"], [c["kind"] for c in constraints], state["discount"])
    news = {"attention": None, "on_infeasible": "raise"}
    return state | news | {"constraints": constraints, "accounts": accounts}


def _accounts(old: dict[str, Any], kinds: list[str], discount: float) -> dict[str, Any]:
    owners = np.array([-1] * HEAD + [*range(len(kinds))] + [f for f, _ in old["groups"]], float)

    def totals(rows: Any) -> np.ndarray:
        """With the row that format 1 lacked. Then, each constraint's accounts had all exposure."""
        found = np.insert(np.array(rows, float).reshape(-1, 3), SLOTS, 0.0, axis=0)
        found[SLOTS, EXPOSURE] = found[owners[: len(found)] == 0, EXPOSURE].sum()
        return found

    pooled, recent, owed, steering = (
        totals(old[name]) for name in ("pooled", "discounted", "owed", "steering")
    )
    samples, spread, typical, reach, tail = map(float, old["gauges"])
    integral, idle = np.insert(np.array(old["control"], float), SLOTS, 0.0, axis=0).T
    others = np.maximum(owed - steering, 0.0)
    fields = dict.fromkeys(ACCOUNT_FIELDS, np.zeros(len(owners))) | {
        "goal": owners,
        "integral": integral,
        "seen": samples - np.where(idle < 100, idle, 0.0),
        "dated": np.full(len(owners), samples),
        "gain": steering[:, GAIN],
        "merit": steering[:, MERIT],
        "others_gain": others[:, GAIN],
        "others_merit": others[:, MERIT],
    }
    requests = pooled[STREAM, REQUESTS]
    scales = dict.fromkeys(SCALE_FIELDS, 0.0) | {"requests": samples, "samples": samples}
    scales |= {"spread": spread, "typical": typical, "reach": reach, "tail": tail}
    return {
        "labels": [label for _, label in old["groups"]],
        "fields": {name: pack(values) for name, values in fields.items()},
        "pooled": pack(pooled),
        "recent": pack(recent * (discount < 1)),
        "goals": _goals(kinds, owners, steering, others),
        "scales": scales | {"exposure": pooled[SLOTS, EXPOSURE] / max(requests, 1.0)},
        "sizes": np.zeros((3, RECENT)).tolist(),
        "sharing": 1,
        **team_to_json(_team({name: totals(rows) for name, rows in old["workers"].items()})),
    }


def _goals(
    kinds: list[str], owners: np.ndarray, steering: np.ndarray, others: np.ndarray
) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {name: [] for name in GOAL_FIELDS}
    for f, kind in enumerate(kinds):
        groups = np.flatnonzero(owners == f)[1:]
        gain, merit, _ = steering[groups].T
        large = merit > MAJOR * merit.sum()
        level = (gain[large] / merit[large]).max(initial=0.0) * merit.sum()
        goal = {"gain": gain.sum(), "merit": merit.sum(), "faded": 0.0, "dwarfed": 0.0}
        goal["level"] = level / gain.sum() if level else 1.0
        # Each share's merit was all the exposure, less any past that had been forgiven.
        clock = (groups[0], MERIT) if kind == "ExposureShare" else (SLOTS, EXPOSURE)
        for prefix, totals in (("", steering), ("others_", others)):
            goal |= {
                f"{prefix}requests": totals[STREAM, REQUESTS],
                f"{prefix}exposure": totals[clock],
            }
        for name, value in goal.items():
            found[name].append(value)
    return found


def _team(workers: dict[str, np.ndarray]) -> Team:
    """They have no dates, and so count as older than any that come after."""
    if any(len(name) != 16 for name in workers):
        raise InputError("a worker's name is not 16 hexadecimal digits")
    found = {}
    for text, own in workers.items():
        name, requests = int(text, 16) >> 11, int(own[STREAM, REQUESTS])
        found[name] = Worker(name, 0.0, 0.0, requests, np.arange(len(own)), own)
    return Team(found, {})
