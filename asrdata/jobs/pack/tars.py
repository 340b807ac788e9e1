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
from asrdata.errors import ConfigError, DataError, StorageError
from asrdata.jobs.outputs import Piece
from asrdata.jobs.pack.dealing import Dealt, read_plan
from asrdata.jobs.pack.encoding import Encoding, chunks, nemo_opens
from asrdata.jobs.pack.listing import ROWS, VERSION, Listed
from asrdata.jobs.pack.names import HEAD_BYTES, format_of, member_name
from asrdata.model.account import Account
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
                if rate is None and not nemo_opens(audio, extension := _extension(listed[0], audio)):
                    audio, rate = _for_nemo(audio, extension, encoding, spare, account)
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


def _for_nemo(
    audio: Blob, extension: str, encoding: Encoding, spare: Path, account: Account
) -> tuple[Blob, int | None]:
    """Convert a file that NeMo cannot open. If that fails it is copied, as any damaged file is."""
    try:
        converted = encoding.convert(audio, spare)
    except StorageError:
        raise
    except (DataError, ConfigError) as error:
        cause = error.reason if isinstance(error, DataError) else "converting it needs the av extra"
        account.note(f".{extension} file that NeMo cannot open, copied as it is ({cause})")
        return audio, None
    account.note(f".{extension} file that NeMo cannot open, converted")
    return converted


def _extension(listed: Listed, audio: Blob) -> str:
    head = audio.read(0, HEAD_BYTES)
    return format_of(head) or listed.extension or ("mp3" if head.startswith(b"ID3") else "wav")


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
    stem, extension = listed[0].stem, _extension(listed[0], audio)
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
        row |= {key: rate for key in ("sampling_rate", "sample_rate") if rate and key in row}
        manifest.write(f"{json.dumps(row, ensure_ascii=False)}\n".encode(errors="backslashreplace"))
