"""A round of pseudo-labelling with openai/whisper-tiny from the Hub, on two ranks that are killed and resume."""

import json
import re
import runpy
from collections import Counter
from pathlib import Path

import pytest
import torch

import asrdata as ad
from tests.corpus import write_manifest
from tests.recipes.launch import RECIPES, launch

pytestmark = pytest.mark.xdist_group("recipes")
JOB = Path(__file__).with_name("pseudo_labels_job.py")
SPEAKERS = {  # of short clips in which the model hears every word
    "librispeech/237-134500-0019.flac": "237",
    "an4/cen4-marh-b.wav": "marh",
    "an4/cen1-fcaw-b.wav": "fcaw",
    "ljspeech/LJ001-0002.flac": "lj",
    "librispeech/237-134500-0030.flac": "237",
}
WRONG_TEXT = "C E N T E R"  # given to the second clip, which spells "centre"


def words(text):
    return re.findall(r"\w+", text.lower())


def pack_clips(data, folder):
    """Write two tars. Each row has what is really said in the field `spoken`."""
    listed = map(json.loads, (data / "speech/manifest.jsonl").read_text().splitlines())
    by_name, rows = {row["audio_filepath"]: row for row in listed}, []
    for name, speaker in SPEAKERS.items():
        row = by_name[name]
        rows.append(row | {"audio_filepath": str(data / "speech" / name), "speaker": speaker, "spoken": row["text"]})
    rows[1]["text"] = WRONG_TEXT
    ad.pack(ad.corpus(write_manifest(folder / "loose.jsonl", rows)), folder / "tars", shards=2, num_workers=0)
    return folder / "tars"


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def decoded(path):
    return {sample.id: sample for sample in ad.corpus(path).then(ad.Decode())}


def test_a_whole_round(data, tmp_path):
    tars, out = pack_clips(data, tmp_path), tmp_path / "out"
    before, source = snapshot(tars), decoded(tars)
    arguments = [tars, out, "--batch-size", 1, "--save-every", 1]
    transcribe = ["pseudo_labels/transcribe.py", *arguments]
    launch(
        ([JOB, 2, *arguments], tmp_path / "killed", 2),
        (transcribe, tmp_path / "resumed", None),
        (transcribe, tmp_path / "finished", None),
    )

    # Only rank 0's row of the broken step comes twice. The last step's filler and the third run add nothing.
    lines = [json.loads(line) for path in (out / "hypotheses").iterdir() for line in path.read_text().splitlines()]
    assert Counter(line["id"] for line in lines) == Counter([*source, list(source)[2]])
    for line in lines:
        assert words(line["hypothesis"]) == words(source[line["id"]].fields["spoken"])

    curate = runpy.run_path(str(RECIPES / "pseudo_labels/curate.py"))["main"]
    arguments = [str(tars), str(out), "--dev-share=0.5"]
    with pytest.warns(UserWarning, match="takes all"):
        curate(arguments)
    train, dev = decoded(out / "train.jsonl"), decoded(out / "dev.jsonl")
    assert sorted([*train, *dev]) == sorted(name for name, sample in source.items() if sample.text != WRONG_TEXT)
    speakers = [{sample.fields["speaker"] for sample in part.values()} for part in (train, dev)]
    assert all(speakers)
    assert speakers[0].isdisjoint(speakers[1])
    for name, sample in (train | dev).items():
        assert torch.equal(sample.audio, source[name].audio)
        assert sample.text == source[name].text
        assert words(sample.fields["hypothesis"]) == words(sample.text)

    seconds = sum(sample.duration for sample in train.values()) - 0.1
    curate([*arguments, f"--minutes={seconds / 60}"])
    fewer = decoded(out / "train.jsonl")
    assert fewer.keys() < train.keys()
    assert len(fewer) == len(train) - 1

    with pytest.warns(UserWarning, match="takes all"):
        curate([*arguments, "--max-error=0.5"])
    assert (decoded(out / "train.jsonl") | decoded(out / "dev.jsonl")).keys() == source.keys()

    with pytest.warns(UserWarning, match="'dev' empty|takes all"), pytest.raises(ad.DataError, match="nothing to"):
        curate([*arguments, "--dev-share=0.0001"])
    assert not (out / "dev.jsonl").exists(), "the earlier one has speakers who are now in train.jsonl"
    assert snapshot(tars) == before
