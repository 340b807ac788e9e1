"""The commands that pass once over a corpus and store something: index, pack, cache, stats and export."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from asrdata.cli.arguments import (
    AllowPipes,
    Modules,
    PathOrRecipe,
    RayAddress,
    Recipe,
    Variables,
    WorkerCount,
    open_source,
    prepare_recipe,
)
from asrdata.cli.terminal import show
from asrdata.errors import ConfigError

if TYPE_CHECKING:
    from asrdata.engine import Reader
    from asrdata.jobs.index import IndexedTar


def index(
    source: PathOrRecipe,
    variables: Variables = None,
    workers: WorkerCount = None,
    ray: RayAddress = None,
    modules: Modules = None,
) -> None:
    """Build a corpus's indexes ahead of training. Remote tars are then read by ranges."""
    from asrdata.jobs.index import build_indexes
    from asrdata.jobs.workers import Workers
    from asrdata.storage.index import index_folder

    readers, tars = build_indexes(open_source(source, variables, modules), Workers(workers, ray))
    for line in *(line for reader in readers for line in _about_rows(reader)), *_about_tars(tars):
        show(line)
    show(f"The indexes are current, in {index_folder()}")
    if any(tar.damage for tar in tars):
        raise typer.Exit(1)


def pack(
    source: PathOrRecipe,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="The folder to write.")],
    shards: Annotated[int, typer.Option(min=1, help="How many tars to write.")],
    variables: Variables = None,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Shuffle the recordings over all the shards.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="The seed of --shuffle.")] = 0,
    sample_rate: Annotated[int | None, typer.Option(metavar="HZ", help="Resample audio that has another rate.")] = None,
    codec: Annotated[str | None, typer.Option(help="Re-encode to flac or opus. By default audio is copied.")] = None,
    allow_pipes: AllowPipes = False,
    workers: WorkerCount = None,
    ray: RayAddress = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier pack.")] = False,
    modules: Modules = None,
) -> None:
    """Write a corpus as a NeMo tarred set. Run it again after a kill, and it goes on from the finished shards."""
    from asrdata.jobs import pack as packing

    chosen: Any = codec and codec.lower()
    report = packing.pack(
        open_source(source, variables, modules, allow_pipes=allow_pipes),
        target,
        shards,
        shuffle=shuffle,
        seed=seed,
        sample_rate=sample_rate,
        codec=chosen,
        num_workers=workers,
        ray=ray,
        overwrite=overwrite,
    )
    show(f"{report}\nwrote {shards:,} shard(s) to {target}")


def cache(
    recipe: Recipe,
    target: Annotated[
        str | None, typer.Argument(metavar="[OUT]", help="The HDF5 file; by default the recipe's own cache.")
    ] = None,
    variables: Variables = None,
    workers: WorkerCount = None,
    ray: RayAddress = None,
    modules: Modules = None,
) -> None:
    """Compute a recipe's features and labels into an HDF5 cache, unless that is current.

    By default it starts at most 16 processes.
    """
    from asrdata.jobs.cache import update_cache
    from asrdata.jobs.workers import Workers
    from asrdata.recipe import read_recipe

    if target and "=" in target and target.partition("=")[0].isidentifier():  # OUT was left out, and this is a variable
        variables = [target, *(variables or [])]
        target = None
    pipeline, named = read_recipe(recipe, prepare_recipe(variables, modules), up_to_cache=True)
    if not (path := target or named):
        raise ConfigError(f"{recipe} names no cache, so give the file to write")
    report = update_cache(pipeline, path, Workers(workers, ray))
    show(f"{path} is current" if report is None else f"{report}\nwrote {path}")


def stats(
    recipe: Recipe,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="The JSON file to write.")],
    variables: Variables = None,
    workers: Annotated[int, typer.Option(min=0, help="Processes. 0 starts none.")] = 0,
    samples: Annotated[
        int | None, typer.Option(min=1, help="Use only the first so many that the recipe delivers.")
    ] = None,
    modules: Modules = None,
) -> None:
    """Compute the mean and variance of the features that reach a recipe's last normalize stage, or else its end."""
    from asrdata.features.statistics import check_replaceable, write_statistics
    from asrdata.jobs.stats import measure_all, measure_first
    from asrdata.recipe import read_recipe

    check_replaceable(target)
    pipeline = read_recipe(recipe, prepare_recipe(variables, modules), before="normalize")[0]
    total, count, report = measure_first(pipeline, workers, samples) if samples else measure_all(pipeline, workers)
    write_statistics(target, total)
    show(report)
    show(f"wrote {target}: {len(total.mean)} dimensions, {total.frames:,} frames, {count:,} samples")


def export(
    source: PathOrRecipe,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="A folder, a .jsonl file, or Megatron's prefix.")],
    variables: Variables = None,
    format: Annotated[
        str | None, typer.Option(help="npy, jsonl, megatron or manifest. By default jsonl if OUT ends so, else npy.")
    ] = None,
    allow_pipes: AllowPipes = False,
    workers: Annotated[
        int | None, typer.Option(min=0, help="Processes; by default none, or on Ray one for each core.")
    ] = None,
    ray: RayAddress = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export.")] = False,
    modules: Modules = None,
) -> None:
    """Write codes, tokens, or a manifest that points at the audio. Run it again after a kill, and it goes on."""
    from asrdata.jobs import export as exporting
    from asrdata.recipe import from_yaml

    chosen: Any = format or ("jsonl" if target.suffix.lower() in (".jsonl", ".json") else "npy")
    if chosen == "manifest":
        pipeline = open_source(source, variables, modules)
    elif source.is_dir() or source.suffix.lower() == ".jsonl":
        raise ConfigError(f"{source} is no recipe. To export the rows of a corpus, add --format manifest")
    else:
        pipeline = from_yaml(source, prepare_recipe(variables, modules))
    if allow_pipes:
        pipeline = pipeline.options(allow_pipes=True)
    report = exporting.export(pipeline, target, chosen, num_workers=workers, ray=ray, overwrite=overwrite)
    show(f"{report}\nwrote {target} as {chosen}")


def _about_rows(reader: Reader) -> Iterator[str]:
    from asrdata.engine import CorpusShuffle

    for each in reader.source.row_indexes():
        rows, samples, seconds = (each.summary[name] for name in ("rows", "samples", "seconds"))
        yield f"{rows:,} rows: {samples:,} samples, {seconds / 3600:,.2f} hours"
        for reason, (count, examples) in each.summary.get("losses", {}).items():
            if count:
                yield f"  {count:,} x {reason}, such as {examples[0]}"
    if isinstance(reader, CorpusShuffle):
        yield f"{reader.size:,} samples to shuffle across"


def _about_tars(tars: list[IndexedTar]) -> Iterator[str]:
    from asrdata.storage.locations import nominal_path

    if counts := [tar.members for tar in tars if tar.members is not None]:
        yield f"{len(counts):,} tars: {sum(counts):,} members"
    if streams := [tar.location for tar in tars if tar.members is None and not tar.damage]:
        yield (
            f"{len(streams):,} tars can only be streamed, such as {nominal_path(streams[0])}: "
            "they are compressed or piped, or their server offers no ranges or no version"
        )
    yield from (f"not indexed: {nominal_path(tar.location)}: {tar.damage}" for tar in tars if tar.damage)
