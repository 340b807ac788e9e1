"""Copies of NeMo manifests, with each faulty row's reasons in `_skipme`.

All other lines keep their bytes, and all keep their order. A line that is no JSON object becomes one, with its text in
`malformed_line`.
"""

from __future__ import annotations

import codecs
import gzip
import itertools
import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

from asrdata.engine import outline
from asrdata.errors import ConfigError, DataError
from asrdata.formats.nemo.join import ManifestMatcher
from asrdata.formats.nemo.plain import ManifestBlock
from asrdata.formats.shared.join import TarJoin
from asrdata.formats.shared.rows import parse_row
from asrdata.jobs.check import Check
from asrdata.jobs.check.outputs import writing
from asrdata.storage.lines import read_rows, text_chunks, with_line_limit
from asrdata.storage.locations import folder_of, is_local, nominal_path, relative_folders
from asrdata.storage.stream import as_file

_FILE_ENDINGS = ".json", ".jsonl", ".json.gz", ".jsonl.gz"


@dataclass(frozen=True)
class Copy:
    target: Path
    manifests: list[str]
    is_plain: bool
    """Its rows name loose files, perhaps by their path from the manifest's folder."""


def plan_copies(check: Check, target: Path) -> list[Copy]:
    """One file for all the manifests if `target` is named like one, and otherwise a folder with a copy of each."""
    is_plain = {job.shard.path: True for job in check.jobs if isinstance(job.shard, ManifestBlock)}
    for source in check.sources:
        if isinstance(source, TarJoin) and isinstance(source.matcher, ManifestMatcher):
            is_plain |= dict.fromkeys(source.matcher.pairing.manifests, False)
    if not is_plain:
        raise ConfigError("--write-manifest copies NeMo manifests, and this corpus has none that can be read")
    manifests, folders = list(is_plain), relative_folders(is_plain)
    are_sharded = len(manifests) > 1 or os.path.basename(folder_of(manifests[0])) == "sharded_manifests"
    if target.is_dir() or (are_sharded and not target.name.lower().endswith(_FILE_ENDINGS)):
        names = {each: folders[each] + os.path.basename(nominal_path(each)) for each in manifests}
        return [Copy(target / name, [each], is_plain[each]) for each, name in names.items()]
    with outline(check.pipeline).options.in_force():
        tarred = [each for each in manifests if not is_plain[each]]
        if len(manifests) > 1 and (any(folders.values()) or not all(map(_has_shard_ids, tarred))):
            raise ConfigError(
                f"the {len(manifests):,} manifests cannot become one, as they lie in several folders or their rows "
                "have no shard_id: give --write-manifest a folder"
            )
    return [Copy(target, manifests, not tarred)]


def write_copy(check: Check, copy: Copy) -> None:
    with outline(check.pipeline).options.in_force(), writing(copy.target) as file:
        is_gzip = copy.target.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", fileobj=file, mtime=0) if is_gzip else nullcontext(file) as out:
            last = b""
            for manifest in copy.manifests:
                for number, line in enumerate(_marked_lines(manifest, check.ledger.faults_in(manifest))):
                    if last and not number:  # where two files meet
                        line = line.removeprefix(codecs.BOM_UTF8)
                        if not last.endswith(b"\n"):
                            line = b"\n" + line
                    out.write(last := line)
        if copy.is_plain and folder_of(str(copy.target)) != folder_of(copy.manifests[0]) and _is_relative(copy):
            warning = "%s names audio by relative paths: move it beside %s before it is used"
            logging.getLogger("asrdata").warning(warning, copy.target, copy.manifests[0])


def _marked_lines(manifest: str, faults: Iterable[tuple[int, str]]) -> Iterator[bytes]:
    reasons = ((line, ", ".join(kind for _, kind in own)) for line, own in itertools.groupby(faults, itemgetter(0)))
    due, reason = next(reasons, (0, ""))
    with closing(with_line_limit(manifest, text_chunks(manifest))) as chunks:
        for number, line in enumerate(as_file(chunks), 1):
            if number == due:
                line = _marked(line, reason)
                due, reason = next(reasons, (0, ""))
            yield line


def _marked(line: bytes, reason: str) -> bytes:
    """Add `_skipme` to a line. One that is no JSON object becomes one, with its text in `malformed_line`."""
    content = line.rstrip(b"\r\n")
    try:
        row = parse_row(content)
    except DataError:
        row = {"malformed_line": content.decode(errors="backslashreplace")}
    text = json.dumps(row | {"_skipme": reason}, ensure_ascii=False)
    return text.encode(errors="backslashreplace") + line[len(content) :]


def _first_row(manifest: str) -> dict[str, object] | None:
    for _, _, line in read_rows(manifest):
        try:
            return parse_row(line)
        except DataError:
            continue
    return None


def _has_shard_ids(manifest: str) -> bool:
    return (row := _first_row(manifest)) is None or "shard_id" in row


def _is_relative(copy: Copy) -> bool:
    name = str((_first_row(copy.manifests[0]) or {}).get("audio_filepath"))
    return is_local(name) and not name.startswith(("/", "~"))
