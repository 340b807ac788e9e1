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
    """Write any corpus as a NeMo tarred set, which both NeMo and `corpus` read.

    The folder gets `audio_0.tar` and so on, `sharded_manifests/manifest_0.json` and so on,
    `tarred_audio_manifest.json` with all the rows, and `metadata.yaml`. The same input gives the same bytes on any
    number of workers, so `metadata.yaml` has no date. Re-encoded audio also depends on the version of libsndfile.

    **Rows** keep their text, language, offset, duration and fields. A missing duration is read from the audio. Rows
    marked `_skipme` are left out and counted. Shards differ by one row at most or, where recordings have several rows,
    by less than the rows of two recordings.

    - A recording is stored once, in one shard, however far apart its rows were. Its first row has the member's name,
      and the others add `-sub1`, `-sub2` and so on. NeMo's Lhotse reader knows that convention. Its classic reader
      loses those rows, so cut the recordings for it, as in the second example.
    - A row for one channel of a file, such as a Lhotse cut, keeps its `_channel`, and the report notes it. `corpus`
      heeds that field and NeMo does not, so cut those recordings for NeMo too.
    - Names are flattened as by NeMo's converter: `/data/v1.2/a.wav` becomes `_data_v1_2_a.wav`, cut to its last 200
      bytes. If names are then the same, ignoring case and extension, the later ones add `~2`, `~3` and so on. The
      extension follows the content. The output of a command is named by its sample's id.
    - A packed sample's id is its row's name. To keep the old id, copy it into `fields` with a `Map`.
    - A field with the name of one of NeMo's keys, such as `text` beside `text_field="answer"`, is stored as
      `source_text`, and the report notes it. An old `shard_id` is replaced.

    **Audio** is copied without being decoded, so damage inside a file is copied too. A file that NeMo cannot open,
    such as M4A, WebM, SPHERE or an MP3 that begins with padding, is converted to FLAC. If that fails, as for M4A
    without the `av` extra, it is copied. The report notes both. Channels are kept.

    A bad row stops the run. To leave out every fault, pack the copy that `asrdata check --write-manifest` makes. For
    another layout than NeMo's, the option `on_error="skip"` skips the rows whose audio cannot be found.

    **Stages.** Filters, maps and your own stages apply, to one source shard at a time. `CutWindows`, and `Truncate`
    before `Decode`, give segments. These are left out, so that a training recipe can be packed as it is: shuffling,
    batching, augmentation, built-in load stages such as `Decode` and `Fbank`, and a recipe's `cache` with all after it.

    The exception is a `Filter`, `Map`, `Truncate` or stage of your own after `Decode`. Then the stages up to that one
    run, and each sample's `audio` becomes a member of its own: 16-bit FLAC clipped at ±1, or Opus.

    **After a kill**, make the same call again. Finished shards wait in the hidden folder `.OUT.pack` beside `out`. A
    shard is written again only if its rows, its audio or the arguments have changed. A change in a remote loose file
    is not seen.

    **Space.** Audio from compressed, remote or piped tars, and decoded audio, is first set aside in that folder, so
    it needs twice the space of the result. So does a file system without hard links. Memory does not grow with the
    corpus: rows are sorted on disk, partly in `TMPDIR`.

    Args:
        pipeline: The corpus, with any stages.
        out: The folder to write. It appears only when all the shards are done.
        shards: How many tars to write; at most one for each recording.
        shuffle: Shuffle the recordings over all the shards. Otherwise they keep the corpus's order.
        seed: The seed of that shuffle.
        sample_rate: Resample audio that has another rate. It becomes FLAC, unless `codec` is `"opus"`.
        codec: Re-encode audio that is in another format. FLAC gets 16 bits, or 24 if the source has more than 16. Opus
            has only 8, 12, 16, 24 and 48 kHz: any other rate is raised to the next of those, or lowered to 48 kHz.
        num_workers: How many processes work. None starts one for each core, and 0 starts none.
        ray: The address of a running Ray cluster to work on: `"HOST:PORT"` or `"auto"`.
        overwrite: Replace an earlier pack, with all else in its folder. The source, or a folder that no pack made, is
            never replaced.

    Returns:
        The account of the rows.

    Examples:
        ```python
        short = ad.corpus(".").then(ad.FilterDuration(max_seconds=20))
        report = ad.pack(short, "packed", shards=2, shuffle=True)
        assert ad.corpus("packed").num_samples() == report.delivered
        ```

        Cut recordings into their segments, in mono:

        ```python
        ad.pack(ad.corpus(".").then(ad.Decode(16_000), ad.Map(lambda sample: sample)), "cut", shards=2)
        ```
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
