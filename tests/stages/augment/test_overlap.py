import numpy as np
import pytest
import torch

import asrdata as ad
from tests.corpus import RATE, noise
from tests.stages.augment.signals import clip, decibels, run


def speech(name, seconds, speaker, **more):
    return clip(name, noise(round(seconds * RATE), name), text=name, fields={"speaker": speaker}, **more)


def test_the_mix_is_the_sum_at_the_drawn_overlap_and_level():
    (sample,) = run([speech("a", 2, 1), speech("b", 1, 2)], ad.OverlapClips(ratio=0.25, snr_db=6), ad.Decode())
    first, second = noise(2 * RATE, "a"), noise(RATE, "b")
    added = (sample.audio.numpy() - np.pad(first, (0, 12_000)))[28_000:]
    np.testing.assert_array_equal(sample.audio[:28_000], first[:28_000])
    np.testing.assert_allclose(added, second * added.std() / second.std(), atol=1e-6)
    assert decibels(first / np.sqrt(2), added) == pytest.approx(6, abs=1e-4)
    assert (sample.id, sample.text, sample.duration, sample.fields) == ("a+b", "a b", 2.75, {})
    assert sample.segments == (ad.Segment(0, 2, "a", 1), ad.Segment(1.75, 2.75, "b", 2))


@pytest.mark.parametrize("speakers", [2, 3])
def test_each_clip_is_used_once_and_with_other_speakers(speakers):
    clips = [speech(f"{n}", 0.1 + n / 100, n // 7) for n in range(25)]
    pipeline = ad.Pipeline(clips).then(ad.OverlapClips(speakers))
    groups = [[int(name) for name in sample.id.split("+")] for sample in pipeline]
    assert sorted(n for group in groups for n in group) == list(range(25))
    assert all(len({n // 7 for n in group}) == len(group) <= speakers for group in groups)
    assert sum(len(group) == speakers for group in groups) >= 7
    assert pipeline.report().rows == 25


def test_it_is_planned_and_the_same_on_audio_in_memory():
    clips = [speech(f"{n}", 0.3 + n / 10, n) for n in range(6)]
    planned, loaded = run(clips, ad.OverlapClips()), run(clips, ad.OverlapClips(), ad.Decode())
    assert [each.duration for each in planned] == pytest.approx([each.duration for each in loaded], abs=1 / RATE)
    held = run(list(ad.Decode()(clips)), ad.OverlapClips())
    assert all(torch.equal(a.audio, b.audio) for a, b in zip(held, loaded, strict=True))
    assert len(run(clips, ad.OverlapClips(probability=0))) == 6


def test_a_clip_needs_a_speaker_in_a_field_or_its_segments():
    timed = [clip(name, noise(RATE), segments=[ad.Segment(0, 1, None, name)]) for name in "ab"]
    assert [each.id for each in run(timed, ad.OverlapClips())] == ["a+b"]
    with pytest.raises(ad.DataError, match=r"'c'.*no field 'speaker'"):
        run([clip("c", noise(RATE))], ad.OverlapClips())


def test_an_untimed_extra_is_the_first_clips_and_that_is_noted():
    clips = [speech(name, 1, number) for number, name in enumerate("ab", 1)]
    pipeline = ad.Pipeline(clips).then(ad.AttachArray("who", "speaker"), ad.OverlapClips(), ad.Decode())
    assert [each.extras["who"].tolist() for each in pipeline] == [[1]]
    assert pipeline.report().notes == {"untimed extra 'who' taken from the first of the mixed clips": 1}
