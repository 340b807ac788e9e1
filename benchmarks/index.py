"""Indexing a large table, and a worker's memory: python -m benchmarks.index"""

import argparse
import io
import os
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

import asrdata as ad
from benchmarks.measuring import in_new_process, megabytes

MEMBERS_PER_TAR = 5000


def build(folder, rows):
    """ReazonSpeech's shape, with tiny FLAC clips. Every row has its member."""
    soundfile.write(clip := io.BytesIO(), np.zeros(16_000, np.int16), 16_000, format="FLAC")
    content, member = clip.getvalue().ljust(512, b"\0"), tarfile.TarInfo()
    member.size = len(clip.getvalue())
    with open(folder / "table.tsv", "w", encoding="utf-8") as table:
        for shard in range(rows // MEMBERS_PER_TAR):
            with open(folder / f"{shard:03x}.tar", "wb") as tar:
                for number in range(shard * MEMBERS_PER_TAR, (shard + 1) * MEMBERS_PER_TAR):
                    member.name = f"{shard:03x}/{number * 0x9E3779B97F4A7 % 16**13:013x}.flac"
                    tar.write(member.tobuf(tarfile.USTAR_FORMAT) + content)
                    print(f"{member.name}\t今日は全国的に晴れて、気温も上がる見込みです。", file=table)
                tar.write(bytes(1024))


def worker(folder, samples):
    """CPU seconds to the first batch, and the peak in MB beyond the imports after that many samples."""
    before, start = megabytes("VmRSS"), time.process_time()
    batches = iter(ad.tar_table(folder / "*.tar", folder / "table.tsv").then(ad.Shuffle(), ad.BatchByDuration(200)))
    samples -= len(next(batches))
    first = time.process_time() - start
    while samples > 0:
        samples -= len(next(batches))
    return first, megabytes("VmHWM") - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000], help="each needs 1.4 kB of disk")
    print("| Rows | Indexing | Per row | Its memory | First batch afterwards | A worker's memory |")
    print("|--:" * 6 + "|")
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["ASRDATA_CACHE_DIR"] = folder
            build(Path(folder), rows)
            indexing, building = in_new_process(worker, Path(folder), 1)
            first, reading = in_new_process(worker, Path(folder), min(rows, 200_000))
        figures = (
            f"{indexing:.0f} s | {indexing / rows * 1e6:.0f} µs | {building:.0f} MB | {first:.1f} s | {reading:.0f} MB"
        )
        print(f"| {rows:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
