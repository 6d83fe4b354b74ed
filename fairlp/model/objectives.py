"""What `fairest` and `frontier` can optimise, and no policy is required to reach."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs import Groups, Lists, On
from fairlp.model.constraint import Constraint, GroupConstraint, require_merit
from fairlp.model.goals import DISTANCE, GINI, NASH, Goal, Measures


@dataclass(frozen=True, repr=False)
class _OfTotals(GroupConstraint):
    """An objective of the groups' total exposure."""

    on: On = None
    missing: str = "raise"

    kind: ClassVar[int]
    merit, measure_name = "fixed", "total exposure"
    overridable = ()

    def goal(self, measures: Measures) -> Goal:
        return Goal(self, measures, self.kind)

    def measures(self, lists: Lists, groups: Groups) -> Measures:
        measures = super().measures(lists, groups)
        if lists.slots.stop:
            raise InputError(f"{self!r} needs position weights, and takes no Cascade attention")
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
    `frontier` or `rerank`, with ``scope="pooled"``. `on` and `missing` are as for
    `DemographicParity`.

    Examples
    --------
    >>> import fairlp as fl
    >>> scores = [[0.9, 0.8], [0.9, 0.1]]
    >>> batch = fl.fairest(scores, ["a", "b"], fl.Gini(), k=1, max_loss=0.1, scope="pooled")
    >>> round(batch.greedy_gini, 2), round(batch.gini, 2)
    (0.5, 0.0)
    """

    kind = GINI


class NashWelfare(_OfTotals):
    """The greatest ``Σ log(1 + T_g)``, for the groups' total exposure T.

    It favours the least exposed groups more than `Gini` does, and is used in the same way.

    Examples
    --------
    >>> import fairlp as fl
    >>> scores = [[0.9, 0.8], [0.9, 0.1]]
    >>> batch = fl.fairest(scores, ["a", "b"], fl.NashWelfare(), k=1, max_loss=0.1, scope="pooled")
    >>> batch.exposure.sum(axis=0).round(1)
    array([1., 1.])
    """

    kind = NASH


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
