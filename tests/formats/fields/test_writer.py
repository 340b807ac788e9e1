import itertools
import json
import math
import multiprocessing
import os
import pickle
import resource
import signal

import numpy as np
import pytest
import torch

import asrdata as ad
from tests.formats.fields.rows import attached, notes, rows


def forked(fn):
    (process := multiprocessing.get_context("fork").Process(target=fn)).start()
    process.join()
    return process.exitcode


def test_lists_tensors_and_arrays_come_back_by_sample(tmp_path):
    with ad.FieldWriter(tmp_path) as out:
        out.write(
            ad.Batch(["a", "b"]),
            words=["é\n", None],
            score=torch.tensor([0.5, -math.inf], dtype=torch.bfloat16, requires_grad=True),
            best=np.array([[1, 2], [3, 4]]),
            more=[{"n": np.int64(3)}, (torch.tensor(True),)],
        )
        out.write(ad.Sample("c"), best=[5, 6], batch=7)
    assert attached(tmp_path) == {
        "a": {"words": "é\n", "score": 0.5, "best": [1, 2], "more": {"n": 3}},
        "b": {"words": None, "score": -math.inf, "best": [3, 4], "more": [True]},
        "c": {"best": [5, 6], "batch": 7},
    }


def test_the_stored_format_keeps_opening(tmp_path):
    (tmp_path / "fields-v1-000002-0a.jsonl").write_text('{"id": "a", "x": 2}\n')
    (tmp_path / "fields-v1-000001-ff.jsonl").write_text('{"id": "a", "x": 1, "y": NaN}\n')
    assert str(attached(tmp_path, "a")) == "{'a': {'x': 2, 'y': nan}}"
    ad.FieldWriter(tmp_path).write(ad.Sample("\udcff"), x=3)
    assert json.loads(next(tmp_path.glob("fields-v1-000003-*.jsonl")).read_text()) == {"id": "\udcff", "x": 3}
    assert attached(tmp_path, "\udcff") == {"\udcff": {"x": 3}}
    (tmp_path / "fields-v2-000004-0a.jsonl").write_text("")
    with pytest.raises(ad.DataError, match="later release"):
        attached(tmp_path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"x": [1]}, "x has 1 values, but the batch has 2"),
        ({"x": "ab"}, "a value for each sample"),
        ({"x": torch.tensor(1.0)}, "a value for each sample"),
        ({"x": [1, b"2"]}, "cannot store the x of 'b'"),
        ({"x": [1, 1 << 64]}, "cannot store the x of 'b'"),
        ({"x": [1, {2: 3}]}, "cannot store the x of 'b'"),
        ({"x": [1, "\udcff"]}, "cannot store the x of 'b'"),
        ({"text": ["a", [1]]}, "must be a string"),
        ({"id": [1, 2]}, "other than id"),
        ({}, "one or more fields"),
    ],
)
def test_a_wrong_value_is_refused_and_nothing_is_stored(tmp_path, fields, message):
    with pytest.raises(ad.ConfigError, match=message):
        ad.FieldWriter(tmp_path).write(ad.Batch(["a", "b"]), **fields)
    assert not os.listdir(tmp_path)


def test_fillers_are_ignored(tmp_path):
    with ad.FieldWriter(tmp_path) as out:
        out.write(ad.Batch(["a"], is_filler=True), x=[])
        out.write([ad.Sample("b", is_filler=True), ad.Sample("c")], x=[1, 2])
    assert attached(tmp_path, missing="filter") == {"c": {"x": 2}}


def test_the_later_run_wins_whatever_the_clock_says_and_other_names_merge(tmp_path):
    for run in range(12):
        with ad.FieldWriter(tmp_path) as out:
            out.write(ad.Sample("a"), x=run)
        os.utime(max(tmp_path.iterdir()), (100 - run, 100 - run))
    with ad.FieldWriter(tmp_path) as out:
        out.write(ad.Sample("a"), y=0)
    assert attached(tmp_path, "a") == {"a": {"x": 11, "y": 0}}
    assert notes(rows("a").then(ad.AttachFields(tmp_path))) == {"repeated id in AttachFields": 11}


def test_a_stage_warns_of_files_that_are_newer_than_itself(tmp_path):
    ad.FieldWriter(tmp_path).write(ad.Sample("a"), x=1)
    pipeline = rows("a").then(ad.AttachFields(tmp_path))
    ad.FieldWriter(tmp_path).write(ad.Sample("a"), x=2)
    with pytest.warns(UserWarning, match="newer files"):
        assert next(iter(pipeline)).fields == {"x": 1}


def test_forked_and_pickled_writers_have_their_own_files_and_survive_a_kill(tmp_path):
    def killed():
        out.write(ad.Sample("b"), x=2)
        os.kill(os.getpid(), signal.SIGKILL)

    with ad.FieldWriter(tmp_path) as out:
        out.write(ad.Sample("a"), x=1)
        assert forked(killed) == -signal.SIGKILL
        pickle.loads(pickle.dumps(out)).write(ad.Sample("c"), x=3)
    assert len(os.listdir(tmp_path)) == 3
    assert attached(tmp_path) == {"a": {"x": 1}, "b": {"x": 2}, "c": {"x": 3}}


def test_a_file_cut_at_any_byte_gives_only_whole_rows(tmp_path):
    with ad.FieldWriter(tmp_path) as out:
        out.write(ad.Batch(["a", "b"]), x=["é}", 12])
    whole = (path := next(tmp_path.iterdir())).read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        complete = (size >= whole.index(b"\n")) + (size >= len(whole) - 1)
        assert attached(tmp_path, missing="filter") == dict([("a", {"x": "é}"}), ("b", {"x": 12})][:complete])
    path.write_bytes(whole[:-5])
    assert notes(rows("a").then(ad.AttachFields(tmp_path))) == {"unfinished last line in AttachFields": 1}
    path.write_bytes(whole[:5] + b"\n" + whole)
    with pytest.raises(ad.DataError, match=r"jsonl line 1: malformed"):
        attached(tmp_path)


def test_writing_goes_on_in_a_new_file_after_a_failure(tmp_path):
    def with_a_full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))
        out = ad.FieldWriter(tmp_path)
        with pytest.raises(ad.DataError, match="cannot write"):
            out.write(ad.Sample("a"), x="long" * 20)
        out.write(ad.Sample("b"), x=1)

    assert forked(with_a_full_disk) == 0
    assert attached(tmp_path, missing="filter") == {"b": {"x": 1}}


def test_ranks_write_a_corpus_once(corpus, tmp_path):
    for rank in range(4):
        with ad.FieldWriter(tmp_path) as out:
            for batch in corpus.pipeline(ad.BatchBySize(4), rank=rank, world_size=4):
                out.write(batch, name=batch.ids)
    pool = corpus.pipeline(ad.AttachFields(tmp_path))
    assert [sample.fields["name"] for sample in pool] == corpus.names
    assert not pool.report().notes


def test_a_member_of_a_named_mix_keeps_its_own_rows(tmp_path):
    both = ad.mix({"en": rows(), "de": rows()})
    with ad.FieldWriter(tmp_path) as out:
        for batch in itertools.islice(both.options(window_rows=20).then(ad.BatchBySize(10)), 4):
            out.write(batch, of=[origin.corpus for origin in batch.origins])
    samples = list(itertools.islice(both.options(window_rows=20).then(ad.AttachFields(tmp_path)), 20))
    assert {(sample.origin.corpus, sample.fields["of"]) for sample in samples} == {("en", "en"), ("de", "de")}
    assert attached(tmp_path, corpus="de") == {name: {"of": "de"} for name in "abc"}
    with pytest.raises(ad.DataError, match=r"ids such as '(en|de):"):
        attached(tmp_path)


def test_an_embedding_cannot_be_called_speaker(tmp_path):
    with ad.FieldWriter(tmp_path) as out, pytest.raises(ad.ConfigError, match=r"the speaker of 'a'.*xvector"):
        out.write(list(rows("a")), speaker=torch.ones(1, 4))
