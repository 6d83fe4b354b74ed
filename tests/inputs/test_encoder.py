"""The encoder of labels gives the same codes on each of its paths."""

import numpy as np
import pytest

import fairlp as fl
from fairlp.inputs import Members, attribute, encode, renumber


@pytest.mark.parametrize("size", [0, 1, 50, 5000])
@pytest.mark.parametrize("bound", [3, 10**6, 2**50, 2**63 - 1])
def test_integers_get_the_codes_of_numpy_however_thinly_they_are_spread(size, bound):
    pool = np.append(np.random.default_rng(0).integers(-bound, bound, 20), [-bound - 1, bound])
    keys = np.random.default_rng(1).choice(pool, size)
    for ours, numpys in zip(renumber(keys), np.unique(keys, return_inverse=True), strict=True):
        np.testing.assert_array_equal(ours, numpys)


def test_earlier_text_labels_leave_no_trace():
    requests = [list("cab"), list("cc"), list("ca"), ["a"], list("ad"), ["a", " "], ["a", None]]
    for labels in requests * 2:
        encoded = encode(labels)
        expected = [label if label != " " else None for label in labels]
        assert encoded.labels == tuple(sorted(set(expected) - {None}))
        assert [(*encoded.labels, None)[code] for code in encoded.codes] == expected
        assert encoded.incomplete == (None in expected)
    with pytest.raises(fl.InputError, match="differ only in case"):
        encode(["a", "A"])


def test_known_text_labels_are_not_checked_again(monkeypatch):
    encode(list("abc"), "first")
    encode(list("xy"), "second")
    monkeypatch.setattr(attribute, "factorize", None)
    assert encode(list("ca"), "first").codes.tolist() == [1, 0]
    assert encode(list("yxy"), "second").codes.tolist() == [1, 0, 1]


def test_equal_rows_share_a_code_that_owes_nothing_to_their_order():
    dense = np.random.default_rng(0).choice([0, 0.5, 1], (200, 3))
    rows, codes = Members.of(dense).distinct()
    assert rows.size == len(np.unique(dense, axis=0))
    np.testing.assert_array_equal(rows.dense(3)[codes], dense)
    np.testing.assert_array_equal(Members.of(dense[::-1]).distinct()[1], codes[::-1])


def test_a_list_may_repeat_a_label_beside_a_mapping():
    groups = fl.Membership([["a", "b", "a"], {"b": 0.5}]).attribute
    assert groups.matrix().dense(2)[groups.codes].tolist() == [[1, 1], [0, 0.5]]
