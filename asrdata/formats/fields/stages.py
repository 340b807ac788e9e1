"""`AttachFields` and `Exclude`: looking a window's samples up by their ids."""

from __future__ import annotations

import copy
import functools
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from asrdata.errors import ConfigError, DataError, listing
from asrdata.formats.fields.lists import given_ids, names_files, read_ids
from asrdata.formats.fields.tables import list_files, read_entries
from asrdata.model.compact import LARGE_BYTES, CompactSample, compact, compact_values, held_fields, with_fields
from asrdata.model.component import FILES, Component, Trait
from asrdata.model.context import Context, current
from asrdata.model.ids import corpus_names, in_corpus
from asrdata.model.sample import LazySample, Sample
from asrdata.model.source import Survey
from asrdata.model.stage import Stage
from asrdata.storage.ids import NO_FIELDS, VERSION, Entry, HeldIds, Ids, Oddities, StoredIds, merged_fields, store_ids
from asrdata.storage.index import cheap_versions, open_index
from asrdata.storage.table import check_encoding
from asrdata.validation import Text

MISSING = "no fields"
_ATTRIBUTES = "text", "language"
_FEW_URLS = 16
_decode = msgspec.msgpack.Decoder().decode


@dataclass(frozen=True)
class _ById(Stage):
    """A state knows it by the content that it reads, and not by `files`, so those may move or be renamed."""

    encoding: Text = field(default="utf-8", kw_only=True, metadata=FILES)
    _files: tuple[str, ...] = field(default=(), init=False, repr=False, metadata=FILES)
    """As they were when the stage was made, so that all workers have the same."""
    _opened: list[tuple[Ids, object]] = field(default_factory=list, init=False, repr=False, compare=False)
    """Its ids and their files' versions, from its first use on, so that an edit does not disturb a running job."""
    _cuts: int = field(default=0, init=False, repr=False, metadata=FILES)
    """How many earlier stages cut rows up. Each adds `@` and a number to an id."""
    _members: frozenset[str] = field(default=frozenset(), init=False, repr=False, metadata=FILES)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_encoding(self.encoding)

    @property
    def sought_ids(self) -> Ids:
        if not self._opened:
            files, versions, oddities = self._files, cheap_versions(self._files), Oddities()
            key = "ids", VERSION, self.label, self._reading, versions  # so that no job replaces another's index
            build = functools.partial(store_ids, self._entries(oddities), oddities)
            watched, others = (files, ()) if len(files) <= _FEW_URLS else ((), files)
            self._opened.append((StoredIds(open_index(key, watched, others, build)), versions))
        return self._opened[0][0]

    @property
    def identity(self) -> str:
        summary = self.sought_ids.summary
        return f"{summary['size']:,} ids {summary['digest']}"

    @property
    def _reading(self) -> object:
        """The arguments on which its index depends."""
        return self.encoding

    def _entries(self, oddities: Oddities) -> Iterator[Entry]:
        raise NotImplementedError

    def check_after(self, earlier: Component) -> None:
        if Trait.COMBINES in earlier.traits:
            raise ConfigError(f"{self.label} goes by each clip's own id: move it before {earlier.label}")

    def placed(self, cuts: int, members: frozenset[str]) -> Stage:
        object.__setattr__(stage := copy.copy(self), "_cuts", cuts)
        object.__setattr__(stage, "_members", members)
        return stage

    def names_of(self, corpus: str | None) -> list[str]:
        return corpus_names(corpus, self._members)

    def prepare(self, survey: Survey) -> None:
        """Build the index, so that a bad file fails now."""
        self.sought_ids  # noqa: B018
        if self._opened and not self._is_current():
            message = f"{listing(self._files)} has changed since {self.label} read it: make the stage again to use that"
            warnings.warn(message, stacklevel=2)

    def _is_current(self) -> bool:
        try:
            return cheap_versions(self._files) == self._opened[0][1]
        except DataError:
            return False

    def _look_up(self, samples: list[Sample]) -> Iterator[tuple[bool, list[Any]]]:
        """Yield what is stored for each sample under each kind of name that it has, from the most exact kind on.

        With each list comes whether those names are of the rows that the samples were cut from.
        """
        ids, names = self.sought_ids, [sample.id for sample in samples]
        size, colons = ids.summary["size"], ids.summary["colons"]
        corpora = [sample.origin.corpus if sample.origin else None for sample in samples] if colons else []
        spellings = {corpus: self.names_of(corpus) for corpus in set(corpora)}
        for cuts in range(self._cuts + 1):
            if cuts:
                names = list(map(_cut_from, names, samples))
            for each in itertools.zip_longest(*spellings.values()):
                spelt = map(dict(zip(spellings, each, strict=True)).get, corpora)
                yield cuts > 0, ids.find([in_corpus(a, b) if a else "" for a, b in zip(spelt, names, strict=True)])
            if colons < size or any(":" in name for name in names):
                yield cuts > 0, ids.find(names)


@dataclass(frozen=True)
class Exclude(_ById, in_recipes=True):
    """Leave out the samples with these ids, and the windows that were cut from such rows.

    Ids match, and those that match nothing are counted, as for `AttachFields`. Ids that are given in Python stay in
    memory, and files become an index on disk.

    A check lists 100 faults of each kind. If it found more, its file is refused, with the `--listed N` to use. A fault
    that names no row is noted as `fault without an id`. A row that fails while it is read, such as a malformed one or
    one whose tar lacks it, never reaches a stage: it needs `on_error="skip"`, or a manifest that `check` has marked.

    Args:
        ids: A list or set of ids, or the result of `check`, or files: by path, pattern or list. A list names files if
            each item is a `Path`, or ends as in `.txt`, `.csv` or `.json`. A file may be text, with one id a line up to
            any tab, where blank lines and those that start with `#` are ignored. Or it is a table with an `id`, a JSON
            array, or the JSON of `asrdata check`, which excludes every row with a fault.
        encoding: That of a text file, if it is not UTF-8.

    Examples:
        ```python
        good = ad.corpus(".").then(ad.Exclude(["clip_0_7.flac"]))
        ```
    """

    ids: Any = field(metadata=FILES)

    traits = Trait.FILTERS

    def __post_init__(self) -> None:
        super().__post_init__()
        if names_files(self.ids):
            object.__setattr__(self, "_files", list_files(self.ids))
        elif not isinstance(self.ids, HeldIds):
            oddities = Oddities()
            object.__setattr__(self, "ids", HeldIds(filter(None, given_ids(self.ids, oddities)), oddities))

    @property
    def sought_ids(self) -> Ids:
        return self.ids if isinstance(self.ids, HeldIds) else super().sought_ids

    def _entries(self, oddities: Oddities) -> Iterator[Entry]:
        return ((name, NO_FIELDS) for file in self._files for name in read_ids(file, self.encoding, oddities))

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context, samples = current(), list(items)
        listed = {n for _, found in self._look_up(samples) for n, each in enumerate(found) if each is not None}
        if listed:
            context.report.filtered[context.stage] += len(listed)
        return (sample for n, sample in enumerate(samples) if n not in listed)


@dataclass(frozen=True)
class AttachFields(_ById, in_recipes=True):
    """Add to each sample the fields that are stored for its id.

    | In the file | On the sample |
    |---|---|
    | `text`, `language` | They replace the sample's own |
    | Any other name, `duration` included | `fields[name]`. Another value that the row had there is replaced and noted |
    | An empty cell, or null | `None`, but it replaces nothing |
    | An id that comes again | The rows merge, and the later value wins |
    | A date in Parquet | Text, unless it has a time zone |

    A malformed row is always an error, with its file and line. The files are listed when the stage is made, so make it
    after the writers have finished. At its first use they become an index on disk. A later edit does not disturb a
    running job, and counts once the stage is made again. A saved state knows the files by their content, so they may
    move.

    **CSV.** Headings become lower case, with `_` for spaces. A column of numbers gives `int` or `float`, and one of
    `true` and `false` gives `bool`; there `NA`, `n/a`, `null`, `None` and `-` are empty. Any other cell makes its whole
    column text, and so does a leading zero; if most cells are numbers, a warning names the one that is not. A decimal
    comma is read unless every cell could be thousands, as `1,234` could. `id`, `text`, `language` and `speaker` are
    always text.

    **Ids.** In a named mix, `en:clip` means the row `clip` of the member `en`, and a plain id matches in every member.
    A stage on that mix still knows it as `en` once the mix is nested in another, where it becomes `asr/en`.
    After `CutWindows` or `SplitSegments`, the window `clip@2` matches its own id and that of its row. Where several ids
    match a sample, the most exact one wins, field by field. The stage must stand before `JoinClips` and `OverlapClips`,
    so write results before those too: an id such as `a+b` matches nothing.

    Rank 0 counts these once in each iteration, in the report's notes and in a warning with examples. So does `check`.

    | Note | Meaning |
    |---|---|
    | `id that matches nothing` | No corpus that passes the stage has it. Rows that earlier filters leave out do match |
    | `id that matches in several corpora` | It was perhaps meant for one of them |
    | `id that the corpus repeats` | A further row has that name, and so the id `clip#2`, which is not listed |
    | `repeated id` | It is listed again, or a field of it is given again, as after a resumed job |
    | `ids not compared with the corpus` | The first three are not known |

    Comparing takes one pass over the corpus's metadata, which is stored and serves every later list. Training does not
    make it over a stream, nor on resuming with more than 32 shards. `asrdata index` and `asrdata check` always do.

    Args:
        path: A `FieldWriter`'s folder. Or JSON Lines, CSV, TSV or Parquet files with an `id`, by path, URL, pattern or
            list.
        encoding: That of a CSV file, if it is not UTF-8.
        missing: A sample for which nothing is stored is an "error". With "filter" it is left out, and with "keep" it is
            kept and noted.
        corpus: Takes only what was stored for this member of a named mix, for use outside the mix.
    """

    path: Any = field(metadata=FILES)
    missing: Literal["error", "filter", "keep"] = field(default="error", kw_only=True)
    corpus: Text | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "_files", list_files(self.path))

    @property
    def traits(self) -> Trait:
        return Trait.NONE if self.missing == "filter" else Trait.ONE_TO_ONE

    @property
    def _reading(self) -> object:
        return self.encoding, self.corpus

    def prepare(self, survey: Survey) -> None:
        super().prepare(survey)
        if isinstance(self.path, str | os.PathLike) and os.path.isdir(self.path):
            now = list_files(os.path.dirname(self._files[0]))
            if now != self._files:
                warnings.warn(f"{self.path} has newer files than {self.label} reads: make it again", stacklevel=2)

    def _entries(self, oddities: Oddities) -> Iterator[Entry]:
        prefix = f"{self.corpus}:" if self.corpus else ""
        for name, fields in read_entries(self._files, self.encoding, oddities):
            if name.startswith(prefix):
                yield name.removeprefix(prefix), fields

    def __call__(self, items: Iterable[Sample]) -> Iterator[Sample]:
        context, samples = current(), list(items)
        for sample, stored in zip(samples, self._stored(samples), strict=True):
            if stored is not None:
                yield self._attached(sample, stored, context)
            elif self.missing == "filter":
                context.report.filtered[context.stage] += 1
            elif self.missing == "keep":
                context.account.note(MISSING, sample)
                yield sample
            else:
                context.fail(self._absence(sample), sample)

    def _stored(self, samples: list[Sample]) -> list[Any]:
        """Each sample's encoded fields, or None. A more exact name wins over the others, field by field."""
        merged: list[Any] | None = None
        for of_rows, found in self._look_up(samples):
            if of_rows:
                self._check_no_text(found)
            merged = found if merged is None else list(map(_merged, merged, found))
        return merged or [None] * len(samples)

    def _check_no_text(self, found: list[Any]) -> None:
        if any(_decode(stored).get("text") is not None for stored in found if stored is not None):
            raise ConfigError(
                f"{self.path} has the text of whole rows, which is not that of their windows: "
                f"move {self.label} before the stage that cuts them"
            )

    def _attached(self, sample: Sample, stored: Any, context: Context) -> Sample:
        more, own = _decode(stored), held_fields(sample)
        changes = None
        if "text" in more or "language" in more:
            changes = {name: value for name in _ATTRIBUTES if (value := more.pop(name, None)) is not None}
            if "text" in changes and sample.turns:
                raise ConfigError(f"{self.path} has a text, which changes no turn: attach it before AsConversation")
            if "text" in changes and not isinstance(sample, LazySample) and sample.labels is not None:
                raise ConfigError(f"{self.path} has a text, which changes no labels: attach it before EncodeText")
        if not own.keys().isdisjoint(more):
            for name in [name for name in more if name in own]:
                if more[name] is None:
                    del more[name]
                elif type(own[name]) is not type(more[name]) or own[name] != more[name]:
                    context.account.note(f"field {name!r} replaced by {self.label}", sample)
        if len(stored) < LARGE_BYTES:
            sample = with_fields(sample, more)
        elif type(sample) is CompactSample:
            sample = with_fields(sample, compact_values(more))
        else:
            sample = compact(with_fields(sample, more))
        if changes:
            for name, value in changes.items():
                setattr(sample, name, value)
        return sample

    def _absence(self, sample: Sample) -> DataError:
        some = self.sought_ids.summary["example"]
        example = f" (it has ids such as {some})" if some else ""
        advice = 'If a job was writing it, let that finish. If rows may be absent, set missing="filter" or "keep"'
        return DataError(f"{self.path} has nothing for the id {sample.id!r}{example}. {advice}", reason=MISSING)


def _cut_from(name: str, sample: Sample) -> str:
    """The name before its last cut, or "". The id of a row that is a segment ends in an `@` and a span of its own."""
    earlier, _, ending = name.rpartition("@")
    offset = sample._edits.whole[0] if sample._edits else sample.offset
    is_span = "+" in ending or (offset and offset == sample.offset and ending == f"{offset:.12g}")
    return "" if is_span else earlier


def _merged(exact: Any, general: Any) -> Any:
    if exact is None or general is None:
        return general if exact is None else exact
    return merged_fields(general, exact)
