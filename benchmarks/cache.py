"""Reading a feature cache, against computing the features from FLAC: python -m benchmarks.cache SPEECH_FOLDER"""

import argparse
import tempfile
import time
from pathlib import Path

import torch

import asrdata as ad
from benchmarks.corpus import build, read_speech


def speed(pipeline, seconds):
    start = time.process_time()
    for _ in pipeline:
        pass
    return seconds / (time.process_time() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder of WAV or FLAC speech")
    speech, plan = read_speech(parser.parse_args().speech), (ad.Shuffle(), ad.BatchByDuration(200))
    torch.set_num_threads(1)
    print("| Features | From FLAC | From the cache | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        corpus = build(Path(folder, "flac"), speech, "flac", clips=2000)
        source = ad.nemo_tarred(corpus.manifests, corpus.tars)
        for features in ad.Mfcc(), ad.Fbank():
            load = ad.Decode(16_000), features, ad.EncodeText()
            pipelines = source.then(*plan, *load), ad.cached(source.then(*load), Path(folder, "a.h5")).then(*plan)
            rounds = [[speed(pipeline, corpus.seconds) for pipeline in pipelines] for _ in range(3)]
            computed, read = map(max, zip(*rounds, strict=True))
            print(f"| {features.label} | {computed:,.0f} | {read:,.0f} | {read / computed:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
