import io
import json
import tarfile

import numpy as np
import pytest
import soundfile
from torch.utils.data import DataLoader

import asrdata as ad
from tests.corpus import ids, noise, row, wav, write_manifest


def test_the_main_job_on_nemos_own_tars(data):
    folder = data / "nemo/tarred_an4"
    train = ad.nemo_tarred(folder / "tarred_audio_manifest.json", folder / "audio_{0..1}.tar").then(
        ad.Filter(lambda s: s.duration <= 30),
        ad.Shuffle(),
        ad.BatchByDuration(max_seconds=20),
        ad.Decode(sample_rate=16_000),
        ad.Mfcc(),
        ad.StackContext(9),
    )
    batches = list(DataLoader(train, batch_size=None, num_workers=3))
    rows = map(json.loads, (folder / "tarred_audio_manifest.json").read_text().splitlines())
    assert sorted(text for batch in batches for text in batch.texts) == sorted(row["text"] for row in rows)
    assert all(batch.features.shape == (len(batch), batch.feature_lengths.max(), 494) for batch in batches)
    assert train.report() == ad.Report(delivered=32)


def test_nemos_own_segments(data):
    folder = data / "nemo/tarred_an4"
    pipeline = ad.nemo_tarred(folder / "tarred_duplicate_audio_manifest.json", folder / "*.tar").then(ad.Decode())
    samples = list(pipeline)
    with tarfile.open(folder / "audio_0.tar") as tar:
        whole = soundfile.read(io.BytesIO(tar.extractfile(samples[1].origin.member).read()), dtype="float32")[0]
    assert len(set(ids(samples))) == 6
    assert np.array_equal(samples[1].audio, whole[6400:14400])
    assert pipeline.report().notes == {"member without a row": 27}


def test_nemos_own_plain_manifest_with_its_overlong_durations(data):
    pipeline = ad.nemo(data / "nemo/an4_val/an4_val.json")
    assert len(list(decoded := pipeline.then(ad.Decode()))) == 10
    assert decoded.report().notes == {"clamped segment": 10}
    for sample in pipeline.then(ad.Truncate(0.5, "end"), ad.Decode()):
        assert np.array_equal(sample.audio, soundfile.read(io.BytesIO(sample.source.read()))[0][-8000:])


def test_mixed_rates_name_the_fix(data):
    pipeline = ad.nemo(data / "speech/manifest.jsonl").then(ad.BatchBySize(73))
    with pytest.raises(ad.DataError, match=r"mixes sample rates.*Decode\(sample_rate="):
        list(pipeline.then(ad.Decode(), ad.Fbank()).options(on_error="skip"))
    (batch,) = pipeline.then(ad.Decode(16_000))
    assert batch.audio_lengths.sum() / 16_000 == pytest.approx(321, abs=1)


def test_relative_paths_start_at_each_rows_own_manifest(tmp_path, monkeypatch):
    for name in "x", "y", "cwd":
        write_manifest(tmp_path / name / "m.json", [row("a.wav")])
        (tmp_path / name / "a.wav").write_bytes(wav(0.1, name))
    monkeypatch.chdir(tmp_path / "cwd")
    x, y = ad.nemo(tmp_path / "{x,y}/m.json").then(ad.Decode())
    assert (x.id, y.id) == ("x/a.wav", "y/a.wav")
    assert np.array_equal(x.audio, noise(1600, "x"))
    assert np.array_equal(y.audio, noise(1600, "y"))


def test_other_places_where_nemo_looks(tmp_path, monkeypatch):
    (tmp_path / "a.wav").write_bytes(b"found")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    manifest = write_manifest(tmp_path / "lists/m.json", map(row, ["a.wav", "~/a.wav", str(tmp_path / "a.wav")]))
    assert [sample.source.read() for sample in ad.nemo(manifest)] == [b"found"] * 3


def test_sampling_rate_with_an_offset_loses_no_audio_or_channel(tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(32_000, channels=2), 16_000)
    manifest = write_manifest(tmp_path / "m.json", [row("a.wav", 1, offset=0.5, sampling_rate=16_000)])
    (sample,) = ad.nemo(manifest).then(ad.Decode(channel="all"))
    assert np.array_equal(sample.audio, noise(32_000, channels=2)[8000:24_000].T)


def test_without_decode_no_audio_is_opened(tmp_path):
    pipeline = ad.nemo(write_manifest(tmp_path / "m.json", [row("gone.wav", 9)]))
    pipeline = pipeline.then(ad.Truncate(5, "random"), ad.BatchByDuration(10))
    assert [(batch.durations, batch.audio) for batch in pipeline] == [([5], None)]
    with pytest.raises(ad.DataError, match=r"m\.json line 1: cannot read .*gone\.wav"):
        list(pipeline.then(ad.Decode()))


def test_a_missing_manifest(tmp_path):
    with pytest.raises(ad.DataError, match=r"no such manifest: .*m\.json"):
        list(ad.nemo(tmp_path / "m.json"))
