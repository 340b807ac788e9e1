"""States that releases have saved must resume at the same batches for ever. Add cases; never edit them."""

import itertools
import json
from pathlib import Path

import pytest

import asrdata as ad
from tests.corpus import row, write_manifest, write_tar

STORED = json.loads(Path(__file__).with_name("stored_states.json").read_text())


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
