"""The benchmark's loaders do the same job. Nothing here is timed."""

import pytest
import torch

from benchmarks.corpus import build
from benchmarks.loaders import EXTRACTORS, with_asrdata, with_lhotse, with_webdataset
from tests.corpus import noise


def clips(batches):
    return sorted((row[:n] for padded, lengths in batches for row, n in zip(padded, lengths, strict=True)), key=len)


@pytest.mark.parametrize("peer", [with_lhotse, with_webdataset])
@pytest.mark.parametrize(
    ("output", "extractor"),
    [("waveform", ""), ("fbank", "torchaudio's filterbank"), ("mfcc", "python_speech_features")],
)
def test_peers_give_our_tensors(tmp_path, peer, output, extractor):
    corpus = build(tmp_path / "corpus", noise(400_000), "flac", clips=6, per_shard=4)
    ours, theirs = clips(with_asrdata(corpus, output)), clips(peer(corpus, EXTRACTORS[output][extractor]))
    assert len(ours) == 6
    torch.testing.assert_close(ours, theirs, atol=0.02, rtol=0)
