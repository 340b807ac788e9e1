"""Joining a tar's members to the rows of a NeMo manifest."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import cast

from cytoolz import get_in, groupby
from msgspec.structs import replace

from asrdata.audio.decode import WHOLE_FILE_SLACK
from asrdata.errors import ConfigError, DataError
from asrdata.formats.nemo.members import Members, in_another_folder
from asrdata.formats.nemo.pairing import Pairing, UnpairedError
from asrdata.formats.nemo.rows import RowReader
from asrdata.formats.shared.join import JoinStage, Matcher, NoMember
from asrdata.formats.shared.rows import all_differ
from asrdata.formats.shared.tars import Tar, name_of
from asrdata.model.compact import held_fields
from asrdata.model.component import FILES
from asrdata.model.sample import Origin, Sample
from asrdata.model.source import Fault, Note, Row, Survey
from asrdata.stages.select import is_marked
from asrdata.storage.files import is_absent
from asrdata.storage.locations import is_local
from asrdata.storage.patterns import Paths, expand_distinct
from asrdata.storage.tar_format import TarError
from asrdata.storage.yaml_file import read_yaml
from asrdata.validation import Flag, Text

_TAR = re.compile(r"audio_([0-9]+)\.tar")


@dataclass(frozen=True)
class JoinManifest(JoinStage, in_recipes=True):
    """Give one sample for each row of NeMo manifests, with its tar member as `source`.

    It follows `OpenTar`. `nemo_tarred` is short for these stages, and describes how rows find their members. Rows
    marked `_skipme` are left for `SkipMarked`. To add fields to rows that exist, use `Map` or `AttachLines`.

    Args:
        manifest: One manifest for each tar or one for all, as a path, a URL, a pattern or a list of them.
        text_field: The key of the transcript.
        lang_field: The key of the language.
        strict: Whether a member with no row is an error. Otherwise it is noted in the report.

    Examples:
        ```python
        members = ad.shards("audio_{0..3}.tar").then(ad.OpenTar())
        clips = members.then(ad.JoinManifest("sharded_manifests/manifest_{0..3}.json"), ad.SkipMarked())
        print(next(iter(clips)).text)
        ```
    """

    manifest: Paths = field(metadata=FILES)
    text_field: Text = "text"
    lang_field: Text = "lang"
    strict: Flag = False

    revision = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "manifest", tuple(expand_distinct(self.manifest)))

    @property
    def files(self) -> tuple[str, ...]:
        return cast("tuple[str, ...]", self.manifest)

    @property
    def no_text_note(self) -> str:
        return f"row without {self.text_field!r}"

    def matcher(self, tars: list[str], survey: Survey) -> Matcher:
        manifests = survey.existing("manifest", self.files)
        if not survey.checking:
            return ManifestMatcher(self, Pairing(manifests, tars))
        pairing = _pair_what_is_there(manifests, tars, survey)
        _report_missing_shards(pairing.tars, survey)
        return ManifestMatcher(self, pairing)

    def match_alone(self, members: list[Sample]) -> Iterator[Row]:
        by_tar = groupby(lambda member: (member.origin and member.origin.shard) or "", members)
        matcher = ManifestMatcher(self, Pairing(self.files, list(by_tar), partial=True))
        matcher.count_rows()
        for path, own in by_tar.items():
            yield from matcher.match(Tar.of(path, own))


class ManifestMatcher(Matcher):
    def __init__(self, rule: JoinManifest, pairing: Pairing) -> None:
        self._rule, self.pairing, self.tars = rule, pairing, pairing.tars

    def count_rows(self) -> int:
        return self.pairing.count()

    def match(self, tar: Tar) -> Iterator[Row]:
        rule, manifest = self._rule, self.pairing.manifest_of(tar.path)
        prefix = self.pairing.id_prefixes[tar.path]
        reader = RowReader(manifest, rule.text_field, rule.lang_field, tar.path or None, prefix)
        with closing(self.pairing.lines_of(tar.path)) as lines:
            rows = yield from reader.read(lines, tar.names)
        is_one_for_one = tar.names == [row.origin and row.origin.member for row in rows] and all_differ(tar.names)
        if is_one_for_one and tar.staged is None:  # as it mostly is, and then nothing needs looking up
            for row, content in zip(rows, tar.contents, strict=True):
                row.source = content
            yield from rows
        else:
            yield from self._looked_up(tar, rows, manifest)

    def _looked_up(self, tar: Tar, rows: list[Sample], manifest: str) -> Iterator[Row]:
        firsts, others, unmatched = yield from _rows_by_member(tar, rows)
        yield from (each for each in unmatched if not is_marked(held_fields(each.where)))

        for number, (member, first) in enumerate(zip(tar.samples(), firsts, strict=True)):
            own = [first, *others.get(number, ())] if first else []
            if not own and self._rule.strict:
                yield Fault(DataError(f"no row of {manifest} names it", reason="member without a row"), member, rows=0)
            elif not own:
                yield Note("member without a row", member)
            elif len(own) > 1 and _disagree_on_length(own):
                yield Note("member whose rows disagree on its length", member)
            yield from (_with_member(row, member) for row in own)
        yield from (each.where for each in unmatched if is_marked(held_fields(each.where)))  # `SkipMarked` counts them


def _rows_by_member(
    tar: Tar, rows: list[Sample]
) -> Generator[Note, None, tuple[list[Sample | None], dict[int, list[Sample]], list[NoMember]]]:
    """Return each member's first row, the further rows of the members that have any, and the rows with no member."""
    names = tar.names
    if isinstance(tar.damage, TarError) and tar.damage.member:
        names = [*names, tar.damage.member]  # so that its rows do not fall back on another member
    index = Members(names, map(name_of, rows))
    firsts: list[Sample | None] = [None] * len(tar.names)
    others: dict[int, list[Sample]] = {}
    cut, unmatched = [], []
    for row in rows:
        try:
            number = index.find(name_of(row))
        except DataError as error:
            unmatched.append(NoMember(error, row))
            continue
        if in_another_folder(name_of(row), names[number]):
            yield Note("row matched to a member in another folder", row)
        if number == len(firsts):
            cut.append(NoMember(DataError("its member is cut"), row))
        elif firsts[number] is None:
            firsts[number] = row
        else:
            others.setdefault(number, []).append(row)
    return firsts, others, cut + unmatched


def _pair_what_is_there(manifests: list[str], tars: list[str], survey: Survey) -> Pairing:
    """Pair the files for a check: add the missing tars that rows name, and drop the tars that have no rows."""
    settled: set[str] = set()
    while True:
        try:
            return Pairing(manifests, tars)
        except UnpairedError as error:
            spare = set(error.spare)
            kept = [tar for tar in tars if tar not in spare]
            if not kept or not all(map(is_absent, error.absent)) or settled & {*spare, *error.absent}:
                raise  # the files are there, and the pipeline names the wrong ones
            for tar in error.spare:
                survey.found("tar without rows", "no row belongs to it", Origin(tar))
            tars = [*kept, *error.absent]
            settled |= {*spare, *error.absent}


def _report_missing_shards(tars: Iterable[str], survey: Survey) -> None:
    """Report the shards that `metadata.yaml` counts, but that are neither in the folder nor among `tars`.

    Nothing else shows that a tar is gone together with its manifest.
    """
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


def _with_member(row: Sample, member: Sample) -> Sample:
    if row.origin and row.origin.member != (name := name_of(member)):
        row.origin = replace(row.origin, member=name)
    row.source = member.source
    if member.fields:
        row.fields = member.fields | row.fields
    return row


def _disagree_on_length(rows: list[Sample]) -> bool:
    """Whether rows of one member differ in duration. NeMo's converter stores `a/b.wav` and `a_b.wav` as one."""
    durations = [row.duration for row in rows if row.offset is None and row.duration is not None]
    return bool(durations) and max(durations) - min(durations) > WHOLE_FILE_SLACK
