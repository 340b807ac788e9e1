import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import asrdata as ad

yue = ad.CodecLayout.yue


@pytest.mark.parametrize(
    ("layout", "codes", "ids"),
    [
        (("xcodec", 0, 1), [[0, 5, 1023]], [45334, 45339, 46357]),
        (("xcodec", 0, 2), [[1, 2, 3], [4, 5, 6]], [45335, 46362, 45336, 46363, 45337, 46364]),
        (("xcodec", 1, 2), [[2, 3], [4, 5]], [46360, 47386, 46361, 47387]),
        (("dac16k", 0, 4), [[1, 2], [3, 4], [5, 6], [7, 8]], [32023, 33049, 34075, 35101, 32024, 33050, 34076, 35102]),
        (("semanticodec", 0, 2), [[1, 2], [3, 4]], [59159, 75545, 59160, 75546]),
        (("semanticodec", 1), [[3]], [75545]),
        (("semanticodec", 0, 1), [[3]], [59161]),
        (("mert",), [[1]], [57623]),
        (("hubert",), [[511]], [59157]),
        (("xcodec", 10), [[], []], []),
    ],
)
@pytest.mark.parametrize("form", [list, np.int16, np.uint64, torch.tensor])
def test_yues_values(layout, codes, ids, form):
    result = yue(*layout).to_ids(form(codes))
    assert (json.loads(json.dumps(result.tolist())), result.dtype) == (ids, np.int64)
    assert yue(*layout).to_codes(ids).tolist() == yue(*layout).to_codes(torch.tensor(ids)).tolist() == codes


def test_yues_table():
    table = {
        "dac16k": (32022, 36117, (32014,), 50), "dac44k": (36118, 45333, (32015,), None),
        "xcodec": (45334, 57621, (32016,), 50), "mert": (57622, 58645, (32018,), None),
        "hubert": (58646, 59157, (32019,), None), "semantic/s": (59158, 75541, (32021, 32011), None),
        "semantic/a": (75542, 83733, (32021, 32012), None), "semanticodec": (59158, 83733, (32021,), 50),
    }  # fmt: skip
    for name, expected in table.items():
        layout = yue(name)
        ids = layout.to_ids([[0, size - 1] for size in layout.codebook_sizes])
        assert (ids.min(), ids.max(), layout.separator, layout.frame_rate, layout.vocab_size) == (*expected, 83734)
    assert [layout.special_tokens[name] for name in ("<EOD>", "<SOA>", "<stage_1>", "<stage_2>")] == [
        32000,
        32001,
        32013,
        32017,
    ]


@given(st.lists(st.integers(1, 70_000), min_size=1, max_size=6), st.integers(0, 10**6), st.integers(0, 9), st.data())
def test_round_trip_against_plain_loops(sizes, first_id, frames, data):
    begin = data.draw(st.integers(0, len(sizes) - 1))
    count = data.draw(st.integers(1, len(sizes) - begin))
    codes = np.random.default_rng(frames).integers(0, np.array(sizes)[:, None], (len(sizes), frames))
    layout, chosen = ad.CodecLayout(sizes, first_id, begin=begin, count=count), codes[begin : begin + count]
    expected = [first_id + sum(sizes[:k]) + codes[k, t] for t in range(frames) for k in range(begin, begin + count)]
    for given_codes in codes, codes[: begin + count], chosen, chosen[None], np.asfortranarray(chosen):
        assert layout.to_ids(given_codes).tolist() == expected
    for ids in expected, layout.to_ids(codes, flatten=False):
        assert np.array_equal(layout.to_codes(ids), chosen)


def test_candidates():
    runs = [45334, 57621], [59160], [59160, 75545], [45334, 57622], [7]
    assert list(map(ad.CodecLayout.yue_candidates, runs)) == [
        ["xcodec"],
        ["semantic/s", "semanticodec"],
        ["semanticodec"],
        [],
        [],
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: yue("xcodec", 0, 2).to_ids([[0, 1, 2], [3, 4, 1024]]), "code 1024 at codebook 1, frame 2"),
        (lambda: yue("xcodec", 3, 1).to_ids(np.int16([[0, -1]])), "code -1 at codebook 3, frame 1"),
        (lambda: ad.CodecLayout([70_000]).to_ids(np.int16([[-1]])), "code -1"),
        (lambda: yue("xcodec", 0, 1).to_ids([[1.0, 1.5]]), r"integers, not float64: at \(0, 1\) is 1.5"),
        (lambda: yue("xcodec", 0, 1).to_ids([[True]]), "not bool"),
        (lambda: yue("xcodec", 0, 2).to_ids([[1], [1, 2]]), "rectangular"),
        (lambda: yue("xcodec", 0, 8).to_ids(np.zeros((300, 8), int)), r"\(300, 8\).*transposed"),
        (lambda: yue("xcodec", 0, 1).to_ids(np.zeros((300, 1), int)), "transposed"),
        (lambda: yue("xcodec").to_ids(np.zeros((1, 300), int)), "count=1"),
        (lambda: yue("xcodec", 0, 1).to_ids(np.zeros((2, 1, 9), int)), "shape"),
        (lambda: yue("xcodec", 0, 2).to_codes([45334, 45335]), "id 45335 at position 1 is not in codebook 1"),
        (lambda: yue("xcodec", 0, 1).to_codes([45334, 45334, 47000]), "id 47000 at position 2"),
        (lambda: yue("xcodec", 0, 8).to_codes([45334] * 12), "not whole frames of 8"),
    ],
)
def test_bad_codes_and_ids(call, message):
    with pytest.raises(ad.DataError, match=message):
        call()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: yue("xcodec", 10, 3), "count must be at most 2"),
        (lambda: yue("xcodec", 12), "begin must be at most 11"),
        (lambda: yue("x-codec"), "did you mean 'xcodec'"),
        (lambda: ad.CodecLayout([10], 5, {"<s>": 7}), "lies among the ids"),
        (lambda: ad.CodecLayout([10], separator=["<s>"]), "unknown special token"),
        (lambda: ad.CodecLayout(2048), "must be a list"),
    ],
)
def test_bad_layouts(build, message):
    with pytest.raises(ad.ConfigError, match=message):
        build()
