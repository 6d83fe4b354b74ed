"""Rankers that earlier code saved. tests/test_storage.py checks their audits."""

import json
from pathlib import Path

import numpy as np
import pytest

import fairlp as fl

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_constraint_is_found_although_its_class_has_moved():
    path = FIXTURES / "ranker-v2.json"
    stored = json.loads(path.read_text())["state"]["constraints"]
    kinds = list(map(type, fl.OnlineRanker.load(path).constraints))
    assert kinds == [fl.DisparateTreatment, fl.ExposureShare, fl.MultiSession, fl.AtMost]
    assert stored[3]["module"] != fl.AtMost.__module__


def test_a_ranker_goes_on_without_the_fields_that_the_controller_has_dropped():
    path = FIXTURES / "ranker-v3.json"
    assert "withheld" in json.loads(path.read_text())["state"]["accounts"]["fields"]
    ranker, rng = fl.OnlineRanker.load(path), np.random.default_rng(0)
    assert ranker.audit().by_rule["broken"] == [8]
    for scores in rng.random((300, 6)):
        ranker.rank(scores, {"side": list("aaaabb"), "age": rng.integers(0, 3, 6)})
    audit = ranker.audit(discounted=True)
    assert audit.requests == pytest.approx((1 - 0.99**395) / 0.01)
    assert audit.clipped_violation < 0.02
