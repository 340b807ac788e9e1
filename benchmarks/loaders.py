"""The same job in each library: shuffled, duration-bucketed, padded batches of 16 kHz speech.

A loader is a function of a corpus and an extractor, which yields `(padded, lengths)`. Each peer reads its own
format, written beforehand in the same codec, and in a DataLoader worker takes its own share of the shards.
"""

import functools
import io
import os
import random
import tarfile

import datasets
import lhotse
import lhotse.shar
import numpy as np
import pyarrow
import pyarrow.parquet
import python_speech_features
import soundfile
import soxr
import torch
import webdataset
from cytoolz import groupby, partition_all
from lhotse.audio.mixer import AudioMixer
from lhotse.augmentation import Speed
from lhotse.dataset import DynamicBucketingSampler, SpecAugment
from lhotse.lazy import Dillable
from torch.nn.utils.rnn import pad_sequence
from torchaudio.compliance import kaldi

import asrdata as ad
from benchmarks.corpus import RATE, noise_manifest, read_rows

BUDGET_SECONDS = 200
BUFFER = 2000
FRAMES_PER_SECOND = {"waveform": RATE, "fbank": 100, "mfcc": 50, "augmented": 100}
SPEEDS = 0.9, 1.0, 1.1
SNR_DB = 10, 20

_lhotse_fbank = lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=80))
_lhotse_masks = SpecAugment(time_warp_factor=None, num_frame_masks=2, max_frames_mask_fraction=0.4, p=1)


def _reference_mfcc(audio):
    frames = python_speech_features.mfcc(
        audio.numpy() * 32768, RATE, winlen=0.032, winstep=0.02, numcep=26, winfunc=np.hamming
    )
    return torch.from_numpy(frames).float()


_FILTERBANKS = {
    "Lhotse's filterbank": lambda audio: _lhotse_fbank.extract(audio[None], RATE),
    "torchaudio's filterbank": lambda audio: kaldi.fbank(audio[None], num_mel_bins=80),
}
_SPEED_CHANGERS = {
    "Lhotse's speed": lambda audio, speed: Speed(speed)(audio, RATE),
    "soxr": lambda audio, speed: soxr.resample(audio, RATE * speed, RATE),
}


def extractors(corpus, output):
    """The ways in which a peer can get from a clip's waveform to the output, by name."""
    if output == "waveform":
        return {"": lambda audio: audio}
    if output == "mfcc":
        return {"python_speech_features": _reference_mfcc}
    if output == "fbank":
        return _FILTERBANKS
    noise = noise_in_memory(corpus)
    return {
        f"{speed_name} and {fbank_name}": functools.partial(_augmented, change_speed, noise, fbank)
        for speed_name, change_speed in _SPEED_CHANGERS.items()
        for fbank_name, fbank in _FILTERBANKS.items()
    }


def noise_in_memory(corpus):
    """All the noise, end to end. The peers are given it decoded, while asrdata reads it from its files."""
    paths = (row["audio_filepath"] for row in read_rows(noise_manifest(corpus)))
    return np.concatenate([soundfile.read(path, dtype="float32")[0] for path in paths])


def _augmented(change_speed, noise, fbank, audio):
    audio, speed = audio.numpy(), random.choice(SPEEDS)
    if speed != 1:
        audio = change_speed(audio, speed)
    mixer, start = AudioMixer(audio[None], RATE), random.randrange(len(noise) - len(audio))
    mixer.add_to_mix(noise[None, start : start + len(audio)], snr=random.uniform(*SNR_DB))
    return _lhotse_masks(fbank(torch.from_numpy(mixer.mixed_audio[0]))[None])[0]


def pipeline(corpus, output):
    source = ad.nemo_tarred(corpus.manifests, corpus.tars)
    stages = ad.Shuffle(), ad.BatchByDuration(BUDGET_SECONDS), ad.Decode(RATE)
    if output == "augmented":
        noise = ad.AddNoise(ad.nemo(noise_manifest(corpus)), SNR_DB)
        return source.then(ad.SpeedPerturb(SPEEDS), *stages, noise, ad.Fbank(80), ad.SpecAugment())
    features = {"waveform": [], "fbank": [ad.Fbank(80)], "mfcc": [ad.Mfcc()]}[output]
    return source.then(*stages, *features)


def with_asrdata(corpus, output, workers=0):
    for batch in ad.Loader(pipeline(corpus, output), workers):
        yield (batch.audio, batch.audio_lengths) if output == "waveform" else (batch.features, batch.feature_lengths)


def with_webdataset(corpus, extract):
    rows = groupby(lambda row: row["audio_filepath"].partition(".")[0], corpus.rows)
    codec = corpus.extension
    samples = webdataset.WebDataset(corpus.tars, shardshuffle=100)
    return _sorted_batches(((sample[codec], rows[sample["__key__"]]) for sample in samples), extract)


def with_hugging_face(corpus, extract):
    """Decoded by soundfile, as WebDataset's are."""
    rows = datasets.IterableDataset.from_parquet(_as_parquet(corpus)).cast_column("audio", datasets.Audio(decode=False))
    return _sorted_batches(((row["audio"]["bytes"], row["rows"]) for row in rows), extract)


def with_lhotse(corpus, extract):
    return _bucketed(lhotse.CutSet(_TarredCuts(corpus)), extract)


def with_shar(corpus, extract):
    """Shar holds cropped audio, so for segments it has the easier job."""
    return _bucketed(lhotse.CutSet.from_shar(in_dir=_as_shar(corpus), split_for_dataloading=True), extract)


PEERS = {
    "Lhotse": with_lhotse,
    "Lhotse Shar": with_shar,
    "WebDataset": with_webdataset,
    "Hugging Face": with_hugging_face,
}


def convert(corpus):
    """Write the peers' formats, so that this is not timed."""
    _as_parquet(corpus)
    _as_shar(corpus)


def bucketing_sampler(cuts, buffer_size=BUFFER):
    edges = np.geomspace(1, 20, 31)[1:-1].tolist()  # given, so that Lhotse need not estimate them
    return DynamicBucketingSampler(
        cuts, max_duration=BUDGET_SECONDS, duration_bins=edges, buffer_size=buffer_size, shuffle=True
    )


def cut_of(row, source, rate=RATE, seconds=None):
    name, duration = f"{row['audio_filepath']}-{row.get('offset', 0)}", row["duration"]
    recording = lhotse.Recording(name, [source], rate, round((seconds or duration) * rate), seconds or duration)
    text = lhotse.SupervisionSegment(name, name, 0, duration, text=row["text"])
    return lhotse.MonoCut(name, row.get("offset", 0), duration, 0, [text], recording=recording)


def _bucketed(cuts, extract):
    for batch in bucketing_sampler(cuts):
        yield padded([extract(_at_our_rate(cut.load_audio()[0], cut.sampling_rate)) for cut in batch])


def _sorted_batches(recordings, extract):
    """Neither WebDataset nor Hugging Face batches by duration, so: sort a buffer, and cut it by the budget."""
    for buffer in partition_all(BUFFER, (clip for each in recordings for clip in _clips(*each))):
        for batch in within_budget(buffer):
            yield padded([extract(load()) for load in batch])


def within_budget(clips):
    """Sort `(seconds, clip)` pairs, and return batches of the clips in a random order."""
    batches = [[]]
    for seconds, clip in sorted(clips, key=lambda pair: pair[0]):
        if (len(batches[-1]) + 1) * seconds > BUDGET_SECONDS:
            batches.append([])
        batches[-1].append(clip)
    return random.sample(batches, len(batches))


def _clips(content, rows):
    """Each one's duration, and a function that gives its audio. A recording is decoded once for all its segments."""

    def decode():
        return _at_our_rate(*soundfile.read(io.BytesIO(content), dtype="float32"))

    if "offset" not in rows[0]:
        return [(rows[0]["duration"], decode)]
    audio = decode()
    spans = ((row["duration"], round(row["offset"] * RATE), round(row["duration"] * RATE)) for row in rows)
    return [(seconds, functools.partial(audio.narrow, 0, *span)) for seconds, *span in spans]


def _at_our_rate(audio, rate):
    """By soxr, as in asrdata. It is faster than Lhotse's own resampler."""
    return torch.from_numpy(audio if rate == RATE else soxr.resample(audio, rate, RATE))


def padded(tensors):
    return pad_sequence(tensors, batch_first=True), torch.tensor(list(map(len, tensors)))


def _recordings(manifest, path):
    rows = groupby("audio_filepath", read_rows(manifest))
    with tarfile.open(path) as tar:
        for member in tar:
            yield tar.extractfile(member).read(), rows[member.name]


class _TarredCuts(Dillable):
    """Lhotse has no reader of NeMo's tars. This one trusts the manifest, and so saves probing each header."""

    def __init__(self, corpus):
        self.corpus = corpus

    def __iter__(self):
        worker, shards = (
            torch.utils.data.get_worker_info(),
            list(zip(self.corpus.manifests, self.corpus.tars, strict=True)),
        )
        for shard in shards[worker.id :: worker.num_workers] if worker else shards:
            for content, rows in _recordings(*shard):
                source, seconds = lhotse.AudioSource("memory", [0], content), sum(row["duration"] for row in rows)
                yield from (cut_of(row, source, self.corpus.rate, seconds) for row in rows)


def _as_parquet(corpus):
    paths = [tar.replace(".tar", ".parquet") for tar in corpus.tars]
    for manifest, tar, path in zip(corpus.manifests, corpus.tars, paths, strict=True):
        if not os.path.exists(path):
            rows = [
                {"audio": {"bytes": content, "path": None}, "rows": own} for content, own in _recordings(manifest, tar)
            ]
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=100, compression="none")
    return paths


def _as_shar(corpus):
    if not (folder := corpus.folder / "shar").exists():
        folder.mkdir()
        codec = "flac" if "offset" in corpus.rows[0] else corpus.extension
        size = len(read_rows(corpus.manifests[0]))
        with lhotse.shar.SharWriter(folder, {"recording": codec}, shard_size=size) as writer:
            for cut in _TarredCuts(corpus):
                writer.write(cut)
    return folder
