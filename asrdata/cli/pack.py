"""`asrdata pack`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from asrdata.cli.arguments import AllowPipes, Modules, PathOrRecipe, RayAddress, Variables, WorkerCount, open_source
from asrdata.cli.terminal import out, printable, reporting_errors
from asrdata.jobs import pack as packing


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
    with reporting_errors():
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
        out.print(printable(f"{report}\nwrote {shards:,} shard(s) to {target}"))
