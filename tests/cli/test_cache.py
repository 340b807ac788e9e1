from typer.testing import CliRunner

import asrdata as ad
from asrdata.cli import app
from tests.cli.test_run import RECIPES
from tests.formats.test_deepspeech import write_csv
from tests.jobs.test_cache import CLIPS, version


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_recipe_builds_its_cache_once(tmp_path):
    recipe = RECIPES / "deepspeech.yaml", f"csv={write_csv(tmp_path, CLIPS)}", f"cache={tmp_path}/a.h5"
    assert "40 samples delivered" in command("run", *recipe)
    built = version(tmp_path / "a.h5")
    assert "is current" in command("cache", *recipe)
    assert "40 samples delivered" in command("run", *recipe, "batch_seconds=3", "--workers", 2)
    assert version(tmp_path / "a.h5") == built


def test_a_recipe_that_names_no_cache(tmp_path):
    write_csv(tmp_path, CLIPS)
    (tmp_path / "r.yaml").write_text("source: {corpus: .}\nstages: [shuffle, batch_by_size: 3, decode, fbank]")
    assert "wrote" in command("cache", tmp_path / "r.yaml", tmp_path / "out.h5", "--workers", 2)
    assert [s.id for s in ad.deepspeech_cache(tmp_path / "out.h5") if s.features.shape[1] == 80] == list(CLIPS)
    assert CliRunner().invoke(app, ["cache", str(tmp_path / "r.yaml")]).exit_code == 2
    assert "not to a URL" in CliRunner().invoke(app, ["cache", str(tmp_path / "r.yaml"), "s3://a/b.h5"]).stderr
