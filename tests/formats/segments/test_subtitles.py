import pytest

from asrdata.model.segments import Segment
from tests.formats.segments.helpers import read, refused, srt, texts

VTT = """WEBVTT - a title
Kind: captions

STYLE
::cue { color: red }

NOTE two
lines

first
00:01.000 --> 00:02.500 align:start
<v.loud S1 B>Fish &amp; <i>chips</i>,
please &lt;now&gt;</v>

00:03.000 --> 00:04.000

01:00:03.000 --> 01:00:04.000
<v S1>One</v>
<v S2>Two <01:00:03.500>three</v>
"""
SRT = """1
00:00:01,000 --> 00:00:02,500 X1:10 X2:20
{\\an8}<font color="red">If a < b</font>

and b > c

2
00:00:03,000 --> 00:00:04,000

00:00:05.000 --> 00:00:06.000
No number
4
00:00:07,000 --> 00:00:08,000
It was
1984"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_both_formats(tmp_path, encoding, end):
    words = Segment(3603, 3603.5, "Two", "S2"), Segment(3603.5, 3604, "three", "S2")
    assert read(tmp_path, "a.vtt", VTT.replace("\n", end).encode(encoding)) == (
        Segment(1, 2.5, "Fish & chips, please <now>", "S1 B"),
        Segment(3603, 3604, "One", "S1"),
        Segment(3603, 3604, "Two three", "S2", words),
    )
    assert read(tmp_path, "a.SRT", SRT.replace("\n", end).encode(encoding)) == (
        Segment(1, 2.5, "If a < b and b > c"),
        Segment(5, 6, "No number"),
        Segment(7, 8, "It was 1984"),
    )


@pytest.mark.parametrize("blank", [" ", ""])
def test_rolling_captions_say_each_line_once(tmp_path, blank):
    cues = [
        "00:00:00.000 --> 00:00:01.990\n \nno<00:00:01.000><c> way</c>",
        "00:00:01.990 --> 00:00:02.000\nno way\n ",
        "00:00:02.000 --> 00:00:03.990\nno way\nno<00:00:03.000><c> way</c>",
        "00:00:03.990 --> 00:00:04.000\n \n ",
        "00:00:09.000 --> 00:00:10.000\n \nno<00:00:09.500><c> way</c>",
    ]
    segments = read(tmp_path, "a.en.vtt", "\n\n".join(["WEBVTT", *cues]).replace("\n ", f"\n{blank}"))
    assert texts(segments) == ["no way"] * 3
    assert [word.start for each in segments for word in each.words] == [0, 1, 2, 3, 9, 9.5]


@pytest.mark.parametrize("kind", ["vtt", "srt"])
@pytest.mark.parametrize(
    "times",
    [
        "00:00:03.000 -> 00:00:04.000",
        "00:00:03.000 --> 00:00:0x.000",
        "00:00:03.000 --> 00:00:02.000",
        "00:00:03",
    ],
)
def test_a_bad_cue_is_never_dropped(tmp_path, kind, times):
    head = "WEBVTT\n\n" if kind == "vtt" else "\n\n"
    content = f"{head}1\n00:00:01.000 --> 00:00:02.000\nhi\n\n2\n{times}\nho\n"
    assert f"a.{kind} line 8: " in refused(tmp_path, f"a.{kind}", content.replace(".", "." if kind == "vtt" else ","))


def test_other_text_is_refused(tmp_path):
    assert "a.vtt line 1: it is not a cue" in refused(tmp_path, "a.vtt", "<html>Not found</html>")
    assert "a.srt line 3: this is not UTF-8" in refused(tmp_path, "a.srt", b"1\n00:00:01,000 --> 00:00:02,000\n\xe9t\n")
    assert read(tmp_path, "a.vtt", "WEBVTT\n") == ()


@pytest.mark.parametrize(
    ("cue", "text"), [("one<br>two <unk> <I>three</I>", "one two <unk> three"), ("<inaudible>", "<inaudible>")]
)
def test_only_known_tags_are_markup(tmp_path, cue, text):
    assert texts(read(tmp_path, "a.srt", srt(cue))) == [text]
