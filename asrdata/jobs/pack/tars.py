"""The last step: one tar and its manifest."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from asrdata.engine import Options
from asrdata.errors import DataError, StorageError
from asrdata.jobs.outputs import Piece
from asrdata.jobs.pack.dealing import Dealt, read_plan
from asrdata.jobs.pack.encoding import Encoding, chunks
from asrdata.jobs.pack.listing import ROWS, VERSION, Listed
from asrdata.jobs.pack.names import HEAD_BYTES, format_of, member_name
from asrdata.model.report import Report
from asrdata.storage.blob import Blob

TAR, MANIFEST = "audio.tar", "manifest.json"


def write_shard(
    piece: Piece, number: int, plan: Path, lists: Sequence[Path], encoding: Encoding, options: Options
) -> Report:
    """Write a tar and its manifest, unless an earlier run has written the same rows from the same audio."""
    digest = hashlib.sha256(ascii((VERSION, encoding, options.on_error)).encode())
    for dealt in read_plan(plan):
        digest.update(b"%d %d" % (dealt.namesake, len(dealt.lines)))
        for line in _lines(dealt, lists):
            digest.update(line)
    if report := piece.kept(key := digest.hexdigest()):
        return report

    folder = piece.begin()
    account, spare = options.account(), folder / "encoded"
    with options.in_force(), open(folder / TAR, "wb") as tar, open(folder / MANIFEST, "wb") as manifest:
        for dealt in read_plan(plan):
            listed = list(map(Listed.parse, _lines(dealt, lists)))
            try:
                audio, rate = encoding.apply(listed[0].audio.blob(lists[dealt.lines[0][0]]), spare)
            except DataError as error:
                account.fail(error, listed[0].place, len(listed))
                account.log()
            else:
                _add(listed, dealt.namesake, audio, rate, number, tar, manifest)
                account.report.delivered += len(listed)
        tar.write(bytes(2 * tarfile.BLOCKSIZE))
        tar.write(bytes(-tar.tell() % tarfile.RECORDSIZE))
        for file in tar, manifest:
            file.flush()
            os.fsync(file.fileno())
    spare.unlink(missing_ok=True)
    piece.finish(folder, key, account.report)
    return account.report


def _lines(dealt: Dealt, lists: Sequence[Path]) -> Iterator[bytes]:
    for number, lines in itertools.groupby(dealt.lines, lambda line: line[0]):
        with open(f"{lists[number]}/{ROWS}", "rb") as rows:
            for _, start in lines:
                rows.seek(start)
                yield rows.readline()


def _add(
    listed: list[Listed], namesake: int, audio: Blob, rate: int | None, shard: int, tar: BinaryIO, manifest: BinaryIO
) -> None:
    """Add a recording to the tar and its rows to the manifest. `rate` is given if it has been encoded anew."""
    stem, head = listed[0].stem, audio.read(0, HEAD_BYTES)
    extension = format_of(head) or listed[0].extension or ("mp3" if head.startswith(b"ID3") else "wav")
    header = tarfile.TarInfo(member_name(stem, namesake, extension))
    header.size = audio.size
    tar.write(header.tobuf(tarfile.PAX_FORMAT))
    end = tar.tell() + header.size
    tar.writelines(chunks(audio))
    if tar.tell() != end:
        raise StorageError(f"{listed[0].place}: the audio changed while it was being read")
    tar.write(bytes(-end % tarfile.BLOCKSIZE))
    for number, each in enumerate(listed):
        row = {"audio_filepath": member_name(stem, namesake, extension, number), **each.row, "shard_id": shard}
        if rate and "sampling_rate" in row:
            row["sampling_rate"] = rate
        manifest.write(f"{json.dumps(row, ensure_ascii=False)}\n".encode(errors="backslashreplace"))
