"""300 segments of a 30-minute recording, against one full decode: python -m benchmarks.segments SPEECH_FOLDER"""

import argparse
import random
import tempfile
from pathlib import Path

import numpy as np
import soundfile

import asrdata as ad
from benchmarks.corpus import RATE, read_speech
from benchmarks.measuring import cpu_seconds


def compare(path):
    segments = [ad.Sample(str(n), source=path, offset=6.0 * n, duration=6.0) for n in range(300)]
    random.Random(0).shuffle(segments)
    list(ad.Decode()(segments[:1]))  # which loads the kernel
    whole = cpu_seconds(lambda: soundfile.read(path, dtype="float32"))
    parts = cpu_seconds(lambda: sum(len(sample.audio) for sample in ad.Decode()(segments)))
    print(f"| {path.suffix[1:]} | {whole:.2f} s | {parts:.2f} s | {parts / whole:.1f}x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder of WAV or FLAC speech")
    recording = np.resize(read_speech(parser.parse_args().speech), 1800 * RATE)
    print("| Format | One full decode | 300 segments | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, format, subtype in ("a.opus", "OGG", "OPUS"), ("a.mp3", "MP3", None):
            with soundfile.SoundFile(path := Path(folder, name), "w", RATE, 1, subtype, format=format) as file:
                for part in np.array_split(recording, 180):
                    file.write(part)
            compare(path)


if __name__ == "__main__":
    main()
