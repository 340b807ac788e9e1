import shutil

import lhotse.kaldi
import numpy as np
import pytest

import asrdata as ad
from tests.corpus import ids, noise, wav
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


def test_archives_are_refused(tmp_path):
    with pytest.raises(ad.ConfigError, match=r"feats\.scp are not supported"):
        ad.corpus(write(tmp_path, {"feats.scp": "a f.ark:9"}))
    with pytest.raises(ad.DataError, match="line 1: an ark offset is not supported"):
        list(ad.kaldi(write(tmp_path, {"wav.scp": "a data/wav.1.ark:17"})))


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
