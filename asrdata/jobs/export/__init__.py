"""Writing a pipeline's codes, tokens or rows to files, shard by shard, so that a killed export can go on."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Literal

from asrdata.codec.yue import STEM_KEYS
from asrdata.engine import Pass, Pipeline, outline
from asrdata.errors import ConfigError, DataError
from asrdata.jobs.export.formats import FORMATS, Format, Manifest, Record
from asrdata.jobs.export.manifest import for_manifest, index_remote_tars
from asrdata.jobs.outputs import Piece, check_can_hold, emptied, working
from asrdata.jobs.parallel_load import parallel_load
from asrdata.jobs.workers import Workers
from asrdata.model.component import Trait
from asrdata.model.report import Report
from asrdata.model.sample import Sample
from asrdata.model.timed import fields_to_store
from asrdata.stages.codec.yue import SEQUENCE_LENGTHS
from asrdata.validation import check_choice

_SAMPLES_AT_A_TIME, _ROWS_AT_A_TIME = 4, 250

_Convert = Callable[[list[Sample]], list[Record]]


def export(
    pipeline: Pipeline,
    out: str | os.PathLike[str],
    format: Literal["npy", "jsonl", "megatron", "manifest"] = "npy",
    *,
    num_workers: int | None = None,
    ray: str | None = None,
    overwrite: bool = False,
) -> Report:
    """Write a pipeline's codes, its tokens, or a manifest that points at its audio.

    Every sample is written once, in the corpus's order. Shuffling and batching are left out, and `PackTokens` is
    refused. `recipes/mimi_tokens.yaml` and `recipes/yue_megatron.yaml` are recipes to export.

    | Format | `out` is | Content |
    |---|---|---|
    | `"npy"` | A folder | The codes, as int16 where they fit, and `manifest.jsonl`. `codec_files(out)` reads it |
    | `"jsonl"` | A file | YuE's lines: the tokens as `text`, with `src` and `codec` |
    | `"megatron"` | A prefix | The tokens, in `OUT_text_document.bin` and `.idx` |
    | `"manifest"` | A file | A NeMo row for each sample, which points at the audio where it lies |

    Megatron's tokens are uint16 below a vocabulary of 65,500, and otherwise int32. A sample is a document, and the
    header and sections of `YueStage1` are its sequences.

    **After a kill**, make the same call again. Finished shards wait in a hidden folder beside `out`, and a shard is
    done again only if its input or the stages have changed. The result appears only when all are done, so the last
    step needs twice its space.

    **A manifest** is read back by `corpus` and `nemo` with the same ids, audio, texts, languages, fields and segments.
    Cuts become `offset` and `duration`. Augmentations are left out. So are load stages, unless a later function may
    need their audio; the log names them. Audio paths are absolute. A relative path in a field stays as it is, and so
    starts at the new manifest.

    | The audio is | `audio_filepath` is | Reading it back |
    |---|---|---|
    | A file | The file | NeMo reads it too, but does not heed a row's `_channel` |
    | A URL or a command | That, with any signature | A command needs `allow_pipes` |
    | In a local tar, a Kaldi ark or uncompressed Parquet | That file | Seeks to the audio |
    | In a tar at a URL | The URL | By ranges, with no index. The export reads each tar once to index it |
    | In a compressed or piped tar | The tar | Each worker streams the tar, unless `cache_dir` has it |

    The last row also holds for a remote tar that has no ranges, or was exported with `cache_dir`. Such a manifest
    cannot have `Shuffle(reach="corpus")`.

    A file that was replaced after the export is an error that is never skipped. A local file that was only copied
    still reads, but planning then checks 3 KiB of each row's audio. Export the manifest again to save that time.

    A manifest cannot point into compressed or remote Parquet, at audio in memory or in a row's own text, at Lhotse's
    mixed and transformed cuts, or at audio that your function changed. These are refused, and `pack` writes their
    audio. Also refused are extras, conversations, and fields that are not JSON, such as a WebDataset sample's further
    files.

    Args:
        pipeline: A corpus, with the stages that make codes or tokens if the format holds those.
        out: Where to write, as in the first table.
        format: What to write.
        num_workers: How many processes work. None works in this process, or with `ray` on all the cluster's cores.
        ray: The address of a running Ray cluster to work on: `"HOST:PORT"` or `"auto"`.
        overwrite: Replace an earlier export. An input, or a folder that no export made, is never replaced.

    Returns:
        The account of the rows.

    Examples:
        ```python
        longer = ad.corpus(".").then(ad.FilterDuration(min_seconds=1))
        report = ad.export(longer, "longer.jsonl", format="manifest")
        assert ad.corpus("longer.jsonl").num_samples() == report.delivered
        ```
    """
    workers = Workers(0 if num_workers is None and ray is None else num_workers, ray)
    check_choice("format", format, [*FORMATS, "manifest"])
    out = Path(out).expanduser().absolute()
    if format == "manifest":
        source = for_manifest(pipeline)
        writer: Format = Manifest(out, source.outline.files)
        decodes = any(stage.decoding for stage in source.outline.load_stages)
        convert, batch_size = _rows, _SAMPLES_AT_A_TIME if decodes else _ROWS_AT_A_TIME
    else:
        source = Pass.over(pipeline, "an export")
        writer = _codec_writer(pipeline, source, out, format)
        convert, batch_size = _records, _SAMPLES_AT_A_TIME
    with working("export", out, writer.targets, source, overwrite) as work:
        if format == "manifest":
            index_remote_tars(source, workers)
        shards = {Piece(work.folder / f"{number:05}"): shard for number, shard in enumerate(source.shards())}
        report = _export_shards(shards, convert, batch_size, writer, workers, emptied(work.folder / "spare"))
        if not report.delivered:
            raise DataError(f"there is nothing to export: {report}")
        pieces = list(shards)
        work.publish(writer.join(pieces, emptied(work.folder / "spare")), pieces)
    return report


def _codec_writer(pipeline: Pipeline, source: Pass, out: Path, format: str) -> Format:
    if any(Trait.PACKS in link.stage.traits for chain in outline(pipeline).chains for link in chain):
        raise ConfigError("an export writes samples, not packed batches: take PackTokens out, and pack when reading")
    layouts = [stage.makes_tokens.layout for stage in source.outline.load_stages if stage.makes_tokens]
    if format == "jsonl" and len({layout.name for layout in layouts}) > 1:
        raise ConfigError("the chained pipelines have different codecs: export them one by one")
    if format == "npy" and layouts:
        logging.getLogger("asrdata").warning("npy holds codes only; the formats jsonl and megatron hold the tokens")
    vocab_size = max((layout.vocab_size for layout in layouts), default=2**31)
    return FORMATS[format](out, layouts[-1].name if layouts else "custom", vocab_size)


def _export_shards(
    shards: dict[Piece, Pass], convert: _Convert, batch_size: int, writer: Format, workers: Workers, spare: Path
) -> Report:
    """Write the shards, except those that an earlier run has finished from the same input and stages."""

    def key_of(shard: Pass) -> str:
        return f"{writer.settings} {shard.contents_hash()}"

    keys = dict(zip(shards, workers.map(key_of, shards.values(), "planning"), strict=True))
    kept = {piece: report for piece, key in keys.items() if (report := piece.kept(key))}
    left, total = [piece for piece in shards if piece not in kept], sum(kept.values(), Report())
    to_load = [shards[piece] for piece in left]
    loads = parallel_load(to_load, convert, batch_size, workers, spare, "exporting", earlier=total)
    with closing(loads):
        for piece, (batches, report) in zip(left, loads, strict=True):
            folder = piece.begin()
            writer.write(itertools.chain.from_iterable(batches), folder, piece.folder.name)
            piece.finish(folder, keys[piece], report)
            total += report
    return total


def _rows(samples: list[Sample]) -> list[Record]:
    return [Record(sample.fields, sample.id) for sample in samples]


def _records(samples: list[Sample]) -> list[Record]:
    records = []
    for sample in samples:
        check_can_hold(sample, "an export")
        known = {"id": sample.id, "text": sample.text, "lang": sample.language, "duration": sample.duration}
        stale = {"codes_filepath", SEQUENCE_LENGTHS}
        if sample.offset is not None:  # a song's sections and stems do not describe a part of it
            stale |= {"splitted_lyrics", *STEM_KEYS}
        row = {key: value for key, value in fields_to_store(sample).items() if key not in stale}
        row |= {key: os.path.abspath(row[key]) for key in STEM_KEYS if os.path.exists(str(row.get(key, "")))}
        row |= {key: value for key, value in known.items() if value is not None}
        codes, tokens = (None if each is None else each.numpy(force=True) for each in (sample.codes, sample.tokens))
        source = (sample.origin and sample.origin.member) or sample.id
        records.append(Record(row, source, codes, tokens, sample.fields.get(SEQUENCE_LENGTHS)))
    return records
