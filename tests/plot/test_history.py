import pytest

import fairlp as fl


def test_levels_draws_a_line_a_group_and_keeps_labels_as_text():
    ax = fl.plot.levels([{"_a": 1, "$b$": 2}, {"$b$": 4, "_a": 3}], times=[0.5, 7])
    assert [line.get_xydata().tolist() for line in ax.lines] == [
        [[0.5, 1], [7, 3]],
        [[0.5, 2], [7, 4]],
    ]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_a", r"\$b\$"]


def test_a_legend_can_be_moved():
    for ax in (
        fl.plot.levels([{"_a": 1, "b": 2}]),
        fl.plot.ratios({name: [fl.OnlineRanker().audit()] for name in ("_a", "b")}),
    ):
        assert [text.get_text() for text in ax.legend(loc="best").get_texts()] == [" _a", "b"]


def test_ratios_draws_a_line_a_ranker():
    ranker, audits = fl.OnlineRanker(k=1), []
    for scores in ([1, 0], [0, 1]):
        ranker.rank(scores, ["a", "b"])
        audits.append(ranker.audit())
    ax = fl.plot.ratios(audits)
    assert ax.lines[0].get_xydata().tolist() == [[1, 0], [2, 1]]
    assert fl.plot.ratios({"cold": audits}, ax=ax) is ax
    assert ax.get_legend().get_texts()[0].get_text() == "cold"


@pytest.mark.parametrize("history", [[], fl.Ledger({"a": 1}), [{"a": 1}, {"b": 1}], [0.9], "ab"])
def test_anything_else_is_refused(history):
    for draw in (fl.plot.levels, fl.plot.ratios):
        with pytest.raises(fl.InputError):
            draw(history)
