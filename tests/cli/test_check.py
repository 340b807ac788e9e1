import os

import pytest
from typer.testing import CliRunner

from asrdata.cli import app
from asrdata.cli.demo import RECIPE
from tests.corpus import row, wav, write_manifest, write_tarred
from tests.formats.test_deepspeech import write_csv
from tests.jobs.check.faulty import FAULTS, ROWS, as_json, counts, run, write_faulty


def test_a_sound_recipe():
    output = run(RECIPE, status=0).stdout
    assert output.startswith("No faults in 28 rows\n")
    for part in "16,000 Hz (27 clips)", "mono (27 clips)", "en (27 clips)", "5 steps on 1 rank", "% padding":
        assert part in output


def test_faults_are_listed_with_their_places(tmp_path):
    output = run(write_faulty(tmp_path), status=1).stdout
    assert "14 faults in 18 rows\n  rows          3 sound, 13 faulty, 2 marked _skipme\n" in output
    for kind, member, manifest, line in FAULTS:
        section = output.partition(f"{kind}: ")[2].partition("\n\n")[0]
        assert not member or f"member {member!r}" in section
        assert not line or f"{manifest} line {line}: " in section


def test_any_number_of_workers_gives_the_same_bytes(tmp_path):
    write_faulty(tmp_path)
    outputs = set()
    for workers in 0, 1, 3:
        page, copy = tmp_path / f"{workers}.html", tmp_path / f"{workers}.json"
        printed = run(tmp_path, "--json", "--html", page, "--write-manifest", copy, status=1, workers=workers).stdout
        outputs.add((printed, page.read_bytes(), copy.read_bytes()))
    assert len(outputs) == 1


def test_the_list_is_capped_and_the_count_is_not(tmp_path):
    manifest = write_manifest(tmp_path / "m.json", [row(f"{number}.wav") for number in range(2500)])
    result = as_json(manifest)
    (kind,) = result["faults"]
    assert (result["version"], kind["count"], len(kind["listed"]), kind["unlisted"]) == (1, 2500, 100, 2400)
    assert "and 2,490 more" in run(manifest, "--write-manifest", tmp_path / "n.json", status=1).stdout
    assert (tmp_path / "n.json").read_text().count("missing file") == 2500


def test_limits_can_be_moved_and_faults_allowed(tmp_path):
    limits = "--duration-tolerance=1", "--max-chars-per-second=90", "--min-chars-per-second=0", "--silence-db=-90"
    result = as_json(write_faulty(tmp_path), *limits, "--max-clipped=1", "--allow=duplicate", "--allow=empty text")
    assert counts(result, "notes") == {"duplicate": 1, "empty text": 1}
    assert result["rows"] == ROWS | {"sound": 11, "faulty": 5}


def test_corpus_text_stays_text(tmp_path):
    hostile = "[bold]\x1b[2J\u202e\n:smile:"
    (tmp_path / "a.wav").write_bytes(wav(1))
    manifest = write_manifest(tmp_path / "m.json", [row("a.wav", 1, lang=hostile), row(hostile), hostile[:-8]])
    output = run(manifest, status=1).stdout
    assert output.count(r"[bold]\x1b[2J\u202e\n:smile:") == 3
    assert (output + run(manifest, "--json", status=1).stdout).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--allow=silense", "did you mean 'silence'"),
        ("--max-clipped=5", "at most 1"),
        ("--write-manifest=m.json", "copies NeMo manifests"),
        ("root=a", "takes no variables"),
    ],
)
def test_wrong_usage(tmp_path, option, message):
    assert message in run(write_csv(tmp_path, {"a.wav": (1, "a")}), option, status=2).stderr


def test_commands_run_only_when_allowed(tmp_path):
    (tmp_path / "a.wav").write_bytes(wav(1))
    rows = [row(f"pipe:tee {tmp_path}/ran < {tmp_path}/a.wav", 1, text="a"), row("pipe:false", 1)]
    manifest = write_manifest(tmp_path / "m.json", rows)
    assert "allow_pipes" in run(manifest, status=2).stderr
    assert not (tmp_path / "ran").exists()
    result = as_json(manifest, "--allow-pipes")
    assert (result["rows"]["sound"], counts(result)) == (1, {"read error": 1})


def test_a_terminal_without_the_script_gets_escapes(tmp_path):
    manifest = write_manifest(tmp_path / "m.json", [row("日本.wav", 1)])
    result = CliRunner(charset="latin-1").invoke(app, ["check", str(manifest), "--workers=0"], catch_exceptions=False)
    assert r"file '\u65e5\u672c.wav'" in result.stdout


def test_a_place_is_named_once(tmp_path):
    os.truncate(write_tarred(tmp_path, [1]).tars[0], 600)
    assert run(tmp_path, status=1).stdout.count("audio_0.tar") == 1
