import json
from dataclasses import dataclass

import pytest

import asrdata as ad
from tests.corpus import one_shard, row, wav, write_manifest, write_tar
from tests.layouts import write

WORDS = "what was said"


@dataclass(frozen=True)
class Own(ad.Source):
    path: str

    def shards(self):
        return [self.path]

    def read(self, shard):
        yield ad.Sample("a", fields={"said": WORDS}, source=self.path)


def own(folder):
    return ad.Pipeline(Own(str(folder / "a.wav")))


def plain(folder):
    return ad.nemo(write_manifest(folder / "m.json", [row("a.wav", text=None, said=WORDS)]))


def tarred(folder):
    return one_shard(folder, {"a.wav": wav(0.1)}, [{"audio_filepath": "a.wav", "said": WORDS}])


def webdataset(folder):
    members = {"a.wav": wav(0.1), "a.json": json.dumps({"said": WORDS}).encode()}
    return ad.webdataset(write_tar(folder / "a.tar", members))


def audiofolder(folder):
    write_manifest(folder / "metadata.jsonl", [{"file_name": "a.wav", "said": WORDS}])
    return ad.audiofolder(folder)


@pytest.mark.parametrize(
    ("read", "kind"),
    [
        (own, "row without text"),
        (plain, "row without 'text'"),
        (tarred, "row without 'text'"),
        (webdataset, "audio without text"),
        (audiofolder, "row without text"),
    ],
)
def test_every_source_tells_the_report_and_the_check(tmp_path, read, kind):
    write(tmp_path, {"a.wav": wav(0.1)})
    pipeline, expected = read(tmp_path), {kind: 1, "text may be in the field 'said'": 1}
    for each in pipeline, pipeline.then(ad.Shuffle(reach="corpus")):
        assert ([sample.text for sample in each], each.report().notes) == ([None], expected)
    notes = {each["kind"]: each for each in ad.check(pipeline, num_workers=0).as_dict()["notes"]}
    assert {name: each["count"] for name, each in notes.items()} == expected
    assert notes[kind]["listed"][0]["member"] in ("a", "a.wav")


def notes(folder, *rows):
    list(pipeline := ad.nemo(write_manifest(folder / "m.json", rows)))
    return pipeline.report().notes


@pytest.mark.parametrize(
    ("fields", "keys"),
    [
        ({"transcript": "yes", "reader": "Ann Lee", "speaker": "s1", "file": "my clip.wav"}, ["transcript", "reader"]),
        ({"custom": {"texts": [WORDS] * 200}, "pre_texts": ["", ""], "text_len": 3}, ["custom"]),
        ({"x": "今天天气", "utterance_id": "u1", "context": "c"}, ["x"]),
        ({"label": "dog", "gender": "f"}, []),
    ],
)
def test_the_fields_that_might_hold_it(tmp_path, fields, keys):
    found = notes(tmp_path, row("a", text=None, **fields))
    assert list(found) == ["row without 'text'", *(f"text may be in the field {key!r}" for key in keys)]


def test_an_empty_text_counts_only_where_no_row_has_one_and_a_marked_row_never(tmp_path):
    assert notes(tmp_path, row("a", text=""), row("b"), row("c", text=None, _skipme=1)) == {}
    assert notes(tmp_path, row("a", text=""), row("b", text=None)) == {"row without 'text'": 2}


def test_samples_in_memory_and_bare_members_need_no_text(tmp_path):
    members = ad.shards(write_tar(tmp_path / "a.tar", {"a.wav": wav(0.1)})).then(ad.OpenTar())
    for pipeline in ad.Pipeline([ad.Sample("a")]), members:
        assert (len(list(pipeline)), pipeline.report().notes) == (1, {})
