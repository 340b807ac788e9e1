"""The benchmark's loaders do the same job. Nothing here is timed."""

import pytest
import torch

from benchmarks.corpus import build
from benchmarks.loaders import EXTRACTORS, PEERS, with_asrdata
from tests.audio.encoders import speechlike
from tests.corpus import noise


def clips(batches):
    return sorted((row[:n] for padded, lengths in batches for row, n in zip(padded, lengths, strict=True)), key=len)


@pytest.mark.parametrize(
    ("codec", "per_recording", "output", "extractor"),
    [
        ("flac", 1, "fbank", "torchaudio's filterbank"),
        ("wav", 1, "mfcc", "python_speech_features"),
        ("flac", 2, "waveform", ""),
        ("mp3", 1, "waveform", ""),
    ],
)
def test_peers_give_our_tensors(tmp_path, codec, per_recording, output, extractor):
    speech = speechlike(25, 16_000)[:, 0] if codec == "mp3" else noise(400_000)
    corpus = build(tmp_path / "corpus", speech, codec, 4, per_shard=2, per_recording=per_recording)
    ours = clips(with_asrdata(corpus, output))
    assert len(ours) == 4
    for name, peer in PEERS.items():
        encoded_again = (codec, name) == ("mp3", "Lhotse Shar")
        theirs = clips(peer(corpus, EXTRACTORS[output][extractor]))
        torch.testing.assert_close(ours, theirs, atol=0.2 if encoded_again else 0.02, rtol=0)
