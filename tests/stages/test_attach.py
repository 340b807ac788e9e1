import gzip
from collections import Counter

import pytest

import asrdata as ad
from tests.corpus import row, write_manifest, write_tarred


def attached(pipeline, epoch=0):
    pipeline.set_epoch(epoch)
    return {sample.id: sample.fields["q"] for sample in pipeline}


def lines(path, texts):
    path.write_text("".join(f"{text}\n" for text in texts))
    return path


def test_a_skipped_or_malformed_row_keeps_its_line(tmp_path):
    manifest = write_manifest(tmp_path / "m.json", [row("a"), row("b", _skipme=1), "", "{", row("c"), row("d")])
    stage = ad.AttachLines("q", lines(tmp_path / "q", [" one\t", "two", "three", "", "five\u2028six"]))
    pipeline = ad.nemo(manifest).then(stage).options(on_error="skip")
    assert attached(pipeline) == {"a": "one", "c": "", "d": "five\u2028six"}


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("late", [False, True])
def test_lines_follow_rows_through_shuffling(tmp_path, whole, late):
    corpus = write_tarred(tmp_path, [4, 7, 2, 5])
    rows = corpus.rows[::2] + corpus.rows[1::2] if whole else corpus.rows
    manifests = write_manifest(corpus.whole_manifest, rows) if whole else corpus.manifests
    stage = ad.AttachLines("q", lines(tmp_path / "q", [row["text"] for row in rows]))
    stages = [ad.Shuffle(), ad.Decode(), stage] if late else [stage, ad.Shuffle()]
    pipeline = ad.nemo_tarred(manifests, corpus.tars).then(*stages).options(window_rows=5)
    assert attached(pipeline) == {name: name for name in corpus.names}


def test_rows_are_counted_over_plain_manifests_and_their_blocks(tmp_path):
    names = [f"{number}.wav" for number in range(2600)]
    write_manifest(tmp_path / "m_0.json", map(row, names[:1500]))
    write_manifest(tmp_path / "m_1.json", map(row, names[1500:]))
    pipeline = ad.nemo(tmp_path / "m_*.json").then(ad.Shuffle(), ad.AttachLines("q", lines(tmp_path / "q", names)))
    assert attached(pipeline) == {name: name for name in names}


def test_each_chained_corpus_counts_its_own_rows(tmp_path):
    a, b = (ad.nemo(write_manifest(tmp_path / f"{n}.json", [row(f"{n}0"), row(f"{n}1")])) for n in "ab")
    pipeline = (a + b).then(ad.Shuffle(), ad.AttachLines("q", lines(tmp_path / "q", "xy")))
    assert attached(pipeline) == {"a0": "x", "a1": "y", "b0": "x", "b1": "y"}


def test_too_few_lines_fails_at_the_start_even_when_skipping(corpus, tmp_path):
    pipeline = corpus.pipeline(ad.AttachLines("q", lines(tmp_path / "q", range(44))), on_error="skip", window_rows=1)
    with pytest.raises(ad.DataError, match="too few lines: 44 for 45 rows"):
        next(iter(pipeline))


def test_files_open_as_manifests_do(tmp_path):
    (tmp_path / "q.gz").write_bytes(gzip.compress("é\r\nb".encode("utf-8-sig")))
    samples = [ad.Sample("0"), ad.Sample("1")]
    assert [s.fields["q"] for s in ad.AttachLines("q", tmp_path / "q.gz")(samples)] == ["é", "b"]
    (tmp_path / "latin").write_bytes("a\né".encode("latin-1"))
    with pytest.raises(ad.DataError, match="latin line 2: not UTF-8"):
        list(ad.AttachLines("q", tmp_path / "latin")(samples))


def test_random_lines_are_uniform_and_reproducible(tmp_path):
    samples, path = ad.Pipeline(ad.Sample(str(n)) for n in range(3000)), lines(tmp_path / "q", ["a", "", "b", "c"])
    plain, seeded = samples.then(ad.AttachRandomLine("q", path)), samples.then(ad.AttachRandomLine("q", path, seed=4))
    counts = Counter(attached(plain).values())
    assert sorted(counts) == ["a", "b", "c"]
    assert min(counts.values()) > 900
    assert attached(plain) == attached(samples.then(ad.Shuffle(), ad.AttachRandomLine("q", path)))
    assert attached(plain, 1) != attached(plain) != attached(plain.options(seed=1))
    assert attached(seeded.options(seed=1)) == attached(seeded) != attached(plain)


def test_an_empty_file_has_nothing_to_draw(tmp_path):
    with pytest.raises(ad.DataError, match="no line to draw"):
        list(ad.AttachRandomLine("q", lines(tmp_path / "q", [""]))([ad.Sample("a")]))
