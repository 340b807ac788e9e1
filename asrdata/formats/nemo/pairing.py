"""Which rows of which manifest belong to each tar."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

from cytoolz import concat, groupby, isdistinct, partition_all

from asrdata.errors import ConfigError, DataError, encodable, listing
from asrdata.formats.nemo.rows import Lines, read_manifest, whole_number
from asrdata.formats.shared.rows import parse_row
from asrdata.storage.files import per_file
from asrdata.storage.index import Index, Store, open_index
from asrdata.storage.line_index import count_rows
from asrdata.storage.lines import read_rows
from asrdata.storage.locations import folder_of, nominal_path, relative_folders

_AFTER_UNDERSCORE = re.compile(r".*_([0-9]+)", re.S)
_LAST_NUMBER = re.compile(r".*(?<![0-9])([0-9]+)", re.S)
_VERSIONED = re.compile(r"_version_[0-9]+")
_ROWS_AT_A_TIME = 50_000

_Entry = tuple[int, int, bytes]
"""A row's number, its line's number, and its content."""


class UnpairedError(ConfigError):
    """Some shards have only rows, or only a tar."""

    def __init__(self, message: str = "", absent: Sequence[str] = (), spare: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.absent, self.spare = absent, spare
        """The tars that the rows would need, and those that have no rows."""


class Pairing:
    """The manifests of a tarred corpus, matched to its tars.

    A corpus may hold several sets, such as buckets, whose shard ids each start afresh.
    A set has one manifest per tar, matched by the number in their names, or one manifest for all.
    """

    def __init__(self, manifests: Sequence[str], tars: Sequence[str], *, partial: bool = False) -> None:
        """`partial` allows rows whose tars are not listed."""
        self.manifests, self.tars, self._partial = manifests, list(tars), partial
        self._first_rows: dict[str, int] = {manifests[0]: 0}
        self._rows_of: dict[str, tuple[str, int | None]] = {}
        """Each tar's manifest and, if that serves several, the `shard_id` of its rows."""
        self.id_prefixes = relative_folders(tars)
        for set_manifests, set_tars in _sets(manifests, tars):
            if len(set_manifests) == 1:
                self._pair_by_row(set_manifests[0], set_tars)
            else:
                self._pair_by_name(set_manifests, set_tars)

    def count(self) -> int:
        *firsts, total = itertools.accumulate(count_rows(self.manifests), initial=0)
        self._first_rows = dict(zip(self.manifests, firsts, strict=True))
        return total

    def manifest_of(self, tar: str) -> str:
        if tar not in self._rows_of:
            raise ConfigError(f"JoinManifest has no manifest for {tar}, which is not one of the pipeline's tars")
        return self._rows_of[tar][0]

    def lines_of(self, tar: str) -> Generator[Lines, None, None]:
        manifest, owner = self._rows_of[tar]
        first = self._first_rows.get(manifest)
        if owner is None:
            yield from read_manifest(manifest, first)
        else:
            index = _rows_by_shard(manifest)
            blocks = index.blocks(index.block(index.summary["shards"][str(owner)]))
            rows, numbers, contents = (list(concat(column)) for column in zip(*blocks, strict=True))
            yield Lines([None if first is None else first + row for row in rows], numbers, contents)

    def _pair_by_name(self, manifests: Sequence[str], tars: Sequence[str]) -> None:
        manifest_of, tar_of = _by_id(manifests), _by_id(tars)
        self._require_same_ids(set(manifest_of), tar_of, _template(manifests[0]), _template(tars[0]))
        self._rows_of |= {tar: (manifest_of[number], None) for number, tar in tar_of.items()}

    def _pair_by_row(self, manifest: str, tars: Sequence[str]) -> None:
        if len(tars) == 1 and shard_id(tars[0]) in (None, shard_id(manifest)):
            self._rows_of[tars[0]] = manifest, None
            return
        summary, tar_of = _rows_by_shard(manifest).summary, _by_id(tars)
        ids = set(map(int, summary["shards"]))
        if summary["fault"] and not set(tar_of) <= ids and (ids or len(tars) > 1):
            raise DataError(summary["fault"])
        if ids:
            self._require_same_ids(ids, tar_of, manifest, _template(tars[0]))
            self._rows_of |= {tar: (manifest, number) for number, tar in tar_of.items()}
        elif shard_id(manifest) is not None:
            self._pair_by_name([manifest], tars)
        elif len(tars) == 1:
            self._rows_of[tars[0]] = manifest, None
        else:
            raise ConfigError(f"no row of {manifest} has a shard_id, which one manifest for several tars needs")

    def _require_same_ids(self, in_manifests: set[int], tar_of: dict[int, str], manifests: str, tars: str) -> None:
        in_tars = set(tar_of)
        sides = {"manifests": set() if self._partial else in_manifests - in_tars, "tars": in_tars - in_manifests}
        if found := [f"only the {side} have {listing(sorted(ids), 20)}" for side, ids in sides.items() if ids]:
            raise UnpairedError(
                f"shard ids differ between {manifests} and {tars}: {'; '.join(found)}",
                absent=[str(number).join(tars.rsplit("*", 1)) for number in sorted(sides["manifests"])],
                spare=[tar_of[number] for number in sorted(sides["tars"])],
            )


def shard_id(path: str) -> int | None:
    """As in NeMo, the last number that follows an underscore in the file's name; failing that, the last number."""
    return _parsed(path)[0]


def _template(path: str) -> str:
    """The path with `*` for its shard id, which is the same for all files of one set."""
    return _parsed(path)[1]


@functools.lru_cache(maxsize=1 << 16)
def _parsed(path: str) -> tuple[int | None, str]:
    start = (path := nominal_path(path)).rfind("/") + 1
    match = _AFTER_UNDERSCORE.match(path, start) or _LAST_NUMBER.match(path, start)
    if not match or ("manifest" in path[start:] and _VERSIONED.search(path, start)):
        return None, path
    return int(match[1]), f"{path[: match.start(1)]}*{path[match.end() :]}"


def _sets(manifests: Sequence[str], tars: Sequence[str]) -> list[tuple[Sequence[str], Sequence[str]]]:
    manifest_sets, tar_sets = (list(groupby(_template, paths).values()) for paths in (manifests, tars))
    tar_ids, manifest_ids = list(map(shard_id, tars)), list(map(shard_id, manifests))
    one_for_each = None not in manifest_ids and isdistinct(manifest_ids) and len(manifests) > len(tar_sets)
    if isdistinct(tar_ids) and (len(manifests) == 1 or one_for_each or Counter(manifest_ids) == Counter(tar_ids)):
        return [(manifests, tars)]
    if len(manifest_sets) != len(tar_sets) and len(manifests) == len(tar_sets):
        manifest_sets = [[manifest] for manifest in manifests]
    if len(manifest_sets) != len(tar_sets):
        raise ConfigError(
            f"cannot pair {len(manifest_sets)} set(s) of manifests ({listing(_template(s[0]) for s in manifest_sets)}) "
            f"with {len(tar_sets)} of tars ({listing(_template(s[0]) for s in tar_sets)}): "
            "each set of tars needs one manifest, or one for each tar"
        )
    return list(zip(_by_location(manifest_sets, tar_sets) or manifest_sets, tar_sets, strict=True))


def _by_location(manifest_sets: list[list[str]], tar_sets: list[list[str]]) -> list[list[str]] | None:
    """Order the sets of manifests by the folders of the tars. None unless each folder has one set of both."""
    homes = {folder_of(paths[0]).removesuffix("/sharded_manifests"): paths for paths in manifest_sets}
    folders = [folder_of(paths[0]) for paths in tar_sets]
    return [homes[folder] for folder in folders] if sorted(homes) == sorted(folders) else None


def _by_id(paths: Sequence[str]) -> dict[int, str]:
    by_id: dict[int, str] = {}
    for path in paths:
        if (number := shard_id(path)) is None:
            raise ConfigError(f"{path} has no shard id in its name, as audio_7.tar and manifest_7.json do")
        if by_id.setdefault(number, path) != path:
            raise ConfigError(f"{by_id[number]} and {path} have the same shard id, {number}")
    return by_id


@per_file
def _rows_by_shard(path: str) -> Index:
    """The index of one manifest for all shards. Its rows may lie in any order, so they are sorted by shard once.

    The summary's `fault` is the first malformed row, which may be why a shard seems to have none.
    """

    def build(store: Store, work: Path) -> dict[str, Any]:
        blocks: dict[int, list[int]] = defaultdict(list)
        faults: list[str] = []
        for some in partition_all(_ROWS_AT_A_TIME, _with_shard_ids(path, faults)):
            entries: dict[int, list[_Entry]] = defaultdict(list)
            for owner, entry in some:
                entries[owner].append(entry)
            for owner, own in entries.items():
                blocks[owner].append(store(list(zip(*own, strict=True))))
        return {"shards": {str(owner): store(own) for owner, own in blocks.items()}, "fault": next(iter(faults), None)}

    return open_index("whole manifest", [path], (), build)


def _with_shard_ids(path: str, faults: list[str]) -> Iterator[tuple[int, _Entry]]:
    """Each row with its `shard_id`. A row with no valid one goes to its neighbour's shard, which then reports it."""
    owner, waiting = None, []
    for row, (number, _, line) in enumerate(read_rows(path)):
        try:
            stated = whole_number(parse_row(line), "shard_id")
        except DataError as error:
            stated = None
            if not faults:
                faults.append(encodable(f"{path} line {number}: {error}"))
        waiting.append((row, number, line))
        if (owner := owner if stated is None else stated) is not None:
            yield from ((owner, entry) for entry in waiting)
            waiting.clear()
