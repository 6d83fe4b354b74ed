import json
import os
import stat
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy as np
import pytest

import fairlp as fl
from fairlp import storage

FIXTURES = Path(__file__).parent / "fixtures"
KINDS = {"ledger": fl.Ledger, "ranker": fl.OnlineRanker}


def requests(count, seed=0):
    """Synthetic, with tied scores, missing labels and two attributes."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        n = rng.integers(2, 30)
        side, age = rng.choice(np.array(["a", "b", None]), n), rng.integers(0, 2 + seed, n)
        yield rng.random(n).round(1), {"side": side, "age": age}


def busy_ranker():
    ledger = fl.Ledger({"a": 3, "b": 2}, 0.9)
    constraints = [
        fl.DisparateTreatment(0.8, on=("side", "age"), missing="ignore"),
        fl.ExposureShare({1: (0.4, 0.9)}, on="age"),
        fl.MultiSession(ledger, on="side", missing="ignore"),
    ]
    ranker = fl.OnlineRanker(constraints, position_weights=[1, 0.3, 0.5], discount=0.999)
    for request in requests(100):
        ranker.rank(*request)
    return ranker


def test_a_restored_ranker_continues_exactly(tmp_path):
    ranker = busy_ranker().merge(busy_ranker())
    ranker.save(tmp_path / "ranker.json")
    restored = fl.OnlineRanker.load(tmp_path / "ranker.json")
    for request in requests(300, seed=1):
        np.testing.assert_array_equal(restored.rank(*request), ranker.rank(*request))
    assert restored.audit() == ranker.audit()
    assert restored.audit(discounted=True) == ranker.audit(discounted=True)
    assert restored.constraints[2].ledger.state() == ranker.constraints[2].ledger.state()


@pytest.mark.parametrize("label", [1, "1", True, 2.5, ("a", 1), "ünï\n\ud800", 10**30])
def test_labels_keep_their_types(label, tmp_path):
    ledger, ranker = fl.Ledger({label: 2}), fl.OnlineRanker(position_weights="geometric")
    ledger.record_ranking([0], [0.1], [label], viewer=label, time=0.3)
    ranker.rank([0.1], [label])
    ledger.save(tmp_path / "ledger")
    ranker.save(tmp_path / "ranker")
    restored = fl.Ledger.load(tmp_path / "ledger")
    assert restored.state() == ledger.state()
    audited = fl.OnlineRanker.load(tmp_path / "ranker").audit().by_group["group"]
    assert repr([*restored.levels, *restored.received, *audited]) == repr([label] * 3)


def test_version_1_files_still_load(tmp_path):
    ledger = fl.Ledger.load(FIXTURES / "ledger-v1.json")
    assert (ledger.population, ledger.discount, ledger.time) == ({"a": 2, "b": 1}, 0.5, 2)
    assert ledger.levels == {"a": 0.2, "b": 0.6}
    assert (ledger.received, ledger.attainable) == ({1: 0.8, 2: 0.6}, {1: 0.8, 2: 0.8})

    ranker = fl.OnlineRanker.load(FIXTURES / "ranker-v1.json")
    assert ranker.constraints[1] == fl.ExposureShare({1: (0.4, 0.9)}, on="age")
    assert ranker.constraints[2].ledger.time == ranker.audit().requests == 100
    assert ranker.audit().utility == pytest.approx(1.4839000)
    ranker.save(tmp_path / "again.json")
    saved = (path.read_text() for path in (tmp_path / "again.json", FIXTURES / "ranker-v1.json"))
    assert json.loads(next(saved))["state"] == json.loads(next(saved))["state"]
    assert ranker.rank(*next(iter(requests(2, seed=1)))).tolist() == [8, 13, 7]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "damaged"),
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: "[]", "is not a fairlp"),
        (lambda text: text.replace('"fairlp.', '"other.'), "is not a fairlp"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "newer fairlp"),
        (lambda text: text.replace('"version": 1', '"version": 0'), "no format version 0"),
        (lambda text: text.replace('"discount": 0.', '"discount": 0.1'), "checksum"),
        (lambda text: text.replace('"discount": 0.', '"discount": NaN, "x": 0.'), "damaged"),
        (lambda text: text.replace('"sha256"', '"sha"'), "lacks 'sha256'"),
    ],
)
def test_a_damaged_or_newer_file_gets_a_clear_error(kind, damage, message, tmp_path):
    (tmp_path / "file").write_text(damage((FIXTURES / f"{kind}-v1.json").read_text()))
    with pytest.raises(fl.InputError, match=message):
        KINDS[kind].load(tmp_path / "file")


def test_a_file_may_be_laid_out_afresh(tmp_path):
    document = json.loads((FIXTURES / "ledger-v1.json").read_text())
    text = json.dumps(document, indent=2, sort_keys=True)
    (tmp_path / "file").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert fl.Ledger.load(tmp_path / "file").levels == {"a": 0.2, "b": 0.6}


KILLED = """
import json, os, sys
import fairlp as fl

def half_written(document, file, **options):
    file.write(json.dumps(document)[:40])
    file.flush()
    os._exit(9)

json.dump = half_written
fl.Ledger({"new": 1}).save(sys.argv[1])
"""


def test_a_process_that_dies_during_a_save_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "ledger.json"
    fl.Ledger({"old": 1}).save(path)
    ended = subprocess.run([sys.executable, "-c", KILLED, path], cwd=FIXTURES.parents[1])
    assert ended.returncode == 9
    assert fl.Ledger.load(path).population == {"old": 1}
    fl.Ledger({"next": 1}).save(path)
    assert fl.Ledger.load(path).population == {"next": 1}


def test_a_failed_save_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "ledger.json"
    fl.Ledger({"old": 1}).save(path)
    with pytest.raises(fl.InputError, match="cannot store the label"):
        fl.Ledger({date(2020, 1, 1): 1}).save(path)
    monkeypatch.setattr(storage.os, "fsync", full)
    with pytest.raises(fl.InputError, match="No space left"):
        fl.Ledger({"new": 1}).save(path)
    assert fl.Ledger.load(path).population == {"old": 1}
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["absent/file", ".", "x" * 300, "a\0b"])
def test_a_bad_path_gets_a_clear_error(name, tmp_path):
    for call in (fl.Ledger({"a": 1}).save, fl.Ledger.load):
        with pytest.raises(fl.InputError, match=r"cannot write|cannot read|must name a file"):
            call(f"{tmp_path}/{name}")


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")
def test_a_save_keeps_links_modes_and_special_files(tmp_path):
    target, link, pipe = tmp_path / ("x" * 250), tmp_path / "link", tmp_path / "pipe"
    target.touch(0o600)
    link.symlink_to(target)
    fl.Ledger({"a": 1}).save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert fl.Ledger.load(target).population == {"a": 1}
    os.mkfifo(pipe)
    with pytest.raises(fl.InputError, match="not a regular file"):
        fl.Ledger({"a": 1}).save(pipe)
    assert pipe.is_fifo()
