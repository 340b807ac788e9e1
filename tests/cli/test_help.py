import dataclasses
import inspect
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from asrdata.cli import app
from asrdata.cli.check import check
from asrdata.cli.demo import RECIPE
from asrdata.jobs.check.result import LISTED, LISTED_AS_TEXT
from asrdata.jobs.check.rules import Rules

COMMANDS = ["", "demo", "show", "check", "run", "replay", "index", "pack", "cache", "stats", "export"]
HEAVY = {"torch", "torchaudio", "torchdata", "numba", "numpy", "soundfile", "fsspec", "requests", "jinja2", "yaml"}
SCRIPT = "import sys; from asrdata.cli import app; sys.exit(app())"


@pytest.fixture
def launch(tmp_path, monkeypatch, request):
    """Run Python beside a script called `asrdata`, and return the outcome and the packages that it imported."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "sitecustomize.py").write_text(
        "import atexit, pathlib, sys\n"
        "atexit.register(lambda: pathlib.Path('modules').write_text(' '.join(sys.modules)))"
    )
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{request.config.rootpath}")

    def launch(*arguments, script=SCRIPT):
        (tmp_path / "bin/asrdata").write_text(script)
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        return done, set((tmp_path / "modules").read_text().split())

    return launch


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command):
    result = CliRunner().invoke(app, [*command.split(), "--help"], catch_exceptions=False)
    assert result.exit_code == 0
    assert "Usage" in result.output


@pytest.mark.parametrize(
    "line",
    [
        *(f"bin/asrdata {command} --help" for command in COMMANDS),
        "bin/asrdata",
        "bin/asrdata run recipe.yaml --help --workers 2",
        "-m asrdata",
        "-m asrdata --help",
        "-W error::SyntaxWarning -m asrdata check --help",
    ],
)
def test_help_imports_nothing_heavy(launch, line):
    done, modules = launch(*line.split())
    assert "Usage" in done.stdout + done.stderr
    assert not HEAVY & modules


@pytest.mark.parametrize("line", ["train/__init__.py", "train/__init__.py --help", "-m train asrdata --help"])
def test_another_program_imports_everything_at_once(launch, tmp_path, line):
    (tmp_path / "train").mkdir()
    (tmp_path / "train/__init__.py").write_text("import asrdata")
    (tmp_path / "train/__main__.py").touch()
    done, modules = launch(*line.split())
    assert done.returncode == 0, done.stderr
    assert "asrdata.public" in modules


def test_a_users_script_of_the_same_name_gets_the_public_names(launch):
    done, _ = launch("bin/asrdata", script="import asrdata as ad; from asrdata import *; assert ad.Fbank is Fbank")
    assert done.returncode == 0, done.stderr


def test_a_command_runs_when_help_is_an_options_value(launch, tmp_path):
    done, _ = launch("bin/asrdata", "check", RECIPE, "--quick", "--workers", "0", "--html", "--help")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "--help").exists()


def test_check_has_the_defaults_of_the_library():
    parameters = inspect.signature(check).parameters
    limits = {name: value for name, value in dataclasses.asdict(Rules()).items() if name != "allow"}
    assert {name: parameters[name].default for name in limits} == limits
    assert f"{LISTED_AS_TEXT} as text, {LISTED} in JSON" in parameters["listed"].annotation
