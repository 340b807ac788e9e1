"""`export(format="manifest")`, and reading it back."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest
import soundfile

import asrdata as ad
from asrdata.jobs.export.formats import Manifest
from asrdata.model.timed import own_segments
from tests.cli.test_cache import command
from tests.corpus import RATE, encode, noise, one_shard, row, wav, write_manifest, write_tar, write_tarred
from tests.layouts import LAYOUTS, cut, decoded, put, write, written


def exported(pipeline, out, **options):
    ad.export(pipeline, out, format="manifest", **options)
    return ad.corpus(out)


def rows_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


def content(pipeline):
    return [
        (s.id, s.text, s.language, s.duration, s.fields, own_segments(s), s.audio.tolist()) for s in decoded(pipeline)
    ]


def odd(sample):
    return int(sample.id.removesuffix(".wav")[-1]) % 2


def small_tar(path, key="", mode="w"):
    return write_tar(path, {f"{n}.wav": wav(0.1, f"{key}{n}") for n in range(4)}, mode)


def small_corpus(folder, tar):
    return ad.nemo_tarred(write_manifest(folder / "manifest_0.json", [row(f"{n}.wav") for n in range(4)]), tar)


@pytest.mark.parametrize("layout", [each for each in LAYOUTS if each != "compressed parquet"])
def test_every_layout_reads_back(layout, tmp_path):
    recipe = write(written(layout, tmp_path / "in"), {"r.yaml": f"source: {{{LAYOUTS[layout][1]}}}"}) / "r.yaml"
    pool = ad.from_yaml(recipe).subset(0.6 / 3600)
    back = exported(pool, tmp_path / "out.jsonl")
    assert content(back) == content(pool)
    assert 5 < back.num_samples() < 13


def test_loose_files_give_nemos_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(put(tmp_path, {"in/a.wav": 1.0}))
    pool = ad.nemo(write_manifest("in/m.json", [row("a.wav", 1.0, lang="de", speaker=7)]))
    back = exported(pool := pool.then(ad.CutWindows(0.5, keep_text=True)), out := tmp_path / "out/m.jsonl")
    assert (last := rows_of(out)[1]) == {
        "audio_filepath": str(tmp_path / "in/a.wav"), "duration": 0.5, "offset": 0.5, "text": "a.wav", "lang": "de",
        "speaker": 7, "_asrdata": {"version": 1, "id": "a.wav@1"},
    }  # fmt: skip
    assert soundfile.info(last["audio_filepath"]).duration == 1
    assert content(back) == content(pool)


def test_segments_channels_and_fields_with_nemos_names(tmp_path):
    write(tmp_path, {"a.wav": encode(noise(RATE, channels=2))})
    fields = {"_channel": 1, "duration": "long", "Offset": 3, "normalized_text": "b", "text": "c" * 2000}
    segments = [ad.Segment(0.1, 0.3, "one", "x"), ad.Segment(0.4, 0.9, "two", "y")]
    pool = ad.Pipeline([ad.Sample("a", duration=1.0, fields=fields, segments=segments, source=tmp_path / "a.wav")])
    assert content(exported(pool, tmp_path / "whole.jsonl")) == content(pool)
    assert content(exported(parts := pool.then(ad.SplitSegments()), tmp_path / "parts.jsonl")) == content(parts)


def test_entries_of_an_ark(tmp_path):
    first, second = wav(0.1, "a"), wav(0.2, "b")
    scp = f"a wav.ark:2\nb wav.ark:{len(first) + 4}\n"
    pool = ad.kaldi(
        write(tmp_path / "in", {"wav.ark": b"a " + first + b"b " + second, "wav.scp": scp, "text": "a x\nb y"})
    )
    assert content(exported(pool, tmp_path / "out.jsonl")) == content(pool)


def test_a_selection_from_tars_can_be_checked_shuffled_and_packed(tmp_path):
    pool = write_tarred(tmp_path / "in", [6, 0, 8], seconds=(0.5, 0.7)).pipeline(ad.Filter(odd))
    back = exported(pool, tmp_path / "in/odd.jsonl", num_workers=2)  # beside the tars, whose manifest it is not
    expected = content(pool)
    assert content(back) == expected
    assert sorted(content(back.then(ad.Shuffle(reach="corpus")))) == sorted(expected)
    assert content(exported(back, tmp_path / "again.jsonl")) == expected
    assert [(s.origin.shard, s.origin.member) for s in back] == [(s.origin.shard, s.origin.member) for s in pool]
    assert back.report() == ad.Report(delivered=7)
    checked = ad.check(back, num_workers=0).as_dict()
    assert (checked["rows"]["sound"], checked["faults"], checked["notes"]) == (7, [], [])
    ad.pack(back, tmp_path / "packed", 1, num_workers=0)
    assert [each[-1] for each in content(ad.corpus(tmp_path / "packed"))] == [each[-1] for each in expected]


@pytest.mark.parametrize("options", [{}, {"buffer_bytes": 0}, {"cache_dir": "cache"}])
def test_compressed_tars(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pool = small_corpus(tmp_path, small_tar("audio_0.tar.gz", mode="w:gz")).then(ad.Filter(odd)).options(**options)
    back, expected = exported(pool, tmp_path / "out/m.jsonl").options(**options), content(pool)
    assert content(back) == content(exported(back, tmp_path / "out/again.jsonl")) == expected
    assert pickle.loads(pickle.dumps(next(iter(back)))).source.read() == wav(0.1, "1")
    small_tar("audio_0.tar.gz", "other", mode="w:gz")
    with pytest.raises(ad.DataError, match=r"audio_0\.tar\.gz has been replaced"):
        content(back.options(on_error="skip"))


def test_a_remote_tar_is_read_once_and_then_by_ranges(tmp_path, server, monkeypatch):
    tar = small_tar(tmp_path / "audio_0.tar")
    pool = small_corpus(tmp_path, f"{server.url}/audio_0.tar")
    back = exported(pool.then(ad.Filter(odd)), out := tmp_path / "out/m.jsonl")
    assert server.tar_bytes() < tar.stat().st_size + 100
    exported(pool.then(ad.Decode(), ad.Filter(odd)), heard := tmp_path / "out/heard.jsonl")
    assert [each["_asrdata"] for each in rows_of(heard)] == [each["_asrdata"] for each in rows_of(out)]
    monkeypatch.setenv("ASRDATA_CACHE_DIR", str(tmp_path / "another node"))
    server.sent.clear()
    expected = content(small_corpus(tmp_path, tar).then(ad.Filter(odd)))
    assert content(back) == expected
    assert server.tar_bytes() < tar.stat().st_size * 0.6
    assert content(back.options(cache_dir=tmp_path / "cache")) == expected
    small_tar(tar, "other")
    with pytest.raises(ad.DataError, match="has been replaced"):
        content(back)


@pytest.mark.parametrize("stages", [[], [ad.Shuffle(reach="corpus")]])
def test_a_copied_tar_is_read_and_a_replaced_one_is_not(stages, tmp_path):
    tar = small_tar(tmp_path / "audio_0.tar")
    back = exported(small_corpus(tmp_path, tar), tmp_path / "out/m.jsonl").then(*stages).options(on_error="skip")
    expected = content(back)
    os.replace(shutil.copy(tar, tmp_path / "copy"), tar)
    assert content(back) == expected
    before = tar.stat()
    os.utime(small_tar(tar, "other"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert tar.stat().st_size == before.st_size
    with pytest.raises(ad.DataError, match=r"line 1: .*audio_0\.tar has been replaced .* export again"):
        content(back)
    assert ad.check(back, num_workers=0).report.skipped == {"changed file": 4}


def test_a_command_runs_only_if_allowed(tmp_path):
    tar, ran = small_tar(tmp_path / "audio_0.tar"), tmp_path / "ran"
    put(tmp_path, {"a.wav": 0.1, "kaldi/wav.scp": f"a touch {ran}; cat {tmp_path}/a.wav |\n", "kaldi/text": "a x\n"})
    piped = small_corpus(tmp_path, f"pipe:touch {ran}; cat {tar}")
    for pool in piped, ad.kaldi(tmp_path / "kaldi").options(allow_pipes=True):
        back = exported(pool, tmp_path / "out/m.jsonl", overwrite=True)
        ran.unlink()
        for reading in back, back.then(ad.Shuffle(reach="corpus")):
            with pytest.raises(ad.ConfigError, match="allow_pipes"):
                content(reading)
        assert not ran.exists()
        assert content(back.options(allow_pipes=True)) == content(pool)


def test_only_the_stages_that_decide_on_rows_run(tmp_path, caplog):
    pool = one_shard(tmp_path, {"0.wav": b"not audio", "1.wav": wav(0.1)}, [row("0.wav"), row("1.wav")])
    training = pool.then(ad.SpeedPerturb([2]), ad.Shuffle(), ad.BatchBySize(2), ad.Decode(), ad.Fbank())
    assert [s.duration for s in exported(training, tmp_path / "out/all.jsonl")] == [0.1, 0.1]
    assert "left out: Decode, Fbank, SpeedPerturb" in caplog.text
    loud = pool.then(ad.Decode(8000), ad.Filter(lambda s: s.audio.max() > 0), ad.Map(lambda s: s.replace(text="x")))
    (sample,) = exported(loud.options(on_error="skip"), tmp_path / "out/loud.jsonl")
    assert (sample.id, sample.text, sample.sample_rate) == ("1.wav", "x", RATE)


def _halved(sample):
    sample.audio /= 2
    return sample


def _resampled(folder):
    one = cut("a", 0.1, "x", "a.wav")
    one["recording"]["transforms"] = [{"name": "Speed", "kwargs": {"factor": 1.1}}]
    return ad.lhotse_cuts(write_manifest(put(folder, {"a.wav": 0.11}) / "cuts.jsonl", [one]))


def _after(*stages):
    return lambda folder: write_tarred(folder, [2]).pipeline(*stages)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda folder: ad.corpus(written("compressed parquet", folder)), "Parquet.*Use pack"),
        (_resampled, "changed in speed. Use pack"),
        (_after(ad.Decode(), ad.Map(_halved)), r"Map\(_halved\) has changed it. Use pack"),
        (_after(ad.Map(lambda s: s.replace(source=wav(0.1)))), "in memory. Use pack"),
        (_after(ad.Map(lambda s: s.replace(audio=np.zeros(9), sample_rate=RATE))), "in memory. Use pack"),
        (_after(ad.Map(lambda s: s.replace(fields={"a": {1}}))), "'s0_0.wav' cannot be exported.*Take that field out"),
        (_after(ad.AttachReference("prompt", same="shard_id")), "cannot hold extras"),
    ],
)
def test_what_a_row_cannot_describe_is_refused(make, message, tmp_path):
    with pytest.raises(ad.ConfigError, match=message):
        exported(make(tmp_path / "in").options(on_error="skip"), tmp_path / "out.jsonl")
    assert not (tmp_path / "out.jsonl").exists()


@pytest.mark.parametrize(
    ("pointer", "message"),
    [({"version": 2}, "upgrade asrdata"), ("a", "not as an export"), ({"version": 1, "id": "a", "size": -1}, "size")],
)
def test_a_wrong_pointer_is_a_bad_row(pointer, message, tmp_path):
    pool = ad.nemo(write_manifest(tmp_path / "m.json", [row("a.wav", _asrdata=pointer), row("b.wav")]))
    with pytest.raises(ad.DataError, match=f"line 1: .*{message}"):
        list(pool)
    assert [sample.id for sample in pool.options(on_error="skip")] == ["b.wav"]


@pytest.mark.parametrize("moves", [False, True])
def test_an_export_goes_on_unless_the_corpus_has_moved(moves, tmp_path, monkeypatch):
    written, write_rows, folder = [], Manifest.write, write_tarred(tmp_path / "in", [2, 2, 2]).folder

    def failing_once(self, records, folder, name):
        written.append(int(name))
        if written == [0, 1]:
            raise KeyboardInterrupt
        write_rows(self, records, folder, name)

    monkeypatch.setattr(Manifest, "write", failing_once)
    with pytest.raises(KeyboardInterrupt):
        exported(ad.corpus(folder), out := tmp_path / "out.jsonl")
    assert not out.exists()
    pool = ad.corpus(folder.rename(tmp_path / "moved") if moves else folder)
    assert content(exported(pool, out)) == content(pool)
    assert written[2:] == ([0, 1, 2] if moves else [1, 2])


def test_the_command_takes_a_corpus_or_a_recipe(tmp_path):
    corpus = write_tarred(tmp_path / "in", [5, 5])
    assert "10 samples delivered" in command("export", corpus.folder, tmp_path / "all.jsonl", "--format", "manifest")
    write(tmp_path, {"r.yaml": "source: {corpus: all.jsonl}\nstages: [subset: {hours: 0.0002}]"})
    command("export", tmp_path / "r.yaml", tmp_path / "some.jsonl", "--format", "manifest")
    assert content(ad.corpus(tmp_path / "some.jsonl")) == content(corpus.pipeline().subset(0.0002))
