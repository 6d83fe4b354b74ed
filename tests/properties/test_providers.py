"""The first-order method and rounding, on cases small enough to run uncompiled."""

import numpy as np
import pytest

import fairlp as fl
from tests.oracles.providers_reference import Program, make_case


@pytest.mark.parametrize("kind", ["plain", "rising", "rules"])
def test_least_gini_and_its_rounding(kind):
    case = make_case(1, lists=4, groups=4, kind=kind)
    options = {"max_loss": 0.05, "subject_to": case.rules or None, "tolerance": 1e-3}
    batch, program = (
        fl.fairest(case.scores, case.groups, fl.Gini(), **options, **case.options),
        Program(case),
    )
    assert batch.gini == pytest.approx(program.least_gini(program.within(0.05)), abs=1e-3)
    delivered = case.delivered(batch.round())
    assert (
        np.where(case.real, case.scores, 0).ravel() @ delivered.ravel()
        >= 0.95 * program.greedy - 1e-9
    )


def test_greatest_welfare_under_a_ratio():
    case, parity = make_case(0, lists=4, groups=3), fl.DemographicParity(0.9)
    options = {"max_loss": 0.3, "subject_to": parity, "tolerance": 1e-3}
    batch, program = (
        fl.fairest(case.scores, case.groups, fl.NashWelfare(), **options, **case.options),
        Program(case),
    )
    best = program.greatest_welfare(program.within(0.3) + program.ratio(fl.DemographicParity, 0.9))
    assert np.log1p(case.totals(batch.exposure)).mean() == pytest.approx(best, abs=1e-3)
