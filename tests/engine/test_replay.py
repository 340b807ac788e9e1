"""`batch_at` and `find`, against what loaders deliver."""

import dataclasses
import itertools
import json
from unittest import mock

import pytest
import torch

import asrdata as ad
from asrdata.engine import replayed
from tests.corpus import noise, write_tarred
from tests.engine.simulate import in_memory, loaders, take
from tests.stages.augment.signals import clip

NOISES = ad.Pipeline([clip(f"noise{n}", noise(1000 * n, n)) for n in (1, 9)])
LOAD = ad.Decode(), ad.Gain(probability=0.5), ad.AddNoise(NOISES, probability=0.5), ad.Fbank(), ad.SpecAugment()
STAGES = ad.SpeedPerturb(), ad.Shuffle(), ad.BatchByDuration(0.7), *LOAD


def assert_same(found, delivered):
    assert type(found) is type(delivered)
    for name in (each.name for each in dataclasses.fields(found) if each.name not in ("position", "source")):
        a, b = getattr(found, name), getattr(delivered, name)
        assert torch.equal(a, b) if isinstance(a, torch.Tensor) else a == b, name


def assert_replays(pipeline, world_size=1, workers=0, state=None, steps=None):
    """At every step of every rank, and with an error after the last. Returns what was delivered."""
    ranks = [list(itertools.islice(loader, steps)) for loader in loaders(pipeline, world_size, workers, state)]
    assert all(ranks)
    for rank, items in enumerate(ranks):
        where = {"rank": rank, "world_size": world_size, "num_workers": workers, "state": state}
        for step, item in enumerate(items):
            assert_same(pipeline.batch_at(step, **where), item)
        if steps is None:
            with pytest.raises(ad.ConfigError, match=f"there is no step {len(items)}"):
                pipeline.batch_at(len(items), **where)
    return [item for items in ranks for item in items]


def state_after(pipeline, steps, world_size=1, workers=0):
    take(job := loaders(pipeline, world_size, workers), steps)
    return json.loads(json.dumps(job[0].state_dict()))


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return write_tarred(tmp_path_factory.mktemp("other"), [3, 4])


@pytest.mark.parametrize(("world_size", "workers", "even"), [(3, 2, True), (4, 1, False)])
def test_every_step(corpus, world_size, workers, even):
    assert_replays(corpus.pipeline(*STAGES, window_rows=12, even=even), world_size, workers)


@pytest.mark.parametrize(("rows", "sizes"), [(16, [1, 1, 2, 4, 4, 4]), (14, [0, 1, 1, 4, 4, 4])])
def test_the_last_step_is_cut_and_filled(tmp_path, rows, sizes):
    batches = assert_replays(write_tarred(tmp_path, [rows]).pipeline(ad.BatchBySize(4), *LOAD), 3)
    assert sorted(0 if batch.is_filler else len(batch) for batch in batches) == sizes


def test_a_filler_for_bad_rows_comes_from_another_window(tmp_path):
    bad = write_tarred(tmp_path, [2, 2, 2], bad={2, 3, 4})
    pipeline = bad.pipeline(ad.BatchBySize(2), *LOAD, on_error="skip", window_rows=2)
    batches = assert_replays(pipeline)
    assert [batch.is_filler for batch in batches] == [False, True, False]
    (filler,) = replayed(pipeline, 1, 0, 1, 0, None).samples
    assert filler.audio is not None
    assert torch.equal(filler.features, batches[1].features[0])


def test_a_later_epoch(corpus):
    pipeline = corpus.pipeline(*STAGES)
    first = pipeline.batch_at(0)
    pipeline.set_epoch(3)
    assert assert_replays(pipeline, 2)[0].ids != first.ids


@pytest.mark.parametrize("lanes", [1, 2])
def test_repeating_through_epochs(other, lanes):
    pipeline = other.pipeline(*STAGES, lanes=lanes).repeat()
    assert sum(map(len, assert_replays(pipeline, 2, 2, steps=5))) > 2 * len(other.rows)
    assert replayed(pipeline, 4, 0, 2, 2, None).epoch > 1


@pytest.mark.parametrize("named", [False, True])
def test_a_mix(corpus, other, named):
    members = {"a": corpus.pipeline(), "b": other.pipeline()}
    mixed = ad.mix(members, weights={"a": 1, "b": 2}) if named else ad.mix(list(members.values()), weights=[1, 2])
    batches = assert_replays(mixed.then(*STAGES).options(window_rows=10), 2, 2, steps=5)
    assert max(origin.pass_number for batch in batches for origin in batch.origins) > 0


@pytest.mark.parametrize(("world_size", "workers", "endless"), [(1, 3, False), (2, 2, False), (2, 2, True)])
def test_a_stream_on_lanes(tmp_path, server, world_size, workers, endless):
    made = write_tarred(tmp_path, [9, 1, 3, 2, 6])
    pipeline = ad.nemo_tarred(made.manifests, f"{server.url}/audio_{{0..4}}.tar")
    pipeline = pipeline.then(ad.Shuffle(), ad.BatchBySize(3), *LOAD).options(even=endless)
    pipeline = pipeline.repeat() if endless else pipeline
    assert_replays(pipeline, world_size, workers, steps=4 if endless else None)
    state = state_after(pipeline, 1, world_size, workers)
    assert state["lanes"] == world_size * workers
    assert_replays(pipeline, 1, 0, state, steps=3 if endless else None)


def test_from_a_state_of_other_ranks(corpus):
    pipeline = corpus.pipeline(*STAGES, window_rows=12)
    pipeline.set_epoch(2)
    state = state_after(pipeline, 2, world_size=2)
    pipeline.set_epoch(0)
    assert_replays(pipeline, 3, 2, state)


def test_from_the_state_of_another_pipeline(corpus):
    state = state_after(corpus.pipeline(*STAGES, window_rows=12), 3)
    changed = corpus.pipeline(*STAGES[:2], ad.BatchBySize(5), *LOAD, window_rows=12)
    with pytest.raises(ad.ConfigError, match="allow_changes"):
        changed.batch_at(0, state=state)
    assert_replays(changed.options(allow_changes=True), 2, 1, state)


def test_without_a_batching_stage(other):
    samples = assert_replays(other.pipeline(ad.Shuffle(), *LOAD), 2, 2)
    assert [sample.is_filler for sample in samples].count(True) == 1


def test_a_step_that_the_load_stages_empty_keeps_its_number(tmp_path):
    pipeline = write_tarred(tmp_path, [3], bad={1}).pipeline(ad.Decode(), on_error="skip")
    with pytest.raises(ad.ConfigError, match="leave nothing of step 1"):
        pipeline.batch_at(1)
    assert_same(pipeline.batch_at(2), list(pipeline)[1])


def test_no_other_audio_is_decoded(corpus):
    pipeline = corpus.pipeline(*STAGES[:3], ad.Decode(), window_rows=12)
    with mock.patch.object(ad.Decode, "apply", autospec=True, side_effect=ad.Decode.apply) as decode:
        names = [*pipeline.batch_at(3, rank=1, world_size=2).ids, pipeline.find(corpus.names[-1]).id]
    assert [call.args[1].id for call in decode.call_args_list] == names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"step": -1}, "step"),
        ({"step": 1.0}, "step"),
        ({"step": 10**15}, "epoch 0 ends before it"),
        ({"step": 0, "rank": 2, "world_size": 2}, "rank"),
        ({"step": 0, "state": {}}, "not a state"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(ad.ConfigError, match=message):
        in_memory([4]).then(ad.BatchBySize(2)).batch_at(**arguments)


def test_find_gives_each_sample_as_its_epoch_does(other):
    pipeline = other.pipeline(ad.SpeedPerturb(), ad.Shuffle(), *LOAD, window_rows=3)
    pipeline.set_epoch(1)
    samples = list(pipeline)
    assert len(samples) == 7
    for sample in samples:
        assert_same(pipeline.find(sample.id), sample)


def test_find_in_a_named_mix(corpus, other):
    pipeline = ad.mix({"a": corpus.pipeline(), "b": other.pipeline()}, weights={"a": 1, "b": 1})
    pipeline = pipeline.then(*LOAD).options(window_rows=10)
    for name in "ab":
        delivered = next(s for s in pipeline if (s.origin.corpus, s.id) == (name, "s0_1.wav"))
        assert_same(pipeline.find(f"{name}:s0_1.wav"), delivered)
    assert pipeline.find("s1_3.wav").origin.corpus == "b"
    with pytest.raises(ad.ConfigError, match="no sample 'a:s1_3"):
        pipeline.find("a:s1_3.wav")


def test_find_a_window():
    pipeline = ad.Pipeline([clip("long", noise(40_000))]).then(ad.CutWindows(1), *LOAD)
    assert_same(pipeline.find("long@1"), list(pipeline)[1])
    with pytest.raises(ad.ConfigError, match="cut into several, such as 'long@"):
        pipeline.find("long")


def test_find_a_joined_clip(other):
    pipeline = other.pipeline(ad.Shuffle(), ad.JoinClips(0.5), ad.Decode())
    joined = next(sample for sample in pipeline if "+" in sample.id)
    for name in joined.id, *joined.id.split("+"):
        found = pipeline.find(name)
        assert found.id == joined.id
        assert torch.equal(found.audio, joined.audio)


def test_find_says_why_there_is_no_sample(tmp_path):
    made = write_tarred(tmp_path, [4], bad={3})
    early, late = ad.Filter(lambda s: s.id != "s0_0.wav"), ad.Filter(lambda s: s.id != "s0_1.wav")
    pipeline = made.pipeline(early, ad.Decode(), late, on_error="skip").repeat()
    for name, message in ("s0_0.wav", "A filter may"), ("s0_1.wav", "left out by Filter"), ("x", "no sample 'x'"):
        with pytest.raises(ad.ConfigError, match=message):
            pipeline.find(name)
    with pytest.raises(ad.ConfigError, match="an id is a string"):
        pipeline.find(3)
    with pytest.raises(ad.DataError, match="s0_3"):
        pipeline.find("s0_3.wav")


def test_neither_disturbs_the_report_or_an_iteration(corpus):
    pipeline = corpus.pipeline(*STAGES)
    expected, whole = list(pipeline), pipeline.report()
    batches = iter(pipeline)
    next(batches)
    before = pipeline.report()
    pipeline.batch_at(4)
    pipeline.find(corpus.names[0])
    assert pipeline.report() == before
    assert [batch.ids for batch in batches] == [batch.ids for batch in expected[1:]]
    assert pipeline.report() == whole
