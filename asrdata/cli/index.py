"""`asrdata index`."""

from __future__ import annotations

from collections.abc import Iterator

import typer

from asrdata.cli.arguments import Modules, PathOrRecipe, RayAddress, Variables, WorkerCount, open_source
from asrdata.cli.terminal import out, printable, reporting_errors
from asrdata.engine import CorpusShuffle, Reader
from asrdata.jobs.index import IndexedTar, build_indexes
from asrdata.jobs.workers import Workers
from asrdata.storage.index import index_folder
from asrdata.storage.locations import nominal_path


def index(
    source: PathOrRecipe,
    variables: Variables = None,
    workers: WorkerCount = None,
    ray: RayAddress = None,
    modules: Modules = None,
) -> None:
    """Build a corpus's indexes ahead of training. Remote tars are then read by ranges."""
    with reporting_errors():
        readers, tars = build_indexes(open_source(source, variables, modules), Workers(workers, ray))
        for line in *(line for reader in readers for line in _about_rows(reader)), *_about_tars(tars):
            out.print(printable(line))
        out.print(printable(f"The indexes are current, in {index_folder()}"))
        if any(tar.damage for tar in tars):
            raise typer.Exit(1)


def _about_rows(reader: Reader) -> Iterator[str]:
    for each in reader.source.row_indexes():
        rows, samples, seconds = (each.summary[name] for name in ("rows", "samples", "seconds"))
        yield f"{rows:,} rows: {samples:,} samples, {seconds / 3600:,.2f} hours"
        for reason, (count, examples) in each.summary.get("losses", {}).items():
            if count:
                yield f"  {count:,} x {reason}, such as {examples[0]}"
    if isinstance(reader, CorpusShuffle):
        yield f"{reader.size:,} samples to shuffle across"


def _about_tars(tars: list[IndexedTar]) -> Iterator[str]:
    if counts := [tar.members for tar in tars if tar.members is not None]:
        yield f"{len(counts):,} tars: {sum(counts):,} members"
    if streams := [tar.location for tar in tars if tar.members is None and not tar.damage]:
        yield (
            f"{len(streams):,} tars can only be streamed, such as {nominal_path(streams[0])}: "
            "they are compressed or piped, or their server offers no ranges or no version"
        )
    yield from (f"not indexed: {nominal_path(tar.location)}: {tar.damage}" for tar in tars if tar.damage)
