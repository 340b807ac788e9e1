"""The benchmark's loaders do the same job. Nothing here is timed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
import torch

from benchmarks.corpus import build
from benchmarks.loaders import PEERS, extractors, with_asrdata
from tests.audio.encoders import speechlike
from tests.corpus import noise


def clips(batches):
    return sorted((row[:n] for padded, lengths in batches for row, n in zip(padded, lengths, strict=True)), key=len)


@pytest.mark.parametrize(
    ("codec", "rate", "per_recording", "output", "extractor"),
    [
        ("flac", 16_000, 1, "fbank", "torchaudio's filterbank"),
        ("wav", 16_000, 1, "mfcc", "python_speech_features"),
        ("flac", 16_000, 2, "waveform", ""),
        ("wav", 44_100, 1, "waveform", ""),
        ("mp3", 24_000, 1, "waveform", ""),
    ],
)
def test_peers_give_our_tensors(tmp_path, codec, rate, per_recording, output, extractor):
    speech = speechlike(25, 16_000)[:, 0] if codec == "mp3" else noise(400_000)
    corpus = build(tmp_path / "corpus", speech, codec, 4, per_shard=2, per_recording=per_recording, rate=rate)
    ours = clips(with_asrdata(corpus, output))
    assert len(ours) == 4
    for name, peer in PEERS.items():
        encoded_again = (codec, name) == ("mp3", "Lhotse Shar")
        theirs = clips(peer(corpus, extractors(corpus, output)[extractor]))
        torch.testing.assert_close(ours, theirs, atol=0.2 if encoded_again else 0.02, rtol=0)


def test_every_way_of_augmenting_gives_masked_filterbanks(tmp_path):
    corpus = build(tmp_path / "corpus", noise(400_000), "flac", 8)
    ways = [PEERS["WebDataset"](corpus, extract) for extract in extractors(corpus, "augmented").values()]
    for batches in with_asrdata(corpus, "augmented"), *ways:
        check_augmented(clips(batches), corpus)


def check_augmented(features, corpus):
    assert [clip.shape[1] for clip in features] == [80] * len(corpus.rows)
    assert sum(map(len, features)) == pytest.approx(100 * corpus.seconds, rel=0.12)
    assert all(clip.isfinite().all() for clip in features)
    assert any((clip == clip[0]).all(0).any() for clip in features), "no band is masked"
    assert any((clip == clip[:, :1]).all(1).any() for clip in features), "no stretch is masked"


@pytest.fixture
def dali():
    pytest.importorskip("nvidia.dali")
    from benchmarks.dali import Dali

    return Dali


@pytest.mark.parametrize(
    ("codec", "rate", "per_recording"),
    [("flac", 16_000, 1), ("flac", 16_000, 2), ("wav", 44_100, 1), ("opus", 16_000, 1)],
)
def test_dali_gives_our_waveforms_once_in_each_epoch(tmp_path, dali, codec, rate, per_recording):
    corpus = build(tmp_path / "corpus", speechlike(25, 16_000)[:, 0], codec, 6, 4, per_recording, rate)
    ours, loader = clips(with_asrdata(corpus, "waveform")), dali(corpus, "waveform", 4)
    tolerance = 1e-3 if rate == 16_000 else 0.2  # the resamplers differ at a clip's edges
    for _ in range(3):
        torch.testing.assert_close(clips(loader()), ours, atol=tolerance, rtol=0)


@pytest.mark.parametrize("output", ["fbank", "mfcc"])
def test_dali_gives_features_of_our_shape(tmp_path, dali, output):
    corpus = build(tmp_path / "corpus", noise(400_000), "wav", 4)
    for ours, theirs in zip(clips(with_asrdata(corpus, output)), clips(dali(corpus, output, 2)()), strict=True):
        assert ours.shape[1] == theirs.shape[1]
        assert abs(len(ours) - len(theirs)) <= 1


def test_dali_augments(tmp_path, dali):
    corpus = build(tmp_path / "corpus", noise(400_000), "flac", 8)
    check_augmented(clips(dali(corpus, "augmented", 4)()), corpus)


def test_a_run_without_dali_says_so_and_names_the_fastest_peer(tmp_path):
    """In a new process, as the benchmark sets the environment."""
    soundfile.write(tmp_path / "speech.wav", noise(500_000), 16_000)
    code = "import sys; sys.modules['nvidia.dali'] = None; from benchmarks.throughput import main; main()"
    options = "--only=44.1", "--clips=8", "--rounds=1", f"--plot={tmp_path / 'plot.png'}"
    command = [sys.executable, "-c", code, tmp_path, *options]
    versions, left_out, _, header, _, row = subprocess.check_output(
        command, text=True, cwd=Path(__file__).parents[1]
    ).splitlines()
    assert "webdataset 1." in versions
    assert left_out.startswith("DALI is left out")
    assert header.count("|") == row.count("|")
    assert row.split(" | ")[-2] in PEERS
    assert (tmp_path / "plot.png").exists()


@pytest.fixture
def windows(monkeypatch):
    """The benchmark sets variables, which other tests must not see."""
    monkeypatch.setattr(os, "environ", os.environ.copy())
    from benchmarks import windows

    return windows


@pytest.mark.parametrize("codec", ["flac", "wav"])
def test_every_loader_of_windows_gives_each_word_once_at_its_place_in_the_audio(tmp_path, windows, codec):
    originals = windows.write_recordings(tmp_path, noise(400_000), codec, 100)
    corpus = windows.build(tmp_path / "corpus", originals, 3)

    def sound(audio, start, end):
        """A few samples from the middle of a word. Its times are whole hundredths of a second."""
        middle = round((start + end) / 2 * 16_000)
        return tuple(audio[middle : middle + 8].tolist())

    expected = []
    for kind in 0, 1, 0:
        audio, _ = soundfile.read(originals[kind], dtype="float32")
        for sentence in windows.synthetic_sentences(100, kind):
            expected += [(text, sound(audio, start, start + seconds)) for text, start, seconds in sentence]
    assert len(expected) == corpus.words > 500
    for name, loader in windows.LOADERS.items():
        found, samples = [], 0
        for batch in loader(corpus):
            for audio, length, text, words in zip(*batch, strict=True):
                assert length <= 30 * 16_000
                assert text.split() == [word.text for word in words]
                found += [(word.text, sound(audio, word.start, word.end)) for word in words]
                samples += int(length)
        assert sorted(found) == sorted(expected), name
        assert samples / 16_000 == pytest.approx(corpus.seconds, rel=0.1)


def test_a_run_of_windows_fills_both_tables(tmp_path, windows, monkeypatch, capsys):
    soundfile.write(tmp_path / "speech.wav", noise(500_000), 16_000)
    monkeypatch.setattr(windows, "in_new_process", lambda function, *arguments: function(*arguments))
    windows.main([str(tmp_path), "--seconds=120", "--recordings=2", "--rounds=1", "--scale=3"])
    _, speeds, scale = (part.splitlines() for part in capsys.readouterr().out.split("\n\n"))
    assert [row.split(" | ")[1] for row in speeds[2:]] == [*windows.LOADERS] * 2
    assert [row.count(" MB") for row in scale[2:]] == [2, 2, 1]
    assert all(len({row.count("|") for row in table}) == 1 for table in (speeds, scale))
