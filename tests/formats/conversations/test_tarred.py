import json
from pathlib import Path

import pytest

import asrdata as ad
from asrdata.jobs.index import build_indexes
from asrdata.jobs.workers import Workers
from tests.corpus import wav, write_manifest, write_tar
from tests.formats.conversations.rows import assert_heard, entry
from tests.layouts import skipping

STORED = Path(__file__).with_name("stored_states.json")


def row(id, *names, role="User", **more):
    clips = [entry(role, name, "audio") for name in names]
    return {"id": id, "conversations": [*clips, entry("Assistant", "yes", "text")], **more}


def shard(folder, rows, members, number=0):
    """As NeMo's writer lays it out. `members` are pairs of a name and the key of its audio."""
    pairs = ([(name, wav(0.125, key)), (name.replace(".wav", ".json"), b"{}")] for name, key in members)
    tar = write_tar(folder / f"audio_{number}.tar", [each for pair in pairs for each in pair])
    return ad.conversations(write_manifest(folder / f"manifest_{number}.jsonl", rows), tar)


def shards(folder):
    for number in range(3):
        keys = [f"{number}-{n}" for n in range(4)]
        shard(folder, [row(key, f"{key}.wav") for key in keys], [(f"{key}.wav", key) for key in keys], number)
    return ad.conversations(folder / "manifest_{0..2}.jsonl", folder / "audio_{2,1,0}.tar")


def test_a_name_that_comes_again(tmp_path):
    left_out = row("marked", "x.wav", custom={"_skipme": 1}), row("bad", "x.wav", role="Narrator")
    rows = [row("a", "x.wav", "y.wav"), *left_out, row("text"), row("b", "x.wav", "./y.wav")]
    members = [("x.wav", 1), ("y.wav", 2), ("x.wav", 3), ("x.wav", 4), ("x.wav", 5)]
    pipeline = shard(tmp_path, rows, members).options(on_error="skip")
    assert_heard(pipeline, 1, 2, 5, 2)
    ids, report = skipping(pipeline)
    assert (ids, report.skipped, report.notes) == (["a", "text", "b"], {"_skipme": 1, "unknown role": 1}, {})


def test_rows_and_members_that_do_not_match(tmp_path):
    rows = [row("a", "gone.wav"), row("b", "x.wav"), row("c", "clips/y.flac")]
    pipeline = shard(tmp_path, rows, [("x.wav", 1), ("x.wav", 2), ("y.wav", 3), ("z.wav", 4)])
    with pytest.raises(ad.DataError, match=r"audio_0\.tar, .*line 1: its clip 'gone\.wav'"):
        list(pipeline)
    ids, report = skipping(pipeline)
    assert (ids, report.skipped) == (["c"], {"missing member": 1, "ambiguous member": 1})
    assert report.notes == {"member without a row": 1}


def test_a_tar_that_is_cut(tmp_path):
    pipeline = shard(tmp_path, [row("a", "x.wav"), row("b", "x.wav")], [("x.wav", 1), ("x.wav", 2)])
    (tar := tmp_path / "audio_0.tar").write_bytes(tar.read_bytes()[:7000])
    ids, report = skipping(pipeline)
    assert (ids, report.skipped.total()) == (["a"], 1)


def test_index_stores_the_durations(tmp_path, monkeypatch):
    build_indexes(pipeline := shards(tmp_path), Workers(2))
    monkeypatch.delattr("asrdata.stages.duration.open_recording")
    assert [each.duration for each in pipeline] == [0.125] * 12


@pytest.mark.parametrize("stages", [(), (ad.Shuffle(reach="corpus"),)])
def test_remote_tars(tmp_path, server, stages):
    shards(tmp_path)
    pipeline = ad.conversations(server.url + "/manifest_{0..2}.jsonl", server.url + "/audio_{0..2}.tar").then(*stages)
    keys = [each.id for each in pipeline]
    assert len(keys) == 12
    assert_heard(pipeline, *keys)


def in_pairs(name, folder):
    tarred = shards(folder)
    pipeline = tarred if name == "tarred" else ad.conversations(folder / "manifest_{0..2}.jsonl")
    return ad.Loader(pipeline.then(ad.Shuffle(), ad.BatchBySize(2)).options(window_rows=4))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["loose", "tarred"])
def test_a_stored_state_resumes(tmp_path, name):
    loader, stored = in_pairs(name, tmp_path), json.loads(STORED.read_text())[name]
    loader.load_state_dict(stored["state"])
    assert [" ".join(batch.ids) for batch in loader] == stored["next"]
