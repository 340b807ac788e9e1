import copy
import itertools
import os
import pickle
from unittest import mock

import pytest

import asrdata as ad
from tests.corpus import ids, write_tarred
from tests.engine.simulate import as_worker, in_memory


def named(prefix, count):
    return ad.Pipeline(ad.Sample(f"{prefix}{number}", duration=1.0) for number in range(count))


def test_derived_pipelines_copy_options_and_epoch_and_share_neither():
    base = named("a", 30).then(ad.Shuffle()).options(seed=7)
    base.set_epoch(2)
    order, derived = ids(base), base.options(on_error="skip")
    base.set_epoch(3)
    assert ids(derived) == order != ids(base)
    assert ids(derived.options(seed=8)) != order


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))])
def test_copies_are_independent_and_keep_lambdas(clone):
    base = named("a", 30).then(ad.Filter(lambda s: s.id != "a1"), ad.Shuffle())
    twin, order = clone(base), ids(base)
    base.set_epoch(1)
    assert ids(twin) == order


def test_there_is_no_len():
    with pytest.raises(TypeError):
        len(named("a", 1))


def test_stages_cannot_change_the_samples_given():
    def exclaim(sample):
        sample.id += "!"
        sample.fields["n"] = sample.fields.get("n", 0) + 1
        return sample

    pipeline = named("a", 1).then(ad.Map(exclaim))
    assert [(s.id, s.fields) for _ in range(2) for s in pipeline] == [("a0!", {"n": 1})] * 2


def test_chain_is_one_corpus_then_the_other():
    a, b = named("a", 20).then(ad.Shuffle()), named("b", 3).then(ad.Filter(lambda s: s.id != "b1"))
    order = ids(a + b)
    assert sorted(order[:20]) == sorted(ids(a)) != order[:20]
    assert order[20:] == ["b0", "b2"]


def test_shuffle_and_batching_span_a_chain_and_own_stages_do_not():
    a = named("a", 20).then(ad.Map(lambda s: s.replace(text="mine")))
    batches = list((a + named("b", 20)).then(ad.Shuffle(), ad.BatchBySize(10)))
    assert all({name[0] for name in batch.ids} == {"a", "b"} for batch in batches)
    assert {(n[0], t) for b in batches for n, t in zip(b.ids, b.texts, strict=True)} == {("a", "mine"), ("b", None)}


def test_finished_pipelines_chain_with_their_own_load_stages(corpus):
    low, high = (corpus.pipeline(ad.BatchBySize(45), ad.Decode(rate)) for rate in (8000, 16000))
    assert [batch.sample_rate for batch in low + high] == [8000, 16000]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: p.then(ad.Decode(), ad.Shuffle()), "move Shuffle before Decode"),
        (lambda p: p.then(ad.Decode(), ad.Mfcc(), ad.BatchBySize(2)), "move BatchBySize before Decode"),
        (lambda p: p.then(ad.BatchBySize(2), ad.BatchByDuration(9)), "one batching stage"),
        (lambda p: p.then(ad.BatchBySize(2), ad.OpenTar()), "move it before BatchBySize"),
        (lambda p: ad.shards("a.tar").then(ad.Decode()), "put OpenTar before"),
        (lambda p: p.then(ad.Shuffle), "pass an instance"),
        (lambda p: p.then("shuffle"), "a stage is a callable"),
        (lambda p: (p.then(ad.Decode()) + p).then(ad.Shuffle()), "take Decode off"),
        (lambda p: p.then(ad.BatchBySize(2)) + p, "only one .* is batched"),
        (lambda p: p.repeat() + p, "endless"),
        (lambda p: p.options(seed=1) + p.options(seed=2), "disagree on the option seed"),
        (lambda p: p.options(sede=1), "did you mean 'seed'"),
        (lambda p: p.options(on_error="ignore"), "on_error"),
        (lambda p: p.options(rank=2, world_size=2), "rank must be at most 1"),
        (lambda p: p.options(pad_values={"label": -100}), "did you mean 'labels'"),
        (lambda p: iter(p.options(rank=1)), "together"),
        (lambda p: p.set_epoch(-1), "epoch"),
        (lambda p: iter(p.options(on_error="skip", rank=0, world_size=2)), "BatchBySize"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ad.ConfigError, match=message):
        build(named("a", 3))


def test_to_shards_keeps_stages_options_and_line_numbers(corpus, tmp_path):
    (tmp_path / "lines").write_text("\n".join(corpus.names))
    pipeline = ad.nemo_tarred(corpus.whole_manifest, corpus.tars[:2] + corpus.tars[3:])
    parts = pipeline.then(ad.AttachLines("q", tmp_path / "lines")).options(even=False, rank=0, world_size=2).to_shards()
    assert [len(list(part)) for part in parts] == [5, 1, 9, 3, 6]
    assert all(sample.fields["q"] == sample.id for part in parts for sample in part)
    late = [part.then(ad.AttachLines("q", tmp_path / "lines")) for part in corpus.pipeline().to_shards()]
    assert [sample.fields["q"] for part in late for sample in part] == corpus.names


def test_to_shards_keeps_skipping(tmp_path):
    parts = write_tarred(tmp_path, [2, 2], bad={2}).pipeline(ad.Decode(), on_error="skip").to_shards()
    assert [ids(part) for part in parts] == [["s0_0.wav", "s0_1.wav"], ["s1_1.wav"]]


def test_many_pipelines_hold_no_descriptors():
    before = len(os.listdir("/dev/fd"))
    parts = in_memory([1] * 2000).to_shards()
    pickle.dumps(parts[0])
    assert len(os.listdir("/dev/fd")) <= before + 1
    assert ids(parts[-1]) == ["1999"]


def test_rank_is_read_when_iteration_starts(monkeypatch):
    pipeline = named("a", 4)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert ids(pipeline) == ["a1", "a3"]
    assert len(ids(pipeline.options(world_size=1))) == 4
    monkeypatch.delenv("RANK")
    with pytest.raises(ad.ConfigError, match="RANK=None"):
        iter(pipeline)
    assert ids(pickle.loads(pickle.dumps(pipeline.options(rank=0, world_size=2)))) == ["a0", "a2"]


def test_a_spawned_worker_inherits_the_process_groups_rank():
    with mock.patch.multiple(
        "torch.distributed", is_initialized=lambda: True, get_rank=lambda: 2, get_world_size=lambda: 3
    ):
        pickled = pickle.dumps(named("a", 6))
    with as_worker(0, 1):
        assert ids(pickle.loads(pickled)) == ["a2", "a5"]


def test_repeating_nothing_is_an_error():
    with pytest.raises(ad.DataError, match="3 filtered: Filter"):
        next(iter(named("a", 3).then(ad.Filter(lambda s: False)).repeat()))


def test_a_window_is_read_only_when_it_is_needed():
    seen = []
    pipeline = in_memory([10] * 100).then(ad.Filter(lambda s: not seen.append(s.id))).options(window_rows=30)
    assert len(list(itertools.islice(pipeline, 5))) == 5
    assert len(seen) == 30


def test_stages_after_batching_get_samples_and_empty_batches_vanish():
    pipeline = named("a", 6).then(ad.BatchBySize(2), ad.Filter(lambda s: s.id in ("a0", "a4", "a5")))
    assert [batch.ids for batch in pipeline] == [["a0"], ["a4", "a5"]]
    batches = [batch.ids for batch in named("a", 40).then(ad.BatchBySize(2), ad.Shuffle())]
    assert batches != sorted(batches, key=lambda b: int(b[0][1:])) == [[f"a{n}", f"a{n + 1}"] for n in range(0, 40, 2)]


def test_shards_alone_can_be_iterated_and_shuffled():
    pipeline = ad.shards("s_{0..9}.tar")
    assert list(pipeline) == [ad.Shard(f"s_{number}.tar") for number in range(10)]
    shuffled = list(pipeline.then(ad.Shuffle()))
    assert shuffled != list(pipeline) == sorted(shuffled, key=lambda shard: shard.path)


def test_pad_values(corpus):
    (batch,) = corpus.pipeline(ad.BatchBySize(45), ad.Decode(), pad_values={"audio": -2})
    assert batch.audio[batch.audio_lengths.argmin(), -1] == -2
