"""Rows with large nested fields take little memory while they wait, and nobody can tell."""

import copy
import dataclasses
import gc
import json
import pickle
import tracemalloc

import msgspec
import pytest

import asrdata as ad
from asrdata.model.compact import CompactSample, CompactValue, compact, held_text, with_compact_text, with_fields
from asrdata.model.sample import detached
from asrdata.stages.attach import Tag
from tests.corpus import one_shard, row, wav, write_manifest, write_tar
from tests.layouts import write_parquet

WORDS = [{"word": "hello", "start": n / 8, "end": n / 7} for n in range(60)]
FIELDS = {"before": 1, "words": WORDS, "small": [1], "after": "z"}
ROWS = 100
CLIP = wav(0.01)


def compacted():
    sample = compact(ad.Sample("a", fields=copy.deepcopy(FIELDS)))
    assert type(sample) is CompactSample
    return sample


def rows(**more):
    return [row(f"{n}.wav", words=WORDS, **more) for n in range(ROWS)]


def clips():
    return {f"{n}.wav": CLIP for n in range(ROWS)}


def cuts(**more):
    source = {"type": "file", "channels": [0], "source": "a.wav"}
    recording = {"id": "r", "sources": [source], "sampling_rate": 16_000, "duration": 1}
    return [{"id": str(n), "start": 0, "duration": 1, "channel": 0, "recording": recording} | more for n in range(ROWS)]


def aligned_cuts():
    return cuts(supervisions=[{"start": 0, "duration": 1, "text": "x", "alignment": {"word": WORDS}}])


def plain(folder, **more):
    return ad.nemo(write_manifest(folder / "m.json", rows(**more)))


def shar(folder, extra=False):
    write_manifest(folder / "cuts.000000.jsonl", cuts() if extra else aligned_cuts())
    write_tar(folder / "recording.000000.tar", clips())
    if extra:
        write_manifest(folder / "words.000000.jsonl", [{"cut_id": str(n), "words": WORDS} for n in range(ROWS)])
    return ad.lhotse_shar(folder)


def webdataset(folder):
    contents = {"wav": CLIP, "json": json.dumps({"text": "x", "words": WORDS}).encode()}
    return ad.webdataset(write_tar(folder / "a.tar", {f"{n}.{k}": v for n in range(ROWS) for k, v in contents.items()}))


def parquet(folder):
    rows = [{"audio": {"bytes": CLIP, "path": "a.wav"}, "text": "x", "words": WORDS}] * ROWS
    return ad.hf_parquet(write_parquet(folder / "a.parquet", rows, compression="none", use_dictionary=False))


def prompts(folder):
    return write_manifest(folder / "prompts.txt", ["say it"] * ROWS)


PIPELINES = {
    "plain": plain,
    "row by row": lambda folder: plain(folder, offset="0"),
    "tarred": lambda folder: one_shard(folder, clips(), rows()),
    "out of order": lambda folder: one_shard(folder, clips(), rows()[::-1]),
    "corpus shuffle": lambda folder: plain(folder).then(ad.Shuffle(reach="corpus")),
    "cuts": lambda folder: ad.lhotse_cuts(write_manifest(folder / "cuts.jsonl", aligned_cuts())),
    "shar": shar,
    "shar's extra fields": lambda folder: shar(folder, extra=True),
    "webdataset": webdataset,
    "parquet": parquet,
    "tags": lambda folder: plain(folder).then(Tag({"corpus": "a"})),
    "lines": lambda folder: plain(folder).then(ad.AttachLines("prompt", prompts(folder))),
    "random line": lambda folder: plain(folder).then(ad.AttachRandomLine("prompt", prompts(folder))),
    "filter": lambda folder: plain(folder).then(ad.Filter(lambda sample: sample.fields["words"])),
    "map": lambda folder: plain(folder).then(ad.Map(lambda s: s.replace(text=s.fields["words"][0]["word"]))),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_window_holds_less_than_twice_its_text(tmp_path, name):
    pipeline = PIPELINES[name](tmp_path).then(ad.BatchBySize(1))
    list(pipeline)
    tracemalloc.start()
    try:
        batch = next(batches := iter(pipeline))
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 2 * ROWS * len(json.dumps(WORDS))
    for (fields,) in [batch.fields, *(each.fields for each in batches)]:
        assert type(fields) is dict
        assert json.dumps(WORDS) in json.dumps(fields)


@pytest.mark.parametrize(
    "look",
    [
        repr,
        copy.copy,
        copy.deepcopy,
        detached,
        dataclasses.asdict,
        dataclasses.replace,
        msgspec.json.encode,
        msgspec.msgpack.encode,
        lambda sample: pickle.loads(pickle.dumps(sample)),
        lambda sample: sample,
        lambda sample: sample.replace(text="x"),
        lambda sample: sample.replace(fields={"a": 1}),
        lambda sample: dataclasses.replace(sample, fields={"a": 1}),
        lambda sample: (type(sample.fields), json.dumps(sample.fields)),
        lambda sample: ad.collate([sample]).fields,
    ],
)
def test_a_compact_sample_looks_like_any_other(look):
    expected = look(ad.Sample("a", fields=FIELDS))
    assert look(compacted()) == expected
    assert expected == look(compacted())
    assert look(with_long_text()) == look(ad.Sample("a", "long", fields=FIELDS))


def with_long_text():
    return with_compact_text(compacted(), CompactValue(lambda: "long"))


def test_a_compact_text_waits_until_it_is_read():
    sample = with_long_text()
    assert sample.fields == FIELDS
    for each in detached(sample), with_fields(sample, {"a": 1}), sample.replace(id="b"), sample:
        assert type(held_text(each)) is CompactValue
        assert each.text == "long"
    assert with_long_text().replace(text=None).text is None


def test_replace_shares_the_fields_and_detached_does_not():
    sample = compacted()
    own, shallow = detached(sample), sample.replace(text="x")
    assert (type(own), type(sample)) == (ad.Sample, CompactSample)
    shallow.fields["words"].clear()
    assert sample.fields is shallow.fields
    assert (sample.fields["words"], own.fields["words"]) == ([], WORDS)


@pytest.mark.parametrize("value", [(1, 2.0), float("inf"), 1 << 70, "\ud800", object(), lambda: None])
def test_a_change_inside_a_compact_value_is_kept(tmp_path, value):
    def change(sample):
        sample.fields["words"][3]["new"] = value
        return sample

    for stage in ad.Map(change), ad.Filter(change):
        assert next(iter(plain(tmp_path).then(stage))).fields["words"][3]["new"] == value


@pytest.mark.parametrize("tags", [{"new": [1]}, {"before": 2}, {"words": None}])
def test_tags_leave_the_original_as_it_was(tags):
    tagged = Tag(tags).apply(sample := compacted())
    assert list(tagged.fields.items()) == list((FIELDS | tags).items())
    assert type(sample) is CompactSample
    assert sample.fields == FIELDS


def test_a_mark_inside_a_compact_value_counts(tmp_path):
    marked = [row(f"{n}.wav", custom={"words": WORDS, "_skipme": n}) for n in range(2)]
    assert [sample.id for sample in ad.nemo(write_manifest(tmp_path / "m.json", marked))] == ["0.wav"]
