import pytest

import asrdata as ad
from tests.layouts import heard, put, skipping

TWO = [("one", 0.5), ("two words", 0.25)]


@pytest.mark.parametrize(
    ("audio", "text"),
    [
        ("{}/1.wav", "{}/1.txt"),
        ("{}.v2.wav", "{}.v2.LAB"),
        ("{}.wav", "{}.wav.txt"),
        ("wav/{}/1.wav", "txt/{}/1.txt"),
        ("{}/audio/1.wav", "{}/text/1.txt"),
        ("{}.wav", "transcripts/{}.txt"),
        ("wavs/{}.wav", "{}.txt"),
    ],
)
def test_beside_or_in_parallel(tmp_path, audio, text):
    files = {audio.format("a"): 0.5, text.format("a"): "\ufeffone\r\n", audio.format("b"): 0.25}
    pipeline = ad.corpus(put(tmp_path, files | {text.format("b"): "two\n\nwords", "README.txt": "About it"}))
    assert heard(pipeline) == TWO
    assert not skipping(pipeline)[1].notes


def test_both_sides_are_accounted_for_and_no_clip_gets_the_text_of_another(tmp_path):
    files = {"a/1.wav": 0.1, "a/1.txt": "x", "b/1.wav": 0.1, "b/2.txt": "y", "b/3.wav": 0.1, "b/3.txt": b"\xff"}
    pipeline = ad.text_files(put(tmp_path, files))
    with pytest.raises(ad.DataError, match=r"b/3\.txt line 1: this is not utf-8"):
        list(pipeline)
    names, report = skipping(pipeline)
    assert (names, report.skipped.total()) == (["a/1"], 1)
    assert report.notes == {"audio without a row": 2, "text without audio": 1}


@pytest.mark.parametrize(
    ("files", "calls"),
    [
        ({"a.de.txt": "x", "a.en.txt": "y"}, ["text_ending='.de.txt'", "text_ending='.en.txt'"]),
        ({"de/a.txt": "x", "en/a.txt": "y"}, ["text_folder='de'", "text_folder='en'"]),
        ({"a.txt": "x", "a.flac": 0.2}, ["audio_ending='.flac'", "audio_ending='.wav'"]),
    ],
)
def test_two_readings_are_refused_with_calls_that_work(tmp_path, files, calls):
    with pytest.raises(ad.ConfigError) as error:
        list(ad.corpus(put(tmp_path, files | {"a.wav": 0.1})))
    printed = [line.strip() for line in str(error.value).splitlines()[1:]]
    assert printed == [f"ad.text_files({str(tmp_path)!r}, {each})" for each in calls]
    assert len({heard(eval(each))[0] for each in printed}) == 2


def test_splits_are_not_joined(tmp_path):
    put(
        tmp_path, {f"{split}/a.{ending}": c for split in ("train", "dev") for ending, c in [("wav", 0.1), ("txt", "x")]}
    )
    with pytest.raises(ad.ConfigError, match="several corpora; name one of 'dev', 'train'"):
        ad.corpus(tmp_path)


def test_a_table_beside_text_files_is_a_second_reading(tmp_path):
    with pytest.raises(ad.ConfigError, match=r"(?s)ad\.table\(.*ad\.text_files\("):
        ad.corpus(put(tmp_path, {"a.wav": 0.1, "a.txt": "x", "t.csv": "path,text\na.wav,y\n"}))


def test_an_edited_text_is_read_again(tmp_path):
    for text in "one", "two!":
        assert [s.text for s in ad.text_files(put(tmp_path, {"a.wav": 0.1, "a.txt": text}))] == [text]


def test_where_nothing_fits_it_gives_the_nearest_call(tmp_path):
    with pytest.raises(ad.ConfigError, match=r"It holds 'a\.wav'\. The nearest call is ad\.audiofolder\("):
        ad.corpus(put(tmp_path, {"a.wav": 0.1}))


@pytest.mark.parametrize(
    "labels", ["#\n0.11 125 pau\n0.20 125 ao", "0 3125000 sil\n3125000 3525000 m", "0.1\t0.4\thi", "[0.1,0.4]\tann\thi"]
)
def test_labels_with_times_are_not_taken_for_text(tmp_path, labels):
    put(tmp_path, {"wav/a.wav": 0.5, "lab/a.lab": labels})
    with pytest.raises(ad.ConfigError, match="no corpus was recognised"):
        ad.corpus(tmp_path)
    with pytest.raises(ad.DataError, match=r"a\.lab holds labels with times"):
        list(ad.text_files(tmp_path))


def test_spoken_numbers_are_text(tmp_path):
    assert heard(ad.corpus(put(tmp_path, {"a.wav": 0.5, "a.txt": "1.5 2 3"}))) == [("1.5 2 3", 0.5)]
