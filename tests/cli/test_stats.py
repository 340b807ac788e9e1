import json

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import asrdata as ad
from asrdata.cli import app

STAGES = "shuffle, batch_by_size: 4, decode, fbank: 5"


@pytest.fixture
def recipe(corpus, tmp_path):
    def write(stages, source="{}", more=""):
        tarred = json.dumps({"nemo_tarred": {"manifest": corpus.manifests, "tars": corpus.tars}}, default=str)
        (tmp_path / "r.yaml").write_text(f"source: {source.replace('{}', tarred)}\nstages: [{stages}]\n{more}")
        return tmp_path / "r.yaml"

    return write


def stats(*arguments, status=0):
    result = CliRunner().invoke(app, ["stats", *map(str, arguments)])
    assert result.exit_code == status, result.output
    return result.output


def clips(path):
    return [
        row[:n] for batch in ad.from_yaml(path) for row, n in zip(batch.features, batch.feature_lengths, strict=True)
    ]


def assert_describes(path, clips):
    found, frames = json.loads(path.read_text()), torch.cat(clips).double().numpy()
    assert found["frames"] == len(frames)
    np.testing.assert_allclose([found["mean"], found["variance"]], [frames.mean(0), frames.var(0)], rtol=1e-12)


def test_one_pass_over_all_frames_on_any_workers(recipe, tmp_path, monkeypatch):
    expected = clips(recipe(STAGES))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    path = recipe(f"{STAGES}, pad_context: 3", more="repeat: true")
    stats(path, tmp_path / "a.json")
    stats(path, tmp_path / "b.json", "--workers", 2)
    assert_describes(tmp_path / "a.json", expected)
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()


def test_a_recipe_gets_the_file_that_it_names(recipe, tmp_path):
    path = recipe(f"{STAGES}, normalize: {{variance: false}}, deltas, normalize: {{path: s.json}}, stack_context: 0")
    with pytest.raises(ad.ConfigError, match="`asrdata stats` writes"):
        ad.from_yaml(path)
    for _ in range(2):
        assert "15 dimensions" in stats(path, tmp_path / "s.json")
        frames = torch.cat(clips(path)).numpy()
        np.testing.assert_allclose([frames.mean(0), frames.var(0) - 1], 0, atol=1e-4)


def test_the_first_samples(recipe, tmp_path):
    stats(path := recipe(STAGES), tmp_path / "s.json", "--samples", 6, "--workers", 2)
    assert_describes(tmp_path / "s.json", clips(path)[:6])


def test_a_mix_needs_a_limit(recipe, tmp_path):
    path = recipe("decode, fbank", "{mix: {pipelines: [{}, {}], weights: [1, 2]}}")
    assert "--samples" in stats(path, tmp_path / "s.json", status=2)
    assert "99 samples" in stats(path, tmp_path / "s.json", "--samples", 99)


def test_nothing_is_written_on_an_error(recipe, tmp_path):
    assert "needs features" in stats(recipe("decode"), tmp_path / "s.json", status=2)
    assert "nothing to measure" in stats(recipe(f"filter_duration: 99, {STAGES}"), tmp_path / "s.json", status=1)
    assert "left alone" in stats(recipe(STAGES), tmp_path / "r.yaml", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["r.yaml"]
