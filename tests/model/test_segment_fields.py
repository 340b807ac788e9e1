"""Rows of every layout that name a part of 3 s of audio, or tell where those 3 s were cut from."""

import json
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import asrdata as ad
from tests.corpus import encode, noise, one_shard, row, write_manifest, write_tar

AUDIO = noise(48_000)
PART = AUDIO[8000:24_000]


def webdataset(folder, fields):
    members = {"a.json": json.dumps(fields).encode(), "a.txt": b"x", "a.wav": encode(AUDIO)}
    return ad.webdataset(write_tar(folder / "a.tar", members))


def wenet_shards(folder, fields):
    webdataset(folder, fields)
    return ad.wenet(write_manifest(folder / "data.list", ["a.tar"]))


def parquet(folder, fields):
    rows = [{"audio": {"bytes": encode(AUDIO), "path": "a.wav"}, "text": "x"} | fields]
    pq.write_table(pa.Table.from_pylist(rows), folder / "a.parquet")
    return ad.hf_parquet(folder / "a.parquet")


def nemo(folder, fields):
    (folder / "a.wav").write_bytes(encode(AUDIO))
    return ad.nemo(write_manifest(folder / "m.json", [row("a.wav", None) | fields]))


def nemo_tarred(folder, fields):
    return one_shard(folder, {"a.wav": encode(AUDIO)}, [row("a.wav", None) | fields])


def wenet_raw(folder, fields):
    (folder / "a.wav").write_bytes(encode(AUDIO))
    return ad.wenet(write_manifest(folder / "data.list", [{"key": "a", "wav": "a.wav", "txt": "x"} | fields]))


MEASURED, LISTED = [webdataset, wenet_shards, parquet], [nemo, nemo_tarred, wenet_raw]
SELECTING = [
    {"start_time": 0.5, "end_time": 1.5},
    {"Begin Time": "0.5", "duration": 1},
    {"begin": 0.5, "end": 1.5},
    {"startMs": 500, "endMs": 1500},
    {"start_sample": 8000, "stop_sample": 24_000},
    {"start_ts": "00:00:00,500", "end_ts": "0:01.5"},
]


def audio_of(pipeline):
    (sample,) = pipeline.then(ad.Decode())
    return sample.audio


@pytest.mark.parametrize("read", MEASURED)
@pytest.mark.parametrize("fields", [*SELECTING, {"offset": 0.5, "duration": 1}, {"start": 0.5, "end": 1.5}])
def test_followed_where_the_length_is_known_in_planning(tmp_path, read, fields):
    (planned,) = pipeline = read(tmp_path, fields)
    assert (planned.offset, planned.duration) == (0.5, 1.0)
    assert fields.items() <= planned.fields.items()
    assert np.array_equal(audio_of(pipeline), PART)


def test_times_as_members_of_a_tar_and_as_durations_of_arrow(tmp_path):
    members = {"a.end": b"1.5\n", "a.start": b"0.5", "a.wav": encode(AUDIO)}
    assert np.array_equal(audio_of(ad.webdataset(write_tar(tmp_path / "a.tar", members))), PART)
    times = {"start": timedelta(seconds=0.5), "end": timedelta(seconds=1.5)}
    assert np.array_equal(audio_of(parquet(tmp_path, times)), PART)


@pytest.mark.parametrize("read", LISTED)
@pytest.mark.parametrize("fields", SELECTING)
def test_refused_in_a_manifest_that_has_its_own_keys(tmp_path, read, fields):
    pipeline = read(tmp_path, fields)
    with pytest.raises(ad.DataError, match=rf"line 1: {next(iter(fields))}=.*has no offset"):
        audio_of(pipeline)
    assert [each["kind"] for each in ad.check(pipeline, num_workers=0).as_dict()["faults"]] == ["unclear segment"]
    assert np.array_equal(audio_of(pipeline.then(ad.Map(lambda s: s.replace(offset=0.5, duration=1.0)))), PART)


@pytest.mark.parametrize(
    ("read", "fields"),
    [
        (nemo, {"offset": 0.5, "end": 1.5}),
        (nemo, {"offset": 0.5, "start_time": 300.5, "end_time": 301.5}),
        (nemo_tarred, {"offset": 0.5, "duration_ms": 1000}),
        (nemo, {"offset": 0.5, "duration": 1, "start_time": 1.0, "end_time": 2.5}),
        (wenet_raw, {"start": 0.5, "duration": 1}),
        (wenet_raw, {"start": 0.5, "end_time": 1.5}),
    ],
)
def test_a_layouts_own_offset_with_another_key_for_the_end(tmp_path, read, fields):
    assert np.array_equal(audio_of(read(tmp_path, fields)), PART)


@pytest.mark.parametrize("read", [webdataset, parquet, nemo])
@pytest.mark.parametrize(
    "fields",
    [
        {"begin_time": 300.0, "end_time": 303.0},
        {"begin_time": 300.0, "end_time": 302.0},
        {"begin_time": 0.5, "end_time": 3.5},
        {"start": 8000, "end": 56_000},
        {"start": 1000, "end": 4000},
        {"start_time": 300.0, "original_audio_offset": 1.0},
        {"start": -1, "end": None, "stop": True},
        {"start": 0, "end": 0},
        {"start": [0.5, 1.0], "end_time": "2020-01-01"},
    ],
)
def test_times_that_tell_where_a_clip_came_from(tmp_path, read, fields):
    (sample,) = read(tmp_path, fields).then(ad.Decode())
    assert (sample.offset, sample.fields.items() >= fields.items()) == (None, True)
    assert np.array_equal(sample.audio, AUDIO)


@pytest.mark.parametrize("read", [webdataset, parquet, nemo])
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"start": 8000, "end": 24_000}, "start=8000 and end=24000 may count samples"),
        ({"start": 500, "end": 1500}, "or milliseconds"),
        ({"start": 0.5}, "no end or duration"),
        ({"start": 2.5, "end": 3.6}, "fit neither"),
        ({"start": 4, "end": 4.5}, "fit neither"),
        ({"start": 1.5, "end": 0.5}, "fit neither"),
    ],
)
def test_times_that_are_open_to_doubt(tmp_path, read, fields, cause):
    pipeline = read(tmp_path, fields).then(ad.Decode())
    with pytest.raises(ad.DataError, match=rf"a\.wav.*{cause}"):
        list(pipeline)
    skipping = pipeline.options(on_error="skip")
    assert (list(skipping), skipping.report().skipped) == ([], {"unclear segment": 1})


def test_a_followed_segment_survives_packing(tmp_path):
    source = webdataset(tmp_path, {"start": 0.5, "end": 1.5})
    for name, pipeline in ("whole", source), ("cut", source.then(ad.Decode(), ad.Map(lambda sample: sample))):
        ad.pack(pipeline, tmp_path / name, 1, num_workers=0)
        assert np.array_equal(audio_of(ad.corpus(tmp_path / name)), PART)
