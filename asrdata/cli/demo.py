"""`asrdata demo`."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Annotated

import typer

from asrdata.cli.terminal import show

RECIPE = Path(__file__).with_name("demo_corpus") / "recipe.yaml"
_TIMED_EPOCHS = 20


def demo(
    workers: Annotated[int, typer.Option(min=0, help="DataLoader workers.")] = 2,
    copy: Annotated[
        Path | None, typer.Option(help="Only copy the corpus to this new folder, for the tutorial.")
    ] = None,
) -> None:
    """Turn a small NeMo tarred corpus, shipped in the package, into batches of features."""
    if copy is None:
        _run(workers)
        return
    try:
        shutil.copytree(RECIPE.parent, copy, copy_function=shutil.copyfile)
    except OSError as error:
        raise typer.BadParameter(f"cannot make the folder {copy}: {error.strerror}", param_hint="--copy") from None
    show(f"Copied the demo corpus to {copy}")


def _run(workers: int) -> None:
    from torch.utils.data import DataLoader

    from asrdata.cli.meter import Meter
    from asrdata.recipe import from_yaml

    pipeline = from_yaml(RECIPE)
    show(f"Corpus: synthesised speech (eSpeak NG) in NeMo's tarred layout\nRecipe: {RECIPE}\n{pipeline}\n")
    loader = DataLoader(pipeline, batch_size=None, num_workers=workers, persistent_workers=workers > 0)
    meter = Meter()
    for batch in loader:
        meter.add(batch)
        lengths = batch.feature_lengths.tolist()
        show(
            f"batch {meter.batches}: features {tuple(batch.features.shape)!s:<14} "
            f"lengths {min(lengths):>3} to {max(lengths):<3}  {batch.texts[0]!r}, ..."
        )
    show(f"\n{pipeline.report()}\n{meter.batching()}")

    meter = Meter()
    for epoch in range(1, 1 + _TIMED_EPOCHS):
        pipeline.set_epoch(epoch)
        for batch in loader:
            meter.add(batch)
    show(f"\n{_TIMED_EPOCHS} more epochs on {workers} workers\n{meter.timing()}")
