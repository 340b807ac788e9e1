import pytest

import asrdata as ad
from tests.corpus import row, write_manifest
from tests.formats.conversations.rows import asking, audio, entry, said, written
from tests.formats.conversations.test_tarred import shards
from tests.layouts import write, write_parquet

HEARD = [("user", 0.25), ("assistant", "yes")]


@pytest.mark.parametrize("name", ["chat.jsonl", "."])
@pytest.mark.parametrize(
    "first",
    [
        asking(audio("a.wav")),
        asking("<audio>", audio="a.wav"),
        asking("<audio>", audios=["a.wav"], custom={"audio_filepath": "a.wav"}),
        {"sound": "a.wav", "ori_sound": "b.wav", "conversations": [entry("human", "<sound>"), entry("gpt", "yes")]},
    ],
)
def test_a_file_or_its_folder(tmp_path, first, name):
    written(tmp_path, first, first)
    assert list(map(said, ad.corpus(tmp_path / name))) == [HEARD] * 2


def test_text_alone(tmp_path):
    assert list(map(said, ad.corpus(written(tmp_path, {"text": "yes"})))) == [[("assistant", "yes")]]


def test_parquet(tmp_path):
    write_parquet(tmp_path / "data/train-0.parquet", [asking("x")])
    assert list(map(said, ad.corpus(tmp_path))) == [[("user", "x"), ("assistant", "yes")]]


def test_tars(tmp_path):
    shards(tmp_path)
    assert [each.duration for each in ad.corpus(tmp_path)] == [0.125] * 12
    assert [each.duration for each in ad.corpus(tmp_path / "manifest_1.jsonl")] == [0.125] * 4


def test_splits_are_not_joined(tmp_path):
    for name in "train.jsonl", "dev.jsonl":
        written(tmp_path, asking("x"), name=name)
    with pytest.raises(ad.ConfigError, match="several corpora"):
        ad.corpus(tmp_path)


@pytest.mark.parametrize("clip", [row("a.wav"), {"audio": "a.wav", "text": "a.wav"}])
def test_a_row_of_a_clip_keeps_its_reader(tmp_path, clip):
    (sample,) = ad.corpus(written(tmp_path, clip | asking("x")))
    assert (sample.text, sample.turns) == ("a.wav", ())


def test_a_corpus_beside_conversations_keeps_its_reader(tmp_path):
    written(tmp_path, asking("x"))
    write(tmp_path, {"list.csv": "file,text\na.wav,of the table\n"})
    assert [each.text for each in ad.corpus(tmp_path)] == ["of the table"]
    write_manifest(tmp_path / "manifest.json", [row("a.wav")])
    assert [each.text for each in ad.corpus(tmp_path)] == ["a.wav"]


def test_check(tmp_path):
    bad = asking(audio("c.wav")), {"conversations": [entry("human", "x")]}, {"conversations": [entry("robot", "x")]}
    result = ad.check(written(tmp_path, asking(audio("b.wav")), *bad, asking("x", _skipme=1)), num_workers=0)
    assert result.report.delivered == 1
    assert result.report.skipped == {"missing file": 1, "no assistant turn": 1, "unknown role": 1, "_skipme": 1}


def test_check_goes_on_past_a_missing_tar(tmp_path):
    pipeline = shards(tmp_path)
    (tmp_path / "audio_1.tar").unlink()
    report = ad.check(pipeline, num_workers=0, quick=True).report
    assert (report.delivered, report.skipped.total()) == (8, 4)
