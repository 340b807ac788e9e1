"""Splits such as train and dev are never joined unasked."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable

from cytoolz import groupby

from asrdata.errors import ConfigError, listing
from asrdata.storage.patterns import in_number_order

_NUMBERING = re.compile(r"([0-9]+)(?:-of-([0-9]+)(?:-[0-9a-f]+)?)?(?=(\.[a-z]\w*)+$)", re.I)


def several(folder: object, choices: Iterable[object]) -> ConfigError:
    return ConfigError(f"{folder} holds several corpora; name one of {listing(map(str, choices), 20)}")


def one_split(folder: str, names: list[str]) -> list[str]:
    """The paths of the shards in a folder, which may differ only in their numbers. Missing numbers are warned of."""
    names = in_number_order(names)
    if len(splits := groupby(lambda name: _NUMBERING.sub("*", name), names)) > 1:
        raise several(folder, splits)
    found = [match for match in map(_NUMBERING.search, names) if match]
    if found and (found[0][2] or any(match[1].startswith("0") for match in found)):  # else they may be hours or years
        numbers = [int(match[1]) for match in found]
        if (total := int(found[0][2] or max(numbers) - min(numbers) + 1)) > len(names):
            warnings.warn(f"{folder} has only {len(names):,} of the {total:,} files {next(iter(splits))}", stacklevel=2)
    return [os.path.join(folder, name) for name in names]
