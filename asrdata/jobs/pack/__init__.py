"""Writing any corpus as a NeMo tarred set.

It takes three steps. `listing` writes down each source shard's rows and where their audio is, `dealing` shares the
recordings out, and `tars` writes each new shard. What they hand on is on disk, so memory does not grow with the corpus.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal

import yaml

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError
from asrdata.jobs.outputs import Piece, concatenate, emptied, link, result_folder, working
from asrdata.jobs.pack.dealing import deal
from asrdata.jobs.pack.encoding import Encoding
from asrdata.jobs.pack.listing import list_shard
from asrdata.jobs.pack.rows import for_packing
from asrdata.jobs.pack.tars import MANIFEST, TAR, write_shard
from asrdata.jobs.workers import Workers
from asrdata.model.report import Report
from asrdata.validation import check_flag, check_integer


def pack(
    pipeline: Pipeline,
    out: str | os.PathLike[str],
    shards: int,
    *,
    shuffle: bool = False,
    seed: int = 0,
    sample_rate: int | None = None,
    codec: Literal["flac", "opus"] | None = None,
    num_workers: int | None = None,
    ray: str | None = None,
    overwrite: bool = False,
) -> Report:
    """Write every sample once into the folder `out`, as that many tars with their manifests, and return the account.

    Audio files are copied unchanged, unless NeMo cannot open them, or `sample_rate` or `codec` asks for another form.
    """
    if not isinstance(pipeline, Pipeline):
        raise ConfigError(f"pack takes a Pipeline, such as ad.corpus(path), not {type(pipeline).__name__}")
    check_integer("shards", shards, least=1)
    check_flag("shuffle", shuffle)
    check_integer("seed", seed, least=0)
    encoding, workers = Encoding(codec, sample_rate), Workers(num_workers, ray)
    out, source = Path(out).expanduser().resolve(), for_packing(pipeline)
    options, report = source.outline.options, Report()
    if out.is_file():
        raise ConfigError(f"{out} is a file, so it is left alone; a tarred set is a folder")
    with working("pack", out, [out], source, overwrite) as work:
        lists = {Piece(work.folder / "lists" / str(number)): shard for number, shard in enumerate(source.shards())}
        for listed in workers.map(lambda job: list_shard(*job, encoding), lists.items(), "listing rows"):
            source.check_errors(report := report + listed, finished=False)
        source.check_errors(report, finished=True)
        if not report.delivered:
            raise DataError(f"there is nothing to pack: {report}")

        folders = [piece.files for piece in lists]
        plans = deal(folders, shards, seed if shuffle else None, emptied(work.folder / "plans"))
        tars = [Piece(work.folder / "tars" / str(number)) for number in range(shards)]
        stored, counts = Report(), []
        for written in workers.map(
            lambda n: write_shard(tars[n], n, plans[n], folders, encoding, options), range(shards), "writing shards"
        ):
            counts.append(written.delivered)
            source.check_errors(stored := stored + written, finished=False)
        report.delivered = 0
        source.check_errors(report := report + stored, finished=True)
        if not report.delivered:
            raise DataError(f"there is nothing to pack: {report}")

        new = result_folder("pack", emptied(work.folder / "spare"))
        _gather(tars, new)
        (new / "metadata.yaml").write_text(_metadata(counts, seed if shuffle else None, codec))
        work.publish([new], tars)
    return report


def _gather(tars: list[Piece], folder: Path) -> None:
    (folder / "sharded_manifests").mkdir()
    for number, piece in enumerate(tars):
        link(piece.files / TAR, folder / f"audio_{number}.tar")
        link(piece.files / MANIFEST, folder / f"sharded_manifests/manifest_{number}.json")
    concatenate([piece.files / MANIFEST for piece in tars], folder / "tarred_audio_manifest.json")


def _metadata(counts: list[int], seed: int | None, codec: str | None) -> str:
    """With the keys of NeMo's converter, and no date, so that the same input gives the same bytes."""
    config = {
        "num_shards": len(counts), "shuffle": seed is not None, "shuffle_seed": None if seed is None else int(seed),
        "min_duration": None, "max_duration": None, "sort_in_shards": False, "slice_with_offset": False,
        "shard_manifests": True, "keep_files_together": True, "force_codec": codec,
        "use_lhotse": False, "use_bucketing": False, "num_buckets": None, "bucket_duration_bins": None,
    }  # fmt: skip
    metadata: dict[str, object] = {
        "created_datetime": None, "version": 0, "num_samples_per_shard": sum(counts) // len(counts),
        "is_concatenated_manifest": False, "dataset_config": config, "history": [],
    }  # fmt: skip
    return yaml.safe_dump(metadata, sort_keys=False)
