import io
from unittest.mock import Mock

import datasets
import numpy as np
import pytest
import soundfile

import asrdata as ad
from asrdata.errors import StorageError
from asrdata.stages import duration
from asrdata.storage.blob import FileBlob
from asrdata.storage.parquet import GroupAudio
from tests.corpus import ids, noise, wav, write_manifest
from tests.engine.simulate import run_job
from tests.layouts import CLIPS, assert_clips, decoded, skipping, write, write_parquet, written

UNDECODED = datasets.Audio(sampling_rate=8000, decode=False)


@pytest.fixture
def group_reads(monkeypatch):
    """One entry for each time that a row group's audio is read."""
    reads, values = [], GroupAudio.values
    monkeypatch.setattr(GroupAudio, "values", lambda self: reads.append(1) or values(self))
    return reads


def clip(seconds=0.1, key=""):
    return {"bytes": wav(seconds, key), "path": "a.wav"}


def test_parquet_equals_datasets(tmp_path, group_reads):
    rows = [{"speech": clip(2, n % 7), "Sentence": f"{n} ", "speaker_id": n, "locale": "tw"} for n in range(9)]
    theirs = datasets.Dataset.from_list(rows).cast_column("speech", UNDECODED)
    theirs.to_parquet(tmp_path / "train.parquet", batch_size=4)
    for ours, row in zip(decoded(ad.corpus(tmp_path)), theirs, strict=True):
        assert np.array_equal(ours.audio, soundfile.read(io.BytesIO(row["speech"]["bytes"]))[0])
        assert (ours.text, ours.language, ours.sample_rate) == (row["Sentence"], "tw", 16_000)
        assert (ours.id, ours.fields["speaker"]) == (f"train/{row['speaker_id']}", str(row["speaker_id"]))
    assert len(group_reads) == 3  # for the index: the clips are then ranges of the file


def test_real_parquet(data):
    for sample in (samples := decoded(ad.corpus(data / "generated"))):
        assert np.array_equal(sample.audio, soundfile.read(data / "speech/librispeech" / sample.origin.member)[0])
    assert (len(samples), samples[0].text, samples[0].fields) == (5, "MARIE SIGHED", {"id": "237-134500-0001"})


def test_compressed_audio_is_read_once_an_epoch_and_not_for_planning(tmp_path, group_reads):
    pipeline = ad.corpus(written("compressed parquet", tmp_path)).then(ad.Shuffle(), ad.BatchByDuration(0.2))
    for epoch in 1, 2:
        (batches,), _ = run_job(pipeline.then(ad.Decode()).options(buffer_bytes=3000), 1, 3)
        assert (len(set(ids(batches))), len(group_reads)) == (len(CLIPS), 8 * epoch)
    assert (pipeline.num_samples(), len(group_reads)) == (len(CLIPS), 16)


@pytest.mark.parametrize("options", [{"use_dictionary": False}, {"data_page_version": "2.0"}, {}], ids=str)
def test_uncompressed_parquet_with_repeats_and_gaps(tmp_path, options):
    write(tmp_path, {"loose.wav": wav(0.2, "l")})
    cells = [clip(key="a"), clip(key="a"), {"bytes": None, "path": "loose.wav"}, None, clip(key="b")]
    path = write_parquet(tmp_path / "t.parquet", [{"audio": cell} for cell in cells], compression="none", **options)
    with pytest.raises(ad.DataError, match=r"t\.parquet line 4: .*neither bytes nor a path"):
        list(ad.hf_parquet(path))
    samples = list(pipeline := ad.hf_parquet(path).options(on_error="skip"))
    assert [s.source.read() for s in samples] == [wav(0.1, "a"), wav(0.1, "a"), wav(0.2, "l"), wav(0.1, "b")]
    assert ([s.duration for s in samples], pipeline.report().notes) == ([0.1, 0.1, 0.2, 0.1], {"row without text": 4})


def test_normalized_text_is_the_text_and_stays_a_field(tmp_path):
    row = {"audio": clip(), "text_normalized": "Two.", "text_original": "2."}
    (sample,) = ad.hf_parquet(write_parquet(tmp_path / "t.parquet", [row]))
    assert (sample.text, sample.fields) == ("Two.", {"text_normalized": "Two.", "text_original": "2."})


def test_parquet_columns(tmp_path):
    path = write_parquet(tmp_path / "t.parquet", [{"a": clip(), "b": clip(0.2), "text": "x", "de": "y"}])
    with pytest.raises(ad.ConfigError, match="audio in 'a', 'b': choose one"):
        ad.hf_parquet(path)
    (sample,) = ad.hf_parquet(path, audio_column="b", text_column="de")
    assert (sample.duration, sample.text, sample.fields) == (0.2, "y", {"text": "x"})
    with pytest.raises(ad.DataError, match="no 'fr', only 'text', 'de'"):
        list(ad.hf_parquet(path, audio_column="b", text_column="fr"))
    with pytest.raises(ad.ConfigError, match="arrays are not supported"):
        ad.hf_parquet(write_parquet(path, [{"audio": {"array": [0.0], "sampling_rate": 8000}}]))


def test_damaged_parquet(tmp_path):
    path = written("compressed parquet", tmp_path) / "data/train-1-of-3.parquet"
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 100 + content[104:])
    assert skipping(ad.corpus(tmp_path))[1].skipped == {"damaged Parquet": 2}
    path.write_bytes(content[:-100])
    with pytest.raises(ad.DataError, match=r"train-1-of-3\.parquet is not Parquet, or is damaged"):
        list(ad.corpus(tmp_path))


def test_remote_parquet(tmp_path, server):
    written("parquet", tmp_path)
    pipeline = ad.hf_parquet(f"{server.url}/data/train-{{0..2}}-of-3.parquet")
    for each in pipeline, pipeline.options(cache_dir=tmp_path / "cache"):
        assert_clips(decoded(each))


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_audiofolder_equals_datasets(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)  # or it reports the load to a server
    rows = [{"file_name": f"clips/{n}.wav", "transcription": f'a, "b" {n}', "topic": f"t{n}"} for n in range(3)]
    folder = write(tmp_path / "set", {row["file_name"]: wav(0.1, row["topic"]) for row in rows})
    table = datasets.Dataset.from_list(rows)
    getattr(table, f"to_{kind.removesuffix('l')}")(folder / f"metadata.{kind}")
    text = datasets.Value("string")
    features = datasets.Features(audio=UNDECODED, transcription=text, topic=text)
    theirs = datasets.load_dataset(
        "audiofolder", data_dir=str(folder), split="train", features=features, cache_dir=str(tmp_path), streaming=True
    )
    for ours, (_, row) in zip(ad.corpus(folder), theirs._ex_iterable, strict=True):  # its own loop needs torchcodec
        assert (ours.source.path, ours.text) == (row["audio"], row["transcription"])
        assert ours.fields == {"topic": row["topic"]}


def test_audiofolder_accounts_for_both_sides(tmp_path):
    table = 'Clips\n\nFile Name;Text;Speaker\na.wav;"x;y";7\ngone.wav;z;7\nb.wav;1;2;3\n'
    pipeline = ad.corpus(write(tmp_path, {"a.wav": wav(0.1), "metadata.csv": table})).then(ad.Decode())
    with pytest.raises(ad.DataError, match=r"metadata\.csv line 6: .*4 cells"):
        list(pipeline)
    assert (skipping(pipeline)[0], skipping(pipeline)[1].notes) == (["a.wav"], {})
    write(tmp_path, {"more/c.wav": wav(0.1)})
    report = skipping(ad.corpus(tmp_path).then(ad.Decode()))[1]
    assert (report.skipped, report.notes) == ({"malformed row": 1, "missing file": 1}, {"audio without a row": 1})


def test_audiofolder_without_metadata(tmp_path):
    write(tmp_path, {"train/dog/1.wav": wav(0.1, 1), "train/cat/1.wav": wav(0.1, 2), "test/dog/2.wav": wav(0.1)})
    samples = decoded(ad.audiofolder(tmp_path / "train"))
    assert [(s.id, s.text, s.fields["label"]) for s in samples] == [
        ("cat/1.wav", None, "cat"),
        ("dog/1.wav", None, "dog"),
    ]
    assert np.array_equal(samples[1].audio, noise(1600, 1))
    with pytest.raises(ad.ConfigError, match="name one of 'test', 'train'"):
        ad.audiofolder(tmp_path)


def test_audiofolder_with_metadata_in_subfolders(tmp_path):
    for name in "ab":
        write_manifest(write(tmp_path / name, {"1.wav": wav(0.1)}) / "metadata.jsonl", [{"file_name": "1.wav"}])
    assert ids(pipeline := ad.audiofolder(tmp_path)) == ["a/1.wav", "b/1.wav"]
    assert pipeline.report().notes == {"row without text": 2}


def test_a_failed_read_is_not_taken_for_damage(tmp_path, monkeypatch):
    pipeline = ad.corpus(written("compressed parquet", tmp_path)).options(on_error="skip")
    pipeline.num_samples()
    monkeypatch.setattr(FileBlob, "read", Mock(side_effect=StorageError("the disk is gone")))
    with pytest.raises(StorageError, match="the disk is gone"):
        list(pipeline)


def test_a_state_does_not_fit_a_folder_of_other_audio(tmp_path):
    write(tmp_path, {"a/1.wav": wav(0.1), "moved/1.wav": wav(0.1), "other/2.wav": wav(0.1)})
    state = ad.Loader(ad.audiofolder(tmp_path / "a"), 0).state_dict()
    ad.Loader(ad.audiofolder(tmp_path / "moved"), 0).load_state_dict(state)
    with pytest.raises(ad.ConfigError, match="stages"):
        ad.Loader(ad.audiofolder(tmp_path / "other"), 0).load_state_dict(state)


def test_audiofolder_with_one_table_for_several_splits(tmp_path):
    tmp_path /= "dev"  # which is no split
    table = f"file_name,text\ndata/train/a.wav,x\n{tmp_path}/data/test/b.wav,y\n"
    write(tmp_path, {"data/train/a.wav": wav(0.1), "data/test/b.wav": wav(0.1), "metadata.csv": table})
    with pytest.raises(ad.ConfigError, match="splits test, train: choose one"):
        ad.corpus(tmp_path)
    delivered, report = skipping(ad.audiofolder(tmp_path, "test"))
    assert (delivered, report.rows, report.notes) == ([f"{tmp_path}/data/test/b.wav"], 1, {})
    assert [s.text for s in ad.corpus(tmp_path / "metadata.csv")] == ["x", "y"]
    (tmp_path / "metadata.csv").unlink()
    assert ids(ad.audiofolder(tmp_path, "train")) == ["a.wav"]


def test_audiofolder_leaves_out_no_subfolder_and_no_column(tmp_path):
    write(tmp_path, {"a/1.wav": wav(0.1), "b/1.wav": wav(0.1), "a/metadata.csv": "file_name,text,Text\n1.wav,x,y\n"})
    with pytest.raises(ad.ConfigError, match="audio without metadata, in 'b/'"):
        ad.audiofolder(tmp_path)
    with pytest.raises(ad.DataError, match="several columns called 'text'"):
        list(ad.audiofolder(tmp_path / "a"))


def test_the_headers_of_files_that_parquet_names_are_stored(tmp_path, monkeypatch):
    write(tmp_path, {"a.wav": wav(0.1), "b.wav": wav(0.2)})
    rows = [{"audio": {"bytes": None, "path": name}, "text": "x"} for name in ("a.wav", "b.wav")]
    pipeline = ad.hf_parquet(write_parquet(tmp_path / "t.parquet", rows))
    assert [s.duration for s in pipeline] == [0.1, 0.2]
    write(tmp_path, {"b.wav": wav(0.3)})
    monkeypatch.setattr("asrdata.stages.duration.probe", probe := Mock(wraps=duration.probe))
    assert ([s.duration for s in pipeline], probe.call_count) == ([0.1, 0.3], 1)
