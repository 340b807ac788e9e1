"""AttachAudio and AttachArray, from every kind of place."""

import io
import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soxr
import torch

import asrdata as ad
from asrdata.jobs.index import build_indexes
from asrdata.jobs.workers import Workers
from asrdata.storage import remote
from asrdata.storage.blob import FileBlob
from asrdata.storage.tasks import in_task
from tests.corpus import RATE, encode, noise, row, wav, write_manifest, write_tar
from tests.engine.simulate import run_rank

SECONDS = {"a": 0.5, "b": 0.3, "c": 0.4, "d": 0.2, "e": 0.6, "f": 0.1}
STAGES = ad.AttachAudio("clean", aligned=True), ad.AttachArray("units", frame_rate=50), ad.AttachArray("voice")


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def clean(name):
    return noise(round(SECONDS[name] * RATE), f"clean {name}")


def units(name):
    return np.arange(round(SECONDS[name] * 50)) + ord(name)


def voice(name):
    return np.full(4, ord(name) / 2, np.float32)


def files(name):
    audio = {"wav": wav(SECONDS[name], name), "clean.flac": encode(clean(name), "FLAC")}
    arrays = {"units.npy": npy(units(name)), "voice.npy": npy(voice(name))}
    return {f"{name}.{ending}": content for ending, content in (audio | arrays).items()}


def fields(name, folder=""):
    return {key: f"{folder}{name}.{key}.{'flac' if key == 'clean' else 'npy'}" for key in ("clean", "units", "voice")}


ALL = {file: content for name in SECONDS for file, content in files(name).items()}


def loose_files(folder):
    folder.mkdir(exist_ok=True)
    for name, content in ALL.items():
        (folder / name).write_bytes(content)


def manifest(folder, at=None):
    loose_files(folder / "audio")
    rows = [row(f"audio/{n}.wav", SECONDS[n], text=n, **fields(n, "audio/")) for n in SECONDS]
    write_manifest(folder / "m.json", rows)
    return ad.nemo(f"{at or folder}/m.json").then(*STAGES)


def table(folder, at=None):
    loose_files(folder / "elsewhere")
    lines = [f'{n}.wav,{n},{n}.clean.flac,{" ".join(map(str, units(n)))},"{voice(n).tolist()}"' for n in SECONDS]
    (folder / "t.csv").write_text("\n".join(["Noisy,Text,Clean,Units,Voice", *lines]))
    return ad.table(folder / "t.csv", audio="Noisy", root=folder / "elsewhere").then(*STAGES)


def webdataset(folder, at=None):
    members = [each for n in SECONDS for each in (*files(n).items(), (f"{n}.txt", n.encode()))]
    write_tar(folder / "0.tar", members)
    return ad.webdataset(f"{at or folder}/0.tar", audio_field="wav").then(
        ad.AttachAudio("clean", "clean.FLAC", aligned=True),
        ad.AttachArray("units", "units.npy", frame_rate=50),
        ad.AttachArray("voice", "voice.npy"),
    )


def nemo_tarred(folder, at=None):
    write_manifest(folder / "m_0.json", [row(f"{n}.wav", SECONDS[n], text=n, **fields(n)) for n in SECONDS])
    write_tar(folder / "a_0.tar", ALL)
    return ad.nemo_tarred(f"{at or folder}/m_0.json", f"{at or folder}/a_0.tar", strict=True).then(*STAGES)


def parquet(folder, at=None, compression="none"):
    rows = [
        {
            "audio": {"bytes": ALL[f"{n}.wav"], "path": f"{n}.wav"},
            "clean": {"bytes": ALL[f"{n}.clean.flac"], "path": None},
            "units": units(n).tolist(),
            "voice": ALL[f"{n}.voice.npy"],
            "text": n,
        }
        for n in SECONDS
    ]
    pq.write_table(pa.Table.from_pylist(rows), folder / "p.parquet", row_group_size=4, compression=compression)
    return ad.hf_parquet(f"{at or folder}/p.parquet", audio_column="audio").then(*STAGES)


def packed_parquet(folder, at=None):
    return parquet(folder, at, "zstd")


def assert_whole(pipeline):
    batches = list(pipeline.then(ad.BatchBySize(4), ad.Decode()))
    assert sorted(text for batch in batches for text in batch.texts) == list(SECONDS)
    for batch in batches:
        assert torch.equal(batch.extra_lengths["clean"], batch.audio_lengths)
        for number, name in enumerate(batch.texts):
            for key, expected in ("clean", clean(name)), ("units", units(name)), ("voice", voice(name)):
                padded, length = batch.extras[key][number].numpy(), batch.extra_lengths[key][number]
                np.testing.assert_array_equal(padded[:length], expected, strict=True)
                assert not padded[length:].any()


@pytest.mark.parametrize("corpus", [manifest, table, webdataset, nemo_tarred, parquet, packed_parquet])
def test_every_place(tmp_path, corpus):
    assert_whole(pipeline := corpus(tmp_path))
    result = ad.check(pipeline, min_chars_per_second=0, num_workers=0)
    assert not result.faults
    assert result.report.delivered == len(SECONDS)


@pytest.mark.parametrize("corpus", [manifest, table, webdataset, nemo_tarred, parquet])
def test_the_corpus_shuffle_carries_them(tmp_path, corpus):
    assert_whole(corpus(tmp_path).then(ad.Shuffle(reach="corpus")))


def test_a_second_audio_column_is_in_no_field_unless_it_is_attached(tmp_path):
    assert_whole(parquet(tmp_path).then(ad.Shuffle(reach="corpus")))
    plain = ad.hf_parquet(tmp_path / "p.parquet", audio_column="audio").then(ad.Shuffle(reach="corpus"))
    assert all("clean" not in sample.fields for sample in plain)


@pytest.mark.parametrize("cuts", [(), (ad.CutWindows(0.2, min_seconds=0, keep_text=True),)], ids=["whole", "windows"])
@pytest.mark.parametrize("corpus", [manifest, webdataset, nemo_tarred, packed_parquet])
def test_remote_ones_are_read_ahead(server, monkeypatch, corpus, cuts):
    pipeline, real, late = corpus(server.folder, server.url), remote._stored, []
    build_indexes(pipeline, Workers(0))
    assert_whole(pipeline)

    def stored(driver, *arguments):
        if loading and not in_task():
            late.append(driver.url)
        return real(driver, *arguments)

    def start(sample):
        loading.append(sample)
        return sample

    loading = []
    monkeypatch.setattr(remote, "_stored", stored)
    stages = *cuts, ad.BatchBySize(2), ad.Map(ad.needs_audio(start)), ad.Decode()
    assert sum(batch.extra_lengths["units"].sum() for batch in pipeline.then(*stages)) == 105
    assert late == []


def test_only_the_owner_of_a_batch_reads_them(tmp_path, monkeypatch):
    pipeline, real, read = manifest(tmp_path).then(ad.BatchBySize(1), ad.Decode()), FileBlob.read, Counter()

    def counted(self, *arguments):
        read[self.path.rpartition("/")[2]] += 1
        return real(self, *arguments)

    monkeypatch.setattr(FileBlob, "read", counted)
    run_rank(pipeline, 1, 3, 1)
    assert {name for name in read if name in ALL} == {*files("b"), *files("e")}


@pytest.mark.parametrize(
    ("file", "content", "reason", "cause"),
    [
        ("b.clean.flac", None, "missing file", "'clean': cannot read .*b.clean.flac"),
        ("b.clean.flac", b"no audio" * 9, "damaged audio", "'clean': "),
        ("b.clean.flac", wav(0.4), "extra of the wrong length", "'clean': it lasts 0.4 s, but the audio 0.3 s"),
        ("b.units.npy", npy(np.arange(11)), "extra of the wrong length", "'units': it lasts 0.22 s"),
        ("b.units.npy", npy(np.arange(0)), "extra of the wrong length", "'units': it has no frames"),
        ("b.units.npy", npy(np.arange(15))[:-8], "damaged array", "'units': the file is cut"),
        ("b.voice.npy", npy(np.array([{}])), "damaged array", "'voice': it holds object"),
        ("b.voice.npy", b"", "damaged array", "'voice': not a .npy file"),
    ],
)
def test_a_bad_one_is_a_bad_row_with_its_place(tmp_path, file, content, reason, cause):
    attached, path = manifest(tmp_path), tmp_path / "audio" / file
    path.unlink() if content is None else path.write_bytes(content)
    pipeline = attached.then(ad.BatchBySize(6), ad.Decode())
    with pytest.raises(ad.DataError, match=f"m.json line 2: its extra {cause}"):
        list(pipeline)
    skipping = pipeline.options(on_error="skip")
    assert [batch.texts for batch in skipping] == [list("acdef")]
    assert skipping.report().skipped == {reason: 1}
    for quick in True, False:
        assert ad.check(attached, quick=quick, min_chars_per_second=0, num_workers=0).report.skipped == {reason: 1}


def one(stage, *later, seconds=1.0, audio=None, offset=None, **own):
    source = encode(audio) if audio is not None else wav(seconds if offset is None else 4)
    sample = ad.Sample("x", offset=offset, duration=seconds, fields=own, source=source)
    (loaded,) = ad.Pipeline([sample]).then(stage, *later)
    return loaded


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ({"other": 1}, "the field 'x' is missing; it has 'other'"),
        ({"x": " "}, "the field 'x' is empty"),
        ({"x": [[1], [2, 3]]}, "all of one length"),
        ({"x": ["a"]}, "not a list of numbers"),
    ],
)
def test_a_field_that_holds_no_array(own, cause):
    with pytest.raises(ad.DataError, match=cause):
        one(ad.AttachArray("x"), ad.Decode(), **own)


def test_a_command_in_a_field_is_not_run(tmp_path):
    with pytest.raises(ad.ConfigError, match="allow_pipes"):
        one(ad.AttachAudio("x"), ad.Decode(), x=f"pipe:touch {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("covers", ["clip", "recording"])
def test_a_timed_one_covers_the_clip_or_its_recording(covers):
    other, frames = noise(4 * RATE, "other"), np.arange(400).reshape(200, 2)
    part = other[24_000:40_000], frames[75:125]
    given = part if covers == "clip" else (other, frames)
    stages = ad.AttachAudio("a", aligned=True), ad.AttachArray("f", frame_rate=50), ad.Decode()
    sample = one(*stages, offset=1.5, a=encode(given[0]), f=npy(np.asfortranarray(given[1])))
    np.testing.assert_array_equal(sample.extras["a"], part[0])
    np.testing.assert_array_equal(sample.extras["f"], part[1])


@pytest.mark.parametrize("count", [49, 50, 51])
def test_windows_fall_on_frames_and_add_up_to_the_array(count):
    sample = ad.Sample("x", fields={"f": list(range(count))}, source=wav(1))
    stages = ad.AttachArray("f", frame_rate=50), ad.CutWindows(0.31, min_seconds=0), ad.Decode()
    windows = list(ad.Pipeline([sample]).then(*stages))
    assert [len(each.audio) for each in windows] == [4800, 4800, 4800, 1600]
    assert torch.cat([each.extras["f"] for each in windows]).tolist() == list(range(count))


def test_cuts_suit_two_frame_rates():
    stages = ad.AttachArray("a", frame_rate=50), ad.AttachArray("b", frame_rate=75), ad.Truncate(0.51, "random")
    sample = one(*stages, ad.Decode(), a=list(range(50)), b=list(range(75)))
    assert sample.duration == 0.48
    assert sample.offset * 50 == pytest.approx(int(sample.extras["a"][0]))
    assert sample.offset * 75 == pytest.approx(int(sample.extras["b"][0]))


def test_a_change_of_speed_takes_the_nearest_frame():
    sample = one(ad.AttachArray("f", frame_rate=10), ad.SpeedPerturb([0.5]), ad.Decode(), f=list(range(10)))
    assert sample.extras["f"].tolist() == np.repeat(np.arange(10), 2).tolist()


def test_audio_gets_the_samples_rate_and_channel():
    stereo, mono, other = noise(RATE, channels=2), noise(48_000), noise(RATE, "other", channels=2)
    stages = ad.AttachAudio("mono", aligned=True), ad.AttachAudio("both", aligned=True), ad.AttachAudio("free", "mono")
    sample = one(*stages, ad.Decode(channel=1), audio=stereo, mono=encode(mono, rate=48_000), both=encode(other))
    np.testing.assert_array_equal(sample.extras["both"], other[:, 1])
    for name in "mono", "free":
        np.testing.assert_array_equal(sample.extras[name], soxr.resample(mono, 48_000, RATE))
    whole = one(*stages, ad.Decode(channel="all"), audio=stereo, mono=encode(mono, rate=48_000), both=encode(other))
    assert [tuple(each.shape) for each in ad.collate([whole]).extras.values()] == [(1, n, RATE) for n in (1, 2, 1)]


@pytest.mark.parametrize("missing", [-300, 300])
def test_aligned_audio_may_be_a_little_off_in_length(missing):
    other = noise(RATE + 300)
    stages = ad.AttachAudio("x", aligned=True), ad.Truncate(0.5, "end"), ad.Decode()
    extra = one(*stages, x=encode(other[: RATE - missing])).extras["x"]
    assert len(extra) == 8000
    np.testing.assert_array_equal(extra[:7700], other[8000:15_700])


def test_changes_of_sound_and_untimed_extras():
    stages = ad.AttachAudio("same", "x", aligned=True), ad.AttachAudio("free", "x"), ad.AttachArray("v")
    sample = one(*stages, ad.Truncate(0.5), ad.Decode(), ad.Gain(6), ad.Telephone(), x=wav(1, "x"), v=[0.5] * 99)
    np.testing.assert_array_equal(sample.extras["same"], noise(RATE, "x")[:8000])
    assert (len(sample.extras["free"]), len(sample.extras["v"])) == (RATE, 99)


def test_pad_value_fills_padding_and_batches():
    samples = [ad.Sample(f"{n}", fields={"f": [5] * n}, source=wav(n / 10)) for n in (1, 4)]
    stages = ad.AttachArray("f", frame_rate=10, pad_value=-1), ad.PadAudio(0.3, "left"), ad.BatchBySize(2), ad.Decode()
    pipeline = ad.Pipeline(samples).then(*stages)
    assert next(iter(pipeline)).extras["f"][0].tolist() == [-1, -1, 5, -1]
    assert next(iter(pipeline.options(pad_values={"f": 9}))).extras["f"][0].tolist() == [-1, -1, 5, 9]
    with pytest.raises(ad.ConfigError, match="unknown padded tensor 'g'"):
        list(pipeline.options(pad_values={"g": 9}))


def test_stored_codes_and_audio_in_memory_need_no_decode(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(50)[None])
    (tmp_path / "m.jsonl").write_text(json.dumps({"codes_filepath": "a.npy", "pitch": list(range(100))}))
    stages = ad.AttachArray("pitch", frame_rate=100), ad.Truncate(0.5, "end")
    (sample,) = ad.codec_files(tmp_path / "m.jsonl", frame_rate=50).then(*stages)
    assert (sample.codes[0].tolist(), sample.extras["pitch"].tolist()) == (list(range(25, 50)), list(range(50, 100)))
    held = ad.Sample("a", audio=torch.ones(RATE), sample_rate=RATE, fields={"pitch": np.arange(100, dtype=">u2")})
    assert next(iter(ad.Pipeline([held]).then(*stages))).extras["pitch"].tolist() == list(range(50, 100))


@pytest.mark.parametrize("earlier", [ad.Decode(), ad.JoinClips(1), ad.OverlapClips()])
def test_too_late_in_a_chain(earlier):
    with pytest.raises(ad.ConfigError, match=f"move .*before {earlier.label}"):
        ad.Pipeline([]).then(earlier, ad.AttachArray("x"))


def test_in_a_recipe_and_as_a_dataset(tmp_path):
    manifest(tmp_path)
    stages = (
        "[attach_audio: {name: clean, aligned: true}, attach_array: {name: units, frame_rate: 50}, attach_array: voice]"
    )
    (tmp_path / "r.yaml").write_text(f"source: {{nemo: m.json}}\nstages: {stages}")
    assert_whole(pipeline := ad.from_yaml(tmp_path / "r.yaml"))
    assert [each["extras"]["units"] for each in pipeline.to_huggingface()] == [units(n).tolist() for n in SECONDS]


def test_a_job_that_cannot_hold_them_says_so(tmp_path):
    pipeline = manifest(tmp_path)
    for job in (
        lambda: ad.pack(pipeline, tmp_path / "out", 1, num_workers=0),
        lambda: ad.cached(pipeline.then(ad.Decode(), ad.Fbank()), tmp_path / "c.h5", num_workers=0),
        lambda: ad.export(pipeline.then(ad.Decode(), ad.CodecEncode(lambda x: (x > 0).long())), tmp_path / "codes"),
    ):
        with pytest.raises(ad.ConfigError, match="cannot hold extras, such as 'clean', 'units', 'voice' of"):
            job()


@pytest.mark.parametrize("pad_value", [-100, 1024, 0.5])
def test_a_narrow_type_is_widened_for_its_padding(pad_value):
    stages = ad.AttachArray("f", frame_rate=2, pad_value=pad_value), ad.PadAudio(2), ad.Decode()
    assert one(*stages, f=npy(np.ones(2, np.uint8))).extras["f"].tolist() == [1, 1, pad_value, pad_value]


def test_after_a_cache_a_timed_one_must_be_as_long_as_the_clip(tmp_path):
    sample = ad.Sample("x", offset=1, duration=1, source=wav(4), fields={"f": list(range(40))})
    edited = ad.Pipeline([sample]).then(ad.SpeedPerturb([1.1]), ad.Decode(), ad.Fbank())
    with pytest.raises(ad.DataError, match="it lasts 4 s"):
        list(ad.cached(edited, tmp_path / "c.h5", num_workers=0).then(ad.AttachArray("f", frame_rate=10)))


def test_audio_in_memory_may_be_cut_before_the_array_comes():
    held = ad.Sample("a", audio=torch.ones(RATE), sample_rate=RATE, fields={"f": list(range(10))})
    (sample,) = ad.Pipeline([held]).then(ad.Truncate(0.5, "end"), ad.AttachArray("f", frame_rate=10))
    assert sample.extras["f"].tolist() == [5, 6, 7, 8, 9]


def with_numbers(folder, *values):
    """A corpus of clips of 2 s, each with a list of numbers."""
    folder.mkdir(exist_ok=True)
    for number in range(len(values)):
        (folder / f"{number}.wav").write_bytes(wav(2, f"{number}"))
    return ad.nemo(write_manifest(folder / "m.json", [row(f"{n}.wav", 2, x=each) for n, each in enumerate(values)]))


def test_a_join_of_whole_numbers_and_fractions_keeps_both(tmp_path):
    rows = with_numbers(tmp_path, [0, 0], [0.5, 0.75])
    (joined,) = rows.then(ad.AttachArray("x", frame_rate=1), ad.JoinClips(5), ad.Decode())
    assert joined.extras["x"].tolist() == [0, 0, 0.5, 0.75]


@pytest.mark.parametrize("order", [1, -1])
def test_a_join_of_clips_with_and_without_an_extra_is_bad(tmp_path, order):
    rows = with_numbers(tmp_path, [1, 2])
    clips = [*rows, *rows.then(ad.AttachArray("x", frame_rate=1))][::order]
    with pytest.raises(ad.DataError, match="whose extra 'x'"):
        list(ad.Pipeline(clips).then(ad.JoinClips(5), ad.Decode()))


@pytest.mark.parametrize("quick", [False, True])
def test_check_finds_an_array_of_another_width(tmp_path, quick):
    rows = with_numbers(tmp_path, [[1, 2, 3]], [[1, 2]], [[3, 4], [5, 6]]).then(ad.AttachArray("x"))
    result = ad.check(rows, quick=quick, num_workers=0, allow=["too little text"]).as_dict()
    assert [(each["kind"], each["listed"][0]["id"]) for each in result["faults"]] == [("extras differ", "0.wav")]
