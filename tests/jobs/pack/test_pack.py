import gzip
import itertools
import json
import os
from zlib import crc32

import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import asrdata as ad
from asrdata.jobs.pack.dealing import _cut
from asrdata.stages.attach import Tag
from asrdata.storage.tar import index_tar
from tests.cli.test_cache import command
from tests.corpus import encode, noise, row, wav, write_manifest, write_tarred
from tests.jobs.pack.reading import contents, read_as_nemo


def pack(pipeline, out, shards, **options):
    report = ad.pack(pipeline, out, shards, **{"num_workers": 0} | options)
    written = read_as_nemo(out)
    assert report.delivered == sum(map(len, written))
    return written


def heard(pipeline):
    """All that a pack has to keep."""
    return sorted(
        json.dumps(
            [s.text, s.language, s.sample_rate, crc32(s.audio.numpy()), s.fields | {"shard_id": 0}], sort_keys=True
        )
        for s in pipeline.then(ad.Decode(channel="all"))
    )


def names(shards):
    return [row["audio_filepath"] for shard in shards for row, _ in shard]


def loose(folder, files, rows):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return ad.nemo(write_manifest(folder / "train.json", rows))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "packed/out"


def test_no_remainder_is_dropped_and_audio_is_copied(corpus, out):
    shards = pack(corpus.pipeline(), out, 7)
    assert sorted(map(len, shards)) == [6] * 4 + [7] * 3
    assert names(shards) == corpus.names
    assert [data for shard in shards for _, data in shard] == [s.source.read() for s in corpus.pipeline()]
    assert heard(ad.corpus(out)) == heard(ad.corpus(out / "tarred_audio_manifest.json")) == heard(corpus.pipeline())
    assert yaml.safe_load((out / "metadata.yaml").read_text())["num_samples_per_shard"] == 6
    assert os.listdir(out.parent) == ["out"]


def test_the_bytes_depend_on_the_seed_and_not_on_workers_or_places(tmp_path, corpus):
    copy = write_tarred(tmp_path / "elsewhere", [9, 1, 0, 17, 6, 12])
    first = pack(corpus.pipeline(), tmp_path / "a", 4, shuffle=True)
    pack(copy.pipeline(ad.Shuffle(), ad.BatchBySize(2), seed=5), tmp_path / "b", 4, shuffle=True, num_workers=3)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert names(first) != names(pack(corpus.pipeline(), tmp_path / "c", 4, shuffle=True, seed=1))
    assert sorted(names(first)) == sorted(corpus.names)
    assert all(len({name[:2] for name in names([shard])}) > 2 for shard in first)


def test_a_recording_is_stored_once_however_far_apart_its_rows_are(tmp_path, out):
    files = {f"talk{n}.wav": wav(1, n) for n in range(6)}
    spelt = ["talk{}.wav", "./talk{}.wav", f"{tmp_path}/talk{{}}.wav"]
    rows = [row(spelt[n // 6 % 3].format(n % 6), 0.01, offset=n / 2000, text=str(n)) for n in range(1200)]
    shards = pack(source := loose(tmp_path, files, rows), out, 3, shuffle=True)
    assert [(len(shard), len({data for _, data in shard})) for shard in shards] == [(400, 2)] * 3
    assert names(shards)[1:200] == [names(shards)[0].replace(".", f"-sub{n}.") for n in range(1, 200)]
    assert heard(ad.corpus(out)) == heard(source)


def test_names_never_collide(tmp_path, out):
    given = {
        "a/b.wav": "a_b.wav", "a_b.wav": "a_b~2.wav", "a.b.wav": "a_b~3.wav", "A_b.WAV": "A_b~4.wav",
        "a_b~2.wav": "a_b_2.wav", "x.wav": "x.wav", "x-sub1.wav": "x_sub1.wav", "x.flac": "x~2.flac",
        "v1.2/no extension": "v1_2_no_extension.wav", "y.mp3": "y.wav", "語/é.wav": "語_é.wav",
        f"{'語' * 80}/{'語' * 80}.wav": f"{'語' * 66}.wav", f"b/{'語' * 80}.wav": f"{'語' * 66}~2.wav",
    }  # fmt: skip
    files = {name: encode(noise(1600, name), "FLAC" if "flac" in name else "WAV") for name in given}
    shards = pack(source := loose(tmp_path, files, map(row, given)), out, 2)
    assert names(shards) == list(given.values())
    assert heard(ad.corpus(out)) == heard(source)


def test_one_name_in_several_tars(tmp_path, out):
    first, second = (write_tarred(tmp_path / name, [2], seconds=(n, n)) for name, n in (("a", 0.1), ("b", 0.2)))
    shards = pack(both := first.pipeline() + second.pipeline(), out, 1)
    assert names(shards) == ["s0_0.wav", "s0_1.wav", "s0_0~2.wav", "s0_1~2.wav"]
    assert heard(ad.corpus(out)) == heard(both)


def test_rows_keep_all_they_say(tmp_path, out):
    rows = [
        {"audio_filepath": "a.wav", "answer": "שלום \u2028\n", "text": "question", "lang": "he", "x": {"y": [None]}},
        {"audio_filepath": "a.wav", "answer": "", "offset": 0.25, "sampling_rate": 16_000, "_skipme": ""},
        {"audio_filepath": "gone.wav", "_skipme": "too noisy"},
    ]
    loose(tmp_path, {"a.wav": wav(1)}, rows)
    report = ad.pack(ad.nemo(tmp_path / "train.json", text_field="answer"), out, 1, num_workers=0)
    assert [row for row, _ in read_as_nemo(out)[0]] == [
        {"audio_filepath": "a.wav", "duration": 1, "text": "שלום \u2028\n", "lang": "he", "source_text": "question"}
        | {"x": {"y": [None]}, "shard_id": 0},
        {"audio_filepath": "a-sub1.wav", "duration": 0.75, "offset": 0.25, "text": "", "sampling_rate": 16_000}
        | {"_skipme": "", "shard_id": 0},
    ]
    assert (report.rows, report.skipped) == (3, {"_skipme": 1})
    assert report.notes["field 'text' stored as 'source_text'"] == 1


@pytest.mark.parametrize("kind", ["gzip", "pipe", "http", "cached", "ranges", "loose http"])
def test_streams_give_what_files_give(tmp_path, server, kind):
    corpus = write_tarred(tmp_path / "c", [3, 4])
    for manifest in corpus.manifests:
        rows = list(map(json.loads, manifest.read_text().splitlines()))
        write_manifest(manifest, [*rows, rows[0] | {"offset": 0.01, "duration": 0.01}])
    for tar in corpus.tars:
        tar.with_suffix(".tar.gz").write_bytes(gzip.compress(tar.read_bytes()))
    tars = {"gzip": f"{tmp_path}/c/audio_{{0..1}}.tar.gz", "pipe": f"pipe:cat {tmp_path}/c/audio_{{0..1}}.tar"}
    stream = ad.nemo_tarred(corpus.manifests, tars.get(kind, f"{server.url}/c/audio_{{0..1}}.tar"))
    local = corpus.pipeline()
    if kind == "cached":
        stream = stream.options(cache_dir=tmp_path / "cache")
    if kind == "ranges":
        assert all(index_tar(f"{server.url}/c/{tar.name}") for tar in corpus.tars)
    if kind == "loose http":
        local = loose(tmp_path, {f"{n}.wav": wav(0.1, n) for n in range(3)}, [row(f"{n}.wav", None) for n in range(3)])
        stream = ad.nemo(f"{server.url}/train.json")
    pack(local, tmp_path / "local", 3)
    pack(stream, tmp_path / "streamed", 3, num_workers=2)
    assert contents(tmp_path / "streamed") == contents(tmp_path / "local")


def test_load_stages_run_only_for_a_function_after_them(corpus, tmp_path):
    training = ad.Filter(lambda s: s.duration > 0.1), ad.Decode(8_000), ad.Fbank(), Tag({"task": "asr"})
    pack(corpus.pipeline(*training), tmp_path / "copied", 2)
    assert heard(ad.corpus(tmp_path / "copied")) == heard(corpus.pipeline(training[0], training[-1]))

    changed = corpus.pipeline(ad.Decode(), ad.Map(lambda s: s.replace(audio=-s.audio[:400])))
    shards = pack(changed.then(ad.Fbank(), ad.Filter(lambda s: len(s.features)), ad.EncodeText()), tmp_path / "new", 2)
    assert names(shards) == [name.replace(".wav", ".flac") for name in corpus.names]
    for got, expected in zip(ad.corpus(tmp_path / "new").then(ad.Decode()), changed, strict=True):
        assert (torch.equal(got.audio, expected.audio), got.duration) == (True, 0.025)


def test_augmentation_is_left_out_and_cuts_become_segments(tmp_path):
    source = loose(tmp_path, {"a.wav": wav(2)}, [row("a.wav", 2, text=None)])
    windows = source.then(ad.CutWindows(0.5))
    shards = pack(windows.then(ad.PadAudio(3), ad.Decode(), ad.Gain()), tmp_path / "windows", 1)
    assert (len(shards[0]), heard(ad.corpus(tmp_path / "windows"))) == (4, heard(windows))
    padded = source.then(lambda samples: ad.PadAudio(3)(samples))
    pack(padded, tmp_path / "padded", 1)
    assert heard(ad.corpus(tmp_path / "padded")) == heard(padded)


def test_samples_in_memory(out):
    stereo, talk = noise(800, channels=2).T, wav(1)
    samples = [
        ad.Sample("tensor", audio=torch.from_numpy(stereo), sample_rate=8_000, fields={"Offset": 3}),
        *(ad.Sample(f"part {n}", source=talk, offset=n / 2, duration=0.5) for n in range(2)),
    ]
    assert names(pack(ad.Pipeline(samples), out, 2)) == ["tensor.flac", "part_0.wav", "part_0-sub1.wav"]
    first = next(iter(ad.corpus(out).then(ad.Decode(channel="all"))))
    assert ((first.audio.numpy() == stereo).all(), first.offset, first.fields["source_Offset"]) == (True, None, 3)


def test_bad_rows_stop_it_or_are_counted(tmp_path, out):
    files = {"0.wav": wav(0.1), "1.wav": wav(0.1)[:-9], "2.wav": wav(0.1, 2), "4.wav": b""}
    source = loose(tmp_path, files, [row(f"{n}.wav") for n in range(5)])
    with pytest.raises(ad.DataError, match=r"3\.wav.*line 4"):
        pack(source, out, 2)
    with pytest.raises(ad.DataError, match=r"1\.wav.*line 2"):
        pack(source.then(ad.Filter(lambda s: s.id < "3")), out, 2, codec="flac", num_workers=2)
    assert not out.exists()
    report = ad.pack(source.options(on_error="skip"), out, 2, codec="flac", num_workers=0)
    assert (report.rows, report.skipped) == (5, {"missing file": 1, "empty audio": 1, "damaged audio": 1})
    assert names(read_as_nemo(out)) == ["0.flac", "2.flac"]


def test_errors_add_up_over_small_shards(tmp_path, out):
    source = write_tarred(tmp_path / "c", [2] * 4, bad={0, 2, 4, 6}).pipeline(on_error="skip", min_errors=4)
    with pytest.raises(ad.DataError, match="too many errors"):
        pack(source, out, 4, codec="flac")


def test_only_an_earlier_pack_is_replaced_and_only_when_told(corpus, tmp_path, out, monkeypatch):
    pack(corpus.pipeline(), out, 5)
    (tmp_path / "file").touch()
    with pytest.raises(ad.ConfigError, match="--overwrite"):
        pack(corpus.pipeline(), out, 2)
    for source, target in (ad.corpus(out), out), (ad.corpus(out), corpus.folder), (ad.corpus(out), tmp_path / "file"):
        with pytest.raises(ad.ConfigError, match="left alone"):
            pack(source, target, 2, overwrite=True)
    assert len(pack(corpus.pipeline(), out, 2, overwrite=True)) == 2
    monkeypatch.chdir(out)
    with pytest.raises(ad.ConfigError, match="working directory"):
        pack(corpus.pipeline(), ".", 2, overwrite=True)


def test_mistakes(corpus, out):
    source = corpus.pipeline()
    with pytest.raises(ad.DataError, match="nothing to pack"):
        pack(source.then(ad.Filter(lambda s: False)), out, 1)
    for message, pipeline, shards, options in [
        ("45 recording.* cannot fill 1,000,000,000 shards", source, 10**9, {}),
        ("shards must be at least 1", source, 0, {}),
        ("did you mean 'flac'", source, 1, {"codec": "flak"}),
        ("Opus has only", source, 1, {"codec": "opus", "sample_rate": 44_100}),
        ("endless", ad.mix([source]), 1, {}),
        ("not JSON", source.then(ad.Map(lambda s: s.replace(fields={"a": b""}))), 1, {}),
        ("takes a Pipeline", str(corpus.folder), 1, {}),
    ]:
        with pytest.raises(ad.ConfigError, match=message):
            pack(pipeline, out, shards, **options)


@settings(max_examples=200)
@given(st.lists(st.sampled_from([1, 1, 2, 7, 100]), min_size=1, max_size=40), st.integers(1, 40))
def test_shards_are_as_even_as_their_recordings_allow(sizes, shards):
    shards = min(shards, len(sizes))
    numbers = [number for number, _ in _cut([(size, 1, "") for size in sizes], sum(sizes), len(sizes), shards)]
    rows = [sum(itertools.compress(sizes, (each == number for each in numbers))) for number in range(shards)]
    assert (sum(rows), min(rows) > 0) == (sum(sizes), True)
    assert max(rows) - min(rows) <= 2 * max(sizes) - 1


def test_the_command_takes_a_recipe_or_a_corpus(corpus, tmp_path, out):
    recipe = tmp_path / "r.yaml"
    recipe.write_text(
        "variables: {root: .}\nsource: {corpus: '${root}'}\n"
        "stages: [filter_duration: {min_seconds: 0.1}, decode, fbank, cache: never.h5, shuffle]"
    )
    kept = sum(row["duration"] >= 0.1 for row in corpus.rows)
    assert f"45 rows: {kept} samples" in command("pack", recipe, out, f"root={corpus.folder}", "--shards", 3)
    command("pack", out, tmp_path / "again", "--shards", 1, "--codec", "FLAC", "--shuffle", "--workers", 0)
    assert heard(ad.corpus(tmp_path / "again")) == heard(ad.corpus(out))
    assert not (tmp_path / "never.h5").exists()


@pytest.mark.parametrize("manifest", ["tarred_audio_manifest.json", "tarred_duplicate_audio_manifest.json"])
def test_what_nemos_converter_wrote(data, out, manifest):
    folder = data / "nemo/tarred_an4"
    source = ad.nemo_tarred(folder / manifest, folder / "audio_{0..1}.tar")
    theirs = [json.loads(line) | {"shard_id": 0} for line in (folder / manifest).read_text().splitlines()]
    assert [row for row, _ in pack(source, out, 1)[0]] == theirs
    assert heard(ad.corpus(out)) == heard(source)


def test_commands_run_when_allowed_and_their_audio_is_named_by_id(tmp_path, out):
    (tmp_path / "take1").write_bytes(wav(1))
    (tmp_path / "wav.scp").write_text(f"utterance cat {tmp_path}/take1 |\n")
    command("pack", tmp_path, out, "--shards=1", "--workers=0", "--allow-pipes")
    assert [(row["audio_filepath"], data) for row, data in read_as_nemo(out)[0]] == [("utterance.wav", wav(1))]


def test_a_row_for_one_channel_stays_that_channel(tmp_path):
    stereo = encode(noise(3200).reshape(-1, 2))
    source = loose(tmp_path, {"a.wav": stereo}, [row("a.wav", 0.1, _channel=number) for number in (0, 1)])
    wanted = [sample.audio.tolist() for sample in source.then(ad.Decode())]
    for name, pipeline, noted in ("copied", source, 2), ("cut", source.then(ad.Decode(), ad.Map(lambda s: s)), 0):
        assert ad.pack(pipeline, tmp_path / name, 1, num_workers=0).notes.total() == noted
        assert [sample.audio.tolist() for sample in ad.corpus(tmp_path / name).then(ad.Decode())] == wanted


def test_loose_audio_in_an_earlier_pack_is_not_deleted(corpus, tmp_path, out):
    pack(corpus.pipeline(), out, 1)
    source = loose(tmp_path, {"packed/out/more/a.wav": wav(1)}, [row("packed/out/more/a.wav", 1)])
    with pytest.raises(ad.ConfigError, match=r"'a\.wav', so it is left alone"):
        pack(source, out, 1, overwrite=True)
    with pytest.raises(ad.ConfigError, match="not a folder that can be written to"):
        pack(source, out / "more/a.wav/out", 1)
    assert (out / "more/a.wav").read_bytes() == wav(1)


def test_a_url_does_not_become_a_local_folder(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ad.ConfigError, match="not to a URL"):
        pack(corpus.pipeline(), "s3://bucket/out", 1)
