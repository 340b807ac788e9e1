"""Telling that no row has the field which `Decode` takes its channel from. One row cannot show that."""

from __future__ import annotations

from collections.abc import Iterator

from asrdata.engine.plan.planning import Window
from asrdata.errors import DataError
from asrdata.model.compact import held_fields


def with_channel_field(windows: Iterator[Window], is_whole_epoch: bool) -> Iterator[Window]:
    """The same windows. If the first has no row with the field it warns, and if a whole epoch has none it fails."""
    is_seen: dict[str, bool] = {}
    for window in windows:
        if (name := _field_of(window)) and window.batches and not is_seen.get(name):
            is_first = name not in is_seen
            is_seen[name] = any(name in held_fields(sample) for batch in window.batches for sample in batch)
            if is_first and not is_seen[name]:
                warning = f"Decode takes its channel from the field {name!r}, which no row has had so far"
                window.context.account.warnings.append(warning)
        yield window
        del window  # a stream's audio is freed before more is read
    if is_whole_epoch and (missing := [name for name, seen in is_seen.items() if not seen]):
        raise DataError(
            f'a channel is "mean", "all", an index or a field, and the field {missing[0]!r} is missing from every row',
            reason="no such channel",
        )


def _field_of(window: Window) -> str | None:
    """None too if another load stage comes first, since that may set the field."""
    decoding = window.part.load[0].stage.decoding if window.part.load else None
    return decoding.field if decoding else None
