import os
import re
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import torch
from typer.testing import CliRunner

import asrdata as ad
from asrdata.cli import app
from asrdata.cli.demo import RECIPE
from tests.corpus import ids
from tests.test_docs import blocks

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


def test_the_tutorial_trains_is_killed_and_resumes_on_two_ranks(tmp_path):
    folder = tmp_path / "clips"
    assert [CliRunner().invoke(app, ["demo", "--copy", str(folder)]).exit_code for _ in range(2)] == [0, 2]
    (folder / "train.py").write_text(blocks("python", (ROOT / "docs/tutorial.md").read_text())[-1])

    with subprocess.Popen([sys.executable, "train.py"], cwd=folder, stdout=subprocess.PIPE, text=True) as first:
        next(line for line in first.stdout if "epoch 1," in line)
        workers = psutil.Process(first.pid).children()
        for process in first, *workers:
            process.kill()
    state = torch.load(folder / "checkpoint.pt")["loader"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "train.py"]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = os.environ | {"EPOCHS": str(state["epoch"] + 2), "GLOO_SOCKET_IFNAME": loopback}
    output = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True).stdout

    pipeline = ad.corpus(folder).then(ad.Shuffle(), ad.BatchByDuration(8))
    pipeline.set_epoch(state["epoch"])
    for epoch, wanted in enumerate([ids(list(pipeline)[state["batches"] :]), ids(pipeline)], state["epoch"]):
        assert set(" ".join(re.findall(rf"epoch {epoch}, .*: (.*)", output)).split()) == set(wanted)
    assert "rank 1," in output
