import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrdata as ad
from asrdata.formats.shared.table import BadRow, TableFormat, read_table

ODD = ['"hi" there', '"open', "NA", "null", "", "001", "a\tb\t", "می\u200cخواهم", "x\u2028y\x0bz", " padded ", "a,b;c"]


def read(tmp_path, content, **format):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_table(str(tmp_path / "t.csv"), TableFormat(**format)))


def pairs(rows):
    return [(row.name, row.text) for row in rows]


@pytest.mark.parametrize("header", ["", "file_name\tsentence\n"])
@pytest.mark.parametrize("first", range(len(ODD)))
def test_text_in_a_tsv_is_untouched(tmp_path, header, first):
    expected = [(f"{number}.wav", text) for number, text in enumerate(ODD[first:] + ODD[:first])]
    assert pairs(read(tmp_path, header + "".join(f"{name}\t{text}\n" for name, text in expected))) == expected


@given(st.lists(st.text('ab ,;"\t\n|é', max_size=8), min_size=1, max_size=5), st.sampled_from(",;|"), st.booleans())
def test_agrees_with_the_csv_module(tmp_path, texts, separator, header):
    expected, out = [(f"{number}.flac", text) for number, text in enumerate(texts)], io.StringIO()
    csv.writer(out, delimiter=separator).writerows([("path", "text")] * header + expected)
    assert pairs(read(tmp_path, out.getvalue())) == expected


CLEAN = "wav_filename,wav_filesize,transcript\na.wav,1,café\nb.wav,2,nan\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("wav_filename,wav_filesize,transcript", ' WAV Filename , Wav_Filesize,"Transcript"'),
        "Training set, exported today\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "transcript,wav_filename,wav_filesize\ncafé,a.wav,1\nnan,b.wav,2",
        gzip.compress(CLEAN.encode()),
    ],
    ids=range(11),
)
@pytest.mark.parametrize("columns", [{}, {"name_column": "wav_filename", "text_column": "transcript"}])
def test_ordinary_variants(tmp_path, content, columns):
    rows = read(tmp_path, content, **columns)
    assert [(r.name, r.text, r.fields) for r in rows] == [
        ("a.wav", "café", {"wav_filesize": "1"}),
        ("b.wav", "nan", {"wav_filesize": "2"}),
    ]


@pytest.mark.parametrize(
    ("content", "format"),
    [
        ("My corpus\n\na\tx, y\nb\tname\n", {}),
        ("clip id\twords\na\tx, y\nb\tname\n", {"header": True}),
        ('7,"x, y",a\n8,name,b\n', {"name_column": 2, "text_column": 1}),
        ("who;what;file\nme;x, y;a\nyou;name;b\n", {"text_column": "What"}),
        ("a:x, y\nb:name\n", {"separator": ":"}),
    ],
)
def test_names_without_extensions_and_settable_columns(tmp_path, content, format):
    assert pairs(read(tmp_path, content, **format)) == [("a", "x, y"), ("b", "name")]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('b.wav,"open', "quotes"),
        ('b.wav,"hi" there', "quotes"),
        ("b.wav,x, y", "3 cells"),
        ("b.wav", "fewer than 2"),
        (",x", "lacks a name"),
    ],
)
def test_a_malformed_row_costs_no_other(tmp_path, bad, cause):
    first, fault, *rest = read(tmp_path, f'a.wav,one\n\n{bad}\nc.wav,three\nd.wav,"four"\n')
    assert isinstance(fault, BadRow)
    assert (fault.line, cause in fault.cause) == (3, True)
    assert [(row.line, row.text) for row in (first, *rest)] == [(1, "one"), (4, "three"), (5, "four")]


def test_durations(tmp_path):
    rows = read(tmp_path, "path;text;secs\na;x;1.5\nb;x;\nc;x;1,5\n", duration_column="secs")
    assert [row.duration for row in rows[:2]] == [1.5, None]
    assert "'1,5' is not a positive number" in rows[2].cause


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1), ("utf-16-le", 1)])
def test_other_encodings(tmp_path, encoding, line):
    with pytest.raises(ad.DataError, match=rf"t\.csv line {line}: this is not utf-8.*encoding="):
        read(tmp_path, CLEAN.encode(encoding))
    assert read(tmp_path, CLEAN.encode(encoding), encoding=encoding) == read(tmp_path, CLEAN)


def test_columns_that_cannot_be_found(tmp_path):
    with pytest.raises(ad.DataError, match=r"no header with 'words'; it begins 'wav_filename'"):
        read(tmp_path, CLEAN, text_column="words")
    with pytest.raises(ad.DataError, match="set text_column"):
        read(tmp_path, "path,speaker,words\na.wav,b,c\n")


@pytest.mark.parametrize(
    ("content", "format"),
    [
        ("AudioFile\tSpeaker\tText\na.wav\tme\tone\nb.wav\tme\ttwo\n", {}),
        ("file_name\ttext\t\t\na.wav\tone\t\t\nb.wav\ttwo\t\t\n", {}),
        ("a.wav\tone\t\nb.wav\ttwo\t\n", {}),
        ("a.wav\t1.5\tone\nb.wav\t2\ttwo\n", {"text_column": 2}),
        ("File,corpus.xlsx\npath,text\na.wav,one\npath,text\nb.wav,two\n", {}),
        ("Converted to .wav\npath,text\na.wav,one\nb.wav,two\n", {"text_column": "text"}),
        ('path, size, text\na.wav, 1, one\nb.wav, 2, "two"\n', {}),
    ],
)
def test_no_other_cell_ends_up_in_the_text(tmp_path, content, format):
    assert pairs(read(tmp_path, content, **format)) == [("a.wav", "one"), ("b.wav", "two")]


@pytest.mark.parametrize(
    "content",
    [
        "a.wav\t1.5\tone\nb.wav\t2\ttwo\n",
        "a.wav\tme\tone\nb.wav\tme\ttwo\n",
        "a.wav,me,one\nb.wav,me,two\n",
        "path,duration\na.wav,1\n",
    ],
)
def test_a_doubtful_text_column_is_asked_for(tmp_path, content):
    with pytest.raises(ad.DataError, match="set text_column"):
        read(tmp_path, content)


def test_without_a_header_the_text_is_the_second_column_if_no_other_has_sentences(tmp_path):
    assert pairs(read(tmp_path, "a\tgood day\tann\nb\tbye\tbob\n")) == [("a", "good day"), ("b", "bye")]
    with pytest.raises(ad.DataError, match="set text_column"):
        read(tmp_path, "a\tgood day\tAnn Lee\nb\tbye\tBob\n")


def test_nothing_is_cut_off_or_swallowed(tmp_path):
    assert pairs(read(tmp_path, "a\t\nb\tx\ty\n", text_column=1)) == [("a", ""), ("b", "x\ty")]
    assert isinstance(read(tmp_path, "a.wav,x\nb.wav,x, y\n", text_column=1)[1], BadRow)
    fault, *rest = read(tmp_path, 'a.wav,"one\nb.wav,two\nc.wav,3 inches"\n')
    assert (fault.line, pairs(rest)) == (1, [("b.wav", "two"), ("c.wav", '3 inches"')])
    with pytest.raises(ad.DataError, match="it is empty"):
        read(tmp_path, "", text_column="text")
