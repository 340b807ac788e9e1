"""`table`: formats, columns, and finding the audio."""

import csv
import gzip
import io
import json
import tracemalloc

import pytest

import asrdata as ad
from asrdata.storage.json_stream import json_records
from tests.corpus import ids
from tests.layouts import heard, put, skipping, write_parquet

A, B = "the first, clip", "another one"
TWO = [(A, 0.5), (B, 0.25)]
CLIPS = {"wavs/s/a.wav": 0.5, "wavs/s/b.WAV": 0.25}
ROWS = [{"wav": "wavs/s/a.wav", "text": A}, {"wav": "wavs/s/b.WAV", "text": B}]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(folder, content, name="list.txt", **options):
    return ad.table(put(folder, CLIPS | {name: content}) / name, **options)


@pytest.mark.parametrize(
    "content",
    [
        f'path,sentence\nwavs/s/a.wav,"{A}"\nwavs/s/b.WAV,{B}\n',
        f"\ufeffMy corpus;;\r\n\r\nText;File Name;\r\n{A};a.wav;\r\n;;\r\n{B};b.wav;\r\n",
        f"Datei;Satz\na.wav;{A}\nb.wav;{B}\n",
        f"utt_id\twords\tage\na\t{A}\t1\nb\t{B}\t2\n",
        f"a {A}\nb {B}\n",
        f"a.wav {A}\nb.flac {B}",
        f"a|anna|{A}\nb|bert|{B}\n",
        f"My corpus||\na|anna|{A}\nb|anna|{B}\n",
        f'"a"|"anna"|"{A}"\n"b"|"anna"|"{B}"\n',
        f"a|{A}|{A}\nb|{B}|{B}\n",
        f"{A}\ts\\a.wav\t8000\n{B}\ts\\b.wav\t4000\n",
        f"/another/machine/wavs/s/a.wav|{A}\n$data_root/s/b.wav|{B}\n",
        lines(ROWS),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        json.dumps({"licences": [{"name": "none"}], "clips": ROWS}, indent=1),
        json.dumps(dict(zip("ab", ROWS, strict=True))),
        lines({"source": row["wav"], "target": row["text"], "source_len": 9} for row in ROWS),
        lines({"audio": {"path": row["wav"]}, "Text": row["text"]} for row in ROWS),
        gzip.compress(lines(ROWS).encode()),
    ],
    ids=lambda _: "",
)
def test_usual_tables_need_no_argument(tmp_path, content):
    pipeline = table(tmp_path, content)
    assert heard(pipeline) == heard(ad.corpus(tmp_path / "list.txt")) == heard(ad.corpus(tmp_path)) == TWO


@pytest.mark.parametrize("form", ["{}:{}", "{}: {}", "{}.wav :: {}", '( {} "{}" )', "{0} {0}.wav 500.0 {1}"])
def test_lists_without_a_separator(tmp_path, form):
    content = "\n".join([form.format("one", A), form.format("two", B), "?"])
    pipeline = ad.corpus(put(tmp_path, {"one.wav": 0.5, "two.wav": 0.25, "list.txt": content}))
    assert heard(pipeline.options(on_error="skip")) == TWO
    assert skipping(pipeline)[1].skipped == {"malformed row": 1}


def test_an_id_with_a_colon_stays_whole(tmp_path):
    files = {"talk:1.wav": 0.5, "talk:2.wav": 0.25, "list.txt": f"talk:1 {A}\ntalk:2 {B}\n"}
    assert heard(ad.corpus(put(tmp_path, files))) == TWO


@pytest.mark.parametrize(
    "content",
    [
        f'file,start,length,text\nlong.wav,1,0.5,"{A}"\nlong.wav,2,0.25,{B}\n',
        f'file,tmin,tmax,text\nlong.wav,1,1.5,"{A}"\nlong.wav,2,2.25,{B}\n',
        lines({"audio": {"path": "long.wav", "start_time": 1, "end_time": 1 + n}, "text": text} for text, n in TWO),
        json.dumps({t: {"wav": {"file": "long.wav", "start": 0, "stop": int(n * 16_000)}, "wrd": t} for t, n in TWO}),
    ],
)
def test_rarer_ways_to_give_a_segment(tmp_path, content):
    assert heard(ad.table(put(tmp_path, {"long.wav": 3, "t.txt": content}) / "t.txt")) == TWO


def test_times_under_unknown_headings_are_noted(tmp_path):
    pipeline = table(tmp_path, "file,from,to,text\na.wav,0,0.2,one\na.wav,0.2,0.4,two\n")
    assert skipping(pipeline)[1].notes == {"whole file with several texts": 1}


def test_audio_of_another_split_is_noted(tmp_path):
    put(tmp_path, {"test/1.wav": 0.5, "train.txt": f"1|{A}\n", "test.txt": f"1|{A}\n"})
    assert skipping(ad.table(tmp_path / "train.txt"))[1].notes == {"audio found in the folder of another split": 1}
    assert not skipping(ad.table(tmp_path / "test.txt"))[1].notes


def test_a_root_must_exist(tmp_path):
    with pytest.raises(ad.ConfigError, match="nowhere is no folder"):
        table(tmp_path, f"a {A}\n", root=tmp_path / "nowhere")


def test_deepspeech_columns_whose_paths_start_below_the_table(tmp_path):
    content = f"wav_filename|wav_filesize|transcript\ns/a.wav|1|{A}\ns/b.WAV|1|{B}\n"
    assert heard(ad.corpus(put(tmp_path, CLIPS | {"train.csv": content}) / "train.csv")) == TWO


@pytest.mark.parametrize("rows", ["a|Ann Lee|It is one.\nb|Bob|And two.\n", "a|speaker0|yes\nb|speaker1|no\n"])
def test_speakers_that_do_not_repeat_are_not_taken_for_the_text(tmp_path, rows):
    with pytest.raises(ad.ConfigError, match="several columns could hold the text"):
        ad.corpus(put(tmp_path, {"wavs/a.wav": 0.5, "wavs/b.wav": 0.25, "metadata.csv": rows}))


def test_the_nearest_call_names_a_table_of_the_audio(tmp_path):
    put(tmp_path, CLIPS | {"about/history.txt": "It began long ago", "lists/1.txt": f"a {A}", "lists/2.txt": f"b {B}"})
    with pytest.raises(ad.ConfigError, match=r"ad.table\(\S+lists/1.txt', root=\S+\). Other tables are 'lists/2.txt'"):
        ad.corpus(tmp_path)


def test_parquet_that_names_loose_audio(tmp_path):
    assert heard(ad.corpus(write_parquet(put(tmp_path, CLIPS) / "train.parquet", ROWS))) == TWO


def test_a_json_array_with_the_keys_of_nemo(tmp_path):
    rows = [{"audio_filepath": row["wav"], "text": row["text"], "_skipme": row["text"] == B} for row in ROWS]
    assert heard(ad.corpus(put(tmp_path, CLIPS | {"m.json": json.dumps(rows)}))) == TWO[:1]


def test_named_columns(tmp_path):
    row = {"file": {"dir": "s", "stem": "a"}, "said": [{"raw": A}], "who": 7, "tongue": "en", "n": 12, "more": [1]}
    named = {"text": "said.0.raw", "speaker": "who", "language": "Tongue", "id": "n"}
    (sample,) = table(tmp_path, lines([row]), "t.jsonl", audio="wavs/{file.dir}/{file.stem}.wav", **named)
    assert (sample.id, sample.text, sample.language, sample.duration) == ("12", A, "en", 0.5)
    assert (sample.fields["speaker"], sample.fields["more"]) == ("7", [1])
    assert heard(table(tmp_path, f"x:{A}:a\ny:{B}:b\n", separator=":", audio=2, text=1)) == TWO
    with pytest.raises(ad.ConfigError, match="no column 'txet' for text, only 'wav', 'text'"):
        table(tmp_path, lines(ROWS), text="txet")


@pytest.mark.parametrize(
    ("content", "calls"),
    [
        (f"a.wav|{A}|{B}\nb.wav|{B}|{A}\n", ["text=1", "text=2"]),
        ("a.wav|Anna Berg|yes\nb.wav|Anna Berg|no\n", ["text=1", "text=2"]),
        ("a.wav|派蒙|你好\nb.wav|派蒙|再见\n", ["text=1", "text=2"]),
        (f"path,size,prompt\na.wav,1,{B}\n", ["text='prompt'"]),
        (f"noisy,clean,text\na.wav,b.wav,{B}\n", ["audio='noisy'", "audio='clean'"]),
        (f"a.wav\t0.1\t0.3\t{A}\n", ["text=3, offset=1, end=2", "text=3, offset=1, duration=2", "text=3"]),
    ],
)
def test_two_readings_are_refused_with_calls_that_work(tmp_path, content, calls):
    path = put(tmp_path, CLIPS | {"t.txt": content}) / "t.txt"
    with pytest.raises(ad.ConfigError) as error:
        ad.corpus(tmp_path)
    printed = [line.strip() for line in str(error.value).splitlines()[1:]]
    assert printed == [f"ad.table({str(path)!r}, {each})" for each in calls]
    assert all(heard(eval(each)) for each in printed)


def test_a_speaker_column_without_a_header(tmp_path):
    assert [s.fields["speaker"] for s in table(tmp_path, f"a|{A}|3\nb|{B}|3\n")] == ["3", "3"]


@pytest.mark.parametrize("separator", ["\t", "|", ",", ";"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_what_the_csv_module_wrote(tmp_path, separator, quoting):
    texts = ['she said "go"', '"open', f"a{separator}b", "two\nlines", "NA", "plain", "plain"]
    csv.writer(out := io.StringIO(), delimiter=separator, quoting=quoting).writerows(
        [["path", "text"], *(["a.wav", text] for text in texts)]
    )
    assert [s.text for s in table(tmp_path, out.getvalue())] == texts


def test_a_tsv_as_excel_quotes_it_and_one_whose_quotes_are_text(tmp_path):
    assert [s.text for s in table(tmp_path, 'a\t"x, y"\nb\t"z, w"\na\tno comma\n')] == ["x, y", "z, w", "no comma"]
    texts = ['"open it', 'and shut"', '"Go, now."', "well, then"]
    assert [s.text for s in table(tmp_path, "".join(f"a\t{text}\n" for text in texts))] == texts


def test_bad_rows_are_named_and_counted(tmp_path):
    pipeline = table(tmp_path, f"path,text\na.wav,{B}\nb.wav,{A}\n,{B}\n")
    with pytest.raises(ad.DataError, match=r"list\.txt line 3: .*3 cells"):
        list(pipeline)
    names, report = skipping(pipeline)
    assert (names, report.skipped) == (["a.wav"], {"malformed row": 2})
    with pytest.raises(ad.DataError, match=r"t\.json is not valid JSON"):
        list(table(tmp_path, json.dumps(ROWS * 99)[:-9], "t.json"))


def test_a_name_never_gets_the_audio_of_another(tmp_path):
    put(tmp_path, {"one/1.wav": 0.1, "two/1.wav": 0.2, "two/2.wav": 0.3, "3.wav": 0.4})
    rows = "".join(f"{name}\t{name}\n" for name in ["1", "two/1", "one/2.wav", "x/3.wav", "y/3.wav"])
    pipeline = table(tmp_path, "path\ttext\n" + rows).then(ad.Decode())
    names, report = skipping(pipeline)
    assert (names, report.skipped) == (["two/1", "x/3.wav"], {"ambiguous name": 2, "missing file": 1})


def test_audio_that_arrives_later_is_found(tmp_path):
    assert [s.duration for s in table(tmp_path, f"a {A}\nc {B}\n")] == [0.5, None]
    assert [s.duration for s in ad.table(put(tmp_path, {"more/c.wav": 0.1}) / "list.txt")] == [0.5, 0.1]


def test_paths_that_start_above_the_table(tmp_path):
    assert heard(table(tmp_path, lines(ROWS), "filelists/train.jsonl")) == TWO


def test_a_remote_table(tmp_path, server):
    put(tmp_path, CLIPS | {"t.jsonl": lines(ROWS)})
    assert heard(ad.table(f"{server.url}/t.jsonl")) == TWO


def test_several_tables_and_several_splits(tmp_path):
    content = f"path,text,split\na.wav,{B},train\nb.wav,{B},dev\n"
    assert skipping(table(tmp_path, content, "all.csv"))[1].notes == {"several splits": 1}
    put(tmp_path, {"dev.csv": content, "README.txt": "A corpus of two clips\n"})
    with pytest.raises(ad.ConfigError, match=r"(?s)Choose one of:\n  ad\.table\(.*all\.csv.*dev\.csv'\)$"):
        ad.corpus(tmp_path)
    assert ids(ad.table(tmp_path / "*.csv")) == ["a.wav", "b.wav"] * 2


def test_a_json_document_is_not_held_in_memory(tmp_path):
    (path := tmp_path / "big.json").write_text(json.dumps({"audios": [{"path": "a.wav", "x": "y" * 99_999}] * 400}))
    tracemalloc.start()
    count = sum(1 for _ in json_records(str(path)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 400
    assert peak < path.stat().st_size / 5
