from collections import Counter
from unittest import mock

import numpy as np
import pytest
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st

import asrdata as ad
from tests.corpus import RATE, ids, noise, write_tarred
from tests.stages.augment.signals import clip, pitch, run, tone

AUDIO = noise(RATE)
CLIPS = [clip(name, noise(n * 1600, name), text=name.upper()) for n, name in zip((2, 3, 4, 9, 1), "abcde", strict=True)]


def either_side(stage):
    return pytest.mark.parametrize("stages", [(stage, ad.Decode(RATE)), (ad.Decode(RATE), stage)], ids=["plan", "load"])


@either_side(ad.SpeedPerturb())
def test_speed_changes_length_and_pitch_together(stages):
    samples = run([clip(str(n), tone(1000, 0.5, 22_050), 22_050) for n in range(24)], *stages)
    assert {(len(s.audio), round(pitch(s.audio))) for s in samples} == {(8888, 900), (8000, 1000), (7272, 1100)}


def test_speed_and_rate_take_one_resampling():
    with mock.patch("soxr.resample", wraps=soxr.resample) as resample:
        run([clip("a", AUDIO)], ad.SpeedPerturb([1.1]), ad.Truncate(0.5), ad.SpeedPerturb([1.1]), ad.Decode(8000))
    assert [len(call.args[0]) for call in resample.call_args_list] == [8800]


def test_speeds_and_chances_are_drawn_evenly_and_apart():
    samples = [ad.Sample(str(n), duration=1) for n in range(4000)]
    counts = Counter(s.duration for s in run(samples, ad.SpeedPerturb([0.5, 2], probability=0.5)))
    assert counts == pytest.approx({1: 2000, 2: 1000, 0.5: 1000}, rel=0.08)
    # Saved states rely on these draws.
    assert [s.duration for s in run(samples[:6], ad.SpeedPerturb([0.5, 1, 2]))] == [0.5, 0.5, 1, 0.5, 1, 1]


@either_side(ad.PadAudio(1.5, "both"))
def test_padding(stages):
    short, long = run([clip("a", AUDIO), clip("b", noise(2 * RATE))], *stages)
    assert np.array_equal(short.audio, np.pad(AUDIO, 4000))
    assert (short.duration, long.duration) == (1.5, 2)


@pytest.mark.parametrize(("side", "widths"), [("right", (0, 1600)), ("left", (1600, 0))])
def test_padding_goes_by_the_true_length(side, widths):
    (sample,) = run([clip("a", AUDIO, duration=1.15)], ad.PadAudio(1.1, side), ad.Decode())
    assert np.array_equal(sample.audio, np.pad(AUDIO, widths))


@either_side(ad.CutWindows(0.3, min_seconds=0))
def test_windows_tile_a_segment(stages):
    first, second = stages
    *windows, short = second(first([clip("x", AUDIO, offset=0.25, duration=0.7, text="x"), CLIPS[0]]))
    assert [(w.id, w.text, round(w.offset, 6)) for w in windows] == [
        (f"x@{n}", None, offset) for n, offset in enumerate([0.25, 0.55, 0.85])
    ]
    assert np.array_equal(torch.cat([w.audio for w in windows]), AUDIO[4000:15_200])
    assert (short.id, short.text) == ("a", "A")


@given(*[st.integers(1, 64).map(lambda n: n / 8)] * 3)
def test_windows_are_lhotses(duration, seconds, hop):
    from lhotse import MonoCut

    expected = MonoCut("a", 0, duration, 0, recording=mock.Mock(sampling_rate=RATE, has_video=False))
    windows = ad.CutWindows(seconds, hop, 0)([ad.Sample("a", duration=duration)])
    assert [(w.offset or 0, w.duration) for w in windows] == [
        (cut.start, cut.duration) for cut in expected.cut_into_windows(seconds, hop)
    ]


def test_a_short_last_window_is_noted_and_one_past_the_audio_is_an_error():
    pipeline = ad.Pipeline([clip("x", AUDIO, duration=1.1, text="t")])
    cut = pipeline.then(ad.CutWindows(0.5, keep_text=True), ad.Decode())
    assert [(s.text, s.duration) for s in cut] == [("t", 0.5)] * 2
    assert cut.report().notes == {"short last window left out": 1}
    with pytest.raises(ad.DataError, match="starts at 1 s, but the audio ends at 1 s"):
        list(pipeline.then(ad.CutWindows(0.5, min_seconds=0), ad.Decode()))


def test_joining():
    samples = [s.replace(fields={"set": 1, "name": s.id}) for s in CLIPS]
    joined = run(samples, ad.JoinClips(0.6, gap_seconds=0.1), ad.Decode())
    assert [(s.id, s.text) for s in joined] == [("a+b", "A B"), ("c+e", "C E"), ("d", "D")]
    assert np.array_equal(joined[0].audio, np.concatenate([noise(3200, "a"), np.zeros(1600), noise(4800, "b")]))
    assert joined[0].fields == {"set": 1}
    in_memory = ad.JoinClips(0.6, gap_seconds=0.1)(ad.Decode()(samples))
    assert all(torch.equal(a.audio, b.audio) for a, b in zip(in_memory, joined, strict=True))


def test_only_like_clips_are_joined():
    kinds = ["en", "de", "en", "de", "en"]
    samples = [s.replace(language=kind, fields={"who": s.id < "c"}) for s, kind in zip(CLIPS, kinds, strict=True)]
    samples[4].text = None
    assert ids(run(samples, ad.JoinClips(9))) == ["a+c", "b+d", "e"]
    assert ids(run(samples, ad.JoinClips(9, same="who"))) == ["a+b", "c+d", "e"]
    mixed, _ = run(samples, ad.JoinClips(9, separator="", same=[]))
    assert (mixed.language, mixed.text) == (None, "ABCD")
    with pytest.raises(ad.ConfigError, match="'speaker', a field that 'a' lacks"):
        run(samples, ad.JoinClips(9, same="speaker"))


def test_joined_clips_take_the_first_rate_and_stay_within_the_limit():
    samples = [clip("a", tone(500, 0.5)), clip("b", tone(700, 0.6, 8000), 8000, duration=0.5)]
    (joined,) = run(samples, ad.JoinClips(1), ad.Decode())
    assert (len(joined.audio), round(pitch(joined.audio[8000:]))) == (RATE, 700)


def test_the_account_holds_when_a_joined_clip_is_bad(tmp_path):
    corpus = write_tarred(tmp_path, [12, 9], bad=[1])
    stages = ad.JoinClips(0.5), ad.CutWindows(0.3, min_seconds=0), ad.BatchBySize(2), ad.Decode()
    with pytest.raises(ad.DataError, match=r"joined with .*s0_1\.wav"):
        list(corpus.pipeline(*stages))
    list(pipeline := corpus.pipeline(*stages, on_error="skip"))
    assert pipeline.report().skipped
    assert pipeline.report().rows == 21
    assert "rows joined to others" in str(pipeline.report())


TENTHS = st.integers(1, 12).map(lambda n: n / 10)
EDITS = st.one_of(
    st.builds(ad.SpeedPerturb, st.just([0.8, 0.9, 1.1])),
    st.builds(ad.Truncate, TENTHS, st.sampled_from(["start", "end", "random"])),
    st.builds(ad.CutWindows, TENTHS, TENTHS, st.just(0.0333)),
    st.builds(ad.PadAudio, TENTHS, st.sampled_from(["left", "both"])),
)


@given(st.lists(EDITS | st.builds(ad.JoinClips, TENTHS, st.just(0.05)), max_size=4))
def test_in_any_order_the_plan_is_what_is_decoded(stages):
    plan = ad.Pipeline([*CLIPS, clip("segment", AUDIO, offset=0.25, duration=0.5)]).then(*stages)
    planned, decoded = list(plan), list(loaded := plan.then(ad.Decode(8000)))
    assert [s.duration for s in decoded] == pytest.approx([s.duration for s in planned], abs=5e-4)
    assert len(set(ids(decoded))) == len(decoded)
    assert loaded.report().rows == 6
    again = plan.then(ad.Decode(), ad.Decode(8000))
    assert all(torch.equal(a.audio, b.audio) for a, b in zip(decoded, again, strict=True))


@given(st.lists(EDITS, max_size=3))
def test_before_decode_is_as_after(stages):
    samples = [clip("a", tone(13, 1) + tone(5, 1), offset=0.125, duration=0.77)]
    before, after = run(samples, *stages, ad.Decode()), run(list(ad.Decode()(samples)), *stages)
    assert ids(before) == ids(after)
    for a, b in zip(before, after, strict=True):
        assert (a.offset, a.duration) == pytest.approx((b.offset, b.duration), abs=3e-4)
        length = min(len(a.audio), len(b.audio))
        assert (a.audio[:length] - b.audio[:length]).abs().mean() < 0.005


def test_a_full_batch_stays_within_the_budget():
    samples = [clip(str(n), AUDIO[:1601]) for n in range(8)]
    budget = 4 * (1601 / RATE / 0.9)
    batches = run(samples, ad.SpeedPerturb([0.9]), ad.BatchByDuration(budget), ad.Decode())
    assert [budget - 0.001 < batch.audio.numel() / RATE <= budget for batch in batches] == [True] * 2


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ((ad.BatchByDuration(9), ad.Decode(), ad.SpeedPerturb()), "move SpeedPerturb before BatchByDuration"),
        ((ad.BatchByBucket([9], [2]), ad.PadAudio(1)), "move PadAudio before BatchByBucket"),
        ((ad.BatchByDuration(9), ad.CutWindows(1)), "move CutWindows before"),
        ((ad.Decode(), ad.JoinClips(1)), "move JoinClips before Decode"),
        ((ad.Decode(), ad.CutWindows(1)), "move CutWindows before Decode"),
        ((ad.BatchBySize(2), ad.CutWindows(1)), "move CutWindows before BatchBySize"),
        ((ad.BatchBySize(2), ad.JoinClips(1)), "move JoinClips before BatchBySize"),
        ((ad.Decode(), ad.Fbank(keep_audio=True), ad.PadAudio(1)), "before the stage that makes features"),
        ((ad.PadAudio(1), ad.Map(lambda s: s.replace(duration=0.1)), ad.Decode()), "move that stage before"),
    ],
)
def test_an_order_that_cannot_work_says_what_to_move(stages, message):
    with pytest.raises(ad.ConfigError, match=message):
        run(CLIPS, *stages)
