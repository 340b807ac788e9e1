import pytest
import torch

import asrdata as ad
from tests.corpus import noise
from tests.stages.augment.signals import clip, run

FEATURES = torch.from_numpy(noise(200, channels=80)) + 5
SAMPLES = [ad.Sample(str(n), features=FEATURES) for n in range(400)]


@pytest.mark.parametrize(
    ("settings", "axis", "widest"),
    [
        ({"frequency_masks": 1, "time_masks": 0}, 0, 27),
        ({"frequency_masks": 1, "time_masks": 0, "max_bins": 5}, 0, 5),
        ({"frequency_masks": 0, "time_masks": 1}, 1, 40),
        ({"frequency_masks": 0, "time_masks": 1, "max_frames": 9}, 1, 9),
    ],
)
def test_masks_are_whole_stripes_of_every_width_and_place(settings, axis, widest):
    features = torch.stack([s.features for s in ad.SpecAugment(**settings)(SAMPLES)])
    changed = features != FEATURES
    stripes = changed.all(1 + axis)
    assert torch.equal(stripes, changed.any(1 + axis))
    assert set(stripes.sum(1).tolist()) == set(range(widest + 1))
    assert stripes.any(0).float().mean() > 0.95
    assert torch.allclose(features[changed], FEATURES.mean())


def test_no_mask_lies_in_padding():
    samples = [clip(str(n), noise(8000 + 800 * (n % 2), n)) for n in range(40)]
    stages = ad.PadAudio(2, "both"), ad.BatchBySize(40), ad.Decode(), ad.Fbank(), ad.PadContext(9)
    ((batch,), (plain,)) = run(samples, *stages, ad.SpecAugment(value=99)), run(samples, *stages)
    masked = (batch.features == 99).any(2)
    speech = plain.features.amax(2) > plain.features[0, 20].max()
    speech[:, :9] = speech[:, -9:] = False
    assert torch.equal(masked.any(0), speech.any(0))
    assert not (masked & ~speech).any()


def test_context_is_left_alone_also_at_one_frame():
    features = torch.stack([s.features for s in run(SAMPLES[:20], ad.PadContext(1), ad.SpecAugment())])
    assert not features[:, [0, -1]].any()
    assert (features[:, 1] != FEATURES[0]).any()


def test_mistakes():
    with pytest.raises(ad.ConfigError, match="move SpecAugment before"):
        ad.Pipeline(SAMPLES).then(ad.StackContext(2), ad.SpecAugment())
    with pytest.raises(ad.ConfigError, match="needs features"):
        run([ad.Sample("a")], ad.SpecAugment())
