import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrdata as ad
from asrdata.formats.nemo.rows import Lines, RowReader
from tests.corpus import ids, row, write_manifest


def read(tmp_path, *rows, **options):
    return list(ad.nemo(write_manifest(tmp_path / "m.json", rows), **options))


def test_attributes_fields_and_origin(tmp_path):
    (sample,) = read(tmp_path, "", row("a.wav", 2, offset=1, lang="fa", sampling_rate=8000, speaker={"n": 1}))
    assert (sample.text, sample.language, sample.offset, sample.duration) == ("a.wav", "fa", 1.0, 2.0)
    assert (sample.sample_rate, sample.fields, sample.audio) == (8000, {"speaker": {"n": 1}}, None)
    assert (sample.origin.manifest, sample.origin.line) == (str(tmp_path / "m.json"), 2)


def test_renamed_text_and_language(tmp_path):
    (sample,) = read(tmp_path, row("a", answer="hallo", to="de", lang="en"), text_field="answer", lang_field="to")
    assert (sample.text, sample.language, sample.fields) == ("hallo", "de", {"text": "a", "lang": "en"})


def test_a_misspelt_text_field_is_noted(tmp_path):
    pipeline = ad.nemo(write_manifest(tmp_path / "m.json", [row("a")]), text_field="txet")
    assert [sample.text for sample in pipeline] == [None]
    assert pipeline.report().notes == {"row without 'txet'": 1, "text may be in the field 'text'": 1}


@pytest.mark.parametrize("slow", [{}, {"duration": "1"}], ids=["by column", "by row"])
def test_sample_rate_serves_for_sampling_rate_and_stays_a_field(tmp_path, slow):
    given = [{"sample_rate": 8000}, {"Sample_Rate": "8000"}, {"sample_rate": "8k"}, {"sample_rate": None}, {}]
    rows = [row("a") | each | slow for each in (*given, {"sample_rate": 8000, "sampling_rate": 16_000})]
    samples = read(tmp_path, *rows)
    assert [sample.sample_rate for sample in samples] == [8000, 8000, None, None, None, 16_000]
    assert [sample.fields for sample in samples] == [*given, {"sample_rate": 8000}]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("longest_line", [50, 1 << 20])
def test_a_json_array_is_refused_with_the_call_that_reads_it(tmp_path, monkeypatch, indent, longest_line):
    monkeypatch.setattr("asrdata.storage.lines.MAX_LINE_BYTES", longest_line)
    (tmp_path / "m.json").write_text(json.dumps([row("a"), row("b")], indent=indent), "utf-8-sig")
    with pytest.raises(ad.DataError, match=r"m\.json is a JSON array.*ad\.table\('.*m\.json'\)"):
        list(ad.nemo(tmp_path / "m.json").options(on_error="skip"))


def test_the_classic_readers_keys(tmp_path):
    (tmp_path / "a.txt").write_text("from a file\n")
    rows = {"audio_filename": "a", "text_filepath": "a.txt"}, {"audio_filepath": "b", "normalized_text": "tidy"}
    assert [(s.id, s.text, s.duration) for s in read(tmp_path, *rows)] == [
        ("a", "from a file", None),
        ("b", "tidy", None),
    ]


CLEAN = '{"audio_filepath": "a", "duration": 1.5, "offset": 2, "sampling_rate": 8000, "text": "é\u2028x"}\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"\n \n\r\n{CLEAN}\n\n".encode(),
        CLEAN.strip().encode(),
        gzip.compress(CLEAN.encode("utf-8-sig")),
        CLEAN.replace("1.5", '"1.5"').replace("2,", '" 2",').replace("8000", '"8000.0"').encode(),
        CLEAN.replace("audio_filepath", "Audio_Filepath")
        .replace("duration", "DURATION ")
        .replace("text", "Text")
        .encode(),
    ],
    ids=["bom", "crlf", "blank", "no-newline", "gzip", "strings", "case"],
)
def test_ordinary_variants(tmp_path, content):
    (tmp_path / "m.json").write_bytes(content)
    (s,) = ad.nemo(tmp_path / "m.json")
    assert (s.id, s.duration, s.offset, s.sample_rate, s.text, s.fields) == ("a@2+1.5", 1.5, 2, 8000, "é\u2028x", {})


def test_nan_in_another_field_is_what_python_writes(tmp_path):
    assert read(tmp_path, json.dumps(row("a", wer=float("inf"))))[0].fields == {"wer": float("inf")}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"audio_filepath": "x', "not one JSON object"),
        ("My corpus", "'My corpus'"),
        ("[1]", "not a list"),
        ("[" * 100_000, "not one JSON object"),
        ('{"a": 1}\r{"a": 2}', "bare CR"),
        ({"path": "x"}, "no audio_filepath; its keys are 'path'"),
        (row(7), "audio_filepath is 7"),
        (row("x", "1,5"), "duration is '1,5'"),
        (row("x", -1), "duration is -1"),
        (row("x", 0), "duration is 0"),
        (row("x", True), "duration is True"),
        (row("x", float("nan")), "duration is nan"),
        (row("x", offset=[1]), r"offset is \[1\]"),
        (row("x", sampling_rate=0.5), "sampling_rate is 0.5"),
        (row("x", text={"a": 1}), "text is"),
    ],
    ids=range(15),
)
def test_malformed_rows(tmp_path, bad, cause):
    pipeline = ad.nemo(write_manifest(tmp_path / "m.json", [row("a"), "", bad, row("b")]))
    with pytest.raises(ad.DataError, match=rf"m\.json line 3: malformed row: .*{cause}"):
        list(pipeline)
    assert ids(skipping := pipeline.options(on_error="skip")) == ["a", "b"]
    assert skipping.report().skipped == {"malformed row": 1}


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_other_encodings_are_named(tmp_path, encoding):
    (tmp_path / "m.json").write_bytes(CLEAN.replace("\u2028", "").encode(encoding))
    with pytest.raises(ad.DataError, match=r"line 1: .*not UTF-8"):
        list(ad.nemo(tmp_path / "m.json"))


@pytest.mark.parametrize("value", [True, 1, "too noisy", "false", "0", False, 0, "", None])
def test_skipme_goes_by_truthiness(tmp_path, value):
    rows = row("a", _skipme=value), row("b", custom={"_skipme": value})
    assert ids(read(tmp_path, *rows)) == ([] if value else ["a", "b"])


def test_a_marked_row_may_be_broken_and_its_audio_is_never_read(tmp_path):
    manifest = write_manifest(tmp_path / "m.json", [row("gone.wav", _skipme=1), row("x", -1, _skipme="no duration")])
    pipeline = ad.nemo(manifest).then(ad.Decode())
    assert list(pipeline) == []
    assert pipeline.report().skipped == {"_skipme": 2}


def test_every_segment_has_its_own_id(tmp_path):
    rows = row("a", 1, offset=0), row("a", 2, offset=0), row("a", 1, offset=0.001), row("a"), row("a"), row("a")
    assert ids(read(tmp_path, *rows)) == ["a@0+1", "a@0+2", "a@0.001+1", "a", "a#2", "a#3"]


VALUES = st.sampled_from([None, 0, -1, 2, 1.5, 1e10, True, "", "3", "a.wav", "/b.wav", [], "s3://c"])
KEYS = st.sampled_from(
    ["audio_filepath", "duration", "offset", "sampling_rate", "sample_rate", "text", "lang", "Text", "_skipme", "end"]
)


@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=2), max_size=3), st.sampled_from(["", "folder/"]))
def test_the_shortcut_agrees_with_reading_row_by_row(changes, prefix):
    contents = [json.dumps({"audio_filepath": "x.wav", "text": "x"} | each).encode() for each in changes]
    lines, reader = (
        Lines(range(len(changes)), range(len(changes)), contents),
        RowReader("m", "text", "lang", "t", prefix),
    )
    if quickly := reader._all_at_once(lines, (), {}):
        assert repr(quickly) == repr(list(reader._one_by_one(lines)))
    else:
        assert any(changes) or not changes
