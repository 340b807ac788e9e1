"""The benchmark of conversations measures what it says. Nothing here is timed."""

import numpy as np
import pytest

from benchmarks import conversations as benchmark
from tests.chat import make_tokenizer

pytestmark = pytest.mark.xdist_group("benchmark of conversations")


@pytest.fixture(scope="module")
def tokenizer():
    return benchmark.load_tokenizer()


@pytest.fixture(scope="module")
def synthetic(tokenizer):
    return benchmark.Synthetic(tokenizer, 0)


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch, tokenizer):
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr(benchmark, "SHARDS", 10)
    monkeypatch.setattr(benchmark, "load_tokenizer", lambda: tokenizer)
    monkeypatch.setattr(benchmark, "in_new_process", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(benchmark, "first_pass", lambda source, paths: benchmark.counting_worker(source, paths, 0))


def test_the_fill_is_that_of_the_delivered_batches(synthetic, tmp_path):
    paths = benchmark.write_shards(tmp_path / "rows", synthetic.conversation, 300)
    noted = benchmark.counting_worker(benchmark.from_conversations, paths, 1)[2]
    batches = list(benchmark.packed(benchmark.from_conversations, paths))
    assert sorted(noted) == sorted((len(batch), batch.token_lengths.item()) for batch in batches)
    assert len(noted) > 10
    assert sorted(tokens for _, tokens in noted)[1] > 0.97 * benchmark.LENGTH, "only one row may hold the rest"


@pytest.mark.parametrize(
    ("strict", "expected"),
    [
        (True, [[(1, 2), (2, 3)], [(3, 9)], [(2, 1)], [(1, 5)]]),
        (False, [[(1, 7)], [(1, 2), (2, 3)], [(3, 9)], [(2, 1)], [(1, 5)]]),
    ],
)
def test_nemos_rule(strict, expected):
    pairs = [(1, 2), (1, 7), (1, 5), (2, 3), (3, 9), (2, 1), (5, 1), (3, 10)]
    assert benchmark.nemo_batches(pairs, [(2, 3), (2, 6), (4, 9)], [2, 2, 1], strict) == expected


def test_padding():
    assert benchmark.padding([[(1, 4), (3, 4)], [(2, 1), (2, 7)]]).tolist() == pytest.approx([2 / 10, 6 / 22])


def test_our_buckets_keep_the_rows_that_nemos_rule_keeps(synthetic, tokenizer, tmp_path):
    paths = benchmark.write_shards(tmp_path / "rows", synthetic.clip, 600)
    pairs, kept = benchmark.seconds_and_labels(paths, tokenizer), {}
    edges, sizes = benchmark.estimate_buckets(pairs)
    for strict in True, False:
        ours = np.concatenate(benchmark.our_batches(paths, tokenizer, edges, sizes, strict))
        theirs = np.concatenate(benchmark.nemo_batches(pairs, edges, sizes, strict))
        assert sorted(ours.tolist()) == sorted(theirs.tolist())
        kept[strict] = len(ours)
    assert 500 < kept[True] < kept[False] < 600


def test_a_run_fills_both_tables(synthetic, monkeypatch, capsys):
    monkeypatch.setattr(benchmark, "load_tokenizer", make_tokenizer)  # a small one, which makes stages sooner
    monkeypatch.setattr(benchmark, "Synthetic", lambda tokenizer, seed: synthetic)
    benchmark.main(["--rows=100"])
    packing, buckets = (part.splitlines() for part in capsys.readouterr().out.split("\n\n"))
    assert [row.count(" MB") for row in packing[2:]] == [2, 2]
    assert [row.count("%") for row in buckets[2:]] == [2] * 4
    assert all(len({row.count("|") for row in table}) == 1 for table in (packing, buckets))
