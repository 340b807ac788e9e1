import itertools
import pickle
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import asrdata as ad
from tests.corpus import ids, write_manifest
from tests.engine.simulate import in_step_order, loaders, run_job, take

LAYOUT = ad.CodecLayout.yue("xcodec", count=3)
FRAMED = ad.CodecTokenize(LAYOUT, start=True, separator=True, end=True)
CODES = {f"{n:02}.npy": np.random.default_rng(n).integers(0, 1024, (8, 1 + n * 7 % 45), np.int16) for n in range(40)}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("codes")
    for name, codes in CODES.items():
        np.save(folder / name, codes)
    return ad.codec_files(folder / "*.npy", frame_rate=50)


def codes_in(tokens):
    assert (tokens[:2].tolist(), tokens[-1]) == ([32001, 32016], 32002)
    return LAYOUT.to_codes(tokens[2:-1])


def test_framing_is_optional():
    sample, custom = (
        ad.Sample("a", codes=torch.tensor([[0, 5]])),
        {"codebook_sizes": [6], "first_id": 9, "special_tokens": {"<s>": 1}},
    )
    assert next(ad.CodecTokenize({"yue": "xcodec", "count": 1})([sample])).tokens.tolist() == [45334, 45339]
    assert next(ad.CodecTokenize(custom, start="<s>", end=0)([sample])).tokens.tolist() == [1, 9, 14, 0]


@settings(max_examples=20)
@given(st.integers(6, 150), st.integers(1, 3), st.integers(1, 4), st.integers(1, 3))
def test_packing_delivers_every_frame_once_in_step(files, length, sequences, world_size, workers):
    received, report = run_job(files.then(ad.Shuffle(), ad.PackTokens(length, sequences), FRAMED), world_size, workers)
    pieces = {name: {} for name in CODES}
    for batch in (batch for batch in in_step_order(received) if not batch.is_filler):
        assert batch.tokens.shape[1] == length
        assert 1 <= len(batch.tokens) <= sequences
        spans = [
            row[a:b]
            for row, ends in zip(batch.tokens, batch.boundaries, strict=True)
            for a, b in itertools.pairwise(ends)
        ]
        for name, tokens in zip(batch.ids, spans, strict=True):
            pieces[name[:6]][int(name[7:] or 0)] = codes_in(tokens)
    assert all(
        np.array_equal(np.hstack([parts[n] for n in sorted(parts)]), CODES[name][:3]) for name, parts in pieces.items()
    )
    assert (len(set(map(len, received))), report.rows, report.delivered) == (1, 40, sum(map(len, pieces.values())))


def test_packing_is_tight_and_resumes(files):
    pipeline = files.then(ad.Shuffle(), ad.PackTokens(300, 2), FRAMED).options(pad_values={"tokens": -100})
    batches, first = list(pipeline), loaders(pipeline, 2, 2)
    assert sum((batch.tokens != -100).sum() for batch in batches) / sum(b.tokens.numel() for b in batches) > 0.85
    assert ids(take(first, 1) + take(loaders(pipeline, 1, 3, first[0].state_dict()))) == ids(batches)


@pytest.mark.parametrize("keep", ["start", "end", "random"])
def test_truncating_and_batching_by_tokens_count_the_framing(files, keep):
    pipeline = (files + files.then(ad.Filter(lambda s: False))).then(
        ad.TruncateTokens(65, keep), ad.BatchByTokens(130), FRAMED
    )
    with mock.patch("asrdata.formats.codec_files.read_codes", None):
        assert pipeline.num_samples() == 40
    for batch in pipeline:
        assert batch.tokens.numel() <= 130
        for name, row, length in zip(batch.ids, batch.tokens, batch.token_lengths, strict=True):
            kept, whole = codes_in(row[:length]), CODES[name][:3]
            assert kept.shape[1] == min(whole.shape[1], 20)
            starts = [n for n in range(whole.shape[1]) if np.array_equal(whole[:, n : n + kept.shape[1]], kept)]
            assert starts[0] == {"start": 0, "end": whole.shape[1] - kept.shape[1], "random": starts[0]}[keep]


def test_truncating_by_seconds_keeps_whole_frames(files):
    for sample in pickle.loads(pickle.dumps(list(files.then(ad.Truncate(0.11, "end"))))):
        assert np.array_equal(sample.codes, CODES[sample.id][:, -5:])
        assert sample.duration == pytest.approx(sample.codes.shape[1] / 50)


def test_mistakes(files):
    with pytest.raises(ad.DataError, match=r"\.npy.*exceed the budget"):
        list(files.then(ad.BatchByTokens(50), FRAMED))
    with pytest.raises(ad.ConfigError, match="move it before"):
        list(files.then(FRAMED, ad.TruncateTokens(50)))
    with pytest.raises(ad.ConfigError, match="cannot hold one frame"):
        list(files.then(ad.PackTokens(5), FRAMED))


def test_manifests_and_bad_files(tmp_path):
    class Bomb:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    arrays = {
        "flat": np.arange(3),
        "pickled": np.array([Bomb()]),
        "floats": np.ones((1, 3)),
        "cut": np.arange(99),
        "cube": np.ones((2, 2, 2), int),
    }
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-1])
    rows = [{"codes_filepath": f"{name}.npy", "text": name, "who": 1} for name in [*arrays, "gone"]]
    pipeline = ad.codec_files(write_manifest(tmp_path / "m.jsonl", [*rows, {}, {"path": "gone.npy", "_skipme": 1}]))
    with pytest.raises(ad.DataError, match=r"pickled\.npy', .*m\.jsonl line 2: codes must be integers, not object"):
        list(pipeline)
    (sample,) = (pipeline := pipeline.options(on_error="skip"))
    assert (sample.codes.tolist(), sample.text, sample.fields) == ([[0, 1, 2]], "flat", {"who": 1})
    assert pipeline.report().skipped == {"bad codes file": 4, "missing file": 1, "malformed row": 1, "_skipme": 1}
    assert not (tmp_path / "unpickled").exists()
