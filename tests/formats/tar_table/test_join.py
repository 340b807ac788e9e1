import multiprocessing
import os
import sqlite3
from unittest import mock

import pytest

import asrdata as ad
from tests.corpus import ids, wav, write_tar
from tests.engine.simulate import in_step_order, run_job


def build(folder, tars, table):
    for number, names in enumerate(tars):
        write_tar(folder / f"{number}.tar", [(name, wav(0.1 * (1 + len(name) % 3), name)) for name in names])
    (folder / "table.csv").write_text(table)
    return ad.tar_table(folder / "*.tar", folder / "table.csv")


def test_order_text_duration_and_origin(tmp_path):
    tars = [["./x/a.wav", "y/a.wav"], [".b.wav"]]
    samples = list(build(tmp_path, tars, ".b.wav\tthird\n./y/a.wav\tsecond\nx/a.wav\tfirst\n"))
    assert [(s.id, s.text, s.duration, s.sample_rate) for s in samples] == [
        ("x/a.wav", "first", 0.1, 16_000),
        ("y/a.wav", "second", 0.2, 16_000),
        (".b.wav", "third", 0.1, 16_000),
    ]
    assert str(samples[2].origin) == f"shard {tmp_path}/1.tar, member '.b.wav', {tmp_path}/table.csv line 1"


def test_what_does_not_match_is_counted_once_and_reported(tmp_path, caplog):
    table = "a.wav\tone\nb.wav\ttwo\na.wav\tagain\n" + "".join(f"gone{n}.wav\tx\n" for n in range(500))
    pipeline = build(tmp_path, [["a.wav", "stray.wav"], ["b.wav", "a.wav"], []], table)
    received, report = run_job(pipeline.then(ad.BatchByDuration(1)).options(on_error="skip"), 2, 2)
    assert sorted(text for batch in in_step_order(received) for text in batch.texts) == ["one", "two"]
    assert (report.rows, report.skipped) == (503, {"row without a member": 500, "duplicate name": 1})
    assert report.notes == {"member without a row": 1, "member with the name of an earlier one": 1}
    duplicate, absent = caplog.messages
    assert "line 3 ('a.wav') repeats line 1" in duplicate
    assert "500 x row without a member, such as line 4 ('gone0.wav')" in absent


def test_a_join_that_matches_nothing_shows_both_sides(tmp_path):
    with pytest.raises(ad.DataError, match=r"line 1 \('a'\) is a row, and a member is called 'clips/a\.wav'"):
        list(build(tmp_path, [["clips/a.wav"]], "a\tone\n").options(on_error="skip"))


def test_a_malformed_row_fails_at_once_or_is_skipped(tmp_path):
    pipeline = build(tmp_path, [["a.wav"], ["b.wav"], ["c.wav"]], "a.wav\tone\nb.wav\ttwo\nc.wav\n")
    for part in pipeline.to_shards():
        with pytest.raises(ad.DataError, match=r"table\.csv line 3: malformed row"):
            list(part)
    assert ids(skipping := pipeline.options(on_error="skip")) == ["a.wav", "b.wav"]
    assert skipping.report().skipped == {"malformed row": 1}


def test_bad_audio_and_cut_tars_are_reported_in_each_epoch(tmp_path):
    pipeline = build(tmp_path, [["a.wav", "b.wav"]], "a.wav\tone\nb.wav\ttwo\nc.wav\tthree\n").then(
        ad.BatchByDuration(9)
    )
    os.truncate(tmp_path / "0.tar", 12_000)
    for _ in range(2):
        with pytest.raises(ad.DataError, match=r"0\.tar: the tar is cut.*'b\.wav'"):
            list(pipeline)
    os.truncate(tmp_path / "0.tar", 900)
    with pytest.raises(ad.DataError, match=r"no readable member .*the tar is cut"):
        list(pipeline)
    write_tar(tmp_path / "0.tar", {"c.wav": b"junk"})
    with pytest.raises(ad.DataError, match=r"member 'c\.wav', .*table\.csv line 3: the audio cannot be decoded"):
        list(pipeline)


def test_the_table_and_the_headers_are_read_once_until_a_file_changes(tmp_path):
    pipeline = build(tmp_path, [["a.wav"]], "a.wav\tone\n").then(ad.FilterDuration(0, 5), ad.BatchByDuration(9))
    files = set(os.listdir(tmp_path))
    assert next(iter(pipeline)).texts == ["one"]
    with (
        mock.patch("asrdata.formats.tar_table.index.read_table", None),
        mock.patch("asrdata.stages.duration.open_recording", None),
    ):
        assert next(iter(pipeline.options())).durations == [0.3]
    assert set(os.listdir(tmp_path)) == files
    (tmp_path / "table.csv").write_text("a.wav\ttwo\n")
    os.utime(tmp_path / "table.csv", (1, 1))
    assert next(iter(pipeline)).texts == ["two"]
    write_tar(tmp_path / "0.tar", {"a.wav": wav(2)})
    assert next(iter(pipeline)).durations == [2]


def test_a_damaged_index_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("ASRDATA_CACHE_DIR", str(tmp_path / "cache"))
    pipeline = build(tmp_path, [["a.wav"]], "a.wav\tone\n")
    list(pipeline)
    index = max((tmp_path / "cache/index-v1").iterdir(), key=lambda path: b"losses" in path.read_bytes())
    assert sqlite3.connect(index).execute("SELECT count(*) FROM blocks").fetchone() == (3,)
    os.truncate(index, 100)
    assert ids(pipeline) == ["a.wav"]


def start_rank(pipeline, log, barrier, results):
    from asrdata.formats.tar_table import index as tar_index

    def noting(*arguments, read=tar_index.read_table):
        with open(log, "a") as file:
            file.write("built\n")
        return read(*arguments)

    tar_index.read_table = noting
    barrier.wait()
    results.put(ids(pipeline))


def test_ranks_that_start_together_build_it_once(tmp_path):
    pipeline = build(tmp_path, [["7.wav"]], "".join(f"{n}.wav\tx\n" for n in range(30_000)))
    fork = multiprocessing.get_context("fork")
    barrier, results = fork.Barrier(5), fork.Queue()
    for _ in range(5):
        fork.Process(target=start_rank, args=(pipeline, tmp_path / "log", barrier, results)).start()
    assert [results.get(timeout=60) for _ in range(5)] == [["7.wav"]] * 5
    assert (tmp_path / "log").read_text() == "built\n"


def test_streams_and_a_change_that_only_reading_shows(tmp_path, server):
    build(tmp_path, [["a.wav"], ["b.wav"], ["c.wav"]], "path,text,who\na.wav,1,me\nb.wav,2,me\nc.wav,3,you\n")
    pipeline = ad.tar_table(f"{server.url}/{{0..2}}.tar", f"pipe:cat {tmp_path}/table.csv").then(ad.Decode())
    assert sorted((s.text, s.fields["who"]) for s in ad.Loader(pipeline, 3)) == [("1", "me"), ("2", "me"), ("3", "you")]
    write_tar(tmp_path / "1.tar", {"b.wav": wav(1)})
    with pytest.raises(ad.DataError, match=r"1\.tar has changed since it was indexed"):
        list(pipeline)


def test_attached_lines_follow_the_tables_rows(tmp_path):
    (tmp_path / "lines").write_text("1\n2\n3\n")
    pipeline = build(tmp_path, [["c.wav", "a.wav"]], "path\ttext\na.wav\tx\nb.wav\tx\nc.wav\tx\n")
    assert [s.fields["n"] for s in pipeline.then(ad.AttachLines("n", tmp_path / "lines"))] == ["3", "1"]
