import gzip
import itertools
import json
import shutil
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import asrdata as ad
from asrdata.model.compact import CompactValue, compact, held_fields
from tests.corpus import ids, write_tarred
from tests.formats.fields.rows import attached, file, notes, rows

VALUES = {"a": {"n": 1, "score": 0.5, "words": "x, y"}, "b": {"n": 2, "score": 2.0, "words": None}}
RECORDS = [{"id": name, **values} for name, values in VALUES.items()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("f.csv", 'id,n,score,words\na,1,0.5,"x, y"\nb,2,2,\n'),
        ("f.csv", "\ufeffResults, of today\r\n\r\nN;ID;Score;Words\r\n1; a ;0,5;x, y\r\n;;;\r\n2;b;2;\r\n"),
        ("f.tsv.gz", gzip.compress(b"id\tn\tscore\twords\na\t1\t5e-1\tx, y\nb\t2\t2.0\t\n")),
        ("f.jsonl", "\n\n".join(map(json.dumps, RECORDS)).replace('"id"', '"Id"')),
        ("f.json", json.dumps(RECORDS, indent=1)),
    ],
)
def test_tables(tmp_path, name, content):
    assert repr(attached(file(tmp_path, name, content), "ab")) == repr(VALUES)


def test_parquet_patterns_and_urls(tmp_path, server):
    for number, record in enumerate(RECORDS):
        pq.write_table(pa.Table.from_pylist([record]), tmp_path / f"f{number}.parquet")
    assert attached(tmp_path / "f*.parquet", "ab") == attached(f"{server.url}/f{{0..1}}.parquet", "ab") == VALUES


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "n/a", "-3"], [1, None, -3]),
        (["1", "007", "3"], ["1", "007", "3"]),
        (["1,234", "2", "0,5"], [1.234, 2.0, 0.5]),
        (["1,234", "2", "3"], ["1,234", "2", "3"]),
        (["TRUE", "false", ""], [True, False, None]),
        (["none", "1+1", "__import__('os')"], ["none", "1+1", "__import__('os')"]),
    ],
)
def test_a_column_has_one_type(tmp_path, cells, values):
    table = file(tmp_path, "f.csv", "id;x\n" + "".join(map("{};{}\n".format, "abc", cells)))
    assert repr([fields["x"] for fields in attached(table).values()]) == repr(values)


def test_a_cell_that_spoils_a_column_of_numbers_is_named(tmp_path, caplog):
    table = file(tmp_path, "f.csv", "id,x\na,1\nb,failed\nc,3\n")
    assert notes(rows().then(ad.AttachFields(table))) == {"column of numbers read as text in AttachFields": 1}
    assert "f.csv line 3 has 'failed'" in caplog.text


def test_text_and_language_are_the_samples_own_and_a_replaced_field_is_noted(tmp_path):
    table = file(tmp_path, "f.csv", "id,Text,language,speaker,x\na,12,de,7,1\nb,,,,2\n")
    pipeline = rows("ab", language="en", fields={"speaker": "s", "x": 1}).then(ad.AttachFields(table))
    assert [(s.text, s.language, s.fields) for s in pipeline] == [
        ("12", "de", {"speaker": "7", "x": 1}),
        ("text of b", "en", {"speaker": "s", "x": 2}),
    ]
    assert pipeline.report().notes == {f"field {name!r} replaced by AttachFields": 1 for name in ("speaker", "x")}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f.csv", "name,x\na,1\n", r"f\.csv has no header with 'id'"),
        ("f.csv", "id,x\na,1\nb,1,2\n", r"f\.csv line 3: .*3"),
        ("f.csv", "id,x\n,1\n", r"f\.csv line 2: its id is empty"),
        ("f.csv", "id,x\n".encode("utf-16"), "encoding="),
        ("f.jsonl", '{"id": "a"}\n{"x": 1}\n', r"f\.jsonl line 2: it has no id, only 'x'"),
        ("f.jsonl", '{"id": "a"}\n{"id": "b"\n', r"f\.jsonl line 2: malformed"),
        ("f.jsonl", '{"id": "a", "text": [1]}\n', r"f\.jsonl line 1: .*not text"),
        ("f.jsonl", f'{{"id": "a", "x": {10**30}}}\n', r"f\.jsonl line 1: a value cannot be stored"),
    ],
)
def test_a_bad_file_is_an_error_even_when_skipping(tmp_path, name, content, message):
    with pytest.raises(ad.DataError, match=message):
        list(rows().then(ad.AttachFields(file(tmp_path, name, content))).options(on_error="skip"))


def test_missing(tmp_path):
    table = file(tmp_path, "f.csv", "id,x\na,1\n")
    with pytest.raises(ad.DataError, match="nothing for the id 'b'"):
        attached(table)
    filtered = rows().then(ad.AttachFields(table, missing="filter"))
    assert (ids(filtered), filtered.report().filtered) == (["a"], {"AttachFields": 2})
    kept = rows().then(ad.AttachFields(table, missing="keep"))
    assert (ids(kept), kept.report().notes) == (["a", "b", "c"], {"no fields": 2})


def test_ids_with_one_checksum_stay_apart(tmp_path):
    names = "plumless", "buckeroo"
    assert len({zlib.crc32(name.encode()) for name in names}) == 1
    both = file(tmp_path, "f.csv", "id,x\nplumless,1\nbuckeroo,2\n")
    assert attached(both, names) == {"plumless": {"x": 1}, "buckeroo": {"x": 2}}
    assert ids(rows(names).then(ad.Exclude(file(tmp_path, "x.txt", "plumless")))) == ["buckeroo"]


def test_large_fields_stay_compact(tmp_path):
    large = list(range(1000))
    table = file(tmp_path, "f.jsonl", "\n".join(json.dumps({"id": name, "new": large}) for name in "ab"))
    samples = [compact(ad.Sample("a", fields={"own": large})), ad.Sample("b")]
    first, second = ad.AttachFields(table)(ad.Exclude(["c"])(samples))
    assert {type(value) for each in (first, second) for value in held_fields(each).values()} == {CompactValue}
    assert (first.fields, second.fields) == ({"own": large, "new": large}, {"new": large})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.txt", "\ufeff# too noisy\r\n a \r\n\r\nb, or c\tand why\r\n"),
        ("x.csv", 'a,why\n"b, or c",why\n'),
        ("x.csv", "Why;ID\nloud;a\nsoft;b, or c\n"),
        ("x.json", '["a", "b, or c"]'),
        ("x.jsonl", '{"id": "a"}\n{"id": "b, or c"}\n'),
    ],
)
def test_lists_of_ids(tmp_path, name, content):
    pipeline = rows(["a", "b", "b, or c"]).then(ad.Exclude(file(tmp_path, name, content)))
    assert ids(pipeline) == ["b"]
    assert (pipeline.report().filtered, pipeline.report().notes) == ({"Exclude": 2}, {})


def test_ids_and_files_are_told_apart(tmp_path):
    files = [str(file(tmp_path, "x.txt", "a")), file(tmp_path, "y", "b"), file(tmp_path, "empty", "")]
    for given in files, ["a", "b"], {"a", "b"}, iter("ab"):
        assert ids(rows().then(ad.Exclude(given))) == ["c"]
    assert ids(rows().then(ad.Exclude([]))) == ["a", "b", "c"]
    for wrong, message in ("a", "no such file"), (["z.txt"], "no such file"), (["a", files[1]], "not both"), (3, "3"):
        with pytest.raises(ad.ConfigError, match=message):
            ad.Exclude(wrong)


def test_the_faults_of_a_check_are_excluded_whole_or_not_at_all(tmp_path):
    corpus = write_tarred(tmp_path, [4, 4], bad={1, 6})
    with corpus.manifests[0].open("a") as manifest:
        manifest.write("no row\n")
    result = ad.check(corpus.pipeline(), num_workers=0, max_chars_per_second=1000)
    for given in result, file(tmp_path, "check.json", json.dumps(result.as_dict(), indent=2)):
        pipeline = corpus.pipeline(ad.Exclude(given), on_error="skip")
        assert set(corpus.names) - set(ids(pipeline)) == {corpus.names[1], corpus.names[6]}
        assert pipeline.report().notes == {"fault without an id in Exclude": 1}
    with pytest.raises(ad.DataError, match=r"only 1 of its 2 .* --listed 2"):
        ad.Exclude(ad.check(corpus.pipeline(), num_workers=0, max_chars_per_second=1000, listed=1))


def test_a_name_tells_the_members_of_a_mix_apart(tmp_path):
    table = file(tmp_path, "f.csv", "id,x,y\nen:c,1,1\nc,2,2\nb,3,3\n")
    mixed = ad.mix({"en": rows(), "de": rows()}).then(ad.Exclude(["a", "en:b"]), ad.AttachFields(table))
    found = {(s.origin.corpus, s.id, s.fields["x"]) for s in itertools.islice(mixed.options(window_rows=9), 30)}
    assert found == {("en", "c", 1), ("de", "b", 3), ("de", "c", 2)}


def test_a_check_of_a_named_mix_names_the_member(tmp_path):
    members = {name: write_tarred(tmp_path / name, [2], bad=bad).pipeline() for name, bad in [("en", {0}), ("de", {})]}
    result = ad.check(ad.mix(members), num_workers=0, max_chars_per_second=1000, allow=["duplicate"])
    mixed = ad.mix(members).then(ad.Exclude(result)).options(window_rows=9)
    found = {(s.origin.corpus, s.id) for s in itertools.islice(mixed, 30)}
    assert found == {("en", "s0_1.wav"), ("de", "s0_0.wav"), ("de", "s0_1.wav")}


def test_windows_answer_to_their_own_ids_and_their_rows(corpus, tmp_path):
    row, other = corpus.names[:2]
    cut = corpus.pipeline(ad.CutWindows(0.02))
    left = ids(cut.then(ad.Exclude([row, f"{other}@1"])))
    assert left == [name for name in ids(cut) if not name.startswith(row) and name != f"{other}@1"]
    assert ids(rows(["a@1"]).then(ad.Exclude(["a"]))) == ["a@1"]

    table = file(tmp_path, "f.jsonl", f'{{"id": "{row}", "x": 0, "y": 0}}\n{{"id": "{row}@1", "x": 1}}\n')
    first, second, *_ = cut.then(ad.AttachFields(table, missing="filter"))
    assert [(s.fields["x"], s.fields["y"]) for s in (first, second)] == [(0, 0), (1, 0)]
    with pytest.raises(ad.ConfigError, match="text of whole rows"):
        list(cut.then(ad.AttachFields(file(tmp_path, "t.csv", f"id,text\n{row},hello\n"))))
    with pytest.raises(ad.ConfigError, match="move it before JoinClips"):
        corpus.pipeline(ad.JoinClips(1), ad.Exclude([row]))


@pytest.mark.parametrize("stage", [ad.Exclude, lambda path: ad.AttachFields(path, missing="keep")])
def test_a_state_knows_the_content_wherever_it_lies(tmp_path, stage):
    def loader(path):
        return ad.Loader(rows("abcd").then(stage(path), ad.BatchBySize(1)))

    first = loader(table := file(tmp_path, "f.csv", "id,x\nb,1\nd,2\n"))
    next(batches := iter(first))
    state, rest = first.state_dict(), ids(batches)
    moved = loader(shutil.copy(table, tmp_path / "moved.csv"))
    moved.load_state_dict(state)
    assert ids(moved) == rest
    table.write_text("id,x\nc,1\nd,2\n")
    with pytest.raises(ad.ConfigError, match=r"Exclude|AttachFields"):
        loader(table).load_state_dict(state)


def test_recipes(corpus, tmp_path):
    file(tmp_path, "x.txt", corpus.names[0])
    file(tmp_path, "f.csv", "id,x\n" + "".join(f"{name},1\n" for name in corpus.names[:3]))
    stages = [{"attach_fields": {"path": "f.csv", "missing": "filter"}}, {"exclude": "x.txt"}]
    recipe = {"source": {"corpus": str(corpus.folder)}, "stages": [*stages, {"exclude": [corpus.names[1]]}]}
    assert ids(ad.from_yaml(file(tmp_path, "r.yaml", json.dumps(recipe)))) == [corpus.names[2]]


@pytest.mark.parametrize("name", ["x.wav@1+0.4", "x.wav@1"])
def test_a_row_that_is_a_segment_is_no_window_of_the_whole_file(name):
    rows = ad.Pipeline([ad.Sample("x.wav", duration=3), ad.Sample(name, offset=1, duration=0.4)])
    assert [sample.id for sample in rows.then(ad.CutWindows(1), ad.Exclude(["x.wav"]))] == [name]


def test_an_empty_cell_in_a_later_file_replaces_nothing(tmp_path):
    file(tmp_path, "1.csv", "id,text,score\na,corrected,1\n")
    file(tmp_path, "2.csv", "id,text,score,note\na,,2,\n")
    (sample,) = rows("a").then(ad.AttachFields(tmp_path / "*.csv"))
    assert (sample.text, sample.fields) == ("corrected", {"score": 2, "note": None})


def test_a_text_is_refused_once_there_are_labels(tmp_path):
    stage = ad.AttachFields(file(tmp_path, "f.csv", "id,text\na,corrected\n"))
    with pytest.raises(ad.ConfigError, match="attach it before EncodeText"):
        list(rows("a").then(ad.EncodeText(), stage))
