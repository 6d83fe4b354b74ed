"""What can be optimised within a budget, and what no policy is required to reach."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import Groups, Lists, On, Slots, as_choice, as_label_keys, as_number, set_fields
from fairlp.model.constraint import UNITS, Constraint, GroupConstraint, require_merit
from fairlp.model.goals import DISTANCE, GINI, NASH, ONCE, Goal, Measures


@dataclass(frozen=True, repr=False)
class _OfTotals(GroupConstraint):
    """An objective of the groups' totals."""

    on: On = None
    missing: str = "raise"

    kind: ClassVar[int]
    merit, measure_name = "once", "total exposure"
    overridable: ClassVar[tuple[str, ...]] = ()

    def goal(self, measures: Measures) -> Goal:
        return Goal(self, measures, self.kind)

    def check_attention(self, slots: Slots) -> None:
        if slots.stop:
            raise InputError(f"{self!r} needs position weights, and takes no Cascade attention")

    def measures(self, lists: Lists, groups: Groups) -> Measures:
        measures = super().measures(lists, groups)
        if measures.members is not None:
            sums = measures.members.dot(np.ones(len(measures.labels)))
            if len(wrong := sums[(sums > 0) & (abs(sums - 1) > 1e-6)]):
                raise InputError(
                    f"{self!r} needs each item's weights to sum to 1, as when co-authors split "
                    f"the credit, but some sum to {wrong[0]:g}. Divide them by their sum."
                )
        return measures


class Gini(_OfTotals):
    """The least Gini coefficient of the groups' total exposure, over groups with a candidate.

    For G totals T in rising order, it is ``Σ(2i − G − 1)·T_(i) / (G·ΣT)``. Pass it to `fairest`,
    `frontier` or `rerank`, with ``scope="pooled"``, or to `OnlineRanker`. `on` and `missing` are as
    for `DemographicParity`.

    Examples
    --------
    >>> import fairlp as fl
    >>> scores = [[0.9, 0.8], [0.9, 0.1]]
    >>> batch = fl.fairest(scores, ["a", "b"], fl.Gini(), k=1, max_loss=0.1, scope="pooled")
    >>> round(batch.greedy_gini, 2), round(batch.gini, 2)
    (0.5, 0.0)
    """

    kind = GINI


@dataclass(frozen=True, repr=False)
class NashWelfare(_OfTotals):
    """The greatest ``Σ merit_g·log(offset + T_g)``, for the groups' totals T.

    It favours the least exposed groups more than `Gini` does, and is used in the same way. A group
    that can gain nothing is left out. A result's ``welfare`` divides that sum by the total merit.

    Parameters
    ----------
    unit : {"exposure", "impressions", "clicks"}
        What the totals count, as for `Quota`.
    merit : mapping of label to float, optional
        Every group's weight, from 0 up. By default all are equal. With an `offset` of 0, the totals
        come as near to these proportions as the budget allows.
    offset : float
        From 0 up, in the same unit. At 0, every group gets something, and no scale of the scores
        changes the policy. With clicks, that is the objective of Saito and Joachims (2022).
    on, missing
        As for `DemographicParity`.

    Examples
    --------
    >>> import fairlp as fl
    >>> scores = [[0.9, 0.8], [0.9, 0.1]]
    >>> batch = fl.fairest(scores, ["a", "b"], fl.NashWelfare(), k=1, max_loss=0.1, scope="pooled")
    >>> batch.exposure.sum(axis=0).round(1)
    array([1., 1.])
    >>> by_merit = fl.NashWelfare(merit={"a": 3, "b": 1}, offset=0)
    >>> batch = fl.fairest(scores, ["a", "b"], by_merit, k=1, max_loss=0.1, scope="pooled")
    >>> batch.totals().round(1)
    array([1.5, 0.5])
    """

    _: KW_ONLY
    unit: str = "exposure"
    merit: Mapping[Any, float] | None = None  # type: ignore[assignment, misc]
    offset: float = 1.0

    kind = NASH
    overridable = ("merit",)  # It is an option here, whose default a subclass may change.
    __hash__ = _OfTotals.__hash__  # A mapping has no hash.

    def __post_init__(self) -> None:
        super().__post_init__()
        as_choice(self.unit, "unit", UNITS)
        set_fields(self, offset=as_number(self.offset, "offset", 0))
        if self.merit is not None:
            given = as_label_keys(self.merit, "merit").items()
            set_fields(self, merit={g: as_number(m, f"merit[{g!r}]", 0) for g, m in given})

    @property
    def measure_name(self) -> str:  # type: ignore[override]
        return f"total {self.unit}" + (" per unit of merit" if self.merit else "")

    def _units(self) -> tuple[int, int]:
        return UNITS[self.unit], ONCE

    def goal(self, measures: Measures) -> Goal:
        if self.merit is not None:
            if lacking := [label for label in measures.labels if label not in self.merit]:
                raise InputError(
                    f"merit has no weight for {len(lacking):,} of the groups, such as "
                    f"{lacking[:5]}. A weight of 0 leaves a group out."
                )
            measures = measures._replace(sizes=np.array([self.merit[g] for g in measures.labels]))
        return super().goal(measures)


@dataclass(frozen=True)
class IndividualFairness(Constraint):
    """Each item gets exposure in proportion to its score: a goal for `fairest` and `frontier`.

    They minimise the distance ``‖e − target‖``, where ``target = u·Σv/Σu``. Scores must not be
    negative, and there are no groups.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.fairest([0.6, 0.2], None, fl.IndividualFairness(), k=1, max_loss=0.5).exposure
    array([0.75, 0.25])
    """

    def goals(self, lists: Lists, groups: Groups) -> list[Goal]:
        require_merit(lists.scores, self)
        return [Goal(self, Measures((), np.zeros(len(lists.scores), np.int32)), DISTANCE)]
