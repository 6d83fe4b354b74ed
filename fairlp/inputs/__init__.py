"""The caller's arguments, checked and in one form: lists of candidates, groups and attention.

Nothing above this package sees a user's container, or has to check what it holds.

- `containers` turns tensors, and pandas, Polars and Arrow columns, into NumPy arrays.
- `checks` makes numbers, counts and seeds of plain arguments.
- `attention` gives the slots their weights (`Slots`).
- `lists` lays the candidates end to end (`Lists`), and remembers where they were (`Layout`).
- `sparse` has the offsets that index such lists, and a CSR matrix (`Members`).
- `labels` says what a label is, and has the one encoder of labels as codes (`factorize`).
- `attribute` checks those codes as groups (`Attribute`), and combines them.
- `groups` reads the argument of that name, one attribute at a time (`Groups`).
- `viewers` reads what belongs to a whole list: its viewer's attributes, and its traffic.
"""

from fairlp.inputs.attention import (
    MAX_SLOTS,
    Cascade,
    Slots,
    Weights,
    as_slots,
    position_weights,
    weights_at,
)
from fairlp.inputs.attribute import Attribute, encode, encode_members, intersect, relabel
from fairlp.inputs.checks import (
    FINITE,
    LARGEST,
    Rng,
    and_more,
    as_choice,
    as_count,
    as_floats,
    as_generator,
    as_number,
    as_numeric,
    as_scores,
    as_seed,
    least,
    locate,
    refuse,
    require_at_most,
    require_type,
    set_fields,
)
from fairlp.inputs.containers import (
    as_array,
    as_arrow,
    as_objects,
    attribute_names,
    column_names,
    decoded,
    is_column,
    pandas_axes,
    require_aligned,
    selectable,
)
from fairlp.inputs.groups import Groups, Membership, On, encode_items
from fairlp.inputs.labels import (
    as_label,
    as_label_keys,
    factorize,
    is_zoned,
    positions,
    require_distinct,
    sort_labels,
    spelling,
)
from fairlp.inputs.lists import Layout, Lists, as_lists, one_list
from fairlp.inputs.sparse import (
    Members,
    argsort,
    encode_integers,
    identity,
    owners_of,
    renumber,
    renumber_pairs,
    starts_of,
    take_runs,
)
from fairlp.inputs.viewers import as_traffic, read_viewers, with_traffic
