"""Writing small corpora with the standard library and soundfile, independently of the package."""

import io
import json
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

import asrdata as ad

RATE = 16_000


def noise(frames, key="", channels=None):
    """Distinct audio for each key, exact in 16 bits."""
    rng = np.random.default_rng(zlib.crc32(str(key).encode()))
    return rng.integers(-9000, 9000, (frames, channels) if channels else frames).astype(np.float32) / 32768


def encode(audio, format="WAV", subtype=None, rate=RATE):
    out = io.BytesIO()
    soundfile.write(out, audio, rate, format=format, subtype=subtype)
    return out.getvalue()


def wav(seconds, key="", rate=RATE):
    return encode(noise(round(seconds * rate), key), rate=rate)


def write_tar(path, members, mode="w", format=tarfile.PAX_FORMAT):
    """`members` is a dict or a list of pairs. None for content makes a directory."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, format=format) as tar:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.type, info.size = (tarfile.DIRTYPE, 0) if data is None else (tarfile.REGTYPE, len(data))
            tar.addfile(info, io.BytesIO(data or b""))
    return path


def write_manifest(path, rows):
    """A row that is a string is written as it is."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    lines = (row if isinstance(row, str) else json.dumps(row, ensure_ascii=False) for row in rows)
    Path(path).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def row(name, duration=0.1, **more):
    return {"audio_filepath": name, "duration": duration, "text": name, **more}


def one_shard(folder, members, rows, **options):
    manifest = write_manifest(folder / "manifest_0.json", rows)
    return ad.nemo_tarred(manifest, write_tar(folder / "audio_0.tar", members), **options)


@dataclass
class Tarred:
    """A corpus in NeMo's layout. Each row's text and id are its member's name, and its audio is `noise` of that."""

    folder: Path
    manifests: list
    tars: list
    rows: list

    @property
    def names(self):
        return [row["audio_filepath"] for row in self.rows]

    @property
    def whole_manifest(self):
        return self.folder / "tarred_audio_manifest.json"

    def pipeline(self, *stages, **options):
        return ad.nemo_tarred(self.manifests, self.tars).then(*stages).options(**options)


def write_tarred(folder, sizes, *, first_id=0, prefix="", bad=(), seconds=(0.03, 0.2)):
    """Shards of the given sizes. The rows whose numbers are in `bad` get audio that is cut short."""
    corpus, rng = Tarred(Path(folder), [], [], []), np.random.default_rng(len(sizes))
    for shard, size in enumerate(sizes, first_id):
        rows, members = [], {}
        for index in range(size):
            name, duration = f"{prefix}s{shard}_{index}.wav", round(rng.uniform(*seconds), 3)
            members[name] = wav(duration, name)[: -9 if len(corpus.rows) + index in bad else None]
            rows.append(row(name, duration, shard_id=shard))
        corpus.tars.append(write_tar(corpus.folder / f"audio_{shard}.tar", members))
        corpus.manifests.append(write_manifest(corpus.folder / f"sharded_manifests/manifest_{shard}.json", rows))
        corpus.rows += rows
    write_manifest(corpus.whole_manifest, corpus.rows)
    return corpus


def ids(batches):
    """The ids delivered, in order, without fillers."""
    items = [item for item in batches if not item.is_filler]
    return [name for item in items for name in (item.ids if isinstance(item, ad.Batch) else [item.id])]
