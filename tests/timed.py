"""A corpus in which every word starts with a click in the audio, and with a mark in an array."""

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import asrdata as ad
from tests.corpus import RATE, encode

FRAME_RATE = 50
MARK_FRAMES = 2
"""So that a change of speed leaves at least one."""
EXTRAS = ad.AttachAudio("negative", aligned=True), ad.AttachArray("marks", frame_rate=FRAME_RATE)


def make_segments(name, seconds, speaker):
    rng, segments, time, count = random.Random(name), [], 0.1, 0
    while time < seconds - 0.7:
        words = []
        while len(words) < rng.randint(2, 4) and time < seconds - 0.4:
            words.append(ad.Segment(time, end := round(time + rng.uniform(0.12, 0.25), 3), f"{name}.{count}"))
            time, count = round(end + rng.choice([0, 0, 0.03]), 3), count + 1
        text = " ".join(word.text for word in words)
        segments.append(ad.Segment(words[0].start, words[-1].end, text, speaker, tuple(words)))
        time = round(time + rng.uniform(0.05, 0.4), 3)
    return segments


@dataclass(frozen=True)
class Clicks(ad.Source):
    """`error` is how far the stated durations are from the true ones."""

    folder: Path
    lengths: tuple = (3.0, 1.317, 2.5, 4.21, 1.0, 2.003, 3.3, 1.75)
    error: float = 0

    def write(self):
        for number, seconds in enumerate(self.lengths):
            audio = np.zeros(round(seconds * RATE), np.float32)
            marks = np.zeros(round(seconds * FRAME_RATE), np.int16)
            for word in words_of(make_segments(f"c{number}", seconds, None)):
                audio[round(word.start * RATE)] = 0.5
                marks[(first := int(word.start * FRAME_RATE)) : first + MARK_FRAMES] = 1
            (self.folder / f"c{number}.wav").write_bytes(encode(audio))
            (self.folder / f"c{number}.negative.flac").write_bytes(encode(-audio, "FLAC"))
            np.save(self.folder / f"c{number}.npy", marks)
        return self

    def shards(self):
        return [self.folder / f"c{number}.wav" for number in range(len(self.lengths))]

    def read(self, shard):
        number = int((name := Path(shard.path).stem)[1:])
        segments = make_segments(name, self.lengths[number], speaker := f"speaker {number % 3}")
        fields = {"negative": f"{name}.negative.flac", "marks": f"{name}.npy", "speaker": speaker}
        text, duration = " ".join(each.text for each in segments), self.lengths[number] + self.error
        yield ad.Sample(name, text, duration=duration, fields=fields, source=shard.path, segments=segments)

    def words(self):
        return sorted(word.text for sample in ad.Pipeline(self) for word in words_of(sample.segments))


def words_of(segments):
    return [word for segment in segments for word in segment.words]
