"""Packing, stored counts of tokens and buckets of pairs, on synthetic rows: python -m benchmarks.conversations

No audio is opened, since each clip states its duration. It needs 1 kB of disk a row.
"""

import argparse
import functools
import gc
import itertools
import json
import multiprocessing
import os
import random
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from transformers import AutoTokenizer

import asrdata as ad
from benchmarks.corpus import read_rows
from benchmarks.measuring import cpu_seconds, in_new_process, megabytes

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
AUDIO, TOKENS_PER_SECOND, PROMPT = "<audio>", 12.5, "Transcribe: "
LENGTH = 4096
SHARDS = 100
WORKERS = 2
DURATION_BUCKETS, BATCH_SECONDS = 30, 360


def load_tokenizer():
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.add_tokens([AUDIO])
    return tokenizer


class Synthetic:
    """Rows whose texts are stretches of a million words of the vocabulary, drawn by Zipf's law."""

    def __init__(self, tokenizer, seed):
        self.rng, self.numbers, vocabulary = random.Random(seed), itertools.count(), tokenizer.get_vocab()
        words = [token[1:] for token in sorted(vocabulary, key=vocabulary.get) if re.fullmatch("Ġ[a-z]+", token)]
        self.words = self.rng.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=1_000_000)

    def around(self, median, sigma):
        return median * self.rng.lognormvariate(0, sigma)

    def text(self, words):
        """It ends with a number of its own, so that no text is counted for another."""
        start = self.rng.randrange(len(self.words))
        return " ".join([*self.words[start : start + round(words)], str(next(self.numbers))])

    def clip(self):
        seconds = round(min(max(self.around(6, 0.6), 1), 30), 2)
        text = self.text(seconds * self.around(2.5, 0.25))
        return {"audio_filepath": f"{text.split()[-1]}.wav", "duration": seconds, "text": text}

    def conversation(self):
        """60% are a clip with its transcript, 30% chats without audio, and 10% text alone."""
        if (draw := self.rng.random()) < 0.1:
            return {"text": self.text(self.around(150, 1.2))}
        if draw < 0.4:
            contents = [self.text(self.around(median, 1)) for median in (10, 35) * self.rng.randint(1, 3)]
        else:
            clip = self.clip()
            audio = {"type": "audio", "audio": clip["audio_filepath"], "duration": clip["duration"]}
            contents = [[{"type": "text", "text": PROMPT}, audio], clip["text"]]
        roles = itertools.cycle(["user", "assistant"])
        return {"messages": [{"role": next(roles), "content": content} for content in contents]}


def write_shards(folder, make_row, rows):
    folder.mkdir()
    paths = [folder / f"{number}.jsonl" for number in range(SHARDS)]
    for path in paths:
        path.write_text("".join(json.dumps(make_row()) + "\n" for _ in range(rows // SHARDS)))
    return paths


def from_conversations(paths):
    return ad.conversations(paths)


def from_manifests(paths):
    return ad.nemo(paths).then(ad.AsConversation(PROMPT + "{audio}", "{text}"))


@dataclass(frozen=True)
class NotingPackTokens(ad.PackTokens):
    """It notes the conversations and the tokens of every planned row, whichever rank takes it."""

    noted: ClassVar[list[tuple[int, int]]] = []

    def __call__(self, items):
        for row in super().__call__(items):
            self.noted.append((len(row), sum(len(sample.tokens) for sample in row)))
            yield row


def packed(source, paths, packing=ad.PackTokens):
    template = ad.ChatTemplate(load_tokenizer(), AUDIO, TOKENS_PER_SECOND)
    return source(paths).then(template, ad.Shuffle(), packing(LENGTH, too_long="filter"))


def one_worker(source, paths, packing=ad.PackTokens, rank=0):
    """One of many on a lane, which plans every batch and takes almost none: its CPU time, wall time and peak in MB."""
    own = packed(source, paths, packing).options(rank=rank, world_size=1000, even=False, lanes=1)
    gc.freeze()  # as the library does in a DataLoader's worker
    Path("/proc/self/clear_refs").write_text("5")  # which forgets the peak of loading the tokenizer
    before, start = megabytes("VmRSS"), time.perf_counter()
    return cpu_seconds(lambda: list(own)), time.perf_counter() - start, megabytes("VmHWM") - before


def counting_worker(source, paths, rank):
    NotingPackTokens.noted.clear()
    cpu, wall, _ = one_worker(source, paths, NotingPackTokens, rank)
    return cpu, wall, NotingPackTokens.noted


def first_pass(source, paths):
    """The CPU time of all the workers that share the counting, the wall time of the slowest, and the planned rows."""
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as pool:
        results = pool.map(functools.partial(counting_worker, source, paths), range(WORKERS))
        cpu, wall, noted = zip(*results, strict=True)
    return sum(cpu), max(wall), noted[0]


def print_packing(name, source, paths, rows):
    cpu, wall, noted = first_pass(source, paths)
    conversations, tokens = np.sum(noted, axis=0)
    fifth = in_new_process(one_worker, source, paths[: SHARDS // 5])[2]
    later, _, whole = in_new_process(one_worker, source, paths)
    cells = [
        f"{tokens / conversations:.0f}",
        f"{rows - conversations:,}",
        f"{tokens / (len(noted) * LENGTH):.2%}",
        f"{wall:.0f} s",
        f"{cpu / rows * 1e6:.0f} µs",
        f"{later / rows * 1e6:.1f} µs",
        f"{fifth:.0f} MB",
        f"{whole:.0f} MB",
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def estimate_buckets(pairs):
    """Ranges of durations with equal shares of the audio, each split at the median and at 99% of its labels."""
    seconds, labels = np.array(sorted(pairs)).T
    shares = np.cumsum(seconds) / seconds.sum()
    ends = np.unique(
        [*seconds[np.searchsorted(shares, np.arange(1, DURATION_BUCKETS) / DURATION_BUCKETS)], seconds[-1]]
    )
    edges = []
    for start, end in itertools.pairwise([0, *ends.tolist()]):
        own = labels[(start < seconds) & (seconds <= end)]
        edges += [(end, int(most)) for most in np.quantile(own, [0.5, 0.99])]
    return edges, [int(BATCH_SECONDS / end) for end, _ in edges]


def our_batches(paths, tokenizer, edges, sizes, strict):
    stages = ad.EncodeText(tokenizer=tokenizer), ad.Shuffle(), ad.BatchByBucket(edges, sizes, strict=strict)
    batches = ad.nemo(paths).then(*stages)
    return [list(zip(batch.durations, batch.label_lengths.tolist(), strict=True)) for batch in batches]


def nemo_batches(pairs, edges, sizes, strict):
    """NeMo's rule: a row joins the first bucket with room, if strict only among those of its duration.

    A batch leaves when it is full, and the rest at the end. The synthetic rows are in random order already.
    """
    batches, waiting = [], [[] for _ in edges]
    for seconds, labels in pairs:
        long_enough = [number for number, edge in enumerate(edges) if seconds <= edge[0]]
        allowed = (number for number in long_enough if not strict or edges[number][0] == edges[long_enough[0]][0])
        if (bucket := next((number for number in allowed if labels <= edges[number][1]), None)) is not None:
            waiting[bucket].append((seconds, labels))
            if len(waiting[bucket]) == sizes[bucket]:
                batches.append(waiting[bucket])
                waiting[bucket] = []
    return batches + [rest for rest in waiting if rest]


def padding(batches):
    """The shares of the padded audio and of the padded labels that are padding."""
    used = sum(np.sum(batch, axis=0) for batch in batches)
    return 1 - used / sum(len(batch) * np.max(batch, axis=0) for batch in batches)


def seconds_and_labels(paths, tokenizer):
    pairs = []
    for path in paths:
        rows = list(read_rows(path))
        ids = tokenizer([row["text"] for row in rows], add_special_tokens=False)["input_ids"]
        pairs += [(row["duration"], len(own)) for row, own in zip(rows, ids, strict=True)]
    return pairs


def print_buckets(paths, tokenizer):
    pairs = seconds_and_labels(paths, tokenizer)
    edges, sizes = estimate_buckets(pairs)
    print(f"\n| {len(pairs):,} rows in {len(edges)} buckets | Audio padding | Label padding | Left out | Batches |")
    print("|---" + "|--:" * 4 + "|")
    for strict in True, False:
        ours, theirs = our_batches(paths, tokenizer, edges, sizes, strict), nemo_batches(pairs, edges, sizes, strict)
        for name, batches in ("asrdata", ours), ("NeMo's rule", theirs):
            (audio, labels), left_out = padding(batches), len(pairs) - sum(map(len, batches))
            cells = f"{audio:.2%} | {labels:.2%} | {left_out:,} | {len(batches):,}"
            print(f"| {name}, {'strict' if strict else 'not strict'} | {cells} |", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=1_000_000, help="of each corpus; the buckets take a tenth")
    parser.add_argument("--only", choices=["conversations", "manifests"], help="the buckets go with the manifests")
    options = parser.parse_args(arguments)
    if (rows := options.rows) < SHARDS or rows % SHARDS:
        parser.error(f"--rows must be a multiple of {SHARDS}")
    tokenizer = load_tokenizer()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ASRDATA_CACHE_DIR"] = f"{folder}/cache"
        print(
            f"| {rows:,} rows | Mean tokens | Too long | Fill | First pass | Its CPU time a row | Later passes "
            "| Memory at a fifth | At all |\n|---" + "|--:" * 8 + "|"
        )
        if options.only != "manifests":
            paths = write_shards(Path(folder, "conversations"), Synthetic(tokenizer, 0).conversation, rows)
            print_packing("`conversations`", from_conversations, paths, rows)
        if options.only != "conversations":
            paths = write_shards(Path(folder, "manifests"), Synthetic(tokenizer, 1).clip, rows)
            print_packing("`nemo` with `AsConversation`", from_manifests, paths, rows)
            print_buckets(paths[: SHARDS // 10], tokenizer)


if __name__ == "__main__":
    main()
