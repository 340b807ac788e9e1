"""Cutting between segments and words."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import asrdata as ad
from asrdata import Segment
from asrdata.engine import open_readers
from asrdata.model.source import Survey
from asrdata.stages.spans import NO_SEGMENTS, TOO_LONG
from tests.corpus import RATE, noise, row, wav, write_manifest
from tests.engine.simulate import loaders, run_job, take
from tests.timed import words_of


def said(start, text, speaker=None):
    """A segment in which each word lasts a second."""
    words = tuple(Segment(start + n, start + n + 1, word.strip('",.').lower()) for n, word in enumerate(text.split()))
    return Segment(start, words[-1].end, text, speaker, words)


def run(segments, *stages, seconds=20, **more):
    pipeline = ad.Pipeline([ad.Sample("x", duration=seconds, segments=segments, **more)]).then(*stages)
    samples = list(pipeline)
    assert pipeline.report().rows == 1
    return samples, pipeline.report()


def spans(samples):
    return [(each.offset, each.duration, each.text) for each in samples]


TALK = [said(1, "One, two.", "a"), said(3.5, "Three", "b"), said(12, '"Four five," six seven eight nine.', "a")]


def test_windows_between_segments():
    samples, _ = run(TALK, ad.CutWindows(4, at="segments"), ad.Decode(), source=wav(20), fields={"speaker": "old"})
    assert spans(samples) == [(1, 3.5, "One, two. Three"), (12, 4, '"Four five," six seven'), (16, 2, "eight nine.")]
    assert [each.id for each in samples] == ["x@0", "x@1", "x@2"]
    assert [each.fields.get("speaker") for each in samples] == [None, "a", "a"]
    assert samples[0].segments == (said(0, "One, two.", "a"), said(2.5, "Three", "b"))
    assert samples[2].segments == (said(0, "eight nine.", "a"),)
    np.testing.assert_array_equal(samples[2].audio, noise(20 * RATE)[16 * RATE : 18 * RATE])


def test_windows_between_words_are_filled_with_parts_of_segments():
    talk = [said(0, "a b"), said(2, "c d e")]
    assert [each.text for each in run(talk, ad.CutWindows(3, at="segments"))[0]] == ["a b", "c d e"]
    assert [each.text for each in run(talk, ad.CutWindows(3, at="words"))[0]] == ["a b c", "d e"]


def test_text_with_no_spaces_or_other_words_is_split_too():
    words = tuple(Segment(n, n + 1, word) for n, word in enumerate(["你好", "世界", "再见"]))
    for text, parts in ("你好，世界。再见", ["你好，世界。", "再见"]), ("other", ["你好 世界", "再见"]):
        assert [each.text for each in run([Segment(0, 3, text, None, words)], ad.CutWindows(2, at="words"))[0]] == parts


def test_overlapping_segments_stay_together_or_are_left_out():
    talk = [Segment(0, 2, "a"), Segment(2, 4, "b"), Segment(3, 5, "c"), Segment(8, 11, "d"), Segment(10, 13, "e")]
    samples, report = run(talk, ad.CutWindows(4, at="segments"))
    assert spans(samples) == [(0, 2, "a"), (2, 3, "b c")]
    assert report.notes == {TOO_LONG: 1}


def test_silence_makes_no_window_and_a_short_clip_stays_whole():
    for seconds in 3, 20:
        samples, report = run((), ad.CutWindows(4, at="segments"), seconds=seconds)
        assert (samples, report.filtered) == ([], {"CutWindows": 1})
    (sample,), _ = run(TALK[:1], ad.CutWindows(4, at="words"), seconds=3.5)
    assert (sample.id, *spans([sample])) == ("x", (None, 3.5, "One, two."))


def test_a_long_clip_with_no_segments_is_left_out_with_a_warning(caplog):
    assert run(ad.Sample("").segments, ad.CutWindows(4, at="words"))[1].notes == {NO_SEGMENTS: 1}
    assert "see AttachSegments" in caplog.text


def test_segments_past_the_end_are_noted():
    for stage in ad.CutWindows(4, at="words"), ad.Decode():
        samples, report = run(TALK, stage, seconds=14, source=wav(14))
        assert words_of(samples[-1].segments)[-1].text == "five"
        assert report.notes == {"segment past the end": 1}


WORD = st.tuples(st.floats(0, 0.5), st.sampled_from([0, 0.004, 0.3, 0.9]))


@given(
    st.lists(st.tuples(st.floats(0, 15), st.lists(WORD, min_size=1, max_size=12)), max_size=8),
    st.floats(1, 9),
    st.data(),
)
def test_every_word_arrives_once_however_speakers_overlap(turns, seconds, data):
    talk = []
    for number, (time, lengths) in enumerate(turns):
        words = []
        for gap, length in lengths:
            words.append(Segment(time + gap, time := time + gap + length, f"{number}.{len(words)}"))
        talk.append(Segment(words[0].start, time, " ".join(word.text for word in words), f"{number}", tuple(words)))
    samples, _ = run(talk, ad.CutWindows(seconds, at=data.draw(st.sampled_from(["segments", "words"]))), seconds=40)
    moved = [(w.text, each.offset + w.start, each.offset + w.end) for each in samples for w in words_of(each.segments)]
    expected = sorted((word.text, word.start, word.end) for word in words_of(talk))
    assert [each[0] for each in sorted(moved)] == [each[0] for each in expected]
    np.testing.assert_allclose([each[1:] for each in sorted(moved)], [each[1:] for each in expected], atol=1e-5)
    assert sorted(word for each in samples for word in each.text.split()) == [each[0] for each in expected]
    assert all(0 < each.duration <= seconds + 1e-6 for each in samples)


def test_truncate_keeps_one_span():
    def kept(keep, at, seed=0):
        pipeline = ad.Pipeline([ad.Sample("x", "all", duration=20, segments=TALK)]).then(ad.Truncate(4, keep, at=at))
        return spans(pipeline.options(seed=seed))[0]

    assert kept("start", "segments") == (1, 3.5, "One, two. Three")
    assert kept("end", "words") == (14, 4, "six seven eight nine.")
    assert {kept("random", "words", seed)[0] for seed in range(60)} == {1, 2, 3.5, 12, 13, 14}
    assert run([Segment(0, 9, "a")], ad.Truncate(4, at="segments"))[1].filtered == {"Truncate": 1}


@pytest.mark.parametrize(
    "stage", [ad.Truncate(4, "end"), ad.Truncate(4, "end", at="words"), ad.TruncateTokens(40, "end")]
)
@pytest.mark.parametrize("duration", [20, None])
def test_codes_audio_and_segments_are_cut_alike(stage, duration):
    audio, codes = torch.arange(18 * RATE).float(), torch.arange(180)[None]
    (sample,), _ = run(TALK, stage, seconds=duration and 18, audio=audio, sample_rate=RATE, codes=codes)
    assert torch.equal(sample.codes, codes[:, 140:])
    assert torch.equal(sample.audio, audio[14 * RATE :])
    assert [word.start for word in words_of(sample.segments)] == pytest.approx([0, 1, 2, 3])


def test_without_at_the_text_is_as_released_and_segments_are_clipped():
    (sample,), _ = run(TALK, ad.Truncate(1.5), text="all")
    assert (sample.text, sample.segments) == ("all", [Segment(1, 1.5, "One,", "a", (Segment(1, 1.5, "one"),))])
    windows, _ = run(TALK, ad.CutWindows(5), text="all")
    assert [(each.text, len(each.segments)) for each in windows] == [(None, 2), (None, 0), (None, 1), (None, 1)]


def test_split_segments():
    samples, report = run([*TALK, Segment(2, 4, None, "c")], ad.SplitSegments(), fields={"supervisions": [], "k": 1})
    assert spans(samples) == [(1, 2, TALK[0].text), (2, 2, None), (3.5, 1, "Three"), (12, 6, TALK[2].text)]
    assert [each.fields for each in samples] == [{"k": 1, "speaker": name} for name in "acba"]
    assert samples[2].segments == [said(0, "Three", "b")]
    assert report.added == 3
    assert list(ad.SplitSegments()([plain := ad.Sample("a", "text", duration=1)])) == [plain]


def test_wrong_arguments_and_orders():
    for make, cause in [
        (lambda: ad.CutWindows(30, at="word"), "did you mean 'words'"),
        (lambda: ad.CutWindows(30, 10, at="words"), "drop hop_seconds"),
        (lambda: ad.Pipeline([]).then(ad.Decode(), ad.SplitSegments()), "move SplitSegments before Decode"),
    ]:
        with pytest.raises(ad.ConfigError, match=cause):
            make()


def add_talk(sample):
    return sample.replace(segments=[Segment(start, start + 20, "x") for start in range(0, 3600, 30)])


@pytest.mark.parametrize("shape", ["plain", "corpus shuffle", "member of a mix", "after a mix"])
def test_a_window_holds_few_samples_however_long_the_rows(tmp_path, shape):
    rows = [row(f"{n}.wav", 3600) for n in range(100)]
    corpus = ad.nemo(write_manifest(tmp_path / "m.json", [*rows, "{"])).options(on_error="skip", window_rows=3000)
    sizes, cut = [], (ad.Map(add_talk), ad.CutWindows(30, at="segments"))

    def watch(samples):
        sizes.append(len(samples := list(samples)))
        return samples

    planned = {
        "plain": lambda: corpus.then(*cut, ad.Shuffle()),
        "corpus shuffle": lambda: corpus.then(*cut, ad.Shuffle(reach="corpus")),
        "member of a mix": lambda: ad.mix([corpus.then(*cut)], [1]),
        "after a mix": lambda: ad.mix([corpus], [1]).then(*cut),
    }[shape]()
    pipeline = planned.then(watch, ad.BatchBySize(1000))
    ids = list(itertools.islice((name for batch in pipeline for name in batch.ids), 12_000))
    assert len(set(ids)) == len(ids) == 12_000
    assert 1000 <= max(sizes) <= 3100
    if shape == "plain":
        report = run_job(pipeline, 2, 1)[1]
        assert (report.rows, report.skipped) == (101, {"malformed row": 1})
        first = loaders(pipeline, 2, 1)
        seen = take(first, 3)
        rest = take(loaders(pipeline, 1, 1, first[0].state_dict()))
        assert [name for batch in seen + rest for name in batch.ids] == ids


def test_a_word_that_is_not_in_the_text_stands_for_the_next_one():
    words = tuple(Segment(n, n + 1, word) for n, word in enumerate(["istanbul", "<unk>", "is", "far"]))
    samples, _ = run([Segment(0, 4, "İstanbul, Türkiye, is far.", None, words)], ad.CutWindows(2, at="words"))
    assert [each.text for each in samples] == ["İstanbul, Türkiye,", "is far."]


def test_a_window_within_a_left_out_segment_still_has_its_speaker():
    (sample,), _ = run([Segment(0, 9, "long", "a"), said(3, "yes", "b")], ad.CutWindows(5, at="segments"))
    assert (sample.text, list(sample.segments)) == ("yes", [Segment(0, 1, None, "a"), said(0, "yes", "b")])


def test_only_the_files_of_long_rows_are_read_in_pieces(tmp_path):
    files = [write_manifest(tmp_path / f"{n}.json", [row(f"{n}.{k}.wav", n) for k in range(50)]) for n in (3600, 3)]
    (reader,) = open_readers(ad.nemo(files).then(ad.SplitSegments()), Survey())
    assert [shard.path for shard in reader.shards] == [str(files[0])] * 36 + [str(files[1])]


@pytest.mark.parametrize("stage", [ad.CutWindows(30, at="segments"), ad.Truncate(30, at="segments")])
def test_an_empty_text_gives_way_to_that_of_the_segments(stage):
    rows = [ad.Sample(name, "", duration=5, segments=own) for name, own in (("a", [ad.Segment(1, 2, "hi")]), ("b", ()))]
    assert [(sample.id, sample.text) for sample in ad.Pipeline(rows).then(stage)] == [("a", "hi")]
