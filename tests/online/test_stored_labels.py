"""Stored state takes file objects, and labels of any ordinary type."""

import enum
import io
import json
import sys
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import fairlp as fl
from fairlp import storage


class Tier(enum.Enum):
    GOLD = object()
    IRON = object()


def reloaded(ledger):
    file = io.BytesIO()
    ledger.save(file)
    return fl.Ledger.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "label",
    [
        date(2020, 2, 29),
        datetime(2020, 2, 29, 1, 2, 3, 4),
        datetime(2020, 2, 29, tzinfo=UTC),
        time(23, 59, 1, 5),
        timedelta(days=-99_999, microseconds=1),
        np.datetime64("2020-01-01T00:00:00.000000001"),
        uuid.UUID(int=7),
        Decimal("2.50"),
        Fraction(7, 3),
        float("inf"),
        b"\xff\x00",
        Tier.GOLD,
        ("a", date(2020, 1, 1), Tier.IRON),
    ],
    ids=lambda label: type(label).__name__,
)
def test_a_label_comes_back_with_its_type(label):
    [back] = reloaded(fl.Ledger({label: 2})).population
    assert (back, type(back), repr(back)) == (label, type(label), repr(label))


def test_an_enum_loads_where_its_class_is_not_imported(monkeypatch):
    ledger = fl.Ledger({Tier.GOLD: 2, Tier.IRON: 3})
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, __name__)
        back = reloaded(reloaded(ledger))
        assert __name__ not in sys.modules
    assert back.population[Tier.IRON] == 3
    assert [*reloaded(back).population] == [Tier.GOLD, Tier.IRON]


@pytest.mark.parametrize("label", [object(), 1j, pd.Timestamp("2020-01-01 00:00:00.000000001")])
def test_a_label_that_would_not_come_back_is_refused_at_first_sight(label):
    for call in (
        lambda: fl.Ledger({label: 1}),
        lambda: fl.Ledger({0: 1}).record_ranking([0], [1], [0], viewer=label),
        lambda: fl.OnlineRanker().rank([1], [label]),
    ):
        with pytest.raises(fl.InputError, match="cannot store the label"):
            call()


@pytest.mark.parametrize("value", [None, {}, {"pickle": "x"}, {"date": 3}, {"decimal": "x"}])
def test_a_malformed_label_is_damage(value, tmp_path):
    storage.save(tmp_path / "file", "test", {"label": value})
    with pytest.raises(fl.InputError, match="damaged"):
        storage.load(tmp_path / "file", "test", lambda s: storage.label_from_json(s["label"]))


def test_a_file_object_holds_what_a_path_does(tmp_path):
    bandit, file = fl.ThompsonBandit(2, 1, rng=0), io.BytesIO()
    bandit.save(file)
    bandit.save(tmp_path / "file")
    assert file.getvalue() == (tmp_path / "file").read_bytes()
    with pytest.raises(fl.InputError, match=r"seek\(0\)"):
        fl.ThompsonBandit.load(file)
    with pytest.raises(fl.InputError, match="binary mode"):
        bandit.save(io.StringIO())
    file.close()
    with pytest.raises(fl.InputError, match="closed file"):
        bandit.save(file)


def test_only_an_older_state_is_migrated():
    file = io.BytesIO()
    storage.save(file, "test", {"size": 1})
    for version, size in ((1, 2), (2, 1)):
        text = json.dumps(json.loads(file.getvalue()) | {"version": version})
        state = storage.load(io.BytesIO(text.encode()), "test", dict, {1: lambda _: {"size": 2}})
        assert state == {"size": size}
