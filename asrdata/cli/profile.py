"""Where a run's time went."""

from __future__ import annotations

import re
from collections import Counter

_ADVICE = {
    "Decode": "It includes reading the audio. Store it at the training rate, as WAV or FLAC, or cache the features",
    "OpenTar": "Build the indexes ahead with `asrdata index`, or give a stream a shard cache",
    "fetching": "Storage is slow: add workers, or use a shard cache",
    "opening": "That is paid once for each epoch, and an index that it built is kept",
    "collating": "Padded batches are large: move StackContext or the features to the GPU",
}
_FEATURES = "Compute them on the GPU with BatchFeatures, or cache them"
_ADVICE |= dict.fromkeys(("Fbank", "Mfcc", "KaldiMfcc", "WhisperLogMel"), _FEATURES)
_ELSEWHERE = "outside the stages"
_ADVICE[_ELSEWHERE] = (
    "That is starting workers, handing batches over and waiting to be asked: more workers will not help"
)


def time_by_stage(seconds: Counter[str], available: float, samples: int) -> str:
    """`available` is the wall time of all the workers together."""
    rows = {**seconds, _ELSEWHERE: max(available - sum(seconds.values()), 0)}
    total, width, slowest = sum(rows.values()), max(map(len, rows)), max(rows, key=rows.__getitem__)
    lines = [f"{'stage':<{width}}  seconds  µs/sample  share"]
    for name, spent in rows.items():
        bar = "█" * round(30 * spent / total)
        lines.append(f"{name:<{width}} {spent:8.2f} {spent / max(samples, 1) * 1e6:10,.1f} {spent / total:6.1%} {bar}")
    advice = _ADVICE.get(re.split("#| [+]", slowest)[0])
    verdict = f"bottleneck: {slowest}, with {rows[slowest] / total:.0%} of the time." + (
        f" {advice}." if advice else ""
    )
    return "\n".join([*map(str.rstrip, lines), verdict])
