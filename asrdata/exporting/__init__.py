"""Writing a pipeline's codes or tokens to files, shard by shard, so that a killed export can go on."""

from __future__ import annotations

import itertools
import json
import logging
import os
import shutil
from pathlib import Path
from typing import Literal

from asrdata.checks import check_choice
from asrdata.engine.contents import contents_hash
from asrdata.engine.loader import Loader
from asrdata.engine.pipeline import Pipeline
from asrdata.errors import ConfigError, DataError, StorageError
from asrdata.exporting.formats import FORMATS, MARKER, Format, Record
from asrdata.progress import tracked
from asrdata.report import Report
from asrdata.sample import Sample
from asrdata.stages.codec.files import STEM_KEYS
from asrdata.stages.codec.tokens import PackTokens, Tokenizing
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
    if any(isinstance(link.stage, PackTokens) for part in pipeline._definition.parts for link in part.links):
        raise ConfigError("an export writes samples, not packed batches: take PackTokens out, and pack when reading")
    out, source = Path(out).expanduser().absolute(), pipeline._single_pass("an export")
    stages = (link.stage for part in source._definition.parts for link in part.load)
    layouts = [stage.layout for stage in stages if isinstance(stage, Tokenizing)]
    if format == "jsonl" and len({layout.name for layout in layouts}) > 1:
        raise ConfigError("the chained pipelines have different codecs: export them one by one")
    if format == "npy" and layouts:
        logging.getLogger("asrdata").warning("npy holds codes only; the formats jsonl and megatron hold the tokens")
    vocab_size = max((layout.vocab_size for layout in layouts), default=2**31)
    writer = FORMATS[format](out, layouts[-1].name if layouts else "custom", vocab_size)
    work = out.with_name(f".{out.name}.export")
    try:
        with sole_writer(work):
            _check_targets(writer, source, overwrite, resuming=work.exists())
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
    key = f"{writer.settings} {contents_hash(shard._definition, shard._epoch.value)[0]}"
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
        stale = {"codes_filepath", SEQUENCE_LENGTHS}
        if sample.offset is not None:  # a song's sections and stems do not describe a part of it
            stale |= {"splitted_lyrics", *STEM_KEYS}
        row = {key: value for key, value in sample.fields.items() if key not in stale}
        row |= {key: os.path.abspath(row[key]) for key in STEM_KEYS if os.path.exists(str(row.get(key, "")))}
        row |= {key: value for key, value in known.items() if value is not None}
        codes, tokens = (None if each is None else each.numpy(force=True) for each in (sample.codes, sample.tokens))
        source = (sample.origin and sample.origin.member) or sample.id
        records.append(Record(row, source, codes, tokens, sample.fields.get(SEQUENCE_LENGTHS)))
    return records


def _check_targets(writer: Format, source: Pipeline, overwrite: bool, resuming: bool) -> None:
    found = [each for each in writer.targets if each.exists() and not (each.is_dir() and not any(each.iterdir()))]
    corpora = [corpus for part in source._definition.parts for corpus in part.per_shard()] if found else []
    inputs = [path for c in corpora for path in itertools.chain(c.files, *(link.stage.files for link in c.links))]
    for target in found:
        if target.is_dir() and not (target / MARKER).exists():
            raise ConfigError(f"{target} is a folder that no export made, so it is left alone")
        if any(Path(path).resolve().is_relative_to(target.resolve()) for path in inputs):
            raise ConfigError(f"{target} is the pipeline's own input, so it is left alone")
    if found and not overwrite and not (resuming and len(found) < len(writer.targets)):
        raise ConfigError(f"{found[0]} exists; to replace it, use --overwrite or overwrite=True")


def _emptied(folder: Path) -> Path:
    if folder.exists():
        (folder / _DONE).unlink(missing_ok=True)  # first, so that a kill cannot leave it vouching for the rest
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder
