"""Writing a pipeline's codes or tokens to files, shard by shard, so that a killed export can go on."""

from __future__ import annotations

import itertools
import json
import os
import shutil
from pathlib import Path
from typing import Literal

from asrdata.checks import check_choice
from asrdata.engine.contents import contents_hash
from asrdata.engine.loader import Loader
from asrdata.engine.pipeline import Pipeline
from asrdata.errors import ConfigError, DataError, StorageError
from asrdata.exporting.formats import FORMATS, MANIFEST, Format, Record
from asrdata.progress import tracked
from asrdata.report import Report
from asrdata.sample import Sample
from asrdata.stages.codec.files import STEM_KEYS
from asrdata.stages.codec.tokens import Tokenizing
from asrdata.stages.codec.yue import SEQUENCE_LENGTHS
from asrdata.storage.atomic import sole_writer

_DONE = "done.json"
_SAMPLES_AT_A_TIME = 4


def export(
    pipeline: Pipeline,
    out: str | os.PathLike[str],
    format: Literal["npy", "jsonl", "megatron"] = "npy",
    *,
    num_workers: int = 0,
    overwrite: bool = False,
) -> Report:
    """Write every sample once, in the corpus's order, and return the account.

    `out` is a folder for "npy", a file for "jsonl", and the prefix of `_text_document.bin` and `.idx` for "megatron".
    """
    check_choice("format", format, FORMATS)
    out, source = Path(out).expanduser().absolute(), pipeline._single_pass("an export")
    stages = (link.stage for part in source._definition.parts for link in part.load)
    layouts = [stage.layout for stage in stages if isinstance(stage, Tokenizing)]
    if format == "jsonl" and len({layout.name for layout in layouts}) > 1:
        raise ConfigError("the chained pipelines have different codecs: export them one by one")
    vocab_size = max((layout.vocab_size for layout in layouts), default=2**31)
    writer = FORMATS[format](out, layouts[-1].name if layouts else "custom", vocab_size)
    work = out.with_name(f".{out.name}.export")
    try:
        with sole_writer(work):
            _check_targets(writer, overwrite, resuming=work.exists())
            shards = source.to_shards()
            folders = [work / f"{number:05}" for number in range(len(shards))]
            jobs = tracked(zip(shards, folders, strict=True), "exporting shards", len(shards))
            report = sum((_export_shard(shard, folder, writer, num_workers) for shard, folder in jobs), Report())
            if not report.delivered:
                raise DataError(f"there is nothing to export: {report}")
            writer.join(folders, _emptied(work / "spare"))
            shutil.rmtree(work)
    except OSError as error:
        raise StorageError(f"cannot write {out}: {error}") from error
    return report


def _export_shard(shard: Pipeline, folder: Path, writer: Format, num_workers: int) -> Report:
    """A shard is finished when its folder has its name, and is kept while its input and the stages are the same."""
    key = f"{type(writer).__name__} {contents_hash(shard._definition, shard._epoch.value)[0]}"
    if (folder / _DONE).exists() and (done := json.loads((folder / _DONE).read_text()))["key"] == key:
        return Report.from_dict(done["report"])
    partial = _emptied(folder.with_name("partial"))
    batches = Loader(shard, num_workers, batch_size=_SAMPLES_AT_A_TIME, collate_fn=_records)
    writer.write(itertools.chain.from_iterable(batches), partial, folder.name)
    (partial / _DONE).write_text(json.dumps({"key": key, "report": shard.report().as_dict()}))
    _emptied(folder)
    partial.replace(folder)
    return shard.report()


def _records(samples: list[Sample]) -> list[Record]:
    records = []
    for sample in samples:
        known = {"id": sample.id, "text": sample.text, "lang": sample.language, "duration": sample.duration}
        row = {key: value for key, value in sample.fields.items() if key not in ("codes_filepath", SEQUENCE_LENGTHS)}
        row |= {key: os.path.abspath(row[key]) for key in STEM_KEYS if os.path.exists(str(row.get(key, "")))}
        row |= {key: value for key, value in known.items() if value is not None}
        codes, tokens = (None if each is None else each.numpy(force=True) for each in (sample.codes, sample.tokens))
        source = (sample.origin and sample.origin.member) or sample.id
        records.append(Record(row, source, codes, tokens, sample.fields.get(SEQUENCE_LENGTHS)))
    return records


def _check_targets(writer: Format, overwrite: bool, resuming: bool) -> None:
    found = [
        target for target in writer.targets if target.exists() and not (target.is_dir() and not any(target.iterdir()))
    ]
    if found and not overwrite and not (resuming and len(found) < len(writer.targets)):
        raise ConfigError(f"{found[0]} exists; to replace it, use --overwrite or overwrite=True")
    for folder in filter(Path.is_dir, found):
        if (
            not all(each.name == MANIFEST or each.name.isdecimal() for each in folder.iterdir())
            or not (folder / MANIFEST).exists()
        ):
            raise ConfigError(f"{folder} holds other files than an export's, so it is left alone")


def _emptied(folder: Path) -> Path:
    if folder.exists():
        (folder / _DONE).unlink(missing_ok=True)  # first, so that a kill cannot leave it vouching for the rest
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder
