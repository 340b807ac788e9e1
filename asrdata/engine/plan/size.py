"""How large a corpus is, from a few of its shards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrdata.engine.chain import Corpus
from asrdata.engine.options import Options
from asrdata.engine.plan.reading import Reader
from asrdata.model.account import Account
from asrdata.model.context import Context
from asrdata.randomness import shuffled

MEASURED_SHARDS = 32


class Size(NamedTuple):
    examples: float
    hours: float


def estimate_size(corpora: Sequence[Corpus], options: Options) -> Size:
    """Exact for a corpus of few shards. Otherwise the same few, drawn at random, stand for all."""
    context = Context(Account(skips_errors=True))  # errors are for the iteration to raise or count
    total = np.zeros(2)
    with options.in_force():
        for reader in map(Reader, corpora):
            chosen = shuffled(reader.numbers, "size")[:MEASURED_SHARDS]
            for number in chosen:
                seconds = [sample.duration or 0 for sample in reader.read(number, context)]
                total += np.array([len(seconds), sum(seconds) / 3600]) * len(reader.numbers) / len(chosen)
    return Size(*total.tolist())
