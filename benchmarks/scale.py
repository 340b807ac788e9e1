"""What must stay flat as a corpus grows: python -m benchmarks.scale. It needs 1.5 kB of disk a row."""

import argparse
import functools
import io
import itertools
import json
import os
import shutil
import statistics
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

import asrdata as ad
from benchmarks.corpus import TEXT, build_metadata, durations, read_rows
from benchmarks.measuring import cpu_seconds, in_new_process, megabytes

BUDGET_SECONDS = 200
RANKS = 8
WAYS = "A manifest for each shard", "One manifest for all", 'Shuffle(reach="corpus")'


def pipeline(corpus, way=WAYS[0], shards=None):
    manifests = corpus.folder / "whole.json" if way == WAYS[1] else corpus.manifests[:shards]
    shuffle = ad.Shuffle(reach="corpus" if way == WAYS[2] else "window")
    return ad.nemo_tarred(manifests, corpus.tars[:shards]).then(shuffle, ad.BatchByDuration(BUDGET_SECONDS))


def first_batch(make, state=None):
    loader = ad.Loader(make())
    if state:
        loader.load_state_dict(state)
    return next(iter(loader))


def one_worker(corpus, way, rows):
    """One of many on a lane: it plans every batch, and takes almost none."""
    before = megabytes("VmRSS")
    own = pipeline(corpus, way).options(rank=0, world_size=1000, even=False, lanes=1)
    return cpu_seconds(lambda: list(own)) / rows * 1e6, megabytes("VmHWM") - before


def padding(batches):
    used, padded = 0, 0
    for seconds in batches:
        used, padded = used + sum(seconds), padded + len(seconds) * max(seconds)
    return 1 - used / padded


def by_size(corpus, way, rows):
    make = functools.partial(pipeline, corpus, way)
    shutil.rmtree(os.environ["ASRDATA_CACHE_DIR"], ignore_errors=True)
    first = in_new_process(one_worker, corpus, way, rows)[0]
    planning, memory = min(in_new_process(one_worker, corpus, way, rows) for _ in range(2))
    positions = [batch.position for batch in ad.Loader(make().options(rank=0, world_size=100))]
    states = [ad.Loader(make()).state_dict(after=positions[int(share * len(positions))]) for share in (0.12, 0.92)]
    resumes = [min(cpu_seconds(functools.partial(first_batch, make, state)) for _ in range(5)) for state in states]
    cells = f"{first:.1f} µs", f"{planning:.1f} µs", f"{memory:.0f} MB", *(f"{each:.2f} s" for each in resumes)
    print(f"| {way} | {rows:,} | {' | '.join(cells)} |", flush=True)


def beside_lhotse(corpus, shards):
    import lhotse

    from benchmarks.loaders import bucketing_sampler, cut_of

    class Cuts(lhotse.lazy.Dillable):
        def __iter__(self):
            for row in itertools.chain.from_iterable(map(read_rows, corpus.manifests[:shards])):
                yield cut_of(row, lhotse.AudioSource("file", [0], row["audio_filepath"]))

    ours = pipeline(corpus, shards=shards).options(rank=0, world_size=1000, even=False, lanes=1)
    theirs = bucketing_sampler(lhotse.CutSet(Cuts()), buffer_size=20_000)
    rounds = [[cpu_seconds(lambda each=each: sum(1 for _ in each)) for each in (ours, theirs)] for _ in range(3)]
    us, them = (min(times) / shards * 1000 for times in zip(*rounds, strict=True))
    print(f"Planning a row: {us:.1f} µs, and by Lhotse {them:.1f} µs: {them / us:.1f}x")
    us = padding(batch.durations for batch in pipeline(corpus, shards=shards))
    print(f"Padding: {us:.2%}, and by Lhotse {padding([cut.duration for cut in cuts] for cuts in theirs):.2%}")


def memory_by_epoch(corpus, epochs):
    before, own, sizes = megabytes("VmRSS"), pipeline(corpus).options(rank=0, world_size=16, lanes=1), []
    for epoch in range(epochs):
        own.set_epoch(epoch)
        sum(map(len, own))
        sizes.append(megabytes("VmHWM") - before)
    return sizes


def repeated_batches(corpus):
    """In one window, which is the hard case."""
    own, epochs = pipeline(corpus, shards=20), []
    for epoch in 0, 1:
        own.set_epoch(epoch)
        epochs.append({frozenset(batch.ids) for batch in own})
    return len(epochs[0] & epochs[1]), len(epochs[0])


def speakers(corpus, way):
    batches = itertools.islice(pipeline(corpus, way), 200 * RANKS)
    steps = [
        [fields["speaker"] for batch in step for fields in batch.fields]
        for step in zip(*[batches] * RANKS, strict=False)
    ]
    return statistics.mean(map(len, steps)), statistics.mean(len(set(step)) for step in steps)


def time_to_first_batch(corpus, shards, cache):
    times = []
    for _ in range(5):
        shutil.rmtree(cache, ignore_errors=True)
        for _ in "without", "with an index":
            start = time.perf_counter()
            first_batch(lambda: pipeline(corpus, shards=shards))
            times.append(time.perf_counter() - start)
    print(f"First batch on {shards:,} shards: {min(times[::2]):.2f} s, and with an index {min(times[1::2]):.2f} s")


def write_tar(path, members):
    with open(path, "wb") as tar:
        for name, content in members:
            (header := tarfile.TarInfo(name)).size = len(content)
            tar.write(header.tobuf(tarfile.USTAR_FORMAT) + content + bytes(-len(content) % 512))
        tar.write(bytes(1024))
    return path


def memory_of_first_batch(layout, *files):
    before = megabytes("VmRSS")
    next(iter(layout(*files).then(ad.Shuffle(), ad.BatchByDuration(BUDGET_SECONDS))))
    return megabytes("VmHWM") - before


def one_large_tar(folder, members):
    """Print the memory that a window of one tar takes, in the run that indexes it and in a later one."""

    def measure(label, *arguments):
        shutil.rmtree(os.environ["ASRDATA_CACHE_DIR"], ignore_errors=True)
        first, later = (in_new_process(memory_of_first_batch, *arguments) for _ in range(2))
        print(f"One tar of {members:,} members, {label}: {first:.0f} MB, and with an index {later:.0f} MB", flush=True)

    tar = write_tar(folder / "large_0.tar", ((f"{n}.wav", b"") for n in range(members)))
    short = [{"audio_filepath": f"{n}.wav", "duration": 9, "text": "x"} for n in range(members)]
    full = [
        row | {"duration": seconds, "text": f"{TEXT}{n}", "shard_id": 0}
        for n, (row, seconds) in enumerate(zip(short, durations(members), strict=True))
    ]
    for label, rows in ("rows in order", short), ("rows reversed", short[::-1]), ("rows with sentences", full):
        (manifest := folder / "large_0.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
        measure(label, ad.nemo_tarred, manifest, tar)
    soundfile.write(clip := io.BytesIO(), np.zeros(200), 50, "PCM_16", format="WAV")
    pair = ("wav", clip.getvalue()), ("txt", b"x")
    write_tar(tar, ((f"{n}.{field}", content) for n in range(members // 2) for field, content in pair))
    measure("WebDataset", ad.webdataset, tar)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, nargs=2, default=[200, 2000], help="of 1,000 rows each")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--members", type=int, default=200_000, help="of the one large tar")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ASRDATA_CACHE_DIR"] = cache = f"{folder}/cache"
        small, large = corpora = [build_metadata(Path(folder, str(count)), count) for count in options.shards]
        print("| | Rows | First epoch | Planning a row | Memory | Resuming at 12% | At 92% |\n|---" + "|--:" * 6 + "|")
        for corpus in corpora:
            with open(corpus.folder / "whole.json", "wb") as whole:
                whole.writelines(Path(manifest).read_bytes() for manifest in corpus.manifests)
        for way, corpus in itertools.product(WAYS, corpora):
            by_size(corpus, way, 1000 * len(corpus.tars))
        beside_lhotse(small, len(small.tars) // 2)
        print("Batches that the next epoch repeats: {} of {}".format(*repeated_batches(small)))
        sizes = in_new_process(memory_by_epoch, small, options.epochs)
        print(f"Memory after 2 epochs: {sizes[1]:.0f} MB, and after {len(sizes)}: {sizes[-1]:.0f} MB")
        for way in WAYS[::2]:
            print("{}: a step of {:.0f} clips has {:.0f} speakers".format(way, *speakers(large, way)))
        for shards in len(large.tars) // 20, len(large.tars) // 2:
            time_to_first_batch(large, shards, cache)
        one_large_tar(Path(folder), options.members)


if __name__ == "__main__":
    main()
