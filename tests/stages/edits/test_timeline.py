"""Clicks, marks and words stay together through any chain of edits."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import asrdata as ad
from tests.engine.simulate import loaders, run_job, take
from tests.timed import EXTRAS, FRAME_RATE, MARK_FRAMES, Clicks, words_of

FRAME = 1 / FRAME_RATE
CLICK_SECONDS = 0.002
KEEP, AT = st.sampled_from(["start", "end", "random"]), st.sampled_from(["segments", "words"])
SECONDS = st.sampled_from([0.9, 1.234, 2.0, 3.51])
SPEED = st.sampled_from([ad.SpeedPerturb(), ad.SpeedPerturb([0.85, 1.15])])
PAD = st.builds(ad.PadAudio, SECONDS, st.sampled_from(["left", "right", "both"]))
JOIN = st.builds(ad.JoinClips, st.just(7.0), st.sampled_from([0, 0.013, 0.3]))
OVERLAP = st.builds(ad.OverlapClips, st.sampled_from([2, 3]), snr_db=st.just((-2, 2)))
AT_WINDOWS = st.builds(ad.CutWindows, SECONDS, at=AT)
TRUNCATE, TRUNCATE_AT = st.builds(ad.Truncate, SECONDS, KEEP), st.builds(ad.Truncate, SECONDS, KEEP, at=AT)
ANYWHERE = SPEED | PAD | TRUNCATE
PLANNED = ANYWHERE | JOIN | OVERLAP | st.builds(ad.CutWindows, SECONDS)


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    return Clicks(tmp_path_factory.mktemp("clicks")).write()


def found(sample):
    """The times of its words, its clicks and its marked frames."""
    assert torch.allclose(sample.extras["negative"], -sample.audio, atol=1e-5)
    assert abs(len(sample.extras["marks"]) - sample.duration * FRAME_RATE) <= 1
    words = words_of(sample.segments)
    assert all(0 <= word.start <= word.end <= sample.duration + 1e-6 for word in words)
    audio = sample.audio.numpy()
    heard = np.flatnonzero(audio > 0.3 * max(audio.max(), 0.2)) / sample.sample_rate
    return np.array([word.start for word in words]), heard, np.flatnonzero(sample.extras["marks"]) * FRAME


def distance(times, time):
    return abs(times - time).min(initial=np.inf)


@settings(max_examples=80)
@given(
    st.lists(PLANNED, max_size=4), st.lists(ANYWHERE, max_size=3), st.sampled_from([None, 22_050]), st.integers(0, 9)
)
def test_each_click_has_its_word_and_its_mark(clicks, before, after, rate, seed):
    pipeline = ad.Pipeline(clicks).then(*EXTRAS, ad.Shuffle(), *before, ad.Decode(rate), *after).options(seed=seed)
    heard_in_all = unmarked = 0
    for sample in pipeline:
        starts, heard, marked = found(sample)
        for time in heard[heard < sample.duration - CLICK_SECONDS]:
            assert distance(starts, time) <= CLICK_SECONDS or distance_to_word_end(sample, time) <= CLICK_SECONDS
            unmarked += distance(marked, time) > FRAME + CLICK_SECONDS
        heard_in_all += len(heard)
    assert heard_in_all > 0
    assert unmarked <= heard_in_all / 10  # a cut may fall between a click and its mark
    assert pipeline.report().rows == len(clicks.lengths)


def distance_to_word_end(sample, time):
    """A cut at a word's very start leaves the word out, but not the ringing of its click."""
    return distance(np.array([word.end for word in words_of(sample.segments)]), time)


@settings(max_examples=80)
@given(
    st.lists(SPEED | PAD | JOIN | OVERLAP | AT_WINDOWS | TRUNCATE_AT, max_size=4),
    st.lists(SPEED | PAD | TRUNCATE_AT, max_size=2),
    st.integers(0, 9),
)
def test_each_word_has_its_click_and_its_mark_if_no_cut_falls_in_a_word(clicks, before, after, seed):
    pipeline = ad.Pipeline(clicks).then(*EXTRAS, ad.Shuffle(), *before, ad.Decode(), *after).options(seed=seed)
    said = []
    for sample in pipeline:
        starts, _, marked = found(sample)
        for time in starts:
            near = sample.audio[max(round((time - CLICK_SECONDS) * 16_000), 0) :][: round(2 * CLICK_SECONDS * 16_000)]
            assert near.max() > 0.05
            assert distance(marked, time) <= FRAME + 1e-6
        said += [word.text for word in words_of(sample.segments)]
        assert sorted(sample.text.split()) == sorted(word.text for word in words_of(sample.segments))
    assert len(set(said)) == len(said)
    if not any(isinstance(stage, ad.Truncate) for stage in before + after):
        assert sorted(said) == clicks.words()


@pytest.mark.parametrize("error", [-0.15, 0.15, 0.9])
@pytest.mark.parametrize(
    "stage", [ad.Truncate(0.8, "end"), ad.Truncate(0.8, "random"), ad.PadAudio(6, "left"), ad.JoinClips(12, 0.1)]
)
def test_a_wrong_stated_duration_moves_nothing(clicks, stage, error):
    samples = list(ad.Pipeline(Clicks(clicks.folder, error=error)).then(*EXTRAS, stage, ad.Decode()))
    for sample in samples:
        assert sample.duration >= 0.78
        starts, heard, marked = found(sample)
        for time in heard[heard < sample.duration - MARK_FRAMES * FRAME]:
            assert distance(starts, time) <= CLICK_SECONDS
            assert distance(marked, time) <= FRAME


def test_windows_that_were_planned_with_a_wrong_duration_are_refused(clicks):
    wrong = ad.Pipeline(Clicks(clicks.folder, error=0.9))
    with pytest.raises(ad.DataError, match=r"c0.*its segments would be .* s off"):
        list(wrong.then(ad.JoinClips(12), ad.CutWindows(2, at="words"), ad.Decode()))


def test_a_stage_may_change_an_array_or_the_segments_between_edits(clicks):
    def change(sample):
        sample.extras["marks"] *= 7
        return sample.replace(segments=[ad.Segment(0.5, 1.5, "mine")])

    stages = ad.SpeedPerturb([1.1]), ad.Decode(), ad.Map(change), ad.PadAudio(6, "left")
    sample = next(iter(ad.Pipeline(clicks).then(*EXTRAS, *stages)))
    assert sample.extras["marks"].max() == 7
    assert [each.start for each in sample.segments] == pytest.approx([6 - 3 / 1.1 + 0.5], abs=1e-4)


def test_a_second_decode_gives_the_same(clicks):
    planned = ad.Pipeline(clicks).then(*EXTRAS, ad.OverlapClips(), ad.SpeedPerturb(), ad.Truncate(2, "random"))
    loaded = planned.then(ad.Decode(), ad.SpeakerActivity(10, 2), ad.PadAudio(3, "left"))
    for once, twice in zip(loaded, loaded.then(ad.Decode()), strict=True):
        assert found(once)[0] == pytest.approx(found(twice)[0])
        assert torch.equal(once.audio, twice.audio)
        assert all(torch.equal(once.extras[name], twice.extras[name]) for name in ("marks", "negative", "activity"))


def everything(clicks, reach="window"):
    plan = ad.CutWindows(1.5, at="words"), ad.AttachReference("prompt"), ad.Shuffle(reach=reach), ad.SpeedPerturb()
    batches = ad.OverlapClips(probability=0.5), ad.BatchByDuration(6), ad.Decode(), ad.SpeakerActivity(25, 2)
    return ad.Pipeline(clicks).then(*EXTRAS, *plan, *batches).options(window_rows=8)


def by_id(batches):
    rows = [
        (name, (batch.segments[n], {k: v[n, : batch.extra_lengths[k][n]].tolist() for k, v in batch.extras.items()}))
        for batch in batches
        if not batch.is_filler
        for n, name in enumerate(batch.ids)
    ]
    assert len(dict(rows)) == len(rows)
    return dict(rows)


@pytest.mark.parametrize("reach", ["window", "corpus"])
def test_the_guarantees_hold_on_several_ranks_and_across_a_resume(clicks, reach):
    expected = by_id(pipeline := everything(clicks, reach))
    assert sorted(word.text for segments, _ in expected.values() for word in words_of(segments)) == clicks.words()
    ranks, report = run_job(pipeline, 3, 2)
    assert len(set(map(len, ranks))) == 1
    assert all(len(batch) * max(batch.durations) <= 6 for batch in itertools.chain(*ranks))
    assert by_id(itertools.chain(*ranks)) == expected
    assert report.rows == len(clicks.lengths)
    for steps in 1, 2:
        first = loaders(pipeline, 2, 1)
        seen, state = take(first, steps), first[0].state_dict()
        assert by_id(seen + take(loaders(everything(clicks, reach), 3, 2, state))) == expected


def test_real_workers_deliver_the_same(clicks):
    assert by_id(ad.Loader(everything(clicks), 2)) == by_id(everything(clicks))
    unbatched = ad.Pipeline(clicks).then(*EXTRAS, ad.AttachReference("prompt"), ad.OverlapClips(), ad.Decode())
    sent = torch.utils.data.DataLoader(unbatched, batch_size=None, num_workers=1, collate_fn=lambda sample: sample)
    assert by_id(ad.collate([each]) for each in sent) == by_id(ad.collate([each]) for each in unbatched)
