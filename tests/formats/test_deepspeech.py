import numpy as np
import pytest
import tables

import asrdata as ad
from tests.corpus import ids, noise, wav

HEADER = "wav_filename,wav_filesize,transcript\n"


def write_csv(folder, clips, name="train.csv"):
    """`clips` maps each name to its seconds and transcript."""
    folder.mkdir(parents=True, exist_ok=True)
    for clip, (seconds, _) in clips.items():
        (folder / clip).write_bytes(wav(seconds, clip))
    (folder / name).write_text(HEADER + "".join(f"{clip},44,{text}\n" for clip, (_, text) in clips.items()))
    return folder / name


def test_several_csvs_with_paths_relative_to_each(tmp_path):
    x, y = (
        write_csv(tmp_path / "x", {"a.wav": (0.1, "nan")}),
        write_csv(tmp_path / "y", {"a.wav": (0.2, ""), "b.wav": (0.3, '"b, ""c"""')}),
    )
    for csvs in [x, y], f"{x},{y}", tmp_path / "*/train.csv":
        samples = list(ad.deepspeech_csv(csvs).then(ad.Filter(lambda s: s.duration < 1), ad.Decode()))
        assert [(s.id, s.text, len(s.audio)) for s in samples] == [
            ("x/a.wav", "nan", 1600),
            ("y/a.wav", "", 3200),
            ("y/b.wav", 'b, "c"', 4800),
        ]
    assert (samples[2].fields, samples[2].origin.line) == ({"wav_filesize": 44}, 3)


def test_audio_that_changes_is_not_cut_to_its_old_duration(tmp_path):
    pipeline = ad.deepspeech_csv(write_csv(tmp_path, {"a.wav": (0.1, "a")})).then(ad.Decode())
    list(pipeline)
    (tmp_path / "a.wav").write_bytes(wav(2))
    assert np.array_equal(next(iter(pipeline)).audio, noise(32_000))


def test_faults_name_their_line_over_many_blocks(tmp_path):
    (tmp_path / "a.wav").write_bytes(wav(0.1))
    (tmp_path / "t.csv").write_text(HEADER + "a.wav,1,x\n" * 1500 + "a.wav,1\ngone.wav,1,x\n")
    pipeline = ad.deepspeech_csv(tmp_path / "t.csv").then(ad.BatchByDuration(9))
    with pytest.raises(ad.DataError, match=r"t\.csv line 1502: malformed row"):
        list(pipeline)
    assert len(ids(skipping := pipeline.options(on_error="skip"))) == 1500
    assert skipping.report().skipped == {"malformed row": 1, "missing file": 1}


def test_a_command_in_a_csv_is_not_run_by_indexing(tmp_path):
    (tmp_path / "t.csv").write_text(HEADER + f"pipe:touch {tmp_path}/ran,1,x\n")
    with pytest.raises(ad.ConfigError, match="allow_pipes"):
        list(ad.deepspeech_csv(tmp_path / "t.csv"))
    assert not (tmp_path / "ran").exists()


def test_encoding(tmp_path):
    (tmp_path / "t.csv").write_text(HEADER + "a.wav,1,café\n", "cp1252")
    with pytest.raises(ad.DataError, match="encoding="):
        list(ad.deepspeech_csv(tmp_path / "t.csv"))
    assert [s.text for s in ad.deepspeech_csv(tmp_path / "t.csv", encoding="cp1252")] == ["café"]


def write_with_pytables(path, features, labels, counted_padding):
    with tables.open_file(path, "w") as file:
        filters = tables.Filters(complevel=1)
        stored = file.create_vlarray("/", "features", tables.Float32Atom(), filters=filters)
        transcripts = file.create_vlarray("/", "transcript", tables.Int32Atom(), filters=filters)
        for frames, row in zip(features, labels, strict=True):
            stored.append(np.pad(frames, ((9, 9), (0, 0))).ravel())
            transcripts.append(np.int32(row))
        file.create_array("/", "features_len", [len(frames) + counted_padding for frames in features])
        file.create_array("/", "transcript_len", list(map(len, labels)))
    return path


@pytest.mark.parametrize("counted_padding", [0, 18], ids=["0.4", "0.2"])
def test_caches_that_deepspeech_wrote(tmp_path, counted_padding):
    features, labels = [noise(frames, frames, 26) for frames in (50, 1, 7)], [[8, 9, 0, 1], [], [3]]
    path = write_with_pytables(tmp_path / "train.hdf5", features, labels, counted_padding)
    samples = list(ad.Loader(ad.corpus(path), 2))
    assert all(np.array_equal(sample.features, frames) for sample, frames in zip(samples, features, strict=True))
    assert [(s.id, s.duration, s.labels.tolist()) for s in samples] == [
        ("0", 1, labels[0]),
        ("1", 0.02, []),
        ("2", 0.14, [3]),
    ]
    with pytest.raises(ad.DataError, match=r"train\.hdf5, member '0': .*Check num_coefficients"):
        list(ad.deepspeech_cache(path, num_coefficients=13))


def test_a_half_written_cache_of_deepspeechs(tmp_path):
    with tables.open_file(tmp_path / "a.h5", "w") as file:
        file.create_vlarray("/", "features", tables.Float32Atom())
    with pytest.raises(ad.DataError, match="no dataset 'features_len'"):
        list(ad.deepspeech_cache(tmp_path / "a.h5"))
