"""Supervisions and word alignments become segments."""

import json

import lhotse
import pytest
from lhotse.supervision import AlignmentItem

import asrdata as ad
from asrdata.model.segments import Untimed
from tests.corpus import wav, write_manifest
from tests.layouts import cut, decoded, skipping, write

UNCLEAR = "words with an unclear clock left out"
WORDS = {"one": (0.4, 0.9), "two": (1.0, 1.5), "three": (3.2, 3.6), "four": (3.7, 4.4)}


def said(name, start, end, words, recording="talk", speaker="a"):
    items = [AlignmentItem(word, WORDS[word][0], WORDS[word][1] - WORDS[word][0]) for word in words.split()]
    return lhotse.SupervisionSegment(
        name, recording, start, round(end - start, 6), text=words, speaker=speaker, alignment={"word": items}
    )


@pytest.fixture
def talk(tmp_path):
    recording = lhotse.Recording.from_file(write(tmp_path, {"talk.wav": wav(5)}) / "talk.wav")
    parts = [said("talk-1", 3, 4.8, "three four", speaker=7), said("talk-0", 0.2, 2, "one two")]
    return lhotse.MonoCut("talk-0", 0, 5, 0, parts, recording=recording)


def saved(cuts, folder, shar=False):
    cuts = lhotse.CutSet.from_cuts(cuts)
    if not shar:
        cuts.to_file(folder / "cuts.jsonl")
        return ad.lhotse_cuts(folder / "cuts.jsonl")
    (folder / "shar").mkdir()
    cuts.to_shar(folder / "shar", {"recording": "wav"})
    return ad.lhotse_shar(folder / "shar")


def spans(segments):
    return [(each.text, round(each.start, 3), round(each.end, 3)) for each in segments]


def words(sample):
    return spans(word for segment in sample.segments for word in segment.words)


def moved(names, by=0.0, scale=1.0):
    return [(name, *(round(time * scale + by, 3) for time in WORDS[name])) for name in names.split()]


@pytest.mark.parametrize("shar", [False, True])
def test_supervisions_and_words(talk, tmp_path, shar):
    plain = lhotse.SupervisionSegment("p", "talk", 0, 5, text="all", speaker=3)
    others = [lhotse.MonoCut(name, 0, 5, 0, own, recording=talk.recording) for name, own in [("p", [plain]), ("n", [])]]
    pipeline = saved([talk, *others], tmp_path, shar)
    for whole, one, none in list(pipeline), decoded(pipeline), sorted(shuffled(pipeline), key=lambda s: s.id)[::-1]:
        assert spans(whole.segments) == [("one two", 0.2, 2), ("three four", 3, 4.8)]
        assert [each.speaker for each in whole.segments] == ["a", "7"]
        assert words(whole) == moved("one two three four")
        assert whole.fields["supervisions"] == json.loads(json.dumps(talk.to_dict()["supervisions"]))
        assert one.segments == (ad.Segment(0, 5, "all", "3"),)
        assert (type(none.segments) is Untimed, len(none.segments)) == (False, 0)


def shuffled(pipeline):
    return list(pipeline.then(ad.Shuffle(reach="corpus")))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda cut: cut.truncate(offset=0.95, duration=2.7), moved("two three", -0.95)),
        (lambda cut: cut.trim_to_supervisions()[0], moved("three four", -3)),
        (lambda cut: cut.truncate(offset=2.5).perturb_speed(1.25), moved("three four", -2, 0.8)),
        (lambda cut: cut.truncate(offset=2.5).pad(3.5, direction="left"), moved("three four", -1.5)),
        (
            lambda cut: cut.truncate(duration=2).mix(cut.truncate(offset=2.5), offset_other_by=1.5),
            moved("one two") + moved("three four", -1),
        ),
    ],
)
def test_words_run_on_the_recordings_clock(talk, tmp_path, change, expected):
    (sample,) = decoded(saved([change(talk)], tmp_path))
    assert words(sample) == expected
    assert " ".join(each.text for each in sample.segments) == " ".join(word for word, *_ in expected)


def test_shar_has_lost_where_a_part_starts(talk, tmp_path):
    """The words of the first and the third would fit their supervisions as they are, 0.2 s and 0.1 s late."""
    tight = lhotse.MonoCut("t", 0, 5, 0, [said("tight", 3.2, 4.4, "three four")], recording=talk.recording)
    parts = [*reversed(list(talk.trim_to_supervisions())), talk.truncate(offset=0.1), tight.truncate(offset=3)]
    samples = list(pipeline := saved([*parts, talk.perturb_speed(0.8)], tmp_path, shar=True))
    assert list(map(words, samples)) == [[], [], [], moved("three four", -3), moved("one two three four", scale=1.25)]
    assert spans(samples[0].segments) == [("one two", 0, 1.8)]
    assert pipeline.report().notes == {UNCLEAR: 3}


def test_saved_audio_has_lost_it_too(talk, tmp_path):
    part = talk.truncate(offset=2.5).save_audio(tmp_path / "part.wav")
    (sample,) = pipeline = saved([part], tmp_path)
    assert (words(sample), pipeline.report().notes) == ([], {UNCLEAR: 1})


def aligned(folder, items, text="a b", key="word", start=0, **span):
    row = cut("c", 4, text, "a.wav") | {"start": start}
    row["supervisions"][0] |= {"alignment": {key: items, "phone": [["x", 0, 1]]}, **span}
    return ad.lhotse_cuts(write_manifest(folder / "cuts.jsonl", [row]))


@pytest.mark.parametrize(
    ("first", "duration", "expected"),
    [(0.2, 2, [("a", 1.2, 1.5)]), (2.5, 2, [("a", 2.5, 2.8)]), (1.2, 2, [])],
    ids=["from the supervision", "from the cut", "either"],
)
def test_words_that_cannot_be_on_the_recordings_clock(tmp_path, first, duration, expected):
    row = cut("c", 4, "a", "a.wav") | {"start": 60}
    row["supervisions"][0] |= {"start": 1, "duration": duration, "alignment": {"word": [["a", first, 0.3]]}}
    (sample,) = ad.lhotse_cuts(write_manifest(tmp_path / "cuts.jsonl", [row]))
    assert words(sample) == expected


@pytest.mark.parametrize("key", ["word", "words"])
@pytest.mark.parametrize("named", [False, True])
def test_forms_of_items_and_silences(tmp_path, key, named):
    items = [["", 0, 1, None], ["b", 2, 0.5, 0.9], ["sp", 1, 0.5], ["<eps>", 1.5, 0.5], ["SIL", 2.5, 1.5]]
    items = (
        [dict(zip(("symbol", "start", "duration", "score"), each, strict=False)) for each in items] if named else items
    )
    (sample,) = aligned(tmp_path, items, "sp b", key)
    assert words(sample) == [("sp", 1, 1.5), ("b", 2, 2.5)]
    (sample,) = aligned(tmp_path, items, None, key)
    assert (sample.text, spans(sample.segments)) == (None, [("b", 0, 4)])


@pytest.mark.parametrize("items", [[["a", 1]], [["a", 1, -1]], [["a", float("nan"), 1]], [{"word": "a"}], "a b", [3]])
def test_a_malformed_alignment_costs_only_the_words(tmp_path, items):
    (sample,) = pipeline = aligned(tmp_path, items)
    assert sample.segments == (ad.Segment(0, 4, "a b"),)
    assert pipeline.report().notes == {"malformed word alignment left out": 1}


def test_a_neighbour_brings_only_the_words_that_are_in_the_cut(talk, tmp_path):
    part = talk.truncate(duration=3.65)
    timed, untimed = saved([part, part.drop_alignments()], tmp_path)
    assert timed.text == untimed.text == "one two"
    assert spans(timed.segments) == [("one two", 0.2, 2), ("three", 3, 3.65)]
    assert [(each.text, each.speaker) for each in untimed.segments] == [("one two", "a"), (None, "7")]


def test_recordings_with_supervisions(talk, tmp_path):
    stray = said("stray", 0, 1, "four")
    lhotse.RecordingSet.from_recordings([talk.recording]).to_file(tmp_path / "recordings.jsonl")
    lhotse.SupervisionSet.from_segments([*talk.supervisions, stray]).to_file(tmp_path / "supervisions.jsonl")
    assert list(map(words, ad.corpus(tmp_path))) == [moved("three four", -3), moved("one two", -0.2), []]
    assert skipping(ad.corpus(tmp_path))[1].notes == {UNCLEAR: 1}


def test_windows_between_words(talk, tmp_path):
    windows = decoded(saved([talk.truncate(offset=0.1)], tmp_path).then(ad.CutWindows(1.15, at="words")))
    assert [(s.text, round(s.offset, 3), round(s.duration, 3)) for s in windows] == [
        ("one two", 0.4, 1.1),
        ("three", 3.2, 0.4),
        ("four", 3.7, 0.7),
    ]


@pytest.fixture
def meeting(talk):
    """One supervision begins before the cut, one ends on a window's edge, and one passes an edge by a hair."""
    times = [(-0.1, 0.6), (0.6, 1), (0.9, 2.005), (2.1, 2.4), (2.3, 2.9), (4.2, 4.5)]
    parts = [lhotse.SupervisionSegment(str(a), "talk", a, round(b - a, 6), text=f"at{a}") for a, b in times]
    return lhotse.MonoCut("m", 0.5, 4.5, 0, parts, recording=talk.recording)


def texts_from_nemo(meeting, folder, **keys):
    saved([meeting], folder)
    config = {"cuts_path": "cuts.jsonl", "force_finite": True, "metadata_only": True, **keys}
    return [s.text or "" for s in ad.from_nemo_config(write(folder, {"c.yaml": json.dumps(config)}) / "c.yaml")]


def texts(cuts):
    return [" ".join(each.text for each in cut.supervisions) for cut in cuts]


@pytest.mark.parametrize("keep", [True, False])
@pytest.mark.parametrize(("seconds", "hop"), [(1, None), (2, 0.7)])
def test_nemos_windows_have_the_supervisions_that_lhotse_keeps(meeting, tmp_path, keep, seconds, hop):
    keys = {"cut_into_windows_duration": seconds, "cut_into_windows_hop": hop, "keep_excessive_supervisions": keep}
    assert texts_from_nemo(meeting, tmp_path, **keys) == texts(meeting.cut_into_windows(seconds, hop, keep))


@pytest.mark.parametrize("keep", [True, False])
@pytest.mark.parametrize(("seconds", "side"), [(2.35, "start"), (2.3, "end"), (2.5, "end"), (0.5, "start")])
def test_nemos_truncation_has_the_supervisions_that_lhotse_keeps(meeting, tmp_path, keep, seconds, side):
    keys = {"truncate_duration": seconds, "truncate_offset_type": side, "keep_excessive_supervisions": keep}
    assert texts_from_nemo(meeting, tmp_path, **keys) == texts(lhotse.CutSet([meeting]).truncate(seconds, side, keep))


def test_a_window_without_supervisions_has_no_activity(talk, tmp_path):
    windows = list(talk.filter_supervisions(lambda each: each.start < 1).cut_into_windows(2.5))
    samples = saved(windows, tmp_path).then(ad.Decode(), ad.SpeakerActivity(10, 1))
    ours = [float(sample.extras["activity"].mean()) for sample in samples]
    assert ours == pytest.approx([each.supervisions_audio_mask().mean() for each in windows])
    assert ours[1] == 0


@pytest.mark.parametrize(("seconds", "last"), [(5, "three four"), (3.65, "three")])
def test_each_split_segment_is_described_by_its_own_supervision(talk, tmp_path, seconds, last):
    later, earlier = talk.supervisions
    earlier.language, earlier.gender, earlier.custom = "en", "f", {"mood": "calm"}
    later.language, later.gender, later.speaker = "de", "m", earlier.speaker
    samples = saved([talk.truncate(duration=seconds)], tmp_path).then(ad.SplitSegments())
    found = [(each.text, each.language, each.fields["gender"]) for each in samples]
    assert found == [("one two", "en", "f"), (last, "de", "m")]
    assert next(iter(samples)).fields["mood"] == "calm"


def test_a_ctm_that_lhotse_writes_after_a_change_of_speed_is_not_scaled_again(talk, tmp_path):
    slow = talk.perturb_speed(0.9)
    lhotse.SupervisionSet.from_segments(slow.supervisions).write_alignment_to_ctm(tmp_path / "w.ctm")
    (sample,) = saved([slow], tmp_path).then(ad.AttachSegments(tmp_path / "w.ctm"))
    expected = [start / 0.9 for start, _ in WORDS.values()]
    assert [each.start for each in sample.segments] == pytest.approx(expected, abs=0.01)


def test_a_cut_in_shar_needs_segments_under_its_own_name(talk, tmp_path):
    shar = saved([talk.truncate(offset=3, duration=2).with_id("end")], tmp_path, shar=True)
    write(tmp_path, {"w.ctm": b"talk 1 0.4 0.5 one\ntalk 1 3.2 0.4 three\n", "own.ctm": b"end 1 0.2 0.4 three\n"})
    with pytest.raises(ad.DataError, match="'talk' go on after its end, so it seems cut out"):
        list(shar.then(ad.AttachSegments(tmp_path / "w.ctm")))
    (sample,) = shar.then(ad.AttachSegments(tmp_path / "*.ctm"))
    assert [(each.start, each.text) for each in sample.segments] == [(0.2, "three")]
