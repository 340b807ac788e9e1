"""Columns that select a segment are followed or refused."""

import json

import numpy as np
import pytest

import asrdata as ad
from tests.corpus import RATE, wav, write_tar
from tests.layouts import decoded, heard, put, skipping

READERS = {
    "table": ("t.csv", "path,text"),
    "audiofolder": ("metadata.csv", "file_name,text"),
    "deepspeech": ("t.csv", "wav_filename,transcript"),
}


def corpus(folder, headings, *times, reader="table", names=("talk.wav", "talk.wav")):
    name, start = READERS[reader]
    rows = "".join(f"{audio},x,{each}\n" for audio, each in zip(names, times, strict=False))
    return ad.corpus(put(folder, {"talk.wav": 3, "a.wav": 1, "b.wav": 0.5, name: f"{start},{headings}\n{rows}"}))


def spans(pipeline):
    return [(s.offset, s.duration) for s in pipeline]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "columns",
    [
        ("offset,duration", "0.5,1", "2,0.5"),
        ("Start Time,End Time", "0.5,1.5", "2.0,2.5"),
        ("begin,end", "00:00:00.5,0:01.5", '00:02,"00:00:02,500"'),
        ("start,end", '"0,5","1,5"', '2,"2,5"'),
        ("start,end", "500,1500", "2000,2500"),
        ("startMs,Duration (s)", "500,1", "2000,0.5"),
        ("duration,start,stop", "1.0,8000,24000", "0.5,32000,40000"),
    ],
    ids=lambda columns: columns[1],
)
def test_they_are_followed(tmp_path, reader, columns):
    first, second = decoded(corpus(tmp_path, *columns, reader=reader))
    (whole,) = ad.Decode()([ad.Sample("a", source=str(tmp_path / "talk.wav"))])
    assert np.array_equal(first.audio, whole.audio[RATE // 2 : 3 * RATE // 2])
    assert np.array_equal(second.audio, whole.audio[2 * RATE : 5 * RATE // 2])


@pytest.mark.parametrize("reader", READERS)
def test_times_that_tell_where_a_clip_was_cut_from(tmp_path, reader):
    pipeline = corpus(
        tmp_path, "start,end", "300,301", "0.25,0.75", "1,2", reader=reader, names=["a.wav", "b.wav", "talk.wav"]
    )
    assert spans(pipeline) == [(None, 1), (None, 0.5), (1, 1)]


def test_times_that_fit_nothing_are_noted_or_refused(tmp_path):
    pipeline = corpus(tmp_path / "1", "start", "90", "70", names=["a.wav", "b.wav"])
    assert spans(pipeline) == [(None, 1), (None, 0.5)]
    assert pipeline.report().notes == {"times that do not fit the audio": 2}
    with pytest.raises(ad.ConfigError, match="line 2: 'start', 'end' are '90', '95', and fit the audio in no unit"):
        list(corpus(tmp_path / "2", "start,end", "90,95", "96,101"))


def test_a_unit_that_is_open_to_doubt(tmp_path):
    with pytest.raises(ad.ConfigError, match=r"unit='ms'\) or .*unit='samples'"):
        list(corpus(tmp_path, "start,end", "0,2000", "400,2400"))
    assert spans(ad.table(tmp_path / "t.csv", unit="samples")) == [(0, 0.125), (0.025, 0.125)]


def test_a_bad_time_costs_its_row(tmp_path):
    times = "0,1", "1,2", "0,2", "2,1", '"1,500",2', ",2"
    names, report = skipping(corpus(tmp_path, "start,end", *times, names=["talk.wav"] * 6))
    assert (names, report.skipped) == (["talk.wav@0+1", "talk.wav@1+1", "talk.wav@0+2"], {"malformed row": 3})


def test_an_offset_that_first_comes_late(tmp_path):
    rows = [{"wav": "talk.wav", "text": "x", "duration": 3}] * 60 + [
        {"wav": "talk.wav", "text": "x", "start": 1, "end": 2}
    ]
    put(tmp_path, {"talk.wav": 3, "t.jsonl": "\n".join(map(json.dumps, rows))})
    assert spans(ad.table(tmp_path / "t.jsonl"))[-2:] == [(None, 3), (1, 1)]


@pytest.mark.parametrize("durations", [("1", "0.5"), ("1000", "500"), ("100", "50")])
def test_a_duration_alone_crops_nothing(tmp_path, durations):
    pipeline = corpus(tmp_path, "duration", *durations, names=["a.wav", "b.wav"])
    assert [s.duration for s in pipeline] == [seconds for _, seconds in heard(pipeline)] == [1, 0.5]


def test_recordings_with_lists_of_segments(tmp_path):
    segments = [{"start": 0.5, "end": 1.5, "text": "one"}, {"start": 2, "end": 2.5, "text": "two"}]
    rows = [{"id": "r", "wav": "talk.wav", "duration": 3, "lang": "en", "segments": each} for each in (segments, [])]
    path = put(tmp_path, {"talk.wav": 3, "t.json": json.dumps(rows)}) / "t.json"
    for pipeline in ad.corpus(path), ad.table(path, text="segments.text", offset="segments.start"):
        assert [(s.id, s.text, s.language) for s in pipeline] == [
            ("talk.wav@0.5+1", "one", "en"),
            ("talk.wav@2+0.5", "two", "en"),
        ]
        assert pipeline.report().notes == {"recording without a segment": 1}


def test_tar_table_refuses_segments_but_not_their_history(tmp_path):
    tar = write_tar(tmp_path / "a.tar", {"a.wav": wav(3)})
    put(tmp_path, {"cut.csv": "path,text,start,end\na.wav,x,60,63\n", "long.csv": "path,text,start,end\na.wav,x,1,2\n"})
    assert heard(ad.tar_table(tar, tmp_path / "cut.csv")) == [("x", 3)]
    with pytest.raises(ad.DataError, match=r"long\.csv line 2 .* selects a segment"):
        list(ad.tar_table(tar, tmp_path / "long.csv"))
