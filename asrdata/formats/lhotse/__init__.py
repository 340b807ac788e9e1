"""Lhotse's cuts, recordings with supervisions, and Shar."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from pathlib import Path

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError
from asrdata.formats.lhotse.cuts import CutList
from asrdata.formats.lhotse.shar import SharRule
from asrdata.formats.lhotse.supervisions import KIND_IN_NAME, RECORDINGS, SUPERVISIONS, find_supervisions, kind_of
from asrdata.formats.shared.join import tar_join
from asrdata.formats.shared.loose import loose
from asrdata.formats.shared.peek import JSON_NAME, file_recogniser, files_named, has
from asrdata.model.registry import SOURCES
from asrdata.stages.select import SkipMarked
from asrdata.storage.locations import is_http, is_local, is_pipe
from asrdata.storage.patterns import Paths, expand_distinct, in_number_order

_CUTS = re.compile(r"(?s)(.*)\bcuts((?:\.[^/\s]*?)?)\.jsonl(?:\.gz)?(.*)")
_RECORDINGS = re.compile(r"recording((?:\..*)?)\.tar(?:\.gz)?")
_FIELD = re.compile(r"(?!cuts\.)[^.]+(.*)\.jsonl(\.gz)?")


@SOURCES.add_built_in
def lhotse_cuts(path: Paths) -> Pipeline:
    """Read Lhotse's cuts, or its recordings with their supervisions.

    A sample is a cut, with its id and all of its audio. A recording may be a file, a URL or, with the option
    `allow_pipes`, a command. `corpus` lists the rules that the layouts share.

    These are refused by name: cuts that have only features, `memory` sources, and a `MultiCut` that is not all of one
    source. A cut of one of a file's channels has `fields["_channel"]`, which `Decode` takes instead of their mean.

    Args:
        path: Manifests in `.jsonl`, `.jsonl.gz` or `.json`, as a path, a URL, a pattern or a list of them. A `.json`
            array is read whole, and may have up to 1 GiB.

    Examples:
        ```py
        ad.lhotse_cuts("cuts_train.jsonl.gz")
        ad.lhotse_cuts("manifests/*_supervisions_train*")
        ```

    **Recordings and supervisions.** What `lhotse prepare` writes needs no cuts. Each supervision is then a sample, with
    its own id, span and channel. Give either manifest, if its name holds `recordings` or `supervisions`. `corpus` takes
    either one too, or their folder if that has one split and no cuts.

    The two must lie in one local folder, with names that differ only in that word. If the folder has just one manifest
    of recordings, any name will do. They need not be sorted. A supervision without its recording is an error, and a
    recording without a supervision is noted in the report.

    **Text and fields.** The texts of several supervisions are joined by spaces, in order of time. The language, speaker
    and gender count if all supervisions agree. The supervisions are also in `fields["supervisions"]`, unless one spans
    the cut and has no alignment. `custom` goes to `fields`, and `_skipme` there is obeyed.

    A supervision with no `text` takes the first of its `custom.texts`. In Libriheavy that is the book's text, with case
    and punctuation, and `fields["texts"][1]` is a recogniser's.

    `trim_to_supervisions` and `cut_into_windows` leave supervisions that run beyond their cut. The report notes both of
    these cases:

    - One that lies mostly outside, while another with text lies mostly inside, is a neighbour's. It adds nothing to the
      text, and stays in `fields["supervisions"]`.
    - Any other that passes an edge by more than 20 ms gives its whole text.

    **Segments and words.** Each supervision is one of the sample's `segments`, clipped to the cut, so nobody speaks in
    a cut that has none. A supervision's alignment under `word` or `words` gives the segment's words. Empty items are
    silence, and so are `sil`, `sp`, `<eps>` and the like unless the text has them. A neighbour's segment keeps its
    speaker, and of its text only the aligned words that lie in the cut. A long cut's text, segments and large fields
    stay in the stored index until they are used.

    Lhotse times words from the start of the recording, so the cut's `start` is subtracted. But Shar and `save_audios`
    set that to 0 and leave the words alone. The first of these rules that applies places the words:

    1. If only one shift puts them inside their supervisions, as when they fill one from edge to edge, it is used.
    2. If most supervisions hold their words, within 0.1 s, the words count from the recording's start. In Shar, the
       cut's id must also be that of its recording, or that and `-N`.
    3. If they are too early for the recording's clock, and fit in only one way, they count from the cut's start or
       from their supervision's.
    4. Otherwise they are left out, and the report notes "words with an unclear clock left out".

    One shift cannot be seen: that of a part which was saved as if it were a whole recording, and whose words still fit.
    So keep the manifest of the uncut recordings, and cut with `CutWindows` or `SplitSegments`.

    **Mixed and padded cuts.** `MixedCut` and `PaddingCut` are read, also nested, with muted tracks and with any SNR
    reference. The audio equals that of Lhotse's `load_audio` to float rounding, unless a track has a change of speed or
    rate. `Decode` takes its channel and sample rate from the finished mix.

    The text, fields and segments come from the audible tracks. Where several have a custom field, the first one's
    counts. The sample has no `source`, and `pack` stores the mixed audio. Every window of a mix decodes all of its
    tracks, since the gains depend on them. Transforms of the mix itself, and tracks at different rates, are refused.

    **Transforms.** `Decode` applies the `Speed`, `Volume` and `Resample` that `perturb_speed`, `perturb_volume` and
    `resample` store in a recording. A clip has the length and rate of Lhotse's `load_audio`. Its values differ
    slightly: the resampler is soxr, and rounding may move a segment by about a sample. Other transforms, such as
    `Tempo` and reverberation, are refused by name.

    `offset`, `duration` and `sample_rate` describe the transformed audio, while `source` is the file as it is. `check`
    examines the transformed audio. `pack` stores it, with a note for each clip that is then too loud for its file.

    **Custom recordings and arrays.** `AttachAudio` and `AttachArray` load a cut's custom field by its name.

    - A `Recording` gives the cut's span of it, or with `NAME_unaligned` all of it. Its transforms and
      `NAME_channel_selector` apply. With `aligned=True` it must be as long as the cut or the cut's recording.
    - An `Array` is loaded whole. In a `MixedCut`, nothing else can be attached.
    - A `TemporalArray` gives the cut's frames, counted from the array's `start`, with time as the first axis.
      `frame_shift` gives the default `frame_rate`.

    An array may be stored as `numpy_files`, `lilcom_files`, `lilcom_chunky`, `numpy_hdf5` or `lilcom_hdf5`. The last
    four need the `lilcom` or `hdf5` extra, or both. From `numpy_files` and `lilcom_chunky`, only the needed frames are
    read.
    """
    listings = dict.fromkeys(map(_listing, expand_distinct(path)))  # a pattern may match both files of a pair
    return loose(listings).then(SkipMarked())


@SOURCES.add_built_in
def lhotse_shar(path: Paths, tars: Paths | None = None) -> Pipeline:
    """Read Lhotse's Shar, whose cuts have their audio in tars.

    Cuts become samples as in `lhotse_cuts`, except that a mixed cut is refused. The cuts have the durations, so no
    header is read for them. The texts, segments and fields of a whole shard are held in memory, compacted.

    Each `recording.*.tar` is found beside its cuts, also in a URL or a command. In a local folder, a tar without its
    cuts is an error, and so is the reverse. Further fields in JSON Lines are joined if they lie beside local cuts.

    A field's tar, such as `target_recording.000000.tar`, lies beside the recordings or the cuts. It is opened only if
    `AttachAudio` or `AttachArray` names the field, and then puts its unread member into `fields["_NAME_member"]`. A
    cut's `features` are never read.

    Args:
        path: Shar folders, or their `cuts.*.jsonl.gz`, as a path, a URL, a pattern or a list of them.
        tars: The `recording.*.tar`, in the order of the cuts, if they are not beside them.

    Examples:
        ```py
        shar = ad.lhotse_shar("shar")
        shar.then(ad.AttachAudio("target_recording", aligned=True), ad.AttachArray("codes"), ad.Decode())
        ```
    """
    cuts = [file for each in expand_distinct(path) for file in _cut_files(each)]
    recordings = list(map(_recordings, cuts)) if tars is None else expand_distinct(tars)
    if tars is None and all(is_local(tar) and not os.path.exists(tar) for tar in recordings):
        raise ConfigError(
            f"{recordings[0]} is missing. A Shar of features alone is not supported; for loose files use lhotse_cuts"
        )
    if len(recordings) != len(cuts):
        raise ConfigError(f"there are {len(cuts):,} files of cuts, but {len(recordings):,} tars")
    folders = {os.path.dirname(file) for file in cuts if is_local(file)}
    extra = {folder: _extra_field_files(folder) for folder in folders}
    manifests = {}
    for tar, file in zip(recordings, cuts, strict=True):
        name = _CUTS.fullmatch(file)
        manifests[tar] = (file, *(extra.get(os.path.dirname(file), {}).get(name[2], ()) if name else ()))
    return Pipeline(tar_join(recordings, SharRule(manifests))).then(SkipMarked())


recognise_cuts = file_recogniser(lhotse_cuts, JSON_NAME, rb'"supervisions"\s*:')


def recognise_shar(path: Path) -> Pipeline | None:
    if path.is_file():
        is_cuts = path.name.startswith("cuts.") and JSON_NAME.search(path.name)
        return lhotse_shar(path) if is_cuts and has(path.parent, "recording.*tar*") else None
    return lhotse_shar(path) if has(path, "cuts.*jsonl*") and has(path, "recording.*tar*", "features.*tar") else None


def recognise_supervisions(path: Path) -> Pipeline | None:
    found = find_supervisions(path)
    return loose([found]).then(SkipMarked()) if found else None


def refuse_uncut(path: Path) -> None:
    """Raise an error that says what is missing, if the path holds recordings or supervisions that are in no pair."""
    for file in files_named(path, JSON_NAME):
        if kind := kind_of(file):
            other = SUPERVISIONS if kind == RECORDINGS else RECORDINGS
            raise ConfigError(
                f"{file} has Lhotse's {kind}, but no {other} were found for them. Put those beside it, named alike, "
                f"as {RECORDINGS}_train.jsonl.gz and {SUPERVISIONS}_train.jsonl.gz are, "
                "or make cuts with CutSet.from_manifests"
            )


def _listing(location: str) -> CutList:
    """Only a file whose name suggests it is looked into, since there may be thousands of files of cuts."""
    if KIND_IN_NAME.search(os.path.basename(location)) and os.path.isfile(location):
        if found := find_supervisions(Path(location)):
            return found
        refuse_uncut(Path(location))
    return CutList(location)


def _cut_files(path: str) -> list[str]:
    is_folder = os.path.isdir(path) if is_local(path) else ".jsonl" not in path
    if not is_folder:
        return [path]
    if is_http(path) or is_pipe(path):
        raise ConfigError(f"{path} cannot be listed: name its cuts, as in cuts.{{000000..000009}}.jsonl.gz")
    if not is_local(path):
        found = expand_distinct(os.path.join(path, "cuts.*jsonl*"))
        return [file for file in found if JSON_NAME.search(file)]  # and not their indexes, such as .jsonl.idx
    # A tar whose cuts did not arrive gets their usual name, so that they are reported as missing.
    names = os.listdir(path)
    cuts = {match[1]: f"cuts{match[1]}.jsonl.gz" for match in map(_RECORDINGS.fullmatch, names) if match}
    cuts |= {match[2]: match[0] for match in map(_CUTS.fullmatch, sorted(names)) if match and not match[1] + match[3]}
    if not cuts:
        raise ConfigError(f"{path} has no cuts.*.jsonl.gz")
    return [os.path.join(path, name) for name in in_number_order(list(cuts.values()))]


def _recordings(cuts: str) -> str:
    if not (name := _CUTS.fullmatch(cuts)):
        raise ConfigError(f"{cuts} is neither a folder nor named like cuts.000000.jsonl.gz, so give tars= too")
    tar = f"{name[1]}recording{name[2]}.tar{name[3]}"
    return f"{tar}.gz" if is_local(tar) and not os.path.exists(tar) and os.path.exists(f"{tar}.gz") else tar


def _extra_field_files(folder: str) -> dict[str, list[str]]:
    """The JSON Lines of other fields, by their shard's number."""
    found = defaultdict(list)
    for name in sorted(os.listdir(folder or ".")) if os.path.isdir(folder or ".") else ():
        if match := _FIELD.fullmatch(name):
            found[match[1]].append(os.path.join(folder, name))
    return found
