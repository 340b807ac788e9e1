"""Common Voice, LibriSpeech and LJ Speech."""

import csv
import json

import pytest
import soundfile

import asrdata as ad
from tests.corpus import ids, wav
from tests.layouts import CLIPS, decoded, skipping, write, written


def test_real_common_voice(data):
    folder = data / "common_voice/tw"
    header, *rows = (line.split("\t") for line in (folder / "test.tsv").read_text("utf-8").rstrip("\n").split("\n"))
    for sample, cells in zip(decoded(ad.common_voice(folder, "test")), rows, strict=True):
        row = dict(zip(header, cells, strict=True))
        assert (sample.id, sample.text, sample.language) == (row["path"], row["sentence"], "tw")
        assert (sample.fields["speaker"], sample.fields["up_votes"]) == (row["client_id"], int(row["up_votes"]))
        assert len(sample.audio) == len(soundfile.read(folder / "clips" / sample.id)[0])
    assert (len(rows), ids(ad.corpus(folder / "dev.tsv"))) == (20, [])
    with pytest.raises(ad.ConfigError, match="did you mean 'test'"):
        ad.common_voice(folder, "tests")


def test_common_voice_goes_by_column_name_and_stated_durations(tmp_path):
    files = {
        "train.tsv": 'sentence\taccent\tpath\n"open\tx\ta.mp3\nNA\t\tb\n',
        "clip_durations.tsv": "clip\tduration[ms]\na.mp3\t120\n",
        "reported.tsv": "sentence\treason\n",
    }
    samples = ad.corpus(write(tmp_path, files | {"clips/a.mp3": wav(0.1), "clips/b.mp3": wav(0.2)}))
    assert [(s.text, s.duration, s.fields) for s in samples] == [
        ('"open', 0.12, {"accent": "x"}),
        ("NA", 0.2, {"accent": ""}),
    ]


@pytest.mark.parametrize(("name", "count", "unlisted"), [("librispeech", 43, 2), ("ljspeech", 8, 0)])
def test_real_files_equal_their_manifest(data, name, count, unlisted):
    rows = map(json.loads, (data / "speech/manifest.jsonl").read_text("utf-8").splitlines())
    durations = {row["audio_filepath"]: row["duration"] for row in rows}
    samples = list(pipeline := ad.corpus(data / "speech" / name))
    assert [s.duration for s in samples] == pytest.approx([durations[f"{name}/{s.id}.flac"] for s in samples], abs=1e-4)
    assert (len(samples), pipeline.report().notes["audio without a row"]) == (count, unlisted)


def test_librispeech_accounts_for_both_sides(tmp_path):
    assert [s.fields for s in ad.librispeech(written("librispeech", tmp_path))][5] == {"speaker": "7", "chapter": "1"}
    (tmp_path / "dev/7/1/7-1-0006.flac").rename(tmp_path / "dev/7/1/stray.flac")
    pipeline = ad.librispeech(tmp_path).then(ad.FilterDuration(max_seconds=9))
    with pytest.raises(ad.DataError, match=r"7-1\.trans\.txt line 2: cannot read"):
        list(pipeline)
    delivered, report = skipping(pipeline)
    assert (len(delivered), report.skipped, report.notes) == (
        len(CLIPS) - 1,
        {"missing file": 1},
        {"audio without a row": 1},
    )


def test_ljspeech_has_no_quoting(tmp_path):
    table = (
        '\ufeffTitle||\r\nID|Text|Normalized\r\na|"1 open|"one open\r\n\r\nb.wav|the file name, shut"\r\nc|x|y|z\r\n'
    )
    pipeline = ad.corpus(write(tmp_path, {"metadata.csv": table, "wavs/a.wav": wav(0.1), "wavs/b.wav": wav(0.2)}))
    with pytest.raises(ad.DataError, match=r"metadata\.csv line 6: malformed"):
        list(pipeline)
    assert [(s.text, s.fields, s.duration) for s in pipeline.options(on_error="skip")] == [
        ('"1 open', {"normalized_text": '"one open'}, 0.1),
        ('the file name, shut"', {}, 0.2),
    ]
    with pytest.raises(ad.DataError, match="no line of id"):
        list(ad.ljspeech(write(tmp_path, {"metadata.csv": "a,x\n"})))


def test_quotes_that_a_spreadsheet_doubled(tmp_path):
    texts = ['"Go," he said.', '"open', 'a "b"']
    for name, separator, header in ("train.tsv", "\t", [["path", "sentence"]]), ("metadata.csv", "|", []):
        with open(tmp_path / name, "w", newline="") as file:
            csv.writer(file, delimiter=separator).writerows(header + [["a.wav", text] for text in texts])
            file.write(f'a.wav{separator}"as typed"\na.wav{separator}"a "b""\n')
    for pipeline in ad.common_voice(tmp_path, "train"), ad.ljspeech(tmp_path):
        assert [s.text for s in pipeline] == [*texts, '"as typed"', '"a "b""']


def test_common_voice_does_not_ignore_a_split(tmp_path):
    with pytest.raises(ad.ConfigError, match="is not the split 'dev'"):
        ad.common_voice(written("common voice", tmp_path) / "train.tsv", "dev")
