"""What holds for every layout."""

import pickle
import shutil
from pathlib import Path

import pytest

import asrdata as ad
from asrdata.jobs.index import build_indexes
from asrdata.jobs.workers import Workers
from tests.corpus import ids, wav, write_tar
from tests.engine.simulate import in_step_order, loaders, run_job, take
from tests.layouts import CLIPS, LAYOUTS, assert_clips, decoded, write, written


@pytest.fixture(scope="module", params=LAYOUTS)
def folder(request, tmp_path_factory):
    folder = written(request.param, tmp_path_factory.mktemp("layout"))
    return write(folder, {"recipe.yaml": f"source:\n  {LAYOUTS[request.param][1]}"})


def batched(folder):
    return ad.corpus(folder).then(ad.Shuffle(), ad.BatchByDuration(0.25), ad.Decode()).options(window_rows=5)


def test_recognised_and_in_a_recipe(folder):
    for pipeline in ad.corpus(folder), ad.from_yaml(folder / "recipe.yaml"):
        assert [s.duration for s in pipeline] == pytest.approx([seconds for seconds, _ in CLIPS.values()])
        assert_clips(samples := decoded(pipeline))
        assert len(set(ids(samples))) == len({s.origin for s in samples}) == pipeline.report().rows == len(CLIPS)
        assert not pipeline.report().notes


def test_once_in_step_and_the_same_everywhere(folder):
    pipeline = batched(folder).options(lanes=1)
    ranks, report = run_job(pipeline, 2, 3)
    assert len(ranks[0]) == len(ranks[1])
    assert ids(in_step_order(ranks)) == ids(pipeline)
    assert sorted(ids(pipeline)) == sorted(ids(ad.corpus(folder)))
    assert report.rows == len(CLIPS)


def test_resumes_on_other_workers_after_a_move(folder, tmp_path):
    whole = ids(take(loaders(batched(folder), 1, 2)))
    first = take(running := loaders(batched(folder), 1, 2), 2)
    moved = shutil.copytree(folder, tmp_path / "moved")
    assert ids(first + take(loaders(batched(moved), 1, 3, running[0].state_dict()))) == whole


def test_headers_are_read_only_for_the_index(folder, tmp_path, monkeypatch):
    expected = [seconds for seconds, _ in CLIPS.values()]
    folder = shutil.copytree(folder, tmp_path / "fresh")
    build_indexes(ad.corpus(folder), Workers(0))
    monkeypatch.setattr("asrdata.stages.duration.open_recording", lambda _: pytest.fail("a header was read"))
    batches = ad.corpus(folder).then(ad.BatchByDuration(9))
    assert sorted(seconds for batch in batches for seconds in batch.durations) == pytest.approx(sorted(expected))


def test_definitions_and_samples_can_go_to_other_processes(folder):
    samples = pickle.loads(pickle.dumps(list(ad.corpus(folder))))
    assert_clips(list(ad.Decode()(samples)))
    assert (
        pickle.loads(pickle.dumps(ad.corpus(folder)._definition)).fingerprint
        == ad.corpus(folder)._definition.fingerprint
    )


@pytest.mark.parametrize("layout", ["kaldi", "shar", "parquet", "webdataset"])
def test_shuffled_across_the_corpus(layout, tmp_path):
    samples = decoded(ad.corpus(written(layout, tmp_path)).then(ad.Shuffle(reach="corpus")))
    assert_clips(sorted(samples, key=lambda sample: ids(ad.corpus(tmp_path)).index(sample.id)))


def test_what_is_stored_follows_the_arguments(tmp_path):
    write(tmp_path, {"a.wav": wav(0.1), "metadata.csv": "file_name,de,fr\na.wav,ja,oui\n"})
    pipelines = (ad.audiofolder(tmp_path, text_column=name).then(ad.Shuffle(reach="corpus")) for name in ("de", "fr"))
    assert [s.text for pipeline in pipelines for s in pipeline] == ["ja", "oui"]


@pytest.mark.parametrize("layout", ["kaldi", "shar", "parquet", "librispeech"])
def test_rows_are_numbered(layout, tmp_path):
    lines = write(tmp_path, {"lines.txt": "".join(f"{key}\n" for key in CLIPS)}) / "lines.txt"
    samples = ad.corpus(written(layout, tmp_path / "corpus")).then(ad.AttachLines("key", lines))
    assert [s.fields["key"] for s in samples] == list(CLIPS)


@pytest.mark.parametrize("layout", ["webdataset", "compressed parquet", "kaldi"])
def test_real_workers_that_index_together(layout, tmp_path):
    samples = list(ad.Loader(ad.corpus(written(layout, tmp_path)).then(ad.Decode()).options(lanes=1), 2))
    assert_clips(samples)


@pytest.mark.parametrize("layout", ["kaldi", "ljspeech", "cuts", "shar", "wenet raw"])
def test_the_same_names_in_two_folders_get_distinct_ids(layout, tmp_path):
    name, argument = LAYOUTS[layout][1].split(": ")
    paths = [written(layout, tmp_path / split) / argument for split in ("a", "b")]
    assert ids(getattr(ad, name)(paths)) == [f"{split}/{key}" for split in "ab" for key in CLIPS]


@pytest.mark.parametrize("layout", ["kaldi", "shar", "audiofolder", "webdataset"])
def test_splits_are_offered_and_not_joined(layout, tmp_path):
    for split in "train", "test":
        written(layout, tmp_path / split)
    with pytest.raises(ad.ConfigError, match="name one of its folders 'test', 'train'"):
        ad.corpus(tmp_path)


@pytest.mark.parametrize(
    ("layout", "old", "new", "choices"),
    [
        ("webdataset", "train-2.tar", "dev-0.tar", r"'dev-\*\.tar', 'train-\*\.tar'"),
        ("parquet", "data/train-2-of-3.parquet", "data/test-0-of-1.parquet", r"'data/test-\*\.parquet', 'data/train"),
        ("librispeech", "dev/7/2", "test/7/2", "'dev', 'test'"),
        ("common voice", "train.tsv", "dev.tsv", "splits dev, train"),
        ("cuts", "cuts.jsonl", "dev.jsonl", r"'cuts\.jsonl', 'dev\.jsonl'"),
    ],
)
def test_splits_in_one_folder(layout, old, new, choices, tmp_path):
    old = written(layout, tmp_path) / old
    (shutil.copytree if old.is_dir() else shutil.copy)(old, tmp_path / new)
    with pytest.raises(ad.ConfigError, match=choices):
        ad.corpus(tmp_path)


def test_audio_alone_is_not_taken_for_a_corpus(tmp_path):
    write_tar(write(tmp_path, {"a.wav": wav(0.1), "b.tar": "no tar"}) / "a.tar", {"a.wav": wav(0.1), "b.wav": wav(0.1)})
    for path in tmp_path, tmp_path / "b.tar":
        with pytest.raises(ad.ConfigError, match=r"(?s)Looked for.*Shar.*wav\.scp.*Parquet.*WebDataset"):
            ad.corpus(path)


def test_the_recipe_for_any_corpus(tmp_path):
    recipe = Path(__file__).parents[2] / "recipes/any_corpus.yaml"
    (batch,) = ad.from_yaml(recipe, {"path": str(written("shar", tmp_path))})
    assert sorted(batch.ids) == [key for key, (seconds, _) in CLIPS.items() if seconds >= 0.1]


@pytest.mark.parametrize(
    ("layout", "read", "gone"),
    [("webdataset", ad.webdataset, "train-1.tar"), ("parquet", ad.hf_parquet, "data/train-2-of-3.parquet")],
)
def test_a_partial_download_is_warned_of(layout, read, gone, tmp_path):
    (written(layout, tmp_path) / gone).unlink()
    for each in read, ad.corpus:
        with pytest.warns(UserWarning, match=r"only 2 of the 3 files .*train-\*\."):
            assert ids(each(tmp_path))


@pytest.mark.parametrize("layout", ["librispeech", "ljspeech", "audiofolder"])
def test_an_epoch_does_not_list_the_folders(layout, tmp_path, monkeypatch):
    expected = ids(pipeline := ad.corpus(written(layout, tmp_path)))
    monkeypatch.setattr("asrdata.formats.shared.listing.walk", lambda _: pytest.fail("a folder was listed"))
    assert ids(pipeline) == expected
