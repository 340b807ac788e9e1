import gzip
import json

import pytest

import asrdata as ad
from tests.corpus import row, wav, write_manifest, write_tarred
from tests.jobs.check.faulty import FAULTS, ROWS, as_json, checked, counts, run, write_faulty


@pytest.mark.parametrize("name", ["clean", "clean.json", "clean.jsonl.gz"])
def test_the_copy_of_a_tarred_set_trains_without_an_error(tmp_path, name):
    run(write_faulty(tmp_path), "--write-manifest", tmp_path / name, "--listed=0", status=1)
    pipeline = ad.nemo_tarred(tmp_path / ("clean/*" if name == "clean" else name), tmp_path / "*.tar")
    assert len(list(pipeline.then(ad.Decode()))) == ROWS["sound"]
    again = checked(pipeline)
    assert counts(again) == {"member without a row": 1}
    assert again["rows"] == ROWS | {"faulty": 0, "marked": ROWS["faulty"] + ROWS["marked"]}


def test_only_faulty_rows_change_and_they_keep_their_fields(tmp_path):
    run(write_faulty(tmp_path), "--write-manifest", tmp_path / "clean", status=1)
    changed = set()
    for copy in (tmp_path / "clean").iterdir():
        lines = (tmp_path / "sharded_manifests" / copy.name).read_text().splitlines(), copy.read_text().splitlines()
        for number, (before, after) in enumerate(zip(*lines, strict=True), 1):
            if before != after:
                marked = json.loads(after)
                changed.add((marked.pop("_skipme"), marked.get("audio_filepath"), copy.name, number))
                assert marked == {"malformed_line": before} or marked == json.loads(before)
    assert changed == {fault for fault in FAULTS if fault[3]}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_other_lines_keep_their_bytes(tmp_path, pack):
    for name in "abc":
        (tmp_path / f"{name}.wav").write_bytes(wav(1, name))
    lines = [
        b'\xef\xbb\xbf{ "text":"caf\\u00e9", "duration":1.00,"audio_filepath":"a.wav" }\r\n',
        b"\r\n",
        '{"audio_filepath": "b.wav", "duration": 3, "text": "", "_skipme": 0, "by": "é\\ud800"}\r\n'.encode(),
        b"\xff\r\n",
        b'{"audio_filepath": "c.wav",\t"text": "c"}',
    ]
    (tmp_path / "m.json").write_bytes(pack(b"".join(lines)))
    run(tmp_path / "m.json", "--write-manifest", tmp_path / "n.json", status=1)
    lines[2] = lines[2].replace(b": 0", b': "empty text, wrong duration"')
    lines[3] = b'{"malformed_line": "\\\\xff", "_skipme": "malformed row"}\r\n'
    assert (tmp_path / "n.json").read_bytes() == b"".join(lines)
    assert as_json(tmp_path / "n.json", status=0)["rows"]["marked"] == 2
    assert "relative paths" in run(tmp_path / "m.json", "--write-manifest", tmp_path / "far/n.json", status=1).stderr


def test_manifests_are_joined_between_lines(tmp_path):
    corpus = write_tarred(tmp_path, [2, 2])
    corpus.manifests[0].write_text(corpus.manifests[0].read_text().strip())
    corpus.manifests[1].write_text(corpus.manifests[1].read_text(), encoding="utf-8-sig")
    run(tmp_path, "--write-manifest", tmp_path / "all.json", status=0)
    assert (tmp_path / "all.json").read_bytes() == corpus.whole_manifest.read_bytes()
    write_manifest(corpus.manifests[1], [row("s1_0.wav")])
    assert "give --write-manifest a folder" in run(tmp_path, "--write-manifest", tmp_path / "b.json", status=2).stderr


def test_no_input_is_written_over(tmp_path):
    corpus = write_tarred(tmp_path, [2, 2], bad=[1])
    (tmp_path / "link.json").symlink_to(corpus.manifests[1])
    (tmp_path / "a.wav").write_bytes(wav(1))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for option, name in [
        *(("--write-manifest", name) for name in ("sharded_manifests", "link.json", "audio_0.tar/a.json")),
        *(("--html", name) for name in ("audio_1.tar", "a.wav", "sharded_manifests")),
    ]:
        assert not run(tmp_path, option, tmp_path / name, status=2).stdout
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_a_failed_write_leaves_the_earlier_copy(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    write_tarred(tmp_path, [3], bad=[2])
    target = write_manifest(tmp_path / "out/clean.json", ["earlier"])
    monkeypatch.setattr("asrdata.jobs.check.marking._marked", full)
    assert "No space left" in run(tmp_path, "--write-manifest", target, status=2).stderr
    assert [path.read_text() for path in target.parent.iterdir()] == ["earlier\n"]


def test_the_manifest_of_a_single_shard_is_copied_to_a_folder_too(tmp_path):
    corpus = write_tarred(tmp_path, [2])
    run(tmp_path, "--write-manifest", tmp_path / "clean", status=0)
    assert (tmp_path / "clean/manifest_0.json").read_bytes() == corpus.manifests[0].read_bytes()
