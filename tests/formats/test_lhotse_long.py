"""Long cuts wait in the index, and not in memory."""

import json

import asrdata as ad
from tests.corpus import write_manifest
from tests.layouts import cut, skipping
from tests.memory import peak_to_first

WORDS = [f"word-{number:01000}" for number in range(40)]


def long_cut(name):
    parts = [
        {
            "start": first,
            "duration": 10,
            "text": " ".join(WORDS[first : first + 10]),
            "alignment": {"word": [[WORDS[number], number, 0.5] for number in range(first, first + 10)]},
        }
        for first in range(0, len(WORDS), 10)
    ]
    return cut(name, len(WORDS), "", "a.wav") | {"supervisions": parts, "custom": {"list": WORDS, "last": 1}}


def corpus(folder, count):
    return ad.lhotse_cuts(write_manifest(folder / f"cuts{count}.jsonl", [long_cut(str(n)) for n in range(count)]))


def test_a_long_row_comes_back_whole(tmp_path):
    for pipeline in corpus(tmp_path, 2), corpus(tmp_path, 2).then(ad.Shuffle(reach="corpus")):
        _, sample = pipeline
        assert (sample.text, pipeline.report().notes) == (" ".join(WORDS), {})
        expected = {"list": WORDS, "last": 1, "supervisions": long_cut("")["supervisions"], "recording_id": sample.id}
        assert json.dumps(sample.fields) == json.dumps(expected)
        assert [word.text for segment in sample.segments for word in segment.words] == WORDS
    windows = corpus(tmp_path, 2).then(ad.CutWindows(25, at="words"))
    assert " ".join(window.text for window in windows).split() == WORDS * 2


def test_a_long_row_that_cannot_be_stored(tmp_path):
    rows = [long_cut("bad") | {"custom": {"n": 10**30}}, long_cut("good")]
    delivered, report = skipping(ad.lhotse_cuts(write_manifest(tmp_path / "cuts.jsonl", rows)))
    assert (delivered, report.skipped) == (["good"], {"malformed row": 1})


def test_memory_does_not_grow_with_the_words_of_a_block(tmp_path):
    list(corpus(tmp_path, 1))
    few, many = corpus(tmp_path, 30), corpus(tmp_path, 90)
    for _ in "building the index", "reading it":
        assert peak_to_first(many) - peak_to_first(few) < 60 * len(" ".join(WORDS)) / 3
