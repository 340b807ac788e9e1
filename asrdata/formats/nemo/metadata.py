"""What a tarred set's `metadata.yaml` promises. Nothing else tells of a shard that is gone with its manifest."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable

from cytoolz import get_in, groupby

from asrdata.errors import ConfigError
from asrdata.model.sample import Origin
from asrdata.model.source import Survey
from asrdata.storage.locations import is_local
from asrdata.storage.yaml_file import read_yaml

_TAR = re.compile(r"audio_([0-9]+)\.tar")


def report_missing_shards(tars: Iterable[str], survey: Survey) -> None:
    """Report the shards that are neither in the folder nor among `tars`. Reading finds the others that are gone."""
    for folder, own in groupby(os.path.dirname, filter(is_local, tars)).items():
        try:
            count = get_in(("dataset_config", "num_shards"), read_yaml(os.path.join(folder, "metadata.yaml")))
        except ConfigError:  # training does not need the file
            continue
        names = [*map(os.path.basename, own), *os.listdir(folder or ".")]
        numbers = {int(match[1]) for match in map(_TAR.match, names) if match}
        if isinstance(count, int) and 0 < len(numbers) < count:
            first = next(number for number in itertools.count() if number not in numbers)
            message = f"metadata.yaml counts {count:,} shards, and the folder has {len(numbers):,}"
            origin = Origin(os.path.join(folder, f"audio_{first}.tar"))
            survey.found("missing shard", message, origin, times=count - len(numbers))
