"""All the augmentations in one chain, under the engine's guarantees."""

import itertools

import pytest
import yaml

import asrdata as ad
from tests.corpus import encode, noise, row, write_manifest, write_tarred
from tests.engine.simulate import loaders, run_job, take


def augmented(corpus, sounds):
    plan = ad.Shuffle(), ad.JoinClips(0.4, probability=0.7), ad.SpeedPerturb(), ad.CutWindows(0.3, min_seconds=0.05)
    sound = ad.Reverberate(sounds, probability=0.5), ad.AddNoise(sounds), ad.Telephone(probability=0.5), ad.Gain()
    batch = ad.PadAudio(0.1), ad.BatchByDuration(1), ad.Decode()
    return corpus.pipeline(*plan, *batch, *sound, ad.Fbank(), ad.SpecAugment(), window_rows=15)


def by_id(batches):
    return {
        name: features[:length].numpy().tobytes()
        for batch in batches
        for name, features, length in zip(batch.ids, batch.features, batch.feature_lengths, strict=True)
    }


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    return write_tarred(tmp_path_factory.mktemp("sounds"), [3, 4], prefix="n")


@pytest.mark.parametrize(("world_size", "workers"), [(1, 3), (3, 2)])
def test_the_same_on_any_topology(corpus, sounds, world_size, workers, monkeypatch):
    expected = by_id(augmented(corpus, sounds.pipeline()))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    ranks, report = run_job(augmented(corpus, sounds.pipeline(ad.Shuffle())), world_size, workers)
    assert by_id(itertools.chain(*ranks)) == expected
    assert report.rows == len(corpus.rows)


def test_the_same_in_a_spawned_worker(corpus, sounds):
    pipeline = augmented(corpus, sounds.pipeline(ad.Filter(lambda s: s.duration > 0.05)))
    assert by_id(pipeline) == by_id(ad.Loader(pipeline, 1, multiprocessing_context="spawn"))


def test_each_epoch_is_new(corpus, sounds):
    for stage in ad.SpeedPerturb(), ad.Gain(), ad.AddNoise(sounds.pipeline()), ad.Reverberate(sounds.pipeline()):
        pipeline = corpus.pipeline(ad.Decode(), stage)
        first = [float(s.audio.sum()) for s in pipeline]
        pipeline.set_epoch(1)
        assert sum(float(s.audio.sum()) != old for s, old in zip(pipeline, first, strict=True)) > 20


def test_resuming_needs_the_same_noise_wherever_it_is(corpus, sounds, tmp_path):
    first = loaders(pipeline := augmented(corpus, sounds.pipeline()), 2, 1)
    seen, state = take(first, 1), first[0].state_dict()
    moved, other = (write_tarred(tmp_path / str(n), [3, n], prefix="n").pipeline() for n in (4, 5))
    assert by_id(seen + take(loaders(augmented(corpus, moved), 1, 3, state))) == by_id(pipeline)
    with pytest.raises(ad.ConfigError, match="AddNoise"):
        loaders(augmented(corpus, other), 1, 1, state)


def test_the_noise_is_listed_once(corpus, sounds):
    seen = []
    pipeline = corpus.pipeline(ad.Decode(), ad.AddNoise(sounds.pipeline(ad.Filter(lambda s: not seen.append(s.id)))))
    assert len(list(pipeline) + list(pipeline)) == 90
    assert seen == sounds.names


@pytest.mark.parametrize("changed", ["b.wav", "n.wav"])
def test_a_cache_is_rebuilt_when_a_joined_clip_or_a_noise_changes(tmp_path, changed):
    for name in "abn":
        (tmp_path / f"{name}.wav").write_bytes(encode(noise(1600, name)))
    speech = ad.nemo(write_manifest(tmp_path / "m.json", [row("a.wav"), row("b.wav")]))
    noises = ad.nemo(write_manifest(tmp_path / "n.json", [row("n.wav")]))

    def features():
        pipeline = speech.then(ad.JoinClips(1), ad.Decode(), ad.AddNoise(noises), ad.Mfcc())
        return next(iter(ad.cached(pipeline, tmp_path / "cache.h5", num_workers=0))).features.tolist()

    before = features()
    (tmp_path / changed).write_bytes(encode(noise(1600, "other"), subtype="FLOAT"))
    assert features() != before


def test_from_a_recipe(corpus, sounds, tmp_path):
    stages = [{"speed_perturb": [0.9, 1.1]}, {"batch_by_size": 9}, "decode", {"reverberate": str(sounds.folder)}]
    stages += [{"add_noise": {"noise": {"corpus": str(sounds.folder)}, "snr_db": [0, 5], "probability": 0.5}}, "fbank"]
    (tmp_path / "r.yaml").write_text(yaml.safe_dump({"source": {"corpus": str(corpus.folder)}, "stages": stages}))
    sound = ad.Reverberate(sounds.pipeline()), ad.AddNoise(sounds.pipeline(), (0, 5), probability=0.5)
    expected = corpus.pipeline(ad.SpeedPerturb((0.9, 1.1)), ad.BatchBySize(9), ad.Decode(), *sound, ad.Fbank())
    assert by_id(ad.from_yaml(tmp_path / "r.yaml")) == by_id(expected)
