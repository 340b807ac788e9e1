import itertools
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from typer.testing import CliRunner

from asrdata.cli import app
from asrdata.model.context import current
from tests.corpus import row, wav, write_manifest, write_tarred

RECIPES = Path(__file__).parents[2] / "recipes"


def run(*arguments):
    return CliRunner().invoke(app, ["run", *map(str, arguments)])


@pytest.fixture
def tarred(tmp_path):
    write_tarred(tmp_path, [4, 4], bad={5}, seconds=(0.2, 0.4))
    return (
        RECIPES / "nemo_tarred.yaml",
        f"manifest={tmp_path}/sharded_manifests/*",
        f"tars={tmp_path}/audio_{{0..1}}.tar",
    )


@pytest.mark.parametrize("workers", [0, 2])
def test_the_account(tarred, workers):
    result = run(*tarred, "on_error=skip", "batch_seconds=1.5", "--workers", workers)
    assert result.exit_code == 0, result.output
    for expected in "8 rows: 7 samples delivered", "1 skipped: damaged audio", "% padding", "x real time":
        assert expected in result.stdout


@pytest.mark.parametrize("workers", [0, 2])
def test_bad_data_is_one_message_and_status_1(tarred, workers):
    result = run(*tarred, "--workers", workers)
    assert result.exit_code == 1
    assert result.stderr.startswith("error: shard ")
    assert "manifest_1.json line 2: the WAV is cut" in result.stderr


@pytest.mark.parametrize(("argument", "message"), [("on_eror=skip", "did you mean"), ("skip", "NAME=VALUE")])
def test_wrong_usage_is_status_2(tarred, argument, message):
    result = run(*tarred, argument)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_the_plain_recipe_with_a_relative_path(tmp_path, monkeypatch):
    (tmp_path / "a.wav").write_bytes(wav(0.5))
    write_manifest(tmp_path / "m.json", [row("a.wav", 0.5), row("b.wav", 99)])
    monkeypatch.chdir(tmp_path)
    assert "1 filtered: FilterDuration" in run(RECIPES / "nemo_plain.yaml", "manifest=m.json").stdout


def test_own_stages_and_an_endless_recipe(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "mine.py").write_text("import asrdata\nasrdata.register_stage(lambda s: s.id == 'a', 'is_a')")
    (tmp_path / "r.yaml").write_text("source: {nemo: m.json}\nstages: [filter: is_a]\nrepeat: true")
    write_manifest(tmp_path / "m.json", [row("a"), row("b")])
    assert "3 samples delivered" in run(tmp_path / "r.yaml", "--import", tmp_path / "mine.py", "--steps", 3).stdout


def test_corpus_text_stays_text(tmp_path):
    write_manifest(tmp_path / "m\x1b[31m[bold].json", ["oops"])
    result = run(RECIPES / "nemo_plain.yaml", f"manifest={tmp_path}/*.json")
    assert "m\\x1b[31m[bold].json line 1" in result.stderr


@pytest.mark.parametrize("workers", [0, 2])
def test_the_profile_names_the_slowest_stage(tmp_path, corpus, workers):
    (tmp_path / f"slow_{workers}.py").write_text(
        "import asrdata as ad\n\n@ad.register_stage\n@ad.needs_audio\ndef slow(samples):\n    yield from samples\n"
    )
    recipe = {"source": {"corpus": str(corpus.folder)}, "stages": [{"batch_by_size": 9}, "decode", "slow"]}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    ticks = itertools.count()

    def clock():  # only the slow stage's calls take time
        return next(ticks) * 1000 if current().stage == "slow" else 0

    with mock.patch("asrdata.model.account.time", SimpleNamespace(perf_counter=clock)):
        arguments = "--profile", "--workers", workers, "--import", tmp_path / f"slow_{workers}.py"
        output = CliRunner().invoke(app, ["run", *map(str, (tmp_path / "recipe.yaml", *arguments))]).output
    assert re.search(r"^slow +5000\.00 .* 100\.0% █+$", output, re.M)
    assert "bottleneck: slow, with 100% of the time" in output
