"""The same job in each library: shuffled, duration-bucketed, padded batches from NeMo's tar shards.

Each loader yields `(padded, lengths)`.
"""

import io
import json
import random
import tarfile

import lhotse
import numpy as np
import python_speech_features
import soundfile
import torch
import webdataset
from lhotse.dataset import DynamicBucketingSampler
from lhotse.dataset.collation import collate_audio
from lhotse.lazy import Dillable
from torch.nn.utils.rnn import pad_sequence
from torchaudio.compliance import kaldi

import asrdata as ad
from benchmarks.corpus import RATE

BUDGET_SECONDS = 200
BUFFER = 2000

_lhotse_fbank = lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=80))


def _reference_mfcc(audio):
    frames = python_speech_features.mfcc(
        audio.numpy() * 32768, RATE, winlen=0.032, winstep=0.02, numcep=26, winfunc=np.hamming
    )
    return torch.from_numpy(frames).float()


EXTRACTORS = {
    "waveform": {"": lambda audio: audio},
    "fbank": {
        "Lhotse's filterbank": lambda audio: _lhotse_fbank.extract(audio[None], RATE),
        "torchaudio's filterbank": lambda audio: kaldi.fbank(audio[None], num_mel_bins=80),
    },
    "mfcc": {"python_speech_features": _reference_mfcc},
}


def with_asrdata(corpus, output):
    features = {"waveform": [], "fbank": [ad.Fbank(80)], "mfcc": [ad.Mfcc()]}[output]
    stages = ad.Shuffle(), ad.BatchByDuration(BUDGET_SECONDS), ad.Decode(RATE), *features
    for batch in ad.nemo_tarred(corpus.manifests, corpus.tars).then(*stages):
        yield (batch.features, batch.feature_lengths) if features else (batch.audio, batch.audio_lengths)


def with_webdataset(corpus, extract):
    rows = {row["audio_filepath"].partition(".")[0]: row for path in corpus.manifests for row in _rows(path)}
    codec = next(iter(rows.values()))["audio_filepath"].partition(".")[2]

    def bucket(samples):
        """WebDataset has no duration batching, so: sort a buffer, and cut it by the budget."""
        for buffer in webdataset.filters.batched(BUFFER, collation_fn=None)(samples):
            batches = [[]]
            for sample in sorted(buffer, key=lambda sample: rows[sample["__key__"]]["duration"]):
                if (len(batches[-1]) + 1) * rows[sample["__key__"]]["duration"] > BUDGET_SECONDS:
                    batches.append([])
                batches[-1].append(sample)
            yield from random.sample(batches, len(batches))

    for batch in webdataset.WebDataset(corpus.tars, shardshuffle=100).compose(bucket):
        clips = (soundfile.read(io.BytesIO(sample[codec]), dtype="float32")[0] for sample in batch)
        yield _padded([extract(torch.from_numpy(clip)) for clip in clips])


class _TarredCuts(Dillable):
    """Lhotse has no reader of NeMo's tars. This one trusts the manifest, and so saves probing each header."""

    def __init__(self, corpus):
        self.corpus = corpus

    def __iter__(self):
        for manifest, path in zip(self.corpus.manifests, self.corpus.tars, strict=True):
            rows = {row["audio_filepath"]: row for row in _rows(manifest)}
            with tarfile.open(path) as tar:
                for member in tar:
                    name, row = member.name, rows[member.name]
                    seconds, source = row["duration"], lhotse.AudioSource("memory", [0], tar.extractfile(member).read())
                    recording = lhotse.Recording(name, [source], RATE, round(seconds * RATE), seconds)
                    text = lhotse.SupervisionSegment(name, name, 0, seconds, text=row["text"])
                    yield lhotse.MonoCut(name, 0, seconds, 0, [text], recording=recording)


def with_lhotse(corpus, extract):
    edges = np.geomspace(1, 20, 31)[1:-1].tolist()  # given, so that Lhotse need not estimate them
    sampler = DynamicBucketingSampler(
        lhotse.CutSet(_TarredCuts(corpus)),
        max_duration=BUDGET_SECONDS,
        duration_bins=edges,
        buffer_size=BUFFER,
        shuffle=True,
    )
    for cuts in sampler:
        if extract is EXTRACTORS["waveform"][""]:
            yield collate_audio(cuts)
        else:
            yield _padded([extract(torch.from_numpy(cut.load_audio()[0])) for cut in cuts])


def _rows(manifest):
    with open(manifest) as lines:
        return list(map(json.loads, lines))


def _padded(tensors):
    return pad_sequence(tensors, batch_first=True), torch.tensor(list(map(len, tensors)))
