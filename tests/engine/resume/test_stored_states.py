"""States that releases have saved must resume at the same batches for ever. Add cases; never edit them."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import asrdata as ad
from tests.corpus import row, wav, write_manifest, write_tar
from tests.layouts import CLIPS, LAYOUTS, write, written

STORED = json.loads(Path(__file__).with_name("stored_states.json").read_text())
STORED_LAYOUTS = json.loads(Path(__file__).with_name("stored_layouts.json").read_text())
"""The sizes of gzip, Parquet and HDF5 files depend on the library that wrote them, so those states have "?"."""


def pipelines(folder):
    rows = [row(f"{number}.wav", 1 + number * 7 % 10, shard_id=number // 10) for number in range(60)]
    manifest = write_manifest(folder / "manifest.json", rows)
    for shard in range(6):
        write_tar(folder / f"audio_{shard}.tar", {row["text"]: b"" for row in rows if row["shard_id"] == shard})
    tarred, plain = ad.nemo_tarred(manifest, folder / "*.tar"), ad.nemo(manifest)
    mixed = ad.mix([tarred, ad.mix([plain, tarred], by="hours")], [2, 1], tags=[{"task": "asr"}, None])
    return {
        "v1 tarred": tarred.then(ad.Truncate(8, "random"), ad.Shuffle(), ad.BatchByDuration(20)),
        "v1 lanes": (tarred + plain).then(ad.Shuffle(), ad.BatchByBucket([5, 10], [3, 2])).repeat().options(lanes=3),
        "v1 across": tarred.then(ad.Shuffle(reach="corpus"), ad.BatchByDuration(20)),
        "v1 edits": plain.then(
            ad.SpeedPerturb(probability=0.8), ad.CutWindows(6), ad.Shuffle(), ad.JoinClips(8), ad.BatchByDuration(20)
        ),
        "v1 mix": mixed.then(ad.Shuffle(), ad.BatchBySize(3)),
    }


@pytest.mark.parametrize("name", STORED)
def test_a_stored_state_resumes(tmp_path, name):
    loader = ad.Loader(pipelines(tmp_path)[name])
    loader.load_state_dict(STORED[name]["state"])
    assert [" ".join(batch.ids) for batch in itertools.islice(loader, 6)] == STORED[name]["next"]


def lines_of(shards):
    for shard in shards:
        yield from (ad.Sample(line) for line in Path(shard.path).read_text().splitlines())


def layout(name, folder):
    if name in LAYOUTS:
        return ad.corpus(written(name, folder))
    clips = {f"{key}.wav": wav(seconds, key) for key, (seconds, _) in CLIPS.items()}
    write(folder / "loose", clips | {"a.csv": "wav_filename,transcript\n" + "".join(f"{n},x\n" for n in clips)})
    tars = [write_tar(folder / f"audio_{n}.tar", list(clips.items())[n::2]) for n in range(2)]
    table = write(folder, {"t.tsv": "".join(f"{name}\tx\n" for name in clips)}) / "t.tsv"
    rows = [row(name, shard_id=number % 2, words="x") for number, name in enumerate(clips)]
    manifest = write_manifest(folder / "manifest.json", rows)
    for number in range(13):
        np.save(folder / f"{number}.npy", np.ones((2, 5), np.int16))
    in_memory = ad.Pipeline(ad.Sample(key, features=torch.ones(3, 2)) for key in CLIPS)
    return {
        "nemo": lambda: ad.nemo(manifest, text_field="words"),
        "nemo tarred": lambda: ad.nemo_tarred(manifest, tars, text_field="words", strict=True),
        "tar table": lambda: ad.tar_table(tars, table, separator="\t", header=False),
        "spelt out": lambda: ad.shards(tars).then(
            ad.Shuffle(), ad.OpenTar(), ad.Filter(lambda member: True), ad.JoinManifest(manifest), ad.SkipMarked()
        ),
        "own reader": lambda: ad.shards(table).then(lines_of),
        "webdataset fields": lambda: ad.webdataset(written("webdataset", folder / "keyed"), audio_field="wav"),
        "deepspeech": lambda: ad.deepspeech_csv(folder / "loose/a.csv"),
        "bare audiofolder": lambda: ad.audiofolder(folder / "loose"),
        "codes": lambda: ad.codec_files(folder / "*.npy", frame_rate=50),
        "feature cache": lambda: ad.cached(in_memory, folder / "cache.h5", num_workers=0),
        "memory": lambda: in_memory,
    }[name]()


def shuffled_in_pairs(pipeline):
    return pipeline.then(ad.Shuffle(), ad.BatchBySize(2)).options(window_rows=4)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", STORED_LAYOUTS)
def test_a_stored_state_of_each_layout_resumes(tmp_path, name):
    loader = ad.Loader(shuffled_in_pairs(layout(name, tmp_path)))
    loader.load_state_dict(STORED_LAYOUTS[name]["state"])
    assert [" ".join(batch.ids) for batch in loader] == STORED_LAYOUTS[name]["next"]


def test_every_layout_has_a_stored_state():
    assert set(LAYOUTS) <= set(STORED_LAYOUTS)
