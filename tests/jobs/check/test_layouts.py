import shutil

import numpy as np
import pytest

import asrdata as ad
from asrdata.stages.decode import OWN_CHANNEL
from tests.corpus import encode, noise, wav, write_tar
from tests.jobs.check.faulty import checked, counts, places
from tests.layouts import write, written


@pytest.mark.parametrize(
    ("name", "rows"), [("common_voice/tw/test.tsv", 20), ("generated/hf_librispeech_5.parquet", 5)]
)
def test_published_corpora_are_sound(data, name, rows):
    result = checked(ad.corpus(data / name))
    assert (result["faults"], result["rows"]["sound"]) == ([], rows)


def test_it_goes_on_past_a_parquet_file_that_does_not_open(data, tmp_path):
    shutil.copy(data / "generated/hf_librispeech_5.parquet", tmp_path / "1.parquet")
    (tmp_path / "0.parquet").write_bytes(b"PAR1")
    result = checked(ad.hf_parquet(tmp_path / "*.parquet"))
    assert places(result) == {("damaged Parquet", None, "0.parquet", None)}
    assert result["rows"]["sound"] == 5


def test_webdataset(tmp_path):
    write_tar(tmp_path / "1.tar", {"a.wav": wav(1), "a.txt": b"one", "b.wav": wav(2), "c.txt": b"three"})
    found = {each[:2] for each in places(checked(ad.webdataset(tmp_path / "{0..1}.tar")))}
    assert found == {("missing file", None), ("empty text", "b.wav"), ("text without audio", "c.txt")}


def test_a_channel_is_judged_on_its_own():
    call = encode(np.stack([noise(8000), np.zeros(8000)], 1))
    sides = [ad.Sample(str(n), fields={OWN_CHANNEL: n}, source=call) for n in range(2)]
    assert counts(checked(ad.Pipeline(sides))) == {"silence": 1}


@pytest.mark.parametrize(
    ("layout", "source", "gone"),
    [
        ("parquet", "hf_parquet: data/train-{0..2}-of-3.parquet", "data/train-0-of-3.parquet"),
        ("shar", "corpus: .", "recording.000000.tar"),
        ("shar", "corpus: .", "cuts.000000.jsonl.gz"),
    ],
)
def test_it_goes_on_past_a_missing_file(layout, source, gone, tmp_path):
    write(written(layout, tmp_path), {"recipe.yaml": f"source:\n  {source}"})
    whole = checked(ad.from_yaml(tmp_path / "recipe.yaml"))
    (tmp_path / gone).unlink()
    result = checked(pipeline := ad.from_yaml(tmp_path / "recipe.yaml"))
    assert counts(result).keys() - counts(whole).keys() == {"missing file"}
    assert result["rows"]["sound"] > 0
    with pytest.raises(ad.DataError, match="no such"):
        list(pipeline.options(on_error="skip"))
