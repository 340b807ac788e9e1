"""Computing a pipeline's features once."""

from __future__ import annotations

import itertools
import logging
import os
import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import torch

from asrdata.engine import Pass, Pipeline, outline
from asrdata.errors import ConfigError, DataError
from asrdata.formats.deepspeech import deepspeech_cache
from asrdata.jobs.outputs import check_can_hold, check_writable, emptied
from asrdata.jobs.parallel_load import parallel_load
from asrdata.jobs.workers import Workers
from asrdata.model.component import Trait
from asrdata.model.report import Report
from asrdata.model.sample import Sample, place
from asrdata.model.timed import fields_to_store
from asrdata.storage.atomic import replacing
from asrdata.storage.feature_file import MAGIC, FeatureFile, FeatureWriter, Stored, is_other_hdf5

_SAMPLES_AT_A_TIME = 16
_DEEPSPEECH_CONTEXT = 9
_MOST_WORKERS = 16


def cached(
    pipeline: Pipeline, path: str | os.PathLike[str], *, num_workers: int | None = None, ray: str | None = None
) -> Pipeline:
    """Compute a pipeline's features and labels once, into an HDF5 file, and return a pipeline that reads it.

    The file is built during this call, unless it is current. It needs the `hdf5` extra.

    Shuffling, batching and context are left out of the file, so add them to the result. Stages see one shard at a
    time, and a random stage is stored as it drew once. The result has the corpus's order and unpadded `features`. It
    shuffles, buckets and resumes like any corpus, and planning reads no arrays unless a stage asks for them.

    **Current** means that a hash matches. Checking it takes a pass over the metadata, or over a stream's bytes. It
    covers the planned rows, the size and modification time of each local audio file, the seed, and the stages with
    their functions' code.

    - With a function's code go its helpers in the same module, and the values that it uses, such as numbers, text,
      paths, patterns, arrays and a model's weights.
    - Of an object such as `argparse.Namespace`, only the attributes that the code names count, so a change to
      `args.epochs` keeps the cache. A dict of plain values counts whole, except for keys such as `rank` and `device`.
    - **Delete the file yourself** after a change that the hash cannot see: in a remote loose file, in another module's
      functions, in a list or set that your function names directly, or in a table that the function itself fills.

    A build writes beside the file, where the shards in progress also take space, and replaces the file at the end. So
    neither a kill nor a full disk loses an earlier cache. A failed write is a `DataError` that names the file and the
    cause. Of several ranks, one builds and the others wait. `asrdata cache` builds it ahead of training.

    Args:
        pipeline: A corpus with the stages that make features, and labels if you want them.
        path: The HDF5 file. An existing file is replaced only if it is a cache, or if it is unreadable and its name
            ends in `.h5`, `.hdf5` or `.hdf`.
        num_workers: How many processes build it. None starts one for each core, up to 16, and 0 starts none.
        ray: The address of a running Ray cluster to work on: `"HOST:PORT"` or `"auto"`. By default all its cores work.

    Returns:
        A pipeline over the file, with the options of `pipeline`.

    Examples:
        ```python
        features = ad.corpus(".").then(ad.Decode(16_000), ad.Mfcc(), ad.EncodeText(), ad.RequireCtcFit())
        train = ad.cached(features, "train.h5").then(ad.Shuffle(), ad.BatchByDuration(10), ad.StackContext(9))
        for batch in train:
            print(batch.features.shape, batch.labels.shape)
        ```
    """
    if update_cache(pipeline, path, Workers(num_workers, ray)) is None:
        report = Report.from_dict(FeatureFile(os.path.expanduser(path)).settings["report"])
        if report.skipped.keys() - {"_skipme"}:
            logging.getLogger("asrdata").warning("%s was built from %s", path, report)
    return deepspeech_cache(path).options(**outline(pipeline).settings)


def update_cache(pipeline: Pipeline, path: str | os.PathLike[str], workers: Workers) -> Report | None:
    """Build the cache and return the account, or return None if the cache is current."""
    if workers == Workers():
        workers = Workers(min(workers.at_once(), _MOST_WORKERS))
    target = Path(path).expanduser()
    source, context = _for_caching(pipeline)
    if _is_current(target, fingerprint := f"{source.contents_hash()} {context}"):
        return None
    check_writable(target)
    _check_replaceable(target)
    with replacing(target) as part:
        if _is_current(target, fingerprint):  # another rank built it meanwhile
            return None
        return _build(source, part, context, fingerprint, workers)


def _build(source: Pass, path: Path, context: int, fingerprint: str, workers: Workers) -> Report:
    total, spare = Report(), emptied(path.absolute().with_suffix(".work"))
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, spare, ignore_errors=True)
        writer = stack.enter_context(closing(FeatureWriter(path, context)))
        loads = parallel_load(source.shards(), _to_store, _SAMPLES_AT_A_TIME, workers, spare, "caching")
        for batches, report in stack.enter_context(closing(loads)):
            for rows in batches:
                writer.append(rows)
            total += report
        if not total.delivered:
            raise DataError(f"there is nothing to cache: {total}")
        stages = [repr(link.stage) for chain in source.outline.chains for link in chain]
        writer.finish(fingerprint, {"stages": stages, "report": total.as_dict()})
    return total


def _for_caching(pipeline: Pipeline) -> tuple[Pass, int]:
    """The pass to store, without the stages that add context; and how many frames of context to pad it with."""
    contexts = []
    for chain in outline(pipeline).chains:
        for stage, key in itertools.dropwhile(lambda link: link.stage.context_frames is None, chain):
            if Trait.IGNORES_CONTEXT not in stage.traits:
                raise ConfigError(
                    f"a cache holds features without their context, so {key} must come before that, or after the cache"
                )
            contexts.append(stage.context_frames)
    source = Pass.over(pipeline, "a cache", without=lambda stage: stage.context_frames is not None)
    return source, next((frames for frames in contexts if frames is not None), _DEEPSPEECH_CONTEXT)


def _to_store(samples: list[Sample]) -> list[Stored]:
    rows = []
    for sample in samples:
        check_can_hold(sample, "a cache")
        if sample.features is None or sample.features.ndim != 2:
            raise ConfigError(
                f"{place(sample)} has no features to cache: put Decode and Mfcc or Fbank before the cache"
            )
        metadata = {name: getattr(sample, name) for name in ("text", "language", "offset", "sample_rate")}
        metadata["fields"] = fields_to_store(sample)
        labels = None if sample.labels is None else torch.as_tensor(sample.labels).int().numpy()
        rows.append(
            Stored(sample.id, sample.duration or 0, metadata, sample.features.float().numpy(force=True), labels)
        )
    return rows


def _is_current(target: Path, fingerprint: str) -> bool:
    try:
        return FeatureFile(str(target)).fingerprint == fingerprint
    except DataError:
        return False


def _check_replaceable(target: Path) -> None:
    if target.is_dir():
        raise ConfigError(f"{target} is a folder; a cache is one file")
    if is_other_hdf5(target):
        raise ConfigError(f"{target} holds other data than a cache, so it is left alone")
    if target.exists() and target.suffix.lower() not in (".h5", ".hdf5", ".hdf"):
        with open(target, "rb") as file:
            if not MAGIC.startswith(file.read(len(MAGIC))):
                raise ConfigError(f"{target} exists and is not a cache, so it is left alone")
