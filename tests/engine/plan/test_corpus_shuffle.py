import datetime
import itertools
from collections import Counter
from unittest import mock

import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asrdata as ad
from asrdata.randomness import permuted
from tests.corpus import ids, row, wav, write_manifest, write_tarred
from tests.engine.simulate import in_step_order, loaders, run_job, take

ACROSS = ad.Shuffle(reach="corpus")


def described(samples):
    return sorted(repr((s.id, s.text, s.duration, s.fields, str(s.origin), s.source.read())) for s in samples)


@given(st.integers(0, 3000), st.integers(0, 3000), st.integers(0, 9))
def test_slices_of_a_permutation(size, cut, key):
    whole, cut = permuted(range(size), size, key), min(cut, size)
    assert sorted(whole) == list(range(size))
    assert permuted(range(cut), size, key) + permuted(range(cut, size), size, key) == whole


def test_any_row_may_come_first():
    firsts = Counter(permuted(range(1), 10, key)[0] for key in range(2000))
    assert len(firsts) == 10
    assert 150 < min(firsts.values()) <= max(firsts.values()) < 250


def test_the_samples_are_those_that_are_read_without_it(tmp_path, corpus):
    (tmp_path / "a.wav").write_bytes(wav(0.1))
    plain = write_manifest(tmp_path / "m.json", [row("a.wav", offset=0.01 * n, more={"n": [n]}) for n in range(5)])
    for source in corpus.pipeline(), ad.nemo(plain):
        assert described(source.then(ACROSS)) == described(source)


def test_a_window_draws_on_every_shard_and_differs_by_epoch(tmp_path):
    corpus, firsts = write_tarred(tmp_path, [30] * 6, seconds=(0.001, 0.002)), []
    for epoch, shuffle in (0, ad.Shuffle()), (0, ACROSS), (1, ACROSS):
        (pipeline := corpus.pipeline(shuffle, window_rows=30)).set_epoch(epoch)
        firsts.append(list(itertools.islice(pipeline, 30)))
    assert [len({sample.origin.shard for sample in window}) for window in firsts] == [1, 6, 6]
    assert len(set(ids(firsts[1])) & set(ids(firsts[2]))) < 15


@settings(max_examples=10)
@given(st.integers(1, 3), st.integers(1, 3), st.integers(0, 5), st.integers(1, 3))
def test_guarantees(corpus, ranks, workers, steps, new_ranks):
    pipeline = corpus.pipeline(ACROSS, ad.BatchByDuration(0.5), window_rows=10)
    received, report = run_job(pipeline, ranks, workers)
    assert sorted(ids(in_step_order(received))) == sorted(corpus.names)
    assert (report.rows, len(set(map(len, received)))) == (45, 1)
    first = loaders(pipeline, ranks, workers)
    before = take(first, min(steps, len(received[0]) - 1))
    assert ids(before + take(loaders(pipeline, new_ranks, 2, first[0].state_dict()))) == ids(pipeline)


def test_no_manifest_or_header_is_read_again_until_one_changes(tmp_path):
    corpus = write_tarred(tmp_path, [3, 4])
    list(corpus.pipeline(ACROSS))
    with (
        mock.patch("asrdata.formats.nemo.rows.row_runs", None),
        mock.patch("asrdata.formats.shared.tars.read_members", None),
    ):
        assert len(list(corpus.pipeline(ACROSS, ad.Decode()))) == 7
    write_manifest(corpus.manifests[0], corpus.rows[:2])
    pipeline = corpus.pipeline(ACROSS)
    assert (len(list(pipeline)), pipeline.report().notes) == (6, {"member without a row": 1})


def test_bad_rows_are_raised_or_counted_in_every_epoch(tmp_path, caplog):
    corpus = write_tarred(tmp_path, [3, 4])
    write_manifest(corpus.manifests[0], [*corpus.rows[:2], corpus.rows[2] | {"_skipme": 1}, "{", row("absent.wav")])
    for _ in range(2):
        caplog.clear()
        report = run_job(corpus.pipeline(ACROSS, ad.BatchBySize(2), on_error="skip"), 2, 2)[1]
        assert (report.delivered, report.skipped) == (6, {"_skipme": 1, "malformed row": 1, "missing member": 1})
        assert "manifest_0.json line 5" in caplog.text
    with pytest.raises(ad.DataError, match=r"manifest_0\.json line 4"):
        list(corpus.pipeline(ACROSS))


def test_lines_attach_to_their_rows(tmp_path, corpus):
    (tmp_path / "lines").write_text("\n".join(corpus.names))
    samples = list(corpus.pipeline(ACROSS, ad.AttachLines("line", tmp_path / "lines")))
    assert [sample.fields["line"] for sample in samples] == ids(samples)


def test_each_pass_of_a_mix_is_whole(tmp_path, corpus):
    other = write_tarred(tmp_path, [2, 3], prefix="other_")
    mixed = ad.mix([corpus.pipeline(), other.pipeline()], [1, 1]).then(ACROSS).options(window_rows=30)
    assert Counter(ids(itertools.islice(mixed, 90))) == Counter(corpus.names + other.names * 9)


def test_remote_tars(tmp_path, server):
    corpus = write_tarred(tmp_path, [5, 6])
    remote = ad.nemo_tarred(corpus.manifests, f"{server.url}/audio_{{0..1}}.tar").then(ACROSS, ad.Decode())
    audio = [[sample.audio.tolist() for sample in each] for each in (remote, corpus.pipeline(ACROSS, ad.Decode()))]
    assert audio[0] == audio[1]


def test_refusals(corpus):
    piped = ad.nemo_tarred(corpus.manifests, [f"pipe:cat {tar}" for tar in corpus.tars])
    with pytest.raises(ad.ConfigError, match=r"cannot return to shard pipe:.*window_rows"):
        list(piped.then(ACROSS))
    with pytest.raises(ad.ConfigError, match="your own stage <lambda>"):
        list(ad.shards(corpus.tars).then(lambda shards: [ad.Sample("a")], ACROSS))
    with pytest.raises(ad.ConfigError, match="window_rows"):
        list(ad.Pipeline([ad.Sample("a")]).then(ACROSS))
    with pytest.raises(ad.ConfigError, match="samples=False"):
        ad.Shuffle(samples=False, reach="corpus")


def test_a_file_added_to_a_folder_is_noticed(tmp_path):
    for count in 1, 2:
        (tmp_path / f"{count}.wav").write_bytes(wav(0.1))
        assert len(list(ad.audiofolder(tmp_path).then(ACROSS, ad.Decode()))) == count


def test_a_field_that_would_come_back_changed_is_refused(tmp_path):
    rows = [{"audio": {"bytes": wav(0.1), "path": None}, "day": datetime.date(2020, 1, 2)}]
    pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet", compression="none", use_dictionary=False
    )
    with pytest.raises(ad.ConfigError, match=r"its field 'day' is datetime\.date"):
        list(ad.hf_parquet(tmp_path / "a.parquet").then(ACROSS))
