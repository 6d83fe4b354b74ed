"""What is known of each list of a batch as a whole: who sees it, and how often."""

from typing import Any

import numpy as np

from fairlp.errors import InputError
from fairlp.inputs.checks import as_floats, refuse
from fairlp.inputs.containers import attribute_names, pandas_axes, require_aligned
from fairlp.inputs.groups import Groups
from fairlp.inputs.lists import Layout, Lists


def as_traffic(values: Any, name: str = "traffic") -> np.ndarray:
    """How often each list is shown, as numbers from 0 up."""
    traffic = as_floats(values, name)
    refuse(traffic < 0, f"{name} has negative values")
    return traffic


def with_traffic(
    traffic: Any, lists: Lists, layout: Layout, scores: object
) -> tuple[Lists, Layout]:
    """The same lists and layout, with this `traffic`."""
    checked = as_traffic(traffic)
    _require_one_a_list(traffic, "traffic", layout, scores)
    own = checked.copy() if layout.present is None else checked[layout.present]
    checked.flags.writeable = False
    return lists._replace(traffic=own), layout._replace(traffic=checked)


def read_viewers(viewers: Any, layout: Layout, scores: object) -> Groups:
    """The attributes of the viewers, as `Groups` whose items are the lists with a candidate."""
    if not (names := attribute_names(viewers)):
        raise InputError('viewers must map names to one label a list, as in {"gender": labels}')
    for name in names:
        count = _require_one_a_list(viewers[name], f"viewers[{name!r}]", layout, scores)
    return Groups(viewers, Layout((count,), layout.present, layout.present), name="viewers")


def _require_one_a_list(values: Any, name: str, layout: Layout, scores: object) -> int:
    """Refuse `values` that cannot be paired with the lists. Returns the number of lists."""
    count = layout.shape[0] if len(layout.shape) > 1 else 1
    given = len(values) if hasattr(values, "__len__") and getattr(values, "ndim", True) else 1
    if given != count:
        raise InputError(f"{name} must have one entry for each of {count:,} lists, not {given:,}")
    require_aligned(pandas_axes(scores)[1:], pandas_axes(values, 1), "the rows of scores", name)
    return count
