import shutil

import lhotse.kaldi
import numpy as np
import pytest

import asrdata as ad
from tests.corpus import encode, ids, noise, wav
from tests.jobs.check.faulty import checked
from tests.layouts import decoded, skipping, write


def test_equals_lhotse(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"audio/my a.wav": wav(1, "a"), "audio/b.wav": wav(0.5, "b")}))
    files = {
        "wav.scp": "a audio/my a.wav\nb audio/b.wav\n",
        "segments": "a1 a 0.10003 0.3\na2 a 0.5 -1\nb1 b 0 0.5\n",
        "text": "a1 one  two\u3000\u3000three\na2\nb1 NA\n",
        "utt2spk": "a1 s\na2 s\nb1 t\n",
        "utt2lang": "a1 en\na2 en\nb1 de\n",
        "spk2gender": "s f\nt m\n",
    }
    folder = write(tmp_path / "data/train", files)
    recordings, supervisions, _ = lhotse.kaldi.load_kaldi_data_dir(folder, 16_000)
    for ours, theirs in zip(decoded(ad.kaldi(folder)), supervisions, strict=True):
        assert (ours.id, ours.text, ours.language) == (theirs.id, theirs.text, theirs.language)
        assert ours.fields == {name: getattr(theirs, name) for name in ("speaker", "gender", "recording_id")}
        expected = recordings[theirs.recording_id].load_audio(offset=theirs.start, duration=theirs.duration)
        assert np.array_equal(ours.audio, expected[0])
    monkeypatch.chdir("/")
    assert len(decoded(ad.kaldi(folder / "wav.scp"))) == 3  # from a folder above


@pytest.mark.skipif(not shutil.which("sox"), reason="its wav.scp runs sox")
def test_a_real_folder(data):
    pipeline = ad.corpus(data / "kaldi/mini_librispeech").options(allow_pipes=True)
    assert pipeline.num_samples() == 38
    first = next(iter(pipeline.then(ad.Decode())))
    assert (len(first.audio), first.fields["speaker"], first.text[:11]) == (174_160, "lbi-1272-135031", "BECAUSE YOU")


@pytest.mark.parametrize("durations", [{}, {"utt2dur": "a 0.1"}, {"reco2dur": "a 0.1"}])
def test_commands_run_only_when_allowed_and_needed(tmp_path, durations):
    write(tmp_path, {"a.wav": wav(0.1), "wav.scp": f"a touch {tmp_path}/ran; cat {tmp_path}/a.wav |\n"} | durations)
    with pytest.raises(ad.ConfigError, match=r"wav\.scp line 1.*allow_pipes"):
        list(ad.corpus(tmp_path).options(on_error="skip"))
    write(tmp_path, {"text": "a x"})
    allowed = ad.corpus(tmp_path).options(allow_pipes=True)
    assert [s.duration for s in allowed] == [0.1 if durations else None]
    assert not (tmp_path / "ran").exists()
    (batch,) = allowed.then(ad.BatchByDuration(1), ad.Decode())
    assert np.array_equal(batch.audio[0], noise(1600))


@pytest.mark.parametrize(
    ("name", "more", "message", "reason"),
    [
        ("text", "z words", r"text line 2: 'z' is not in segments", "text without audio"),
        ("segments", "z r 0 0.1", r"segments line 2: 'z' is not in text", "audio without text"),
        ("segments", "z gone 0 0.1", r"segments line 2: the recording 'gone'", "text without audio"),
        ("segments", "z r 0.1 0.1", "not after its start", "malformed row"),
        ("segments", "z r 0,1 1", "'0,1', not a number", "malformed row"),
        ("segments", "z r 0", "a start and an end", "malformed row"),
        ("segments", "z r 0 0.1 1", "channel column in segments is not supported", "unsupported row"),
        ("text", "a again", r"text line 2: 'a' is on an earlier line", "duplicate name"),
    ],
)
def test_faults(tmp_path, name, more, message, reason):
    files = {"r.wav": wav(0.2), "wav.scp": "r r.wav\nidle r.wav\n", "segments": "a r 0 0.1\n", "text": "a x\n"}
    pipeline = ad.kaldi(write(tmp_path, files | {name: files[name] + more}))
    with pytest.raises(ad.DataError, match=message):
        list(pipeline)
    delivered, report = skipping(pipeline)
    assert (delivered, report.skipped, report.notes) == (["a"], {reason: 1}, {"recording without a segment": 1})


def test_features_are_refused(tmp_path):
    with pytest.raises(ad.ConfigError, match=r"feats\.scp are not supported"):
        ad.corpus(write(tmp_path, {"feats.scp": "a f.ark:9"}))


def as_kaldiio_writes(file):
    width = -(-len(file).bit_length() // 8)
    return b"AUDIO" + bytes([width]) + len(file).to_bytes(width, "little") + file


def write_ark(folder, entries):
    """The script is in `data`, and its paths start at the folder above."""
    ark, script = b"", ""
    for key, entry in entries.items():
        ark += f"{key} ".encode()
        script += f"{key} dump/wav.ark:{len(ark)}\n"
        ark += entry
    return write(folder, {"dump/wav.ark": ark, "data/wav.scp": script}) / "data"


ENTRIES = {
    "a": wav(0.5, "a"),
    "b": as_kaldiio_writes(encode(noise(8000, "b"), "FLAC")),
    "c": as_kaldiio_writes(wav(0.5, "c")),
}


def test_arks_in_every_job(tmp_path):
    pipeline = ad.corpus(write(write_ark(tmp_path, ENTRIES), {"text": "a yes\nb yes\nc yes\n"}))
    assert [(s.duration, s.sample_rate) for s in pipeline] == [(0.5, 16_000)] * 3
    first = next(iter(pipeline))
    assert (first.origin.member, first.source.read()) == ("dump/wav.ark:2", ENTRIES["a"])
    ad.pack(pipeline, tmp_path / "packed", 1, num_workers=0)
    for each in pipeline, pipeline.then(ad.Shuffle(reach="corpus")), ad.corpus(tmp_path / "packed"):
        assert sorted(s.audio.tolist() for s in decoded(each)) == sorted(noise(8000, key).tolist() for key in ENTRIES)
    assert checked(pipeline, quick=True)["faults"] == checked(pipeline)["faults"] == []


def test_segments_of_arks(tmp_path):
    folder = write(write_ark(tmp_path, ENTRIES), {"segments": "1 a 0.1 0.2\n2 b 0.25 -1\n3 c 0 0.1\n4 c 0.6 -1\n"})
    pipeline = ad.kaldi(folder).then(ad.Decode()).options(on_error="skip")
    expected = noise(8000, "a")[1600:3200], noise(8000, "b")[4000:], noise(8000, "c")[:1600]
    assert [s.audio.tolist() for s in pipeline] == [each.tolist() for each in expected]
    assert pipeline.report().skipped == {"offset out of range": 1}


def test_an_ark_that_arrives_or_is_completed_later(tmp_path):
    folder, ark = write_ark(tmp_path, ENTRIES), tmp_path / "dump/wav.ark"
    whole = ark.read_bytes()
    ark.unlink()
    assert skipping(ad.kaldi(folder))[1].skipped == {"missing file": 3}
    ark.write_bytes(whole[:20_000])
    delivered, report = skipping(ad.kaldi(folder))
    assert (delivered, report.skipped) == (["a"], {"damaged audio": 2})
    ark.write_bytes(whole)
    assert ids(ad.kaldi(folder)) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (b"\0BFM \4", "a matrix or an array is not supported"),
        (encode(noise(800), "FLAC"), "FLAC with no length"),
        (wav(0.1)[1:], "no audio starts there"),
        (wav(0.1)[:-1], "the ark is cut"),
        (b"AUDIO", "the ark is cut"),
    ],
    ids=range(5),
)
def test_bad_entries(tmp_path, entry, message):
    with pytest.raises(ad.DataError, match=rf"wav\.scp line 1: 'dump/wav\.ark:2': .*{message}"):
        list(ad.kaldi(write_ark(tmp_path, {"a": entry})))


@pytest.mark.parametrize("entry", ["wav.ark:2[0:9]", "ark:wav.ark", "http://127.0.0.1:9/wav.ark:2"])
def test_other_kinds_of_entry_are_refused(tmp_path, entry):
    with pytest.raises(ad.DataError, match=r"line 1: .* is not supported"):
        list(ad.kaldi(write(tmp_path, {"wav.scp": f"a {entry}"})))


@pytest.mark.parametrize("space", ["\u00a0", "\u3000"])
def test_an_unusual_space_ends_an_id_unless_the_id_holds_it(tmp_path, space):
    files = {"wav.scp": "a x.wav\nb x.wav\nc x.wav\na_b x.wav\n", "text": "a_one  two_three\nb_\nc\na_b four\n"}
    files = {name: content.replace("_", space) for name, content in (files | {"utt2spk": "a_s"}).items()}
    samples = list(ad.corpus(write(tmp_path, files | {"x.wav": wav(0.1)})))
    assert [s.text for s in samples] == [f"one  two{space}three", "", "", "four"]
    assert (samples[0].fields, samples[3].id) == ({"speaker": "s"}, f"a{space}b")


def test_a_late_fault_is_raised_at_the_start(tmp_path):
    lines = "".join(f"u{n} a.wav\n" for n in range(2500))
    write(tmp_path, {"a.wav": wav(0.1), "wav.scp": lines, "text": lines + "late x"})
    with pytest.raises(ad.DataError, match="text line 2501"):
        next(iter(ad.kaldi(tmp_path).options(window_rows=1)))


def test_as_saved_on_windows_and_changed_later(tmp_path):
    write(tmp_path, {"a.wav": wav(0.1), "wav.scp": "\ufeffa\ta.wav \r\n\r\n", "text": "\ufeffa  old\r\n"})
    assert [(s.id, s.text, s.duration) for s in ad.kaldi(tmp_path)] == [("a", "old", 0.1)]
    write(tmp_path, {"text": "a newer", "utt2spk": "a s"})
    assert [(s.text, s.fields) for s in ad.kaldi(tmp_path)] == [("newer", {"speaker": "s"})]
    assert ids(ad.kaldi(write(tmp_path / "empty", {"wav.scp": ""}))) == []


def test_the_working_directory_does_not_lend_another_corpus_its_audio(tmp_path, monkeypatch):
    for name in "en", "de":
        write(tmp_path / name, {"wav/1.wav": wav(0.1, name), "data/train/wav.scp": "u ./wav/1.wav\n"})
    write(tmp_path, {"lists/wav.scp": "u wav/1.wav\n"})
    monkeypatch.chdir(tmp_path / "en")
    samples = ad.kaldi(["data/train", "../de/data/train", "../lists"])
    assert [s.source.read() for s in samples] == [wav(0.1, name) for name in ("en", "de", "en")]


def test_an_empty_file_of_segments_does_not_hide_the_recordings(tmp_path):
    with pytest.raises(ad.DataError, match="has no rows, but 1 x recording without a segment"):
        list(ad.kaldi(write(tmp_path, {"wav.scp": "a a.wav\n", "segments": ""})))
