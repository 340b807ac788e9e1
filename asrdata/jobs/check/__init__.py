"""Reading a whole corpus for its faults, before training does."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from asrdata.engine import Inspection, Pipeline, compare_ids, inspections, outline
from asrdata.errors import DataError
from asrdata.jobs.check.ledger import Ledger, open_ledger
from asrdata.jobs.check.plan import plan_epoch
from asrdata.jobs.check.result import LISTED, Result
from asrdata.jobs.check.rules import Rules
from asrdata.jobs.check.shards import check_shard
from asrdata.jobs.workers import Workers
from asrdata.model.account import Finding
from asrdata.model.source import Layout, Survey
from asrdata.recipe import read_source
from asrdata.stages.decode import WITHOUT_FIELD
from asrdata.validation import check_choice, check_integer


def check(
    pipeline_or_path: Pipeline | str | os.PathLike[str],
    *,
    quick: bool = False,
    listed: int = LISTED,
    ranks: int | None = None,
    allow_pipes: bool = False,
    num_workers: int | None = None,
    ray: str | None = None,
    **limits: Any,
) -> Result:
    """Read every row of a corpus, decode all its audio, and report every fault.

    Each row is sound, faulty, marked `_skipme`, or filtered out by the pipeline. The last two are not examined. A row
    may have several faults, and some faults belong to no row. The counts are always complete.

    **Faults that stop training** have the names that training gives them, such as `damaged audio`, `missing member`
    or `offset out of range`. Besides those:

    - A missing or cut tar is reported at each row that it costs. A failed download or command is a `read error`.
    - What cannot be read at all is an `unreadable corpus` or an `unreadable shard`. Its rows may go uncounted.
    - A tar that no manifest serves is a `tar without rows`.
    - A corpus with nothing left has `no samples`. That is only a note if some rows are marked.

    **Faults that training would not notice** are below. Name a kind in `allow` to make it a note, which is listed but
    changes neither the verdict nor the copy of a manifest.

    | Kind | Cause | Limit and its default |
    |---|---|---|
    | `wrong duration` | A row without an offset disagrees with its file's length | `duration_tolerance=0.2` seconds |
    | `segment past the end` | Offset and duration reach beyond the file | The same |
    | `duplicate` | The decoded samples equal those of an earlier sound row, whatever its name, format or text | |
    | `extras differ` | An array is not as wide as most of its shard's, so they cannot share a batch | |
    | `empty text` | No letter or digit. A shard in which no row has any text counts as unlabelled | |
    | `too much text` | More letters and digits than fit the clip and 0.25 s more | `max_chars_per_second=30` |
    | `too little text` | Too few for the clip, less 3 s of pauses | `min_chars_per_second=1` |
    | `silence` | No channel's peak, apart from a constant offset, reaches the level | `silence_db=-60` |
    | `clipping` | Too large a share of the samples is at 98% of full scale or more | `max_clipped=0.01` |
    | `member without a row` | A tar holds audio that is never used. Allow this if the manifest is a selection | |
    | `member with the name of an earlier one` | The later member is never used | |
    | `missing shard` | A local set has fewer tars than its `metadata.yaml` counts, and no row names the others | |

    A Chinese, Japanese or Korean character counts as two, so Japanese may have 15 a second, and the same limits suit
    a corpus of mixed languages. Spaces, punctuation and combining marks do not count.

    Different segments of one recording are not duplicates. Nor are rows that differ in language, or in a field called
    `channel`, `source_lang`, `target_lang`, `task`, `taskname` or `pnc`. A lossy or resampled copy is not found.
    To find duplicates, about 80 bytes a row go to a database in `TMPDIR`. Memory follows the size of a shard only.

    **With stages**, rows are examined as the filters and maps leave them, before truncation and augmentation. Each
    sound row then goes through the remaining stages on its own. That finds a clip that is `longer than the budget`, an
    `unknown character` or a text `too short for CTC`, and lists what `Decode` notes. It stops before `CodecEncode`.
    A recipe with a `cache` is checked up to there, and the cache is not built. Each member of a mix is checked once.

    With a batching stage, the result also gives the steps in epoch 0 and the share of padding. These take a second
    pass over the metadata, so a stream without a `cache_dir` is read twice. Padding is worked out from the rows'
    durations, and is left out if they have none. A mix has no epoch, and its padding is that of its first window.

    **The JSON** of `asrdata check --json` is the result's `as_dict()`. Later releases may add keys within a version.

    | Key | Value |
    |---|---|
    | `version`, `sound` | 1, and whether there is no fault |
    | `rows` | `total` = `sound` + `faulty` + `marked` + `filtered` - `added`. Stages that split rows add them |
    | `filtered` | Rows by stage |
    | `clips`, `hours`, `clips_with_text` | Of the audio that could be read, faulty or not, by its true length |
    | `seconds` | `shortest`, `median` and `longest`, or null |
    | `sample_rates`, `channels`, `languages` | Lists of `value`, `clips` and `hours` |
    | `plan` | Null, or `ranks`, `steps_per_epoch`, `samples_per_batch`, `padding`, and any `obstacle` to planning |
    | `faults`, `notes` | Lists of `kind`, `count`, `listed` and the number `unlisted` |
    | `settings` | The limits in force |

    Each entry of `listed` has `shard`, `member`, `manifest`, `line` and `id`, any of which may be null; a `message`;
    the `count` of faults that it stands for; and, in a named mix, `corpus`.

    Args:
        pipeline_or_path: A pipeline, the path of a recipe, or a path that `corpus` recognises.
        quick: Read headers only, and stop before the first load stage. This finds no silence, no clipping and no
            damage inside compressed audio. Only rows with the same name, span and text count as duplicates. A remote
            or compressed tar is still read to its end.
        listed: For how many faults of each kind the place is kept. Printing shows at most 10 of them.
        ranks: The number of ranks for which the steps are counted. None counts them for one.
        allow_pipes: Run the commands that the corpus names in place of files.
        num_workers: How many processes work. None starts one for each core, and 0 starts none.
        ray: The address of a running Ray cluster to work on: `"HOST:PORT"` or `"auto"`.
        **limits: The limits in the table above, and `allow`, a list of kinds.

    Returns:
        A result that prints as a summary, and has the method `as_dict()`.

    Examples:
        ```python
        result = ad.check(".", max_chars_per_second=40, allow=["silence"], num_workers=0)
        print(result)
        assert result.as_dict()["sound"]
        ```
    """
    for name in limits:
        check_choice("argument", name, [each.name for each in dataclasses.fields(Rules)])
    check_integer("listed", listed, least=0)
    if ranks is not None:
        check_integer("ranks", ranks, least=1)
    rules, workers = Rules(quick, **limits), Workers(num_workers, ray)
    pipeline = pipeline_or_path if isinstance(pipeline_or_path, Pipeline) else read_source(pipeline_or_path, {})
    with open_check(pipeline.options(allow_pipes=True) if allow_pipes else pipeline, workers) as opened:
        return opened.run(rules, listed=listed, ranks=ranks)


@dataclass
class Check:
    """A pipeline whose corpora have been opened. `run` reads them."""

    pipeline: Pipeline
    workers: Workers
    jobs: list[Inspection]
    findings: list[Finding]
    """What was found in opening them."""
    ledger: Ledger

    @property
    def sources(self) -> list[Layout]:
        return list({id(job.reader): job.reader.source for job in self.jobs}.values())

    def run(self, rules: Rules, *, listed: int = LISTED, ranks: int | None = None) -> Result:
        result = Result(rules, listed)
        for finding in self.findings:
            self._record(result, rules.with_severity(finding))
        self._read_shards(result)
        for kind in result.notes:
            if kind.name.startswith(WITHOUT_FIELD) and kind.count >= result.report.delivered:
                self._record(result, Finding("no such channel", f"every row is a {kind.name}"))
        with outline(self.pipeline).options.in_force():
            for finding in (each for source in self.sources for each in source.rows_outside_shards()):
                result.report.skipped[finding.kind] += 1
                self._record(result, finding)
        with suppress(DataError):  # a list of ids that cannot be read is a fault already
            for remark in compare_ids(self.pipeline, Survey(self.workers.map)):
                message = (remark.warning or "").partition("): ")[2]
                self._record(result, Finding.at(None, remark.kind, message, remark.times, is_fault=False))
        for job, finding in self.ledger.duplicates():
            finding = rules.with_severity(finding)
            self._record(result, finding, job)
            if finding.is_fault:
                result.report.delivered -= 1
                result.report.skipped[finding.kind] += 1
        if not result.report.delivered and not result.faults:
            is_fault = not result.rows["marked"]
            self._record(result, Finding("no samples", "no row is left to train on", is_fault=is_fault))
        result.plan = plan_epoch(self.pipeline, ranks)
        return result

    def _read_shards(self, result: Result) -> None:
        work = functools.partial(check_shard, rules=result.rules)
        with closing(self.workers.map(work, self.jobs, "checking shards")) as shards:
            for job, checked in enumerate(shards):
                result.report += checked.report
                result.figures.update(checked.figures)
                self.ledger.add_good(job, checked.good)
                for finding in checked.findings:
                    self._record(result, finding, job)

    def _record(self, result: Result, finding: Finding, job: int | None = None) -> None:
        if finding.origin and job is not None and (corpus := self.jobs[job].reader.name):
            finding = finding._replace(origin=replace(finding.origin, corpus=corpus))
        result.add(finding, job)
        if finding.is_fault:
            self.ledger.add_fault(finding)


@contextmanager
def open_check(pipeline: Pipeline, workers: Workers) -> Iterator[Check]:
    findings: list[Finding] = []
    jobs = inspections(pipeline, Survey(workers.map, findings))
    with open_ledger() as ledger:
        yield Check(pipeline, workers, jobs, findings, ledger)
