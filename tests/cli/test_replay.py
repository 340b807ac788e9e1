import base64
import io
import json
import re

import numpy as np
import pytest
import soundfile
import yaml
from typer.testing import CliRunner

import asrdata as ad
from asrdata.cli import app
from tests.corpus import row, wav, write_manifest
from tests.formats.conversations.rows import asking, audio, written
from tests.jobs.check.test_page import MARKUP, page  # noqa: F401

NEMO = {"nemo": "m.json"}
BATCH = {"batch_by_size": 2}


def run(*arguments, status=0):
    result = CliRunner().invoke(app, ["replay", "r.yaml", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def recipe(*stages, source=NEMO, **more):
    with open("r.yaml", "w") as file:
        yaml.safe_dump({"source": source, "stages": list(stages), **more}, file)
    return ad.from_yaml("r.yaml")


def played(folder):
    found = re.findall(r'audio/flac;base64,([^"]*)', (folder / "p.html").read_text())
    return [soundfile.read(io.BytesIO(base64.b64decode(text)), dtype="float32")[0] for text in found]


def listed(output):
    return re.findall(r"^row \d+: (.*), [\d.]+ s$", output, re.M)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Five clips of half a second, by two speakers in turn."""
    monkeypatch.chdir(tmp_path)
    for number in range(5):
        (tmp_path / f"{number}.wav").write_bytes(wav(0.5, number))
    write_manifest("m.json", [row(f"{n}.wav", 0.5, speaker=n % 2) for n in range(5)])
    return tmp_path


def test_it_lists_and_plays_the_batch_as_augmented(folder):
    stages = "shuffle", BATCH, "decode", {"gain": {"db": "${db}"}}, {"telephone": {"probability": 0}}
    recipe(*stages, "fbank", variables={"db": 0})
    output = run("db=-6", "--step", 0, "--rank", 1, "--world-size", 2, "--epoch", 3, "--html", "p.html")
    pipeline = recipe(*stages, variables={"db": -6})
    pipeline.set_epoch(3)
    batch = pipeline.batch_at(0, rank=1, world_size=2)
    assert output.startswith("step 0, rank 1 of 2\nepoch 3, seed 0: 2 row(s), 1.00 s\n")
    assert listed(output) == batch.ids
    assert re.findall(r"origin +(.*)", output) == list(map(str, batch.origins))
    assert len(re.findall(r"Gain +-6.00 dB\n +Telephone +not chosen\n.*features \(48, 80\)", output)) == 2
    assert np.allclose(played(folder), batch.audio, atol=1e-4)


def test_changes_of_length():
    cut, pad = {"truncate": {"max_seconds": 0.3, "keep": "end"}}, {"pad_audio": {"min_seconds": 1, "side": "both"}}
    recipe(cut, {"speed_perturb": {"factors": [0.5]}}, pad, {"pad_audio": 0.1}, "decode")
    assert re.findall(r"^  (?:cut|speed|padding) +(.*)", run("--step", 0), re.M) == [
        "keeps 0.200 to 0.500 s of 0.500 s",
        "0.5",
        "0.200 s before, 0.200 s after",
    ]


@pytest.mark.parametrize(
    ("stage", "second"),
    [
        ({"join_clips": {"max_seconds": 1.2, "gap_seconds": 0.1}}, "joined at 0.600 s"),
        ({"overlap_clips": {"ratio": 0.5, "snr_db": 3}}, "mixed at 0.250 s, -3.00 dB from the first"),
    ],
)
def test_combined_clips(folder, stage, second):
    sample = recipe(stage, "decode").batch_at(0)
    output = run("--step", 0, "--html", "p.html")
    assert re.search(rf"^  {second}: 1.wav, 0.50 s\n +origin .*line 2$", output, re.M)
    assert np.allclose(played(folder)[0], sample.audio, atol=1e-4)


def test_the_reference_of_overlapped_clips():
    sample = recipe({"attach_reference": "prompt"}, "overlap_clips", "decode").batch_at(0)
    assert f"  prompt: {sample.fields['prompt_id']}, 0.50 s" in run("--step", 0)


def test_a_reference(folder):
    sample = recipe({"attach_reference": "prompt"}, "decode").batch_at(1)
    assert re.search(r"^  prompt: 3.wav, 0.50 s\n +origin .*line 4$", run("--step", 1, "--html", "p.html"), re.M)
    assert np.array_equal(played(folder), [sample.audio, sample.extras["prompt"]])


def test_a_named_mix():
    source = {"mix": {"pipelines": {"en": NEMO, "de": NEMO}, "weights": {"en": 1, "de": 1}}}
    batch = recipe({"batch_by_size": 6}, "decode", source=source, options={"window_rows": 20}).batch_at(9)
    assert re.findall(r"corpus '(\w+)'", run("--step", 9)) == [origin.corpus for origin in batch.origins]


def test_a_filler():
    recipe(BATCH, "decode")
    assert "filler" not in run("--step", 1, "--world-size", 2)
    assert re.search(r"^  filler +a repeat", run("--step", 1, "--world-size", 2, "--rank", 1), re.M)


def test_codes_and_cached_features_have_no_player(folder):
    np.save("a.npy", np.zeros((4, 7), np.int16))
    recipe(BATCH, source={"codec_files": "a.npy"})
    assert "codes (4, 7)" in run("--step", 0, "--html", "p.html")
    assert played(folder) == []
    recipe("decode", "fbank", {"cache": "c.h5"}, BATCH, "spec_augment")
    assert re.search(r"SpecAugment +bins .*\n +tensors +features \(48, 80\)\n", run("--step", 0, "--html", "p.html"))
    assert played(folder) == []


def test_from_a_state(folder):
    pipeline = recipe("shuffle", BATCH, "decode")
    pipeline.set_epoch(2)
    batches = iter(loader := ad.Loader(pipeline))
    next(batches)
    (folder / "s.json").write_text(json.dumps(loader.state_dict()))
    output = run("--step", 0, "--state", "s.json")
    assert listed(output) == next(batches).ids
    assert "epoch 2" in output
    assert "left alone" in run("--step", 0, "--state", "s.json", "--html", "s.json", status=2)
    recipe(BATCH, "decode")
    assert "from another pipeline" in run("--step", 0, "--state", "s.json", status=2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read the state s.json"),
        (b"PK\x03\x04\x80\xff", "s.json is not JSON"),
        (b"null", "s.json is not a state"),
        (b'{"loader": {}}', "s.json is not a state"),
        (b'{"version": 2}', "state is damaged"),
    ],
)
def test_a_wrong_state(folder, content, message):
    recipe(BATCH)
    if content:
        (folder / "s.json").write_bytes(content)
    assert message in run("--step", 0, "--state", "s.json", status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--step 3 --html p.html", "there is no step 3"),
        ("--step 0 --rank 1", "--world-size"),
        ("--step 0 --state s.json --epoch 0", "not both"),
        ("--step 0 --html m.json", "left alone"),
    ],
)
def test_wrong_usage(folder, line, message):
    recipe(BATCH)
    assert message in run(*line.split(), status=2)
    assert not (folder / "p.html").exists()


def test_the_page_is_bounded_and_says_so(folder, monkeypatch):
    monkeypatch.setattr("asrdata.jobs.replay.page._MOST_ENTRIES", 4)
    monkeypatch.setattr("asrdata.jobs.replay.page._MOST_PREVIEW_BYTES", 1)
    recipe({"pad_audio": 31}, {"batch_by_size": 5}, {"decode": {"channel": "all"}})
    assert len(listed(run("--step", 0, "--html", "p.html"))) == 5
    assert [len(each) for each in played(folder)] == [30 * 16_000]
    for note in "the first 30 s of 31.00 s", "the last 3 clip(s) have no player", "1 more rows":
        assert note in (folder / "p.html").read_text()


def test_a_conversation_in_the_browser(folder, page):  # noqa: F811
    text = f"{MARKUP}\x1b[31m\nrow 9"
    written(folder, asking(text, audio("a.wav"), audio("b.wav"), id=text))
    recipe(BATCH, "decode", "gain", "fbank", source={"conversations": "chat.jsonl"})
    output, shown = run("--step", 0, "--html", "p.html"), rf"{MARKUP}\x1b[31m\nrow 9"
    assert listed(output) == [shown]
    page.goto((folder / "p.html").as_uri())
    assert page.title() == "r.yaml: step 0, rank 0 of 1"
    assert page.locator("script, img:not([src^='data:'])").count() == 0
    labels = page.locator(".label").all_text_contents()
    assert labels[0] == f"row 0: {shown}"
    assert [label.split(":")[0] for label in labels[1:]] == ["user", "user", "user", "assistant"]
    assert page.locator(".transcript").all_text_contents()[-2:] == [shown, "yes"]
    gains = page.locator("dt:text-is('Gain') + dd").all_text_contents()
    assert gains == re.findall(r"Gain +(.*)", output)
    assert len(set(gains)) == 2
    assert page.evaluate("[...document.images].map(image => image.naturalHeight)") == [129, 129]

    page.locator("audio").last.click(position={"x": 24, "y": 18})
    page.wait_for_function("() => document.querySelectorAll('audio')[1].currentTime > 0")
    assert page.locator("audio").evaluate_all("all => all.map(each => each.duration)") == [0.25, 0.5]
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
