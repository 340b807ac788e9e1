"""Checked flattening of codes, beside a plain NumPy add and transpose: python -m benchmarks.flatten"""

import timeit

import numpy as np

import asrdata as ad


def compare(frames, dtype):
    layout, offsets = ad.CodecLayout.yue("xcodec", count=8), 45_334 + 1024 * np.arange(8)[:, None]
    codes = np.random.default_rng(0).integers(0, 1024, (8, frames), dtype)
    calls = lambda: (codes + offsets).T.ravel(), lambda: layout.to_ids(codes)
    rounds = [[timeit.timeit(call, number=50) / 50 * 1e6 for call in calls] for _ in range(15)]
    plain, ours = map(min, zip(*rounds, strict=True))
    print(f"| 8 x {frames:,} {dtype.__name__} | {plain:,.1f} µs | {ours:,.1f} µs | {ours / plain:.1f}x |")


if __name__ == "__main__":
    print("| Codes | Plain NumPy | `to_ids` | Ratio |\n|---|--:|--:|--:|")
    for frames in 300, 4258, 180_000:
        for dtype in np.int16, np.int64:
            compare(frames, dtype)
