"""`to_huggingface`."""

import datasets
import numpy as np
import pyarrow.parquet
import pytest
import torch
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader

import asrdata as ad
from tests.corpus import RATE, noise, write_tarred

pytestmark = pytest.mark.xdist_group("trainers")


def ids(rows):
    return [row["id"] for row in rows]


@ad.needs_audio
def draw(samples):
    for sample in samples:
        yield sample.replace(fields={"drawn": int(ad.rng(sample).integers(2**30))})


@pytest.mark.parametrize(
    ("stages", "rate"), [((), None), ((ad.BatchBySize(4), ad.Decode(RATE)), RATE)], ids=["plain", "batched"]
)
def test_rows_are_as_load_dataset_gives_them(corpus, stages, rate):
    dataset = corpus.pipeline(*stages).to_huggingface()
    assert isinstance(dataset, datasets.IterableDataset)
    assert isinstance(dataset.features["audio"], datasets.Audio)
    assert dataset.features["audio"].sampling_rate == rate
    assert dataset.column_names == ["id", "text", "language", "duration", "audio", "fields"]
    for row, written in zip(dataset, corpus.rows, strict=True):
        assert (row["id"], row["text"], row["audio"]["sampling_rate"]) == (written["text"], written["text"], RATE)
        assert row["audio"]["array"].dtype == np.float32
        np.testing.assert_array_equal(row["audio"]["array"], noise(round(written["duration"] * RATE), row["id"]))


@pytest.mark.parametrize(("world_size", "workers"), [(1, 2), (2, 0), (3, 2), (4, 2)])
def test_once_however_datasets_deals_it(corpus, monkeypatch, world_size, workers):
    """Six shards go to three ranks by shard, and to four by row."""
    seen = []
    for rank in range(world_size):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(world_size))
        dataset = split_dataset_by_node(corpus.pipeline(ad.Shuffle()).to_huggingface(), rank, world_size)
        dataset.set_epoch(3)
        seen += ids(DataLoader(dataset, batch_size=None, num_workers=workers))
    assert sorted(seen) == sorted(corpus.names)


def test_a_shuffle_across_the_corpus_and_noise_from_another_pipeline(corpus):
    stages = ad.Shuffle(reach="corpus"), ad.Decode(RATE), ad.AddNoise(corpus.pipeline())
    rows = DataLoader(corpus.pipeline(*stages).to_huggingface(), batch_size=None, num_workers=2)
    assert sorted(ids(rows)) == sorted(corpus.names)


def test_spawned_workers(corpus):
    dataset = corpus.pipeline(ad.Filter(lambda sample: sample.id != "s0_0.wav")).to_huggingface()
    loader = DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    assert ids(loader) == corpus.names[1:]


def test_set_epoch_draws_the_order_and_the_augmentation_anew(corpus):
    dataset = corpus.pipeline(ad.Shuffle(), ad.Decode(), draw).to_huggingface()
    loader, passes = DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=True), []
    for epoch in 0, 1, 2, 1:
        dataset.set_epoch(epoch)
        passes.append({row["id"]: row["fields"]["drawn"] for row in loader})
    assert len({tuple(each) for each in passes}) == len({each["s0_0.wav"] for each in passes}) == 3
    assert passes[1] == passes[3] == {row["id"]: row["fields"]["drawn"] for row in dataset}


def test_the_usual_methods(corpus):
    dataset = corpus.pipeline().to_huggingface()
    mapped = dataset.map(lambda row: {"frames": len(row["audio"]["array"])}, remove_columns=["audio"])
    assert [row["frames"] for row in mapped] == [round(row["duration"] * RATE) for row in corpus.rows]
    assert sorted(shuffled := ids(dataset.shuffle(0, buffer_size=5))) == sorted(corpus.names) != shuffled
    kept = dataset.rename_column("text", "sentence").filter(lambda row: row["sentence"].startswith("s1"))
    assert [row["audio"]["sampling_rate"] for row in kept] == [RATE]
    assert isinstance(next(iter(dataset.with_format("torch")))["audio"]["array"], torch.Tensor)
    rows = iter(dataset)
    first = [next(rows) for _ in range(12)]
    (resumed := corpus.pipeline().to_huggingface()).load_state_dict(dataset.state_dict())
    assert ids(first) + ids(resumed) == corpus.names


def test_it_is_stored_as_an_ordinary_audio_column(corpus, tmp_path):
    corpus.pipeline().to_huggingface().to_parquet(tmp_path / "all.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "all.parquet")
    assert type(datasets.Features.from_arrow_schema(table.schema)["audio"]) is datasets.Audio
    decoded = next(iter(ad.Decode()([ad.Sample("a", source=table["audio"][0]["bytes"].as_py())])))
    np.testing.assert_array_equal(decoded.audio, noise(len(decoded.audio), corpus.names[0]))


def test_other_tensors_become_columns(corpus):
    pipeline = corpus.pipeline(ad.Decode(), ad.Fbank(), ad.EncodeText())
    row, sample = next(iter(pipeline.to_huggingface())), next(iter(pipeline))
    assert "audio" not in row
    np.testing.assert_array_equal(row["features"], sample.features)
    assert bytes(map(int, row["labels"])).decode() == sample.text


def test_whatever_is_not_loaded_is_decoded(corpus):
    whole = sum(round(row["duration"] * RATE) for row in corpus.rows)
    for pipeline, samples in [
        (corpus.pipeline(ad.JoinClips(2)), whole),
        (corpus.pipeline(ad.EncodeText()), whole),
        (corpus.pipeline(ad.Decode(), ad.Gain()) + corpus.pipeline(), 2 * whole),
    ]:
        assert sum(len(row["audio"]["array"]) for row in pipeline.to_huggingface()) == samples


def test_fields_come_as_json_has_them():
    fields = {"score": 0.12345678901234567, "raw": b"\xff", "vector": torch.ones(2), "speaker": {"name": "Zoë"}}
    (row,) = ad.Pipeline([ad.Sample("a", fields=fields)]).to_huggingface()
    assert row["fields"] == fields | {"raw": "/w==", "vector": [1, 1]}


def test_audio_without_a_rate_is_refused():
    with pytest.raises(ad.DataError, match=r"'a'.*sample_rate"):
        list(ad.Pipeline([ad.Sample("a", audio=torch.ones(3))]).to_huggingface())


def test_bad_rows_are_skipped_or_raised(tmp_path):
    corpus = write_tarred(tmp_path, [3, 3], bad=[4])
    assert len(ids(corpus.pipeline(on_error="skip").to_huggingface())) == 5
    with pytest.raises(ad.DataError, match=r"s1_1\.wav"):
        list(corpus.pipeline().to_huggingface())


def test_endless_pipelines_are_refused(corpus):
    for endless in corpus.pipeline().repeat(), ad.mix([corpus.pipeline(), corpus.pipeline()], [1, 1]):
        with pytest.raises(ad.ConfigError, match="to_huggingface"):
            endless.to_huggingface()
