import json
import pickle

import numpy as np
import pytest
import python_speech_features
import torch
from scipy.stats import zscore
from torchaudio.functional import compute_deltas

import asrdata as ad

OURS = {"format": "asrdata statistics", "version": 1, "frames": 4, "mean": [1, -2], "variance": [4, 0.25]}
WENETS = {"mean_stat": [4, -8], "var_stat": [20, 17], "frame_num": 4}


def frames(count, dim=3):
    return 5 + 3 * torch.randn(count, dim, generator=torch.Generator().manual_seed(count))


def through(features, *stages):
    samples = [ad.Sample("x", features=features)]
    for stage in stages:
        samples = stage(samples)
    return next(samples).features


def saved(tmp_path, document, name="stats.json"):
    (tmp_path / name).write_text(json.dumps(document), "utf-8-sig")
    return tmp_path / name


@pytest.mark.parametrize("count", [1, 2, 5, 40])
@pytest.mark.parametrize("n", [1, 2, 4])
def test_deltas(count, n):
    features = frames(count)
    first = compute_deltas(features.T, 2 * n + 1)
    expected = torch.cat([features.T, first, compute_deltas(first, 2 * n + 1)]).T
    torch.testing.assert_close(through(features, ad.Deltas(n=n)), expected)
    slopes = through(features, ad.Deltas(1, n))[:, 3:]
    np.testing.assert_allclose(slopes, python_speech_features.delta(features.numpy(), n), atol=1e-5)


@pytest.mark.parametrize(
    ("count", "size", "stride", "rows"),
    [
        (13, 7, 6, [[0, 0, 0, 0, 1, 2, 3], [3, 4, 5, 6, 7, 8, 9], [9, 10, 11, 12, 12, 12, 12]]),
        (12, 7, 6, [[0, 0, 0, 0, 1, 2, 3], [3, 4, 5, 6, 7, 8, 9]]),
        (5, 4, 3, [[0, 0, 1, 2], [2, 3, 4, 4]]),
        (5, 1, 2, [[0], [2], [4]]),
        (2, 3, 1, [[0, 0, 1], [0, 1, 1]]),
        (1, 3, 9, [[0, 0, 0]]),
    ],
)
def test_stack_frames(count, size, stride, rows):
    features = frames(count)
    stacked = through(features, ad.StackFrames(size, stride))
    assert torch.equal(stacked, features[torch.tensor(rows)].flatten(1))
    assert stacked.is_contiguous()


def test_normalize_by_the_clip():
    features = frames(50)
    np.testing.assert_allclose(through(features, ad.Normalize()), zscore(features.numpy()), atol=1e-5)
    torch.testing.assert_close(through(features, ad.Normalize(variance=False)), features - features.mean(0))


@pytest.mark.parametrize("count", [1, 777])
def test_a_constant_becomes_zero(count):
    assert not through(torch.full((count, 2), -15.9424), ad.Normalize()).any()


@pytest.mark.parametrize("document", [OURS, WENETS, WENETS | {"frame_num": 4.0}])
def test_normalize_by_a_file(tmp_path, document):
    path, features = saved(tmp_path, document), torch.tensor([[5.0, -1]])
    assert through(features, ad.Normalize(path, variance=False)).tolist() == [[4, 1]]
    stage = pickle.dumps(ad.Normalize(path))
    path.unlink()
    assert through(features, pickle.loads(stage)).tolist() == [[2, 2]]
    with pytest.raises(ad.ConfigError, match="of 2 dimensions, not 3"):
        through(frames(4), pickle.loads(stage))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (OURS | {"version": 2}, "has version 2"),
        (OURS | {"mean": [1]}, "1 means and 2 variances"),
        (OURS | {"mean": [1, float("nan")]}, "not finite"),
        (OURS | {"variance": [1, -1]}, r"variance\[1\]"),
        (WENETS | {"frame_num": 0}, "frame_num"),
        ([1, 2], "neither"),
    ],
)
def test_a_wrong_file_fails_at_once(tmp_path, document, message):
    with pytest.raises(ad.ConfigError, match=rf"stats\.json.*{message}"):
        ad.Normalize(saved(tmp_path, document))


def test_a_state_knows_the_statistics_and_not_their_place(tmp_path):
    def loader(*path):
        return ad.Loader(ad.Pipeline([ad.Sample("x", features=frames(3, 2))]).then(ad.Normalize(*path)))

    state = loader(saved(tmp_path, OURS)).state_dict()
    loader(saved(tmp_path, OURS, "moved.json")).load_state_dict(state)
    for other in loader(saved(tmp_path, OURS | {"mean": [1, -3]})), loader():
        with pytest.raises(ad.ConfigError, match="Normalize"):
            other.load_state_dict(state)


@pytest.mark.parametrize("stage", [ad.Deltas(), ad.StackFrames(3, 2), ad.Normalize()])
def test_context_padding_is_not_taken_for_frames(stage):
    features = frames(9)
    assert torch.equal(through(features, ad.PadContext(2), stage), through(features, stage, ad.PadContext(2)))


def test_stacked_context_is_not_written_into():
    stacked = through(frames(9), ad.StackContext(1))
    before = stacked.clone()
    np.testing.assert_allclose(through(stacked, ad.Normalize()), zscore(before.numpy()), atol=1e-5)
    assert torch.equal(stacked, before)
