"""The caller's arguments, checked and in one form: lists of candidates, groups and attention."""

from fairlp.inputs.arrow import as_arrow, decoded, selectable, with_nanoseconds
from fairlp.inputs.attention import (
    MAX_SLOTS,
    Cascade,
    Slots,
    Weights,
    as_slots,
    position_weights,
    weights_at,
)
from fairlp.inputs.attribute import (
    Attribute,
    encode,
    encode_members,
    from_codes,
    intersect,
    relabel,
)
from fairlp.inputs.checks import (
    FINITE,
    LARGEST,
    Rng,
    as_array,
    as_choice,
    as_count,
    as_floats,
    as_generator,
    as_number,
    as_numeric,
    as_scores,
    as_seed,
    column_names,
    locate,
)
from fairlp.inputs.groups import Groups, On
from fairlp.inputs.indexes import pandas_axes, require_aligned
from fairlp.inputs.labels import (
    as_label,
    as_label_keys,
    is_zoned,
    require_distinct,
    sort_labels,
    spelling,
)
from fairlp.inputs.layout import Layout
from fairlp.inputs.lists import Lists, as_lists
from fairlp.inputs.members import (
    Members,
    encode_integers,
    identity,
    owners_of,
    renumber,
    scatter,
    sort_keys,
    starts_of,
    take_runs,
)
from fairlp.inputs.membership import Membership, encode_sets
