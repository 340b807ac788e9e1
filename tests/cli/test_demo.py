import os
import subprocess
import sys
import zipfile
from pathlib import Path

from asrdata.cli.demo import RECIPE

ROOT = Path(__file__).parents[2]


def test_the_corpus_is_small():
    assert sum(path.stat().st_size for path in RECIPE.parent.rglob("*") if path.is_file()) < 1_000_000


def test_runs_from_a_wheel_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    command = [sys.executable, "-m", "asrdata", "demo"]
    output = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True).stdout
    for expected in tmp_path / "site", "synthesised", ", 494)", "27 samples", "1 skipped: _skipme", "padding", "speed":
        assert str(expected) in output
