"""Time `AttachFields` and `Exclude`, and measure their memory: python benchmarks/curation.py ROWS

The table has a hypothesis and a score for each row, and the list has every second id.
"""

import json
import os
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import asrdata as ad
from asrdata.garbage import without_collection
from asrdata.storage.settings import StorageSettings

WINDOW_ROWS = 20_000
MOST_WINDOWS = 30


def name(row):
    return f"clips/speaker_{row % 977}/utterance_{row:09}.flac"


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def microseconds_a_row(stage, rows):
    samples = [ad.Sample(name(row), "text", fields={"speaker": "a"}) for row in rows]
    with without_collection():  # as in planning
        start = time.process_time()
        kept = list(stage(samples))
        seconds = time.process_time() - start
    assert kept
    return seconds / len(samples) * 1e6


def main(rows, folder):
    os.environ["ASRDATA_CACHE_DIR"] = str(folder)
    with open(folder / "fields.jsonl", "w") as table, open(folder / "ids.txt", "w") as listed:
        for row in range(rows):
            values = {"id": name(row), "hypothesis": "the quick brown fox jumps over the lazy dog", "score": row / rows}
            print(json.dumps(values), file=table)
            if row % 2:
                print(name(row), file=listed)
    windows = [range(rows)[start : start + WINDOW_ROWS] for start in range(0, rows, WINDOW_ROWS)][:MOST_WINDOWS]
    before = peak_megabytes()
    for stage in ad.AttachFields(folder / "fields.jsonl"), ad.Exclude(folder / "ids.txt"):
        with StorageSettings().in_force():
            start = time.process_time()
            list(stage([]))
            seconds = time.process_time() - start
            median = statistics.median(microseconds_a_row(stage, window) for window in windows)
        print(f"{stage.label}: indexed in {seconds:.1f} s, then {median:.1f} µs a row")
    print(f"peak memory: {peak_megabytes() - before:.0f} MB more")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]), Path(scratch))
