"""Recognising a pipeline again, without reading its corpus and wherever that has moved."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from cytoolz import valmap

from asrdata.engine.chain import Part
from asrdata.engine.identity.describe import describe, named
from asrdata.errors import DataError
from asrdata.storage.blob import FileBlob
from asrdata.storage.locations import is_local, is_pipe, relative_names
from asrdata.storage.remote import status

_STAGE_CHARACTERS = 600
_MOST_STAGES = 30
_UNKNOWN = "?"
_INNER_FORM = " Mixture("


class Fingerprint(NamedTuple):
    """Readable, so that an error can say what changed, and short. Each entry ends in a hash of its whole."""

    data: str
    stages: tuple[str, ...]

    @property
    def key(self) -> str:
        return short_hash((self.data.split()[:3], self.stages))

    @property
    def file_count(self) -> str:
        return self.data.partition(" ")[0]

    @property
    def texts(self) -> dict[str, str]:
        """The start of each stage's description, by the hash of all of it."""
        return {key: text for text, _, key in (stage.rpartition(" #") for stage in self.stages)}

    def only_stages(self, without: tuple[str, ...]) -> Fingerprint:
        """Without the data, and without the stages whose descriptions have one of those endings."""
        return Fingerprint("", tuple(stage for stage in self.stages if not stage.rpartition(" #")[0].endswith(without)))

    def has_other_data(self, old: Fingerprint) -> bool:
        """Sizes are compared only where both know them, so a corpus may move to a URL."""
        now, was = self.data.split(), old.data.split()
        return len(now) != len(was) or any(a != b and _UNKNOWN not in (a, b) for a, b in zip(now, was, strict=True))

    def changes_since(self, old: Fingerprint) -> list[str]:
        """What differs, in words."""
        changes = []
        if self.has_other_data(old):
            what = "sizes" if self.data.split()[:3] == old.data.split()[:3] else "names or number"
            changes.append(f"the data changed, in the {what} of its files (was {old.data}, is {self.data})")
        if self.stages != old.stages:
            before, after = valmap(_readable, old.texts), valmap(_readable, self.texts)
            gone, new = (
                [text for key, text in a.items() if key not in b] for a, b in ((before, after), (after, before))
            )
            detail = [f"{word} {', '.join(texts)}" for word, texts in (("had", gone), ("now have", new)) if texts]
            changes.append(f"the stages {' and '.join(detail) or 'changed in order or number'}")
        return changes


def _readable(stage: str) -> str:
    """Without the inner form of a mix, and with a sign if it was cut short."""
    text = stage.partition(_INNER_FORM)[0]
    return f"{text}..." if text.count("(") > text.count(")") else text


def fingerprint(parts: Sequence[Part], endless: bool, characters: int = _STAGE_CHARACTERS) -> Fingerprint:
    stages = [text for part in parts for text in _stages(part)] + ["repeat()"] * endless
    if len(stages) > _MOST_STAGES:
        stages[_MOST_STAGES - 1 :] = [f"and more: {stages[_MOST_STAGES - 1 :]}"]
    shown = characters // max(len(stages), 1)
    return Fingerprint(_data(parts), tuple(f"{_shortened(text, shown)} #{short_hash(text)}" for text in stages))


def _shortened(stage: str, characters: int) -> str:
    """The weights of a named mix get more room, since they are what changes most often."""
    if stage.startswith("mix(weights={"):
        stage, characters = stage.partition(_INNER_FORM)[0], _STAGE_CHARACTERS
    return stage.encode("ascii", "replace").decode()[:characters]


def _data(parts: Sequence[Part]) -> str:
    """The count of files, a hash of their names, and hashes of the sizes of the shards and of the other files."""
    corpora = [corpus for part in parts for corpus in part.per_shard()]
    shards = [corpus.source.shard_files for corpus in corpora if corpus.source.shard_files]
    others = [each.files for corpus in corpora for each in corpus.components if each.files]
    names = [*map(relative_names, shards + others), *((c.pin and c.pin.number, c.source.shard_names) for c in corpora)]
    return " ".join([f"{sum(map(len, shards + others))} files #{short_hash(names)}", *_sizes(shards), *_sizes(others)])


def _sizes(groups: list[tuple[str, ...]]) -> list[str]:
    """Two hashes of sizes: of each group's first and last file, and of all the files if they are local."""
    ends = [_size(path) for group in groups for path in dict.fromkeys((group[0], group[-1]))]
    every = [_size(path) if is_local(path) else None for group in groups for path in group]
    return [_UNKNOWN if None in sizes else short_hash(sizes) for sizes in (ends, every)]


def _size(location: str) -> int | None:
    if is_pipe(location):
        return None
    if not is_local(location):
        return status(location).size
    try:
        return FileBlob(location).size
    except DataError:  # reading will report it, if it is needed at all
        return -1


def _stages(part: Part) -> list[str]:
    own = [list(map(describe, named(corpus.components))) for corpus in part.corpora]
    texts = own[0] if len(own) == 1 else [f"the own stages of {len(own)} corpora: {own}"]
    if part.mixture and any(corpus.name for corpus in part.corpora):
        texts = [
            f"{text} in {corpus.name or 'a member'!r}"
            for corpus, each in zip(part.corpora, own, strict=True)
            for text in each
        ]
    if mixture := part.mixture:
        by_name = {name: round(weight, 4) for name, weight in zip(mixture.names, mixture.weights, strict=False)}
        weights = by_name or mixture.weights
        texts.append(f"mix(weights={'a schedule' if mixture.schedule else describe(weights)}) {describe(mixture)}")
    return texts + list(map(describe, named(link.stage for link in part.links)))


def short_hash(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=5).hexdigest()
