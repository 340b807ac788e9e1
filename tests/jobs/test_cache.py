import itertools
import multiprocessing
import os
import signal
from unittest import mock

import h5py
import numpy as np
import pytest
import tables
import torch

import asrdata as ad
from tests.corpus import ids, wav
from tests.formats.test_deepspeech import write_csv

CLIPS = {f"{number}.wav": (0.1 + number / 100, "é a"[: number % 4]) for number in range(40)}
STAGES = ad.Decode(), ad.Mfcc(), ad.EncodeText()


@pytest.fixture
def source(tmp_path):
    return ad.deepspeech_csv(write_csv(tmp_path, CLIPS))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cache/train.h5"


def version(path):
    return path.stat().st_ino, path.stat().st_mtime_ns


@pytest.mark.parametrize("workers", [0, 2])
def test_it_gives_what_the_pipeline_gives_in_the_corpuss_order(source, path, workers):
    training = source.then(ad.Shuffle(), ad.BatchByDuration(2), *STAGES, ad.StackContext(2)).repeat()
    for got, expected in zip(ad.cached(training, path, num_workers=workers), source.then(*STAGES), strict=True):
        assert torch.equal(got.features, expected.features)
        assert torch.equal(got.labels, expected.labels)
        assert (got.id, got.text, got.duration, got.fields) == (
            expected.id,
            expected.text,
            expected.duration,
            expected.fields,
        )
    assert os.listdir(path.parent) == ["train.h5"]


def test_pytables_code_reads_it(source, path):
    ad.cached(source.then(*STAGES), path, num_workers=0)
    with tables.open_file(path) as file:
        columns = file.root.features[:], file.root.features_len[:], file.root.transcript[:], file.root.transcript_len[:]
    for flat, frames, labels, count, sample in zip(*columns, source.then(*STAGES, ad.PadContext(9)), strict=True):
        assert (flat.dtype, labels.dtype, frames.dtype) == (np.float32, np.int32, np.int64)
        assert np.array_equal(flat.reshape(frames + 18, 26), sample.features)
        assert (bytes(labels.tolist()).decode(), count) == (sample.text, len(sample.labels))


def test_reading_is_lazy_and_shuffles_buckets_and_resumes(source, path):
    stages = ad.Filter(lambda s: s.text), ad.Shuffle(), ad.BatchByDuration(1.5), ad.StackContext(9)
    pipeline = ad.cached(source.then(*STAGES), path, num_workers=0).then(*stages)
    with mock.patch("asrdata.storage.feature_file.FeatureFile.arrays", None):
        assert pipeline.num_samples() == 30
    first, second = ad.Loader(pipeline, 2, multiprocessing_context="spawn"), ad.Loader(pipeline, 3)
    batches = list(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    batches += second
    assert ids(batches) == ids(pipeline) != sorted(ids(batches))
    assert all(batch.features.shape[2] == 494 and batch.label_lengths.min() > 1 for batch in batches)


def test_a_plan_stage_may_look_at_the_arrays_or_replace_them(source, path):
    stages = (
        ad.Map(lambda s: s.replace(labels=torch.tensor([7]))),
        ad.Filter(lambda s: len(s.features) > 22),
        ad.BatchBySize(9),
    )
    (batch,) = ad.cached(source.then(*STAGES), path, num_workers=0).then(*stages)
    assert (batch.feature_lengths.tolist(), batch.labels.tolist()) == ([23, 23, 24, 24], [[7]] * 4)


def scaled(factor):
    return ad.Map(lambda s: s.replace(features=s.features * factor))


@pytest.mark.parametrize("change", ["audio", "text", "setting", "alphabet", "closure", "code", "cut", "junk"])
def test_a_stale_or_broken_cache_is_rebuilt_and_a_current_one_is_not(tmp_path, source, path, change):
    def build(mfcc=STAGES[1], last=None):
        stages = ad.Decode(), mfcc, ad.EncodeText(alphabet=tmp_path / "alphabet"), last or scaled(2)
        ad.cached(source.then(*stages), path, num_workers=0)
        return version(path)

    (tmp_path / "alphabet").write_text("é\n \na\n")
    first, arguments = build(), {}
    assert build() == first
    match change:
        case "audio":
            (tmp_path / "0.wav").write_bytes(wav(0.1, "other"))
        case "text":
            (tmp_path / "train.csv").write_text((tmp_path / "train.csv").read_text().replace("é a", "a é"))
        case "alphabet":
            (tmp_path / "alphabet").write_text("a\n \né\n")
        case "cut":
            os.truncate(path, path.stat().st_size // 2)
        case "junk":
            path.write_text("junk")
        case "setting":
            arguments = {"mfcc": ad.Mfcc(lifter=0)}
        case "closure":
            arguments = {"last": scaled(3)}
        case "code":
            arguments = {"last": scaled(2)}
            arguments["last"].fn.__code__ = (lambda factor: lambda s: s.replace(features=s.features / factor))(
                2
            ).__code__
    spoilt = version(path)
    assert build(**arguments) != spoilt
    assert len(list(ad.deepspeech_cache(path))) == 40


def die(sample):
    if sample.id == "35.wav":
        os.kill(os.getpid(), signal.SIGKILL)
    return sample


def test_a_killed_build_loses_no_earlier_cache_and_is_never_trusted(source, path):
    ad.cached(source.then(*STAGES), path, num_workers=0)
    earlier, fork = path.read_bytes(), multiprocessing.get_context("fork")
    build = fork.Process(target=ad.cached, args=(source.then(*STAGES, ad.Map(die)), path), kwargs={"num_workers": 0})
    build.start()
    build.join()
    assert (build.exitcode, path.read_bytes()) == (-signal.SIGKILL, earlier)
    with pytest.raises(ad.DataError):
        list(ad.deepspeech_cache(path.with_name(".train.h5.part")))
    assert next(iter(ad.cached(source.then(ad.Decode(), ad.Fbank()), path, num_workers=0))).labels is None
    assert os.listdir(path.parent) == ["train.h5"]


def test_bad_rows_stop_the_build_or_are_left_out_on_every_rank(tmp_path, source, path, caplog):
    (tmp_path / "3.wav").write_bytes(b"")
    with pytest.raises(ad.DataError, match=r"3\.wav"):
        ad.cached(source.then(*STAGES), path, num_workers=0)
    assert os.listdir(path.parent) == []
    pipeline = ad.cached(source.then(*STAGES).options(on_error="skip", rank=1, world_size=2), path, num_workers=0)
    assert (pipeline.num_samples(), pipeline.steps_per_epoch()) == (39, 20)
    ad.cached(source.then(*STAGES).options(on_error="skip"), path)
    assert "1 skipped: empty audio" in caplog.messages[-1]


def test_mistakes(tmp_path, source, path):
    with pytest.raises(ad.ConfigError, match="no features to cache"):
        ad.cached(source, path, num_workers=0)
    with pytest.raises(ad.ConfigError, match="is not a cache, so it is left alone"):
        ad.cached(source.then(*STAGES), tmp_path / "train.csv")
    with tables.open_file(tmp_path / "model.h5", "w") as file:
        file.create_array("/", "weights", [1])
    with pytest.raises(ad.ConfigError, match="other data than a cache"):
        ad.cached(source.then(*STAGES), tmp_path / "model.h5")
    with pytest.raises(ad.ConfigError, match="Map must come before"):
        ad.cached(source.then(*STAGES, ad.StackContext(2), scaled(2)), path)
    with pytest.raises(ad.ConfigError, match="endless"):
        ad.cached(ad.mix([source]).then(*STAGES), path)


def test_a_cache_of_version_1_keeps_opening(tmp_path):
    """Written here from the documented format, and not by the package."""
    with h5py.File(tmp_path / "v1.h5", "w") as file:
        file.create_dataset("features", (1,), h5py.vlen_dtype(np.float32))[0] = [0, 0, 1, 2, 3, 4, 0, 0]
        file.create_dataset("transcript", (1,), h5py.vlen_dtype(np.int32))[0] = [104, 105]
        metadata = (
            '{"text": "hi", "language": "en", "offset": null, "sample_rate": 8000, "fields": {}, "has_labels": true}'
        )
        file.update(features_len=[2], transcript_len=[2], ids=["a"], durations=[0.5], metadata=[metadata])
        file.attrs.update(asrdata_version=1, dim=2, context=1, fingerprint=np.bytes_("f"), settings=np.bytes_("{}"))
    (s,) = ad.deepspeech_cache(tmp_path / "v1.h5")
    assert (s.id, s.text, s.features.tolist(), s.labels.tolist()) == ("a", "hi", [[1, 2], [3, 4]], [104, 105])
