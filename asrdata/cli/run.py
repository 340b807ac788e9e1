"""`asrdata run`."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from typing import Annotated

import typer

from asrdata.cli.arguments import Modules, Recipe, Variables, prepare_recipe
from asrdata.cli.terminal import err, show

_ELSEWHERE = "outside the stages"
_FEATURES = "Compute them on the GPU with BatchFeatures, or cache them"
_ADVICE = {
    "Decode": "It includes reading the audio. Store it at the training rate, as WAV or FLAC, or cache the features",
    "OpenTar": "Build the indexes ahead with `asrdata index`, or give a stream a shard cache",
    "fetching": "Storage is slow: add workers, or use a shard cache",
    "opening": "That is paid once for each epoch, and an index that it built is kept",
    "collating": "Padded batches are large: move StackContext or the features to the GPU",
    _ELSEWHERE: "That is starting workers, handing batches over and waiting to be asked: more workers will not help",
    **dict.fromkeys(("Fbank", "Mfcc", "KaldiMfcc", "LogMel", "WhisperLogMel"), _FEATURES),
}


def run(
    recipe: Recipe,
    variables: Variables = None,
    workers: Annotated[int, typer.Option(min=0, help="DataLoader workers.")] = 0,
    epoch: Annotated[int, typer.Option(min=0, help="The epoch to run.")] = 0,
    steps: Annotated[int | None, typer.Option(min=1, help="Stop after this many batches.")] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Show the time of each stage.")] = False,
    modules: Modules = None,
) -> None:
    """Iterate a recipe, and print the account of rows, the padding and the speed."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
    from torch.utils.data import DataLoader

    from asrdata.cli.meter import Meter
    from asrdata.engine import seconds_by_stage
    from asrdata.recipe import from_yaml

    pipeline = from_yaml(recipe, prepare_recipe(variables, modules))
    pipeline.set_epoch(epoch)
    meter = Meter()
    items = iter(DataLoader(pipeline, batch_size=None, num_workers=workers))  # forks before the bar's thread
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as progress:
        task = progress.add_task("planning", total=steps)
        try:
            for item in itertools.islice(items, steps):
                meter.add(item)
                progress.update(task, advance=1, description=f"{meter.samples:,} samples, {meter.speed:,.0f}x")
        except KeyboardInterrupt:
            err.print("interrupted")
    show(pipeline.report())
    if meter.batches:
        show(meter.batching())
    show(meter.timing())
    if profile:
        available = meter.wall_seconds * max(workers, 1)
        show(f"\n{_time_by_stage(seconds_by_stage(pipeline), available, pipeline.report().delivered)}")


def _time_by_stage(seconds: Counter[str], available: float, samples: int) -> str:
    """A table of where the time went, with advice. `available` is the wall time of all the workers together."""
    rows = {**seconds, _ELSEWHERE: max(available - sum(seconds.values()), 0)}
    total, width, slowest = sum(rows.values()), max(map(len, rows)), max(rows, key=rows.__getitem__)
    lines = [f"{'stage':<{width}}  seconds  µs/sample  share"]
    for name, spent in rows.items():
        bar = "█" * round(30 * spent / total)
        lines.append(f"{name:<{width}} {spent:8.2f} {spent / max(samples, 1) * 1e6:10,.1f} {spent / total:6.1%} {bar}")
    verdict = f"bottleneck: {slowest}, with {rows[slowest] / total:.0%} of the time."
    if advice := _ADVICE.get(re.split("#| [+]", slowest)[0]):
        verdict += f" {advice}."
    return "\n".join([*map(str.rstrip, lines), verdict])
