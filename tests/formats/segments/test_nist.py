import gzip
import random

import pytest
from lhotse import SupervisionSet

import asrdata as ad
from asrdata.model.segments import Segment
from tests.formats.segments.helpers import attach, clip, read, refused, rttm, texts, write


def test_shuffled_rttm_and_ctm_agree_with_lhotse(tmp_path, monkeypatch):
    monkeypatch.setattr("asrdata.formats.segments.gathering._HELD_LINES", 37)
    rng, names, turns, words = random.Random(0), ["a", "b.1", "c"], [], []
    for name in names:
        for turn in range(0, 90, 3):
            turns.append(rttm(name, turn + 0.25, 2.5, rng.choice("xyz"), channel=0))
            words += [f"{name} 0 {turn + n / 2} 0.25 w{rng.randrange(99)} 0.9\n" for n in range(1, 5)]
    write(tmp_path, {"sorted.ctm": "".join(words)})
    rng.shuffle(turns), rng.shuffle(words)
    write(tmp_path, {"all.rttm": "".join(turns), "all.ctm": "".join(words)})
    theirs = SupervisionSet.from_rttm(tmp_path / "all.rttm").with_alignment_from_ctm(tmp_path / "sorted.ctm")
    ours = attach(tmp_path / "all.rttm", *(f"{name}.wav" for name in names), words=tmp_path / "all.ctm")
    for name, segments in zip(names, ours, strict=True):
        expected = []
        for each in sorted(theirs.find(name), key=lambda each: each.start):
            own = tuple(Segment(word.start, word.end, word.symbol) for word in each.alignment["word"])
            expected.append(Segment(each.start, each.end, " ".join(texts(own)), each.speaker, own))
        assert len(segments) == 30
        assert list(segments) == expected


def test_rttm_has_other_types_and_words(tmp_path):
    content = (
        ";; a comment\nSPKR-INFO a 1 <NA> <NA> <NA> unknown x <NA> <NA>\nSPEAKER a 1 0.1 0.2 <NA> <NA> x <NA>\n"
        "LEXEME a 1 0.1 0.1 hi lex x <NA> <NA>\nNON-SPEECH a 1 5 1 <NA> noise <NA> <NA> <NA>\n"
    )
    assert read(tmp_path, "all.rttm", content) == (Segment(0.1, 0.3, "hi", "x", (Segment(0.1, 0.2, "hi", "x"),)),)


def test_a_ctm_alone_gives_a_segment_for_each_word(tmp_path):
    content = ";; x\na A 0 1 <eps>\na A 1 1 it\na A 2 1 !SIL 1.0\na A 3 1 is<space>so NA lex s1\na A 4 0 \ufffd -0.3\n"
    words = Segment(1, 2, "it"), Segment(3, 4, "is so", "s1"), Segment(4, 4, "\ufffd")
    assert read(tmp_path, "all.ctm", content) == tuple(Segment(w.start, w.end, w.text, w.speaker, (w,)) for w in words)
    assert read(tmp_path, "silent.ctm", "a 1 0 1 <eps>\n") == ()


def test_stm_leaves_out_labels_and_gaps(tmp_path):
    content = (
        ';; LABEL "o" "all" ""\na 1 inter_segment_gap 0 1 <o,,unknown>\na 1 x 1 2 <o,f0,male> hi <unk> there\n'
        "a 1 x 2 3 <o> IGNORE_TIME_SEGMENT_IN_SCORING\na 1 y 3 4 no label\n"
    )
    assert read(tmp_path, "all.stm", content) == (Segment(1, 2, "hi <unk> there", "x"), Segment(3, 4, "no label", "y"))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \n\n"])
@pytest.mark.parametrize("name", ["ALL.STM", "all.stm.gz", "stm"])
def test_ordinary_spellings(tmp_path, name, end):
    content = f"\ufeffa\t1\tx\t1\t2\tçà va{end}\ufeffa.wav 1 y 0 1 oui{end}".replace("a.wav", "a").encode()
    expected = Segment(0, 1, "oui", "y"), Segment(1, 2, "çà va", "x")
    assert read(tmp_path, name, gzip.compress(content) if name.endswith("gz") else content) == expected


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("x.ctm", b"a 1 0,5 1 hi", "the start is '0,5', not a number of seconds"),
        ("x.ctm", b"a 1 0 -1 hi", "the duration is '-1', not a number of seconds"),
        ("x.ctm", b"a 1 0 1", "it is not a recording, a channel"),
        ("x.ctm", b"a 1 0 1 new york", "'york' follows the word 'new', and is no confidence"),
        ("x.ctm", b"a 1 0 1 caf\xe9", "this is not UTF-8 text"),
        ("x.stm", b"a 1 x 2 1 hi", "it ends at 1 s, before its start at 2 s"),
        ("x.stm", b"a 1 x 2", "it is not a recording, a channel"),
        ("x.rttm", b"SPEAKER a 1 nan 1 <NA> <NA> x <NA> <NA>", "the start is 'nan'"),
        ("x.rttm", b"SPEAKER a 1 0 1 <NA> <NA> speaker 1 <NA> <NA>", "it is not a type such as SPEAKER"),
        ("x.rttm", b"SPEEKER a 1 0 1 <NA> <NA> x <NA> <NA>", "it is not a type such as SPEAKER"),
    ],
)
def test_a_malformed_line_costs_only_its_recording(tmp_path, name, line, cause):
    good = {"x.ctm": "{} 1 5 1 hi\n", "x.stm": "{} 1 x 5 6 hi\n", "x.rttm": rttm("{}", 5, 1, "x")}[name]
    assert f"{name} line 2: {cause}" in refused(
        tmp_path, name, good.format("a").encode() + line + b"\n" + good.format("b").encode()
    )
    pipeline = ad.Pipeline([clip("a.wav"), clip("b.wav")]).then(ad.AttachSegments(tmp_path)).options(on_error="skip")
    assert [(each.id, each.segments[0].start) for each in pipeline] == [("b.wav", 5)]
    assert (pipeline.report().skipped, pipeline.report().notes) == ({"malformed segments": 1}, {})


def test_a_line_of_no_recording_is_not_passed_over(tmp_path):
    assert "x.rttm line 2: it is not a type" in refused(tmp_path, "x.rttm", rttm("a", 0, 1, "x") + "SPEAK")
    pipeline = ad.Pipeline([clip("a.wav")]).then(ad.AttachSegments(tmp_path)).options(on_error="skip")
    assert len(list(pipeline)) == 1
    assert pipeline.report().notes == {"malformed line of segments": 1}


def test_an_aligners_silences_are_no_words(tmp_path):
    assert texts(read(tmp_path, "a.ctm", "a 1 0 1 sil\na 1 1 1 spa\na 1 2 1 sp\n")) == ["spa"]


def test_a_speaker_with_a_space_is_refused(tmp_path):
    message = refused(tmp_path, "a.rttm", "SPEAKER a 1 0 1 <NA> <NA> Speaker One <NA>\n")
    assert "a.rttm line 1: 'One' follows the speaker 'Speaker'" in message
