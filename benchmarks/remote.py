"""How long a trainer waits for remote data, beside WebDataset: python -m benchmarks.remote [CASE ...]

The server takes 50 ms a request and sends 100 MB/s in all. Two workers load one epoch of WAV clips of 1 to 5 s, 32 a
batch, for a trainer whose step takes 100 ms. With --s3, under .ci/with-s3, the corpus is on the tests' S3 server
instead, which adds no delay.
"""

import argparse
import io
import itertools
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
S3 = {
    "key": "dummy",
    "secret": "dummy-secret",
    "endpoint_url": os.environ.get("ASRDATA_TEST_S3"),
    "client_kwargs": {"region_name": "us-east-1"},
}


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
    corpus = corpus.options(storage_options={"s3": S3})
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


def on_slow_server(folder, cases):
    print("| Data | Waiting | First batch | Bytes fetched / used | Requests |\n|---|--:|--:|--:|--:|")
    with SlowServer(folder).running() as server:
        for name in cases:
            os.environ["ASRDATA_CACHE_DIR"], server.is_slow.value = f"{folder}/indexes/{name}", False
            batches = CASES[name](server.url)
            server.is_slow.value, server.sent.value, server.requests.value = True, 0, 0
            first, share, used = train(batches)
            sent, requests = server.sent.value, server.requests.value
            print(f"| {name} | {share:.1%} | {first:.2f} s | {sent / used:.2f} | {requests:,} |", flush=True)


def on_s3(folder, cases):
    import s3fs

    if not S3["endpoint_url"]:
        raise SystemExit("--s3 needs the server of .ci/with-s3")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    (files := s3fs.S3FileSystem(**S3)).mkdir("corpus")
    paths = list(folder.iterdir())
    files.put(list(map(str, paths)), [f"corpus/{path.name}" for path in paths], batch_size=8)
    for copy, path in itertools.product(range(8), [*folder.glob("audio_*"), *folder.glob("manifest_*")]):
        if "rank-of-8" in cases:
            files.put(str(path), f"corpus/copy{copy}/{path.name}")
    print("| Data | Waiting | First batch |\n|---|--:|--:|")
    for name in (name for name in cases if name != "webdataset"):
        os.environ["ASRDATA_CACHE_DIR"] = f"{folder}/indexes/{name}"
        first, share, _ = train(CASES[name]("s3://corpus"))
        print(f"| {name} | {share:.1%} | {first:.2f} s |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--s3", action="store_true", help="needs 8 GB in TMPDIR")
    arguments = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(Path(folder))
        (on_s3 if arguments.s3 else on_slow_server)(Path(folder), arguments.cases or CASES)


if __name__ == "__main__":
    main()
