import pytest
import torch

import asrdata as ad

FRAMES = ad.Sample("x", features=torch.tensor([[1.0, 2], [3, 4], [5, 6]]))


def test_pad_context():
    assert next(ad.PadContext(1)([FRAMES])).features.tolist() == [[0, 0], [1, 2], [3, 4], [5, 6], [0, 0]]


def test_stack_context():
    stacked = next(ad.StackContext(1)([FRAMES]))
    assert stacked.features.tolist() == [[0, 0, 1, 2, 3, 4], [1, 2, 3, 4, 5, 6], [3, 4, 5, 6, 0, 0]]
    short = next(ad.StackContext(1)([ad.Sample("y", features=torch.ones(1, 2))]))
    assert ad.collate([stacked, short]).features[1].tolist() == [[0, 0, 1, 1, 0, 0], [0] * 6, [0] * 6]


@pytest.mark.parametrize("stage", [ad.Fbank, ad.Mfcc])
def test_the_waveform_is_dropped_unless_kept(stage):
    sample = ad.Sample("x", audio=torch.ones(800), sample_rate=16_000)
    assert next(stage()([sample])).audio is None
    assert next(stage(keep_audio=True)([sample])).audio is sample.audio


@pytest.mark.parametrize(
    ("stage", "sample", "message"),
    [
        (ad.Mfcc(), ad.Sample("x"), "put Decode before it"),
        (ad.Fbank(), ad.Sample("x", audio=torch.ones(2, 800), sample_rate=16_000), "one channel"),
        (ad.StackContext(9), ad.Sample("x"), "put Mfcc or Fbank before it"),
    ],
)
def test_wrong_input_names_the_fix(stage, sample, message):
    with pytest.raises(ad.ConfigError, match=message):
        list(stage([sample]))
