"""How the figures of two audits differ."""

import html
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fairlp.audits.showings import Reading
from fairlp.audits.tally import Summary
from fairlp.errors import InputError, require
from fairlp.inputs import weights_at
from fairlp.policy import Table
from fairlp.tables.candidates import Ids, Weighting, align
from fairlp.tables.columns import Name, within

_COMPARED_SLOTS = 100_000  # a log may have a rank in the millions, whose weights would fill memory


class Basis(NamedTuple):
    """The settings that decide what an audit's figures mean, by the names of its arguments."""

    confidence: float
    k: int
    group: list[Name]
    score: Name | None
    candidates: str
    stop: float
    weights: dict[str, np.ndarray]  # of the slots that were shown, or that a candidate could fill
    labels: Sequence[Hashable]

    @classmethod
    def of(
        cls, reading: Reading, weighting: Weighting, whole: Summary, confidence: float
    ) -> "Basis":
        """From the arguments of `audit`, and what it found."""
        position, exposure = weighting.position_weights, weighting.exposure_weights
        given = {
            "position_weights": position,
            "exposure_weights": position if exposure is None else exposure,
        }
        slots, names = np.arange(min(whole.k, _COMPARED_SLOTS)), reading.names
        return cls(
            confidence,
            whole.slots.asked,
            list(names.group),
            names.score[0] if names.score else None,
            "all" if reading.catalogue else "listed",
            whole.slots.stop,
            {name: weights_at(slots, each, weighting.attention) for name, each in given.items()},
            whole.labels,
        )

    def require_same(self, after: "Basis") -> None:
        """Refuse a later audit whose figures would differ even if its rankings did not."""
        for name in ("confidence", "k", "group", "score", "candidates"):
            old, new = getattr(self, name), getattr(after, name)
            if old != new:
                raise InputError(
                    f"the two audits must have one {name}, not {old!r} and {new!r}. Pass the "
                    f"same {name}= to both."
                )
        for name, weights in self.weights.items():
            count = min(len(weights), len(after.weights[name]))
            same = np.allclose(weights[:count], after.weights[name][:count], rtol=1e-6, atol=0)
            if not same or self.stop != after.stop:
                raise InputError(f"the two audits must have the same {name} and attention")
        if self.labels and after.labels and set(self.labels).isdisjoint(after.labels):
            raise InputError(
                f"the two audits have no group in common: one has {self.labels[0]!r:.60}, and the "
                f"other {after.labels[0]!r:.60}. Audit both by one attribute."
            )


class Figure(NamedTuple):
    """One figure of an audit, and its error."""

    value: float
    moves: np.ndarray  # how far each query moves it; they sum to 0
    interval: tuple[float, float] | None = None  # where the normal one would not do

    def margins(self, confidence: float) -> tuple[float, float]:
        """How far its interval reaches below it and above it."""
        if self.interval is not None:
            return self.value - self.interval[0], self.interval[1] - self.value
        size = len(self.moves)
        if size < 2:
            return math.nan, math.nan
        quantile = require("scipy.special").stdtrit(size - 1, (1 + confidence) / 2)
        margin = float(quantile * math.sqrt(self.moves @ self.moves * size / (size - 1)))
        return margin, margin


class Change(Table):
    """What `Audit.compare` found: a row for each figure.

    The columns are ``figure``, its values ``before`` and ``after``, their difference ``change``,
    and that difference's interval from ``low`` to ``high``. `fairlp.plot.change` draws it.

    Attributes
    ----------
    confidence : float
        The coverage of each interval.
    paired : int
        The number of queries that both audits have.

    Examples
    --------
    >>> import fairlp as fl, pandas as pd
    >>> table = pd.DataFrame({"score": [0.9, 0.6], "group": ["a", "b"]})
    >>> before = fl.audit(table, table[:1].assign(rank=1), k=2)
    >>> change = fl.audit(table, table.assign(rank=[1, 2])).compare(before)
    >>> change["change"][change["figure"].index("coverage")]
    0.5
    """

    confidence: float
    paired: int

    def _heading(self) -> str:
        level = f"{100 * self.confidence:g}%"
        return f"Change, with {level} intervals; {self.paired:,} queries are in both audits"

    def __repr__(self) -> str:
        return f"{self._heading()}\n\n{super().__repr__()}"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self._heading())}</pre>{super()._repr_html_()}"


def compare_figures(
    before: Mapping[str, Figure], after: Mapping[str, Figure], queries: list[Ids], confidence: float
) -> Change:
    """Each figure's change. `queries` are those of the two audits, in the order of the moves."""
    if len(queries[0].names) != len(queries[1].names):
        raise InputError("the two audits must name their queries by as many columns")
    with within("the two audits"):
        early, late = align(queries[0], _like(*queries))
    rows = []
    for name, old in before.items():
        new, moves = after[name], np.zeros(early.size)
        moves[late.codes] = new.moves
        moves[early.codes] -= old.moves
        # The two intervals combine as independent ones would, less what pairing takes away.
        apart = old.moves @ old.moves + new.moves @ new.moves
        narrowing = math.sqrt(moves @ moves / apart) if apart > 1e-24 * old.value**2 else 1.0
        (old_below, old_above), (below, above) = old.margins(confidence), new.margins(confidence)
        change = new.value - old.value
        low = change - narrowing * math.hypot(below, old_above)
        high = change + narrowing * math.hypot(above, old_below)
        rows.append((name, old.value, new.value, change, low, high))
    names = "figure", "before", "after", "change", "low", "high"
    found = Change(dict(zip(names, zip(*rows, strict=True), strict=True)))
    found.confidence, found.paired = confidence, len(np.intersect1d(early.codes, late.codes))
    return found


def _like(model: Ids, ids: Ids) -> Ids:
    """`ids` with each column in the place of its namesake in `model`, and the rest in order."""
    columns = dict(zip(ids.names, ids.values, strict=True))
    renamed = (values for name, values in columns.items() if name not in model.names)
    values = [columns[name] if name in columns else next(renamed) for name in model.names]
    return Ids(model.names, tuple(values), ids.codes)
