import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import asrdata as ad
from tests.corpus import encode, noise

AUDIO = noise(16_000)
SOURCE = encode(AUDIO)


def through(*stages, epoch=0, **span):
    pipeline = ad.Pipeline([ad.Sample("x", source=SOURCE, **span)]).then(*stages)
    pipeline.set_epoch(epoch)
    return next(iter(pipeline))


@pytest.mark.parametrize(("keep", "start"), [("start", 0), ("end", 1600)])
def test_a_slight_cut_is_not_mistaken_for_the_whole_file(keep, start):
    sample = through(ad.Truncate(0.9, keep), ad.Decode(), duration=1.0)
    assert np.array_equal(sample.audio, AUDIO[start : start + 14_400])


def test_the_plan_has_the_shorter_span():
    sample = through(ad.Truncate(0.25, "end"), offset=0.25, duration=0.5)
    assert (sample.offset, sample.duration) == (0.5, 0.25)


@given(
    st.none() | st.floats(0, 0.8),
    st.none() | st.floats(0.1, 2),
    st.lists(
        st.builds(ad.Truncate, st.floats(0.05, 1.2), st.sampled_from(["start", "end", "random"])),
        min_size=1,
        max_size=2,
    ),
)
def test_before_decode_equals_after_even_if_the_duration_is_wrong(offset, duration, cuts):
    before = through(*cuts, ad.Decode(), offset=offset, duration=duration)
    after = through(ad.Decode(), *cuts, offset=offset, duration=duration)
    assert torch.equal(before.audio, after.audio)
    assert len(before.audio) <= min(cut.max_seconds for cut in cuts) * 16_000 + 0.5


def test_the_random_part_changes_with_the_epoch():
    samples = [through(ad.Truncate(0.1, "random"), ad.Decode(), epoch=epoch) for epoch in range(30)]
    starts = [round(sample.offset * 16_000) for sample in samples]
    assert all(np.array_equal(s.audio, AUDIO[n : n + 1600]) for s, n in zip(samples, starts, strict=True))
    assert min(starts) < 3000 < 11_000 < max(starts)


def test_a_later_change_of_span_wins():
    sample = through(ad.Truncate(0.5, "end"), ad.Map(lambda s: s.replace(offset=0.0)), ad.Decode())
    assert np.array_equal(sample.audio, AUDIO[:8000])


def test_features_cannot_be_truncated():
    with pytest.raises(ad.ConfigError, match="before the feature stage"):
        through(ad.Decode(), ad.Fbank(), ad.Truncate(0.5))


def test_filter_duration_includes_both_ends_and_probes_what_is_missing():
    samples = [ad.Sample(str(seconds), duration=seconds) for seconds in (0.4, 0.5, 2, 2.1)]
    samples += [ad.Sample("rest", source=SOURCE, offset=0.25), ad.Sample("tail", source=SOURCE, offset=0.75)]
    assert [s.duration for s in ad.FilterDuration(0.5, 2)(samples)] == [0.5, 2, 0.75]
