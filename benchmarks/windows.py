"""30 s windows of long recordings with word timings, beside Lhotse: python -m benchmarks.windows SPEECH_FOLDER

A loader is a function of a corpus. It yields batches of `(audio, lengths, texts, words)`, in which a window's words
have a `text`, and a `start` and `end` in seconds from the window's start.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import argparse
import collections
import functools
import gc
import importlib.metadata
import itertools
import json
import random
import string
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import lhotse
import numpy as np
import soundfile
import torch
from lhotse.dataset import DynamicCutSampler, SimpleCutSampler
from torch.nn.utils.rnn import pad_sequence

import asrdata as ad
from benchmarks.corpus import RATE, read_speech
from benchmarks.measuring import in_new_process, megabytes

WINDOW_SECONDS = 30
BATCH_SIZE = 16
DISTINCT_RECORDINGS = 2
BATCHES_FOR_MEMORY = 50


class Corpus(NamedTuple):
    folder: Path
    seconds: float
    words: int


class Word(NamedTuple):
    text: str
    start: float
    end: float


def write_recordings(folder, speech, codec, seconds):
    """The few files to which all recordings are links."""
    paths = [folder / f"original_{number}.{codec}" for number in range(DISTINCT_RECORDINGS)]
    for number, path in enumerate(paths):
        audio = np.resize(np.roll(speech, number * len(speech) // len(paths)), seconds * RATE)
        soundfile.write(path, audio, RATE, "PCM_16")
    return paths


def synthetic_sentences(seconds, seed):
    """Lists of `[word, start, duration]`: 5 to 25 made-up words each, at about 150 words a minute."""
    rng, sentences, now = random.Random(seed), [], 0.0
    while True:
        words = []
        for _ in range(rng.randint(5, 25)):
            text = "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8)))
            words.append([text, round(now, 2), round(rng.uniform(0.15, 0.5), 2)])
            now = words[-1][1] + words[-1][2] + rng.choice([0, 0, 0.1])
        if now > seconds:
            return sentences
        sentences.append(words)
        now += rng.uniform(0.2, 1)


def build(folder, originals, count):
    """That many recordings, described twice: by Lhotse cuts, and by a manifest with an STM and a CTM file each."""
    folder.mkdir()
    seconds, words = soundfile.info(originals[0]).duration, 0
    timings = [synthetic_sentences(seconds, seed) for seed in range(len(originals))]
    templates = [_descriptions(f"{folder}/NAME{originals[0].suffix}", seconds, each) for each in timings]
    with open(folder / "cuts.jsonl", "w") as cuts, open(folder / "manifest.jsonl", "w") as manifest:
        for number in range(count):
            name, kind = f"talk_{number:04}", number % len(originals)
            cut, row, stm, ctm = (text.replace("NAME", name) for text in templates[kind])
            os.link(originals[kind], folder / (name + originals[kind].suffix))
            print(cut, file=cuts)
            print(row, file=manifest)
            (folder / f"{name}.stm").write_text(stm)
            (folder / f"{name}.ctm").write_text(ctm)
            words += sum(map(len, timings[kind]))
    return Corpus(folder, count * seconds, words)


def _descriptions(path, seconds, sentences):
    """The cut, the manifest's row, the STM and the CTM of a recording called NAME."""
    supervisions, stm, ctm = [], [], []
    for number, words in enumerate(sentences):
        start, end, text = words[0][1], round(words[-1][1] + words[-1][2], 2), " ".join(word[0] for word in words)
        alignment = {"word": [lhotse.supervision.AlignmentItem(*word) for word in words]}
        supervisions.append(
            lhotse.SupervisionSegment(
                f"NAME-{number}", "NAME", start, round(end - start, 2), text=text, speaker="NAME", alignment=alignment
            )
        )
        stm.append(f"NAME 1 NAME {start} {end} {text}\n")
        ctm += [f"NAME 1 {start} {duration} {word}\n" for word, start, duration in words]
    recording = lhotse.Recording("NAME", [lhotse.AudioSource("file", [0], path)], RATE, round(seconds * RATE), seconds)
    cut = lhotse.MonoCut("NAME", 0, seconds, 0, supervisions, recording=recording)
    row = {"audio_filepath": path, "duration": seconds}
    return json.dumps(cut.to_dict()), json.dumps(row), "".join(stm), "".join(ctm)


def from_cuts(corpus):
    return ad.lhotse_cuts(corpus.folder / "cuts.jsonl")


def from_stm_and_ctm(corpus):
    segments = ad.AttachSegments(corpus.folder / "*.stm", words=corpus.folder / "*.ctm")
    return ad.nemo(corpus.folder / "manifest.jsonl").then(segments)


def with_asrdata(source, corpus):
    stages = ad.CutWindows(WINDOW_SECONDS, at="words"), ad.Shuffle(), ad.BatchBySize(BATCH_SIZE), ad.Decode(RATE)
    for batch in source(corpus).then(*stages):
        words = [[word for segment in segments for word in segment.words] for segments in batch.segments]
        yield batch.audio, batch.audio_lengths, batch.texts, words


def with_lhotse(sampler, corpus):
    """`load_audio` and torch's padding are faster than `collate_audio`."""
    windows = lhotse.load_manifest_lazy(corpus.folder / "cuts.jsonl").cut_into_windows(WINDOW_SECONDS)
    for cuts in sampler(windows, max_cuts=BATCH_SIZE, shuffle=True):
        clips, words = [torch.from_numpy(cut.load_audio()[0]) for cut in cuts], [_words_of(cut) for cut in cuts]
        texts = [" ".join([word.text for word in own]) for own in words]
        yield pad_sequence(clips, batch_first=True), torch.tensor([len(clip) for clip in clips]), texts, words


def _words_of(cut):
    """Lhotse's windows lie on a grid, and its alignments count from the recording's start. A word's middle decides."""
    first, seconds = cut.start, cut.duration
    return [
        Word(text, start - first, start - first + duration)
        for supervision in cut.supervisions
        for text, start, duration, _ in supervision.alignment["word"]
        if 0 <= start - first + duration / 2 < seconds
    ]


SOURCES = {"asrdata, Lhotse cuts": from_cuts, "asrdata, STM and CTM": from_stm_and_ctm}
LOADERS = {name: functools.partial(with_asrdata, source) for name, source in SOURCES.items()} | {
    "Lhotse, SimpleCutSampler": functools.partial(with_lhotse, SimpleCutSampler),
    "Lhotse, DynamicCutSampler": functools.partial(with_lhotse, DynamicCutSampler),
}


def timed(work):
    """What it returns, and the seconds of CPU time and of wall time that it took."""
    cpu, wall = time.process_time(), time.perf_counter()
    result = work()
    return result, np.array([time.process_time() - cpu, time.perf_counter() - wall])


def speed(name, corpus):
    """Seconds of delivered audio per second of CPU time and of wall time, for one whole epoch."""

    def epoch():
        samples = words = 0
        for _, lengths, _, windows in LOADERS[name](corpus):
            samples, words = samples + int(lengths.sum()), words + sum(map(len, windows))
        return samples / RATE, words

    gc.collect()
    (seconds, words), elapsed = timed(epoch)
    if abs(words / corpus.words - 1) > 0.001 or abs(seconds / corpus.seconds - 1) > 0.1:
        raise SystemExit(f"{name} delivered {words} of {corpus.words} words and {seconds:.0f} of {corpus.seconds} s")
    return seconds / elapsed


def compare(corpus, rounds):
    """Each loader's best round. The rounds interleave, so that a busy spell hits them all."""
    for loader in LOADERS.values():
        next(loader(corpus))  # which builds the indexes and loads the kernel
    best = dict.fromkeys(LOADERS, 0)
    for _ in range(rounds):
        for name in LOADERS:
            best[name] = np.maximum(best[name], speed(name, corpus))
    return best


def indexing(name, corpus):
    """The times to the first whole recording, which needs the indexes, and the peak in MB beyond the imports."""
    before = megabytes("VmRSS")
    _, elapsed = timed(lambda: next(iter(SOURCES[name](corpus))))
    return elapsed, megabytes("VmHWM") - before


def starting(name, corpus):
    """The times to the first batch, and the peak in MB beyond the imports after some more."""
    before, batches = megabytes("VmRSS"), LOADERS[name](corpus)
    elapsed = timed(lambda: next(batches))[1]
    collections.deque(itertools.islice(batches, BATCHES_FOR_MEMORY - 1), maxlen=0)
    return elapsed, megabytes("VmHWM") - before


def print_speeds(codec, speeds):
    fastest = np.max([each for name, each in speeds.items() if name not in SOURCES], axis=0)
    for name, (cpu, wall) in speeds.items():
        ratios = f"{cpu / fastest[0]:.2f}x ({wall / fastest[1]:.2f}x)" if name in SOURCES else ""
        print(f"| {codec} | {name} | {cpu:,.0f} ({wall:,.0f}) | {ratios} |", flush=True)


def print_scale(corpus):
    def cells(measure, name):
        (cpu, wall), peak = in_new_process(measure, name, corpus)
        return f"{cpu:.1f} s ({wall:.1f} s) | {peak:.0f} MB"

    for name in *SOURCES, "Lhotse, SimpleCutSampler":  # it has the smaller buffer
        built = cells(indexing, name) if name in SOURCES else " | "
        print(f"| {name} | {corpus.seconds / 3600:,.0f} | {built} | {cells(starting, name)} |", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("speech", type=Path, help="a folder of WAV or FLAC speech to fill the recordings with")
    parser.add_argument("--seconds", type=int, default=3600, help="the length of a recording")
    parser.add_argument("--recordings", type=int, default=4, help="in a timed epoch")
    parser.add_argument("--rounds", type=int, default=3, help="0 leaves out the speeds")
    parser.add_argument("--scale", type=int, nargs="*", default=[100, 1000], help="recordings, for the memory")
    options = parser.parse_args(arguments)
    speech = read_speech(options.speech)
    print(f"Lhotse {importlib.metadata.version('lhotse')}. Figures are in CPU time, and in brackets wall time.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["ASRDATA_CACHE_DIR"] = str(folder / "indexes")
        originals = {codec: write_recordings(folder, speech, codec, options.seconds) for codec in ("flac", "wav")}
        if options.rounds:
            print("\n| Audio | Loader | Seconds of audio per second | Against Lhotse |\n|---|---|--:|--:|")
            for codec, files in originals.items():
                print_speeds(codec.upper(), compare(build(folder / codec, files, options.recordings), options.rounds))
        if options.scale:
            print("\n| Loader | Hours | Indexing | Its memory | First batch afterwards | Memory |")
            print("|---" + "|--:" * 5 + "|")
            for count in options.scale:
                print_scale(build(folder / str(count), originals["wav"], count))


if __name__ == "__main__":
    main()
