import io
import json
import os
import stat
import subprocess
import sys
from datetime import date
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import numpy as np
import pytest

import fairlp as fl
from fairlp import storage
from tests.streams import loaded, saved, serve, stream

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


@pytest.mark.parametrize(
    "label", [1, "1", True, 2.5, ("a", 1), "ünï\n\ud800", 10**30, date(2020, 1, 1), UUID(int=7)]
)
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


def test_version_1_files_still_load():
    ledger = fl.Ledger.load(FIXTURES / "ledger-v1.json")
    assert (ledger.population, ledger.discount, ledger.time) == ({"a": 2, "b": 1}, 0.5, 2)
    assert ledger.levels == {"a": 0.2, "b": 0.6}
    assert (ledger.received, ledger.attainable) == ({1: 0.8, 2: 0.6}, {1: 0.8, 2: 0.8})

    ranker = fl.OnlineRanker.load(FIXTURES / "ranker-v1.json")
    assert ranker.constraints[1] == fl.ExposureShare({1: (0.4, 0.9)}, on="age")
    assert ranker.constraints[2].ledger.time == ranker.audit().requests == 100
    assert ranker.audit().utility == pytest.approx(1.4839000)
    rng = np.random.default_rng(0)
    scores, sides, ages = rng.random(20), rng.choice(["a", "b"], 20), rng.integers(0, 2, 20)
    assert ranker.rank(scores, {"side": sides, "age": ages}).tolist() == [4, 12, 16]


RANKERS = json.loads((FIXTURES / "ranker-audits.json").read_text())


@pytest.mark.parametrize("name", RANKERS)
def test_a_stored_ranker_has_the_audits_that_its_release_gave(name):
    first = fl.OnlineRanker.load(FIXTURES / name)
    fresh = fl.OnlineRanker(
        first.constraints,
        k=first.k,
        position_weights=first.position_weights,
        discount=first.discount,
    )
    for ranker in (first, loaded(saved(first)), fresh.merge(first, first)):
        for discounted, expected in enumerate(RANKERS[name]):
            audit = ranker.audit(discounted=bool(discounted))
            found = audit.by_group | vars(audit)
            assert json.loads(json.dumps(found["group"])) == expected["group"]
            for figure in expected.keys() - {"group"}:
                assert found[figure] == pytest.approx(expected[figure], rel=1e-9), figure


def test_workers_of_format_1_count_once_and_keep_their_prices():
    merged, east = (
        fl.OnlineRanker.load(FIXTURES / f"ranker-v1-{n}.json") for n in ("merged", "east")
    )
    assert (merged.audit().requests, east.audit().requests) == (1500, 1100)
    assert merged.merge(east).audit().requests == east.merge(merged).audit().requests == 1600
    assert merged.audit().by_group["measure"] == pytest.approx(east.audit().by_group["measure"])
    for name in ("merged", "fitted"):
        ranker = fl.OnlineRanker.load(FIXTURES / f"ranker-v1-{name}.json")
        scores, groups = stream(100, seed=9)
        shown = np.take_along_axis(groups, serve(ranker, scores, groups), 1)
        weights = fl.position_weights("logarithmic", 5)
        assert ((shown == 2) @ weights).mean() / weights.sum() == pytest.approx(0.25, abs=0.025)


def test_labels_that_a_release_told_apart_stay_apart():
    ranker = fl.OnlineRanker.load(FIXTURES / "ranker-v1-alike.json")
    assert ranker.constraints[1].ledger.population == {"m2": 1, "m²": 2}
    for each in (loaded(saved(ranker)), fl.OnlineRanker(ranker.constraints, k=1).merge(ranker)):
        each.rank([0.9, 0.5], ["m²", "m2"])
        assert (each.audit().requests, each.audit().by_group["group"]) == (3, ["m2", "m²"] * 2)
        each.forget(["m2", "m²"])


def test_shares_that_a_release_told_apart_stay_apart():
    ranker = fl.OnlineRanker.load(FIXTURES / "ranker-v1-alike-shares.json")
    for _ in range(999):
        ranker.rank([0.9, 0.5], ["m2", "m²"])
    assert ranker.audit().by_group["share"] == pytest.approx([0.6, 0.4], abs=0.02)


def test_a_ranker_of_format_2_goes_on_as_it_would_have():
    ranker = fl.OnlineRanker.load(FIXTURES / "ranker-v2.json")
    assert ranker.constraints[3:] == (fl.AtMost(2, on="age"),)
    assert ranker.on_infeasible == "closest"
    assert ranker.rank(*next(requests(2, seed=1))).tolist() == [8, 7, 4]


def test_a_busy_ranker_of_format_2_keeps_its_workers_and_its_lines():
    ranker = fl.OnlineRanker.load(FIXTURES / "ranker-v2-restarted.json")
    expected = ranker.audit()
    assert (expected.requests, expected.left_out, expected.clipped) == (560, ("absent",), 1)
    assert expected.by_group["group"] == [0, 1, 2, "absent", 0, 1, 2]
    assert expected.by_group["measure"][3:] == pytest.approx(expected.by_group["share"][3:])
    assert expected.ratio == pytest.approx(0.8377, abs=1e-4)
    other = fl.OnlineRanker.load(FIXTURES / "ranker-v2-restarted.json")
    serve(other, *stream(5))
    assert ranker.merge(loaded(saved(ranker))).audit() == expected
    assert ranker.merge(other).audit().requests == 565


def test_workers_of_format_2_merge_when_one_has_summed_up_more_restarts():
    earlier, later = (fl.OnlineRanker.load(FIXTURES / f"ranker-v2-{at}.json") for at in (601, 604))
    earlier.rank([0.9, 0.5], ["a", "b"])
    assert loaded(saved(earlier)).merge(later).audit().requests == 605
    assert later.merge(earlier).audit().requests == 605


class Sipping(io.RawIOBase):
    """Takes 100 bytes at a time, until it is full."""

    def __init__(self, room):
        self.data, self.room = b"", room

    def write(self, data):
        self.data += (taken := bytes(data[: min(100, self.room - len(self.data))]))
        return len(taken) or None


def test_any_writer_gets_the_whole_file_or_there_is_an_error():
    ranker, parts = fl.OnlineRanker(), []
    ranker.save(SimpleNamespace(write=parts.append))
    ranker.save(raw := Sipping(10**6))
    assert parts == [raw.data] == [saved(ranker)]
    with pytest.raises(fl.InputError, match=r"cannot write.*none of the last"):
        ranker.save(Sipping(250))


class Bucket:
    """A path in a remote store, with no local name."""

    def __init__(self):
        self.data = None

    def __str__(self):
        return "s3://bucket/state.json"

    def write_bytes(self, data):
        self.data = data

    def read_bytes(self):
        if self.data is None:
            raise FileNotFoundError(2, "No such key")
        return self.data


class CachedBucket(Bucket):
    """As in cloudpathlib, its local name is that of a copy which nothing uploads."""

    def __fspath__(self):
        return "copy.json"


class Upload(io.BytesIO):
    """Like Google Cloud Storage's writer, it cannot be flushed."""

    def flush(self):
        raise io.UnsupportedOperation("Cannot flush without finalizing upload.")


class Async:
    async def read(self, *arguments):
        raise AssertionError("nothing awaits this")

    write = read


class AsyncBucket(Bucket):
    read_bytes = write_bytes = Async.read


STORED = {
    "ledger-v1": fl.Ledger,
    "ranker-v2": fl.OnlineRanker,
    "duals-v1": fl.Duals,
    "bandit-v1": fl.ThompsonBandit,
}


@pytest.fixture(params=STORED)
def stored(request):
    return STORED[request.param].load(FIXTURES / f"{request.param}.json")


@pytest.mark.parametrize("kind", [Bucket, CachedBucket])
def test_a_save_reaches_a_remote_path(stored, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = kind()
    with pytest.raises(fl.InputError, match=r"cannot read s3://bucket/state\.json: No such key"):
        stored.load(path)
    stored.save(path)
    assert path.data == saved(stored)
    assert type(stored.load(path)) is type(stored)
    assert list(tmp_path.iterdir()) == []


def test_a_writer_need_not_be_able_to_flush(stored):
    stored.save(upload := Upload())
    assert upload.getvalue() == saved(stored)


def test_a_flush_that_fails_is_an_error():
    def full():
        raise OSError(28, "No space left on device")

    with pytest.raises(fl.InputError, match="No space left"):
        fl.Ledger({"a": 1}).save(SimpleNamespace(write=len, flush=full))


@pytest.mark.parametrize(
    ("path", "message"),
    [(Async(), "async file"), (AsyncBucket(), "async file"), ("s3://bucket/x", "not a local file")],
)
def test_what_cannot_be_written_through_is_refused(stored, path, message):
    for call in (stored.save, stored.load):
        with pytest.raises(fl.InputError, match=message):
            call(path)


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root gives files away")
def test_a_save_by_root_keeps_the_owner_and_group(stored, tmp_path):
    path = tmp_path / "state.json"
    path.touch(0o640)
    os.chown(path, 1234, 5678)
    stored.save(path)
    status = path.stat()
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (1234, 5678, 0o640)


def test_loading_imports_no_constraint():
    state = json.loads(saved(fl.OnlineRanker()))["state"]
    state["constraints"][0] |= {"kind": "Zen", "module": "this"}
    storage.save(file := io.BytesIO(), "ranker", state)
    with pytest.raises(fl.InputError, match=r"^this ranker has the constraint 'Zen'.*Import"):
        loaded(file.getvalue())
    assert "this" not in sys.modules


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "damaged"),
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: "[]", "is not a fairlp"),
        (lambda text: text.replace('"fairlp.', '"other.'), "is not a fairlp"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "newer fairlp"),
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
import os, sys
import fairlp as fl

def half_written(descriptor):
    os.ftruncate(descriptor, 40)
    os._exit(9)

os.fsync = half_written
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
