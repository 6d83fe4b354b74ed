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
    """Exposure in proportion to each item's score: a goal for `fairest`, `frontier` and `rerank`.

    They minimise the distance ``‖e − target‖``, where ``target = u·Σv/Σu``, in each list and within
    that list's own budget. Scores must not be negative, and there are no groups.

    Examples
    --------
    >>> import fairlp as fl
    >>> fl.fairest([0.6, 0.2], None, fl.IndividualFairness(), k=1, max_loss=0.5).exposure
    array([0.75, 0.25])
    """

    reads_scores = True  # as merit, so that none may be negative

    def goals(self, lists: Lists, groups: Groups) -> list[Goal]:
        if lists.slots.separate or lists.slots.stop:
            raise InputError("IndividualFairness counts exposure by position_weights alone")
        require_merit(lists.scores, self, groups)
        return [Goal(self, Measures((), np.zeros(len(lists.scores), np.int32)), DISTANCE)]


@dataclass(frozen=True)
class EquityOfExposure(Constraint):
    """Each top item's clicks follow its relevance: a goal for `fairest` and `frontier`.

    Over each list's k most relevant items, they minimise the `disparity` of Jeunen and Goethals
    (2021): the Hellinger distance between ``r/Σr`` and ``r·e/Σ(r·e)``. Scores must be
    probabilities, `attention` must be a `Cascade` with ``stop=1``, and there are no groups.

    The result is that of ``ears(method="optimal")``, which is the shorthand for this. As in the
    paper, it spends patience on the first slot too. So its exposure and utility are `patience`
    times what other goals report for the same rankings, which changes neither loss nor disparity.

    Examples
    --------
    >>> import fairlp as fl
    >>> relevance, goal = [0.30, 0.35, 0.05, 0.20, 0.25], fl.EquityOfExposure()
    >>> result = fl.fairest(relevance, None, goal, k=4, max_loss=0.01, attention=fl.Cascade(0.9))
    >>> round(result.greedy_disparity, 4), round(result.disparity, 4)
    (0.1736, 0.1039)
    """

    def goals(self, lists: Lists, groups: Groups) -> list[Goal]:
        # Its solver reads each list's top k alone, so the calls that take it compile no problem.
        raise InputError(
            "EquityOfExposure is a quantity to optimise, and only fairest and frontier do so. Pass "
            "it as their constraint, with attention=Cascade(patience) and a row of scores a user."
        )


# The objectives that compare the items of each list with one another, and read no groups.
ItemObjective = IndividualFairness | EquityOfExposure
