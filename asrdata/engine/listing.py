"""A whole pipeline's metadata, for a stage of another pipeline that draws on it."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Iterator
from dataclasses import dataclass

from asrdata.engine.definition import Definition
from asrdata.engine.plan.planning import Planner
from asrdata.engine.resume.position import Bookmark
from asrdata.engine.topology import Topology
from asrdata.model.sample import Sample
from asrdata.model.stage import Stage
from asrdata.storage.settings import StorageSettings, settings_in_force

_INHERITED = ("on_error", *(each.name for each in dataclasses.fields(StorageSettings) if each.init))


@dataclass(frozen=True)
class Listing:
    """Every sample that epoch 0 plans, not loaded, and not dealt to the rank or worker that asks."""

    definition: Definition

    @property
    def load_stages(self) -> list[Stage]:
        return [link.stage for part in self.definition.parts for link in part.load]

    def __iter__(self) -> Iterator[Sample]:
        """Options for storage and errors that it was not given are those of the pipeline that draws on it."""
        outer = settings_in_force()
        inherited = {name: getattr(outer, name) for name in _INHERITED if hasattr(outer, name)}
        definition = dataclasses.replace(self.definition, settings={**inherited, **self.definition.settings})
        for window in Planner(definition, definition.start(0, Topology())).epoch(0, Bookmark(0, 0, 0)):
            for error in window.context.errors:
                logging.getLogger("asrdata").warning("skipped: %s", error)
            for batch in window.batches:
                yield from batch
