"""How long a trainer waits for remote data, beside WebDataset: python -m benchmarks.remote [CASE ...]

The server takes 50 ms a request and sends 100 MB/s in all. Two workers load one epoch of WAV clips of 1 to 5 s, 32 a
batch, for a trainer whose step takes 100 ms.
"""

import argparse
import io
import json
import os
import tarfile
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pyarrow.parquet
import soundfile
import torch
import webdataset
from torch.nn.utils.rnn import pad_sequence

import asrdata as ad
from asrdata.jobs.index import build_indexes
from asrdata.jobs.workers import Workers
from benchmarks.corpus import RATE, TEXT
from benchmarks.slow_server import SlowServer

SHARDS, PER_SHARD, BATCH, WORKERS, STEP_SECONDS = 16, 400, 32, 2, 0.1


def write_corpus(folder):
    """The same clips as loose files, as tars with manifests, and as Parquet with row groups of 100."""
    random, everything = np.random.default_rng(0), []
    for shard in range(SHARDS):
        rows, clips = [], []
        with tarfile.open(folder / f"audio_{shard}.tar", "w", format=tarfile.GNU_FORMAT) as tar:
            for name in (f"{shard}_{number}.wav" for number in range(PER_SHARD)):
                audio = random.integers(-3000, 3000, int(random.uniform(1, 5) * RATE), np.int16)
                soundfile.write(folder / name, audio, RATE)
                tar.add(folder / name, name)
                rows.append(json.dumps({"audio_filepath": name, "duration": len(audio) / RATE, "text": TEXT}) + "\n")
                clips.append({"audio": {"bytes": (folder / name).read_bytes(), "path": name}, "text": TEXT})
        (folder / f"manifest_{shard}.json").write_text("".join(rows))
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(clips), folder / f"{shard}.parquet", row_group_size=100)
        everything += rows
    (folder / "loose.json").write_text("".join(everything))


def padded(samples):
    clips = [torch.from_numpy(soundfile.read(io.BytesIO(sample["wav"]), dtype="float32")[0]) for sample in samples]
    return pad_sequence(clips, batch_first=True), torch.tensor(list(map(len, clips)))


def with_webdataset(url):
    tars = f"{url}/audio_{{0..{SHARDS - 1}}}.tar"
    dataset = webdataset.WebDataset(tars, shardshuffle=SHARDS).shuffle(1000).batched(BATCH, collation_fn=padded)
    return torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=WORKERS)


def loader(corpus, reach="window", *, indexed=False, **options):
    pipeline = corpus.then(ad.Shuffle(reach=reach), ad.BatchBySize(BATCH), ad.Decode()).options(**options)
    if indexed:
        build_indexes(pipeline, Workers(0))
    return ad.Loader(pipeline, WORKERS)


def tarred(url):
    return ad.nemo_tarred(f"{url}/manifest_{{0..{SHARDS - 1}}}.json", f"{url}/audio_{{0..{SHARDS - 1}}}.tar")


CASES = {
    "webdataset": with_webdataset,
    "stream": lambda url: loader(tarred(url)),
    "indexed": lambda url: loader(tarred(url), indexed=True),
    "corpus-shuffle": lambda url: loader(tarred(url), "corpus", indexed=True),
    "rank-of-8": lambda url: loader(tarred(f"{url}/copy{{0..7}}"), indexed=True, rank=3, world_size=8),
    "parquet": lambda url: loader(ad.hf_parquet(f"{url}/{{0..{SHARDS - 1}}}.parquet")),
    "loose": lambda url: loader(ad.nemo(f"{url}/loose.json")),
}


def train(batches):
    """The seconds to the first batch, the share of the time after it that is spent waiting, and the bytes used."""
    start, waits, used = time.perf_counter(), [], 0
    for batch in batches:
        waits.append(time.perf_counter() - start)
        used += 2 * int((batch.audio_lengths if isinstance(batch, ad.Batch) else batch[1]).sum())
        time.sleep(STEP_SECONDS)
        start = time.perf_counter()
    return waits[0], sum(waits[1:]) / (sum(waits[1:]) + STEP_SECONDS * len(waits)), used


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    cases = parser.parse_args().cases or CASES
    os.environ["no_proxy"] = "127.0.0.1"
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, SlowServer(folder).running() as server:
        write_corpus(Path(folder))
        print("| Data | Waiting | First batch | Bytes fetched / used | Requests |\n|---|--:|--:|--:|--:|")
        for name in cases:
            os.environ["ASRDATA_CACHE_DIR"], server.is_slow.value = f"{folder}/indexes/{name}", False
            batches = CASES[name](server.url)
            server.is_slow.value, server.sent.value, server.requests.value = True, 0, 0
            first, share, used = train(batches)
            sent, requests = server.sent.value, server.requests.value
            print(f"| {name} | {share:.1%} | {first:.2f} s | {sent / used:.2f} | {requests:,} |", flush=True)


if __name__ == "__main__":
    main()
