import functools
import itertools
import shutil

import pytest

import asrdata as ad
from tests.corpus import ids, row, write_manifest, write_tarred
from tests.engine.simulate import in_memory


def chain(folder, *, budget=0.5, last=1, more=()):
    pipeline = ad.nemo_tarred(
        folder / f"sharded_manifests/manifest_{{0..{last}}}.json", folder / f"audio_{{0..{last}}}.tar"
    )
    lines = ad.AttachRandomLine("q", folder / "tarred_audio_manifest.json")
    return pipeline.then(lines, ad.Filter(lambda s: s.duration), ad.Shuffle(), ad.BatchByDuration(budget), *more)


def saved(pipeline):
    loader = ad.Loader(pipeline)
    batches = iter(loader)
    next(batches)
    return loader.state_dict(), ids(batches)


def resumed(pipeline, state):
    loader = ad.Loader(pipeline)
    loader.load_state_dict(state)
    return ids(loader)


@pytest.fixture
def folder(tmp_path):
    return write_tarred(tmp_path / "corpus", [6, 7, 3]).folder


def test_the_corpus_may_move_and_errors_may_be_skipped_from_now_on(folder, tmp_path):
    state, rest = saved(chain(folder))
    assert resumed(chain(shutil.move(folder, tmp_path / "elsewhere")).options(on_error="skip"), state) == rest


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda f: chain(f).options(seed=1), "the seed was 0 and is 1"),
        (lambda f: chain(f).options(window_rows=5), "window_rows was 20000 and is 5"),
        (lambda f: chain(f, last=2), "the data changed.*was 5 files.*is 7 files"),
        (
            lambda f: chain(f, budget=0.6),
            r"had BatchByDuration\(max_seconds=0.5\) and now have BatchByDuration\(max_seconds=0.6",
        ),
        (lambda f: chain(f, more=[ad.Decode()]), r"now have Decode\(\)"),
        (lambda f: chain(f).repeat(), "now have repeat"),
    ],
)
def test_another_pipeline_is_refused_with_what_changed(folder, other, message):
    with pytest.raises(ad.ConfigError, match=message):
        ad.Loader(other(folder)).load_state_dict(saved(chain(folder))[0])


def test_a_file_of_another_size_is_refused_and_one_of_the_same_size_is_caught_later(tmp_path):
    pipeline = functools.partial(ad.nemo, write_manifest(tmp_path / "m.json", map(row, "abc")))
    state, _ = saved(pipeline())
    write_manifest(tmp_path / "m.json", map(row, "abcd"))
    with pytest.raises(ad.ConfigError, match="data changed"):
        ad.Loader(pipeline()).load_state_dict(state)
    write_manifest(tmp_path / "m.json", map(row, "bac"))
    with pytest.raises(ad.ConfigError, match="not those that were saved"):
        resumed(pipeline(), state)


def test_other_weights_and_arguments_of_own_stages_are_noticed():
    def build(weights, scale):
        stage = functools.partial(lambda samples, scale: samples, scale=scale)
        return ad.Loader(ad.mix([in_memory([3]), in_memory([4])], weights).then(stage))

    state = build([1, 3], 2).state_dict()
    build([0.25, 0.75], 2.0).load_state_dict(state)
    with pytest.raises(ad.ConfigError, match=r"had mix\(weights=\[0.25, 0.75\]"):
        build([1, 1], 2).load_state_dict(state)
    with pytest.raises(ad.ConfigError, match="'scale': 3"):
        build([1, 3], 3).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "version 3"),
        ({"batches": -1}, "damaged"),
        ({"lanes": "1"}, "damaged"),
        ({"windows": ["0 99 0 0 0 0"]}, "damaged"),
        ({"windows": ["zero"]}, "damaged"),
    ],
)
def test_a_bad_state(folder, change, message):
    with pytest.raises(ad.ConfigError, match=message):
        ad.Loader(chain(folder)).load_state_dict(saved(chain(folder))[0] | change)
    with pytest.raises(ad.ConfigError, match="not a state"):
        ad.Loader(chain(folder)).load_state_dict({"model": 1})


def test_a_corpus_may_move_between_kinds_of_storage(tmp_path, server):
    corpus = write_tarred(tmp_path, [4, 5, 6])
    places = [f"{where}/audio_{{0..2}}.tar" for where in (tmp_path, server.url, f"pipe:cat {tmp_path}")]
    pipelines = [ad.nemo_tarred(corpus.manifests, tars).then(ad.Shuffle()) for tars in places]
    for before, after in itertools.permutations(pipelines, 2):
        state, rest = saved(before)
        assert resumed(after, state) == rest
