import lhotse
import numpy as np
import pytest
from lhotse.testing.dummies import dummy_cut

import asrdata as ad
from asrdata import Segment
from tests.corpus import wav

TURNS = [Segment(0.52, 1.3, None, "z"), Segment(0.1, 0.6, None, "y"), Segment(1.24, 2, None, "y")]


def activity(segments, *later, speakers=3, **more):
    sample = ad.Sample("x", source=wav(2), segments=segments, **more)
    (loaded,) = ad.Pipeline([sample]).then(ad.Decode(), ad.SpeakerActivity(50, speakers), *later)
    return loaded.extras["activity"].numpy()


def test_it_is_lhotses_mask_in_order_of_first_speech():
    turns = [lhotse.SupervisionSegment("s", "r", t.start, t.end - t.start, speaker=t.speaker) for t in TURNS]
    cut = dummy_cut(0, duration=2, recording_duration=2, supervisions=turns)
    mask = cut.speakers_audio_mask(speaker_to_idx_map={"y": 0, "z": 1, "nobody": 2})
    np.testing.assert_array_equal(activity(TURNS), mask[:, 160::320].T)


def test_it_follows_later_edits():
    np.testing.assert_array_equal(activity(TURNS, ad.Truncate(0.5, "end")), activity(TURNS)[75:])


def test_a_clip_with_no_segments_is_one_speaker_but_a_silent_window_is_none():
    assert activity(ad.Sample("").segments, text="hello").sum(0).tolist() == [100, 0, 0]
    assert not activity((), text="hello", fields={"speaker": "y"}).any()


def test_too_many_speakers_are_a_bad_row():
    with pytest.raises(ad.DataError, match="2 speakers, 'y', 'z', but SpeakerActivity has room for 1"):
        activity(TURNS, speakers=1)


def test_it_has_as_many_frames_as_features_of_its_rate():
    for rate, frames in (100, 198), (50, 100):
        (sample,) = ad.Pipeline([ad.Sample("x", source=wav(2))]).then(
            ad.Decode(), ad.Fbank(), ad.SpeakerActivity(rate, 1)
        )
        assert (len(sample.features), len(sample.extras["activity"])) == (198, frames)


@pytest.mark.parametrize("is_planned", [True, False])
def test_padding_is_no_speech(is_planned):
    stages = ad.PadAudio(6, side="left"), ad.Decode()
    clips = ad.Pipeline([ad.Sample("x", "hello", source=wav(2))])
    (sample,) = clips.then(*(stages if is_planned else stages[::-1]), ad.SpeakerActivity(1, 1))
    assert sample.extras["activity"].flatten().tolist() == [0, 0, 0, 0, 1, 1]
