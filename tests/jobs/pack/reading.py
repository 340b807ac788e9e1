"""Reading a tarred set by NeMo's rules, with the standard library."""

import json
import os
import re
import tarfile

import yaml


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_as_nemo(folder):
    """For each shard, its rows with their members' bytes. Anything that either of NeMo's readers trips on fails."""
    count = yaml.safe_load((folder / "metadata.yaml").read_text())["dataset_config"]["num_shards"]
    assert len(list(folder.glob("*.tar"))) == len(list(folder.glob("sharded_manifests/*"))) == count
    shards, keys = [], []
    for number in range(count):
        rows = _rows(folder / f"sharded_manifests/manifest_{number}.json")
        with tarfile.open(folder / f"audio_{number}.tar", "r|") as tar:
            members = [(member.name, tar.extractfile(member).read()) for member in tar]
        assert (folder / f"audio_{number}.tar").read_bytes().endswith(bytes(1024))
        names = [re.sub(r"-sub\d+(\.[^.]+)?$", r"\1", row["audio_filepath"]) for row in rows]
        assert list(dict.fromkeys(names)) == [name for name, _ in members]
        assert all(name.count(".") == 1 and "/" not in name and len(name.encode()) < 255 for name in names)
        assert all(row["shard_id"] == number and row["duration"] > 0 for row in rows)
        keys += [os.path.splitext(row["audio_filepath"])[0].lower() for row in rows]
        shards.append([(row, dict(members)[name]) for row, name in zip(rows, names, strict=True)])
    assert len(set(keys)) == len(keys)
    assert _rows(folder / "tarred_audio_manifest.json") == [row for shard in shards for row, _ in shard]
    return shards


def _rows(path):
    with open(path, encoding="utf-8") as file:
        return list(map(json.loads, file))
