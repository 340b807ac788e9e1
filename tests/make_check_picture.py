"""Draws docs/check.png: the page of the demo's corpus, with three of its rows spoilt.

Run it as `python -m tests.make_check_picture`. It needs Chromium on the PATH.
"""

import io
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from asrdata.cli.demo import RECIPE
from tests.corpus import encode, write_manifest, write_tar
from tests.jobs.check.browser import chromium
from tests.jobs.check.faulty import run


def spoil(folder):
    manifest = folder / "sharded_manifests/manifest_0.json"
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    with tarfile.open(folder / "audio_0.tar") as tar:
        members = {member.name: tar.extractfile(member).read() for member in tar}
    audio, rate = soundfile.read(io.BytesIO(members["clip_0_5.flac"]))
    members["clip_0_5.flac"] = encode(np.clip(audio * 6, -1, 1), "FLAC", rate=rate)
    rows[2]["text"] = "stop the music and turn off all the lights downstairs"
    rows[7]["duration"] = 4.7
    write_tar(folder / "audio_0.tar", members)
    write_manifest(manifest, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        spoil(folder := shutil.copytree(RECIPE.parent, Path(scratch, "demo")))
        run(folder / RECIPE.name, "--html", folder / "check.html", status=1)
        page = browser.new_page(viewport={"width": 1180, "height": 800})
        page.goto((folder / "check.html").as_uri())
        page.wait_for_timeout(1000)  # the players take a moment to draw
        box = page.locator(".examples").first.bounding_box()
        clip = {"x": 0, "y": 0, "width": 1180, "height": box["y"] + box["height"] + 24}
        picture = Image.open(io.BytesIO(page.screenshot(full_page=True, clip=clip))).convert("RGB")
        picture.quantize(256, Image.Quantize.FASTOCTREE).save(
            Path(__file__).parents[1] / "docs/check.png", optimize=True
        )
