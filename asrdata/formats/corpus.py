"""`corpus`, which reads whatever layout it finds."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError, DataError, listing, without_queries
from asrdata.formats import (
    audiofolder,
    common_voice,
    deepspeech,
    general,
    hf_parquet,
    kaldi,
    lhotse,
    librispeech,
    ljspeech,
    nemo,
    published,
    reazonspeech,
    tar_table,
    webdataset,
    wenet,
)
from asrdata.formats.conversations.recognise import holds_only_conversations, unless_conversations
from asrdata.formats.conversations.recognise import recognise as recognise_conversations
from asrdata.formats.shared.peek import Recogniser, matches
from asrdata.formats.table.columns import SeveralAudioColumns
from asrdata.model.registry import SOURCES
from asrdata.validation import check_path

_LAYOUTS: dict[str, Recogniser] = {
    "NeMo tars: audio_*.tar with sharded_manifests/ or tarred_audio_manifest.json, also in bucket*/": (
        nemo.recognise_tarred
    ),
    "ReazonSpeech: v2-tsv/<size>.tsv, or <size>.<size>.tsv": reazonspeech.recognise,
    "metadata.csv beside clips/*.tar": tar_table.recognise_clips,
    "a NeMo manifest: .json or .jsonl with audio_filepath": unless_conversations(nemo.recognise_plain),
    "a DeepSpeech CSV: .csv with a wav_filename column": deepspeech.recognise_csv,
    "a feature cache: .h5 or .hdf5": deepspeech.recognise_cache,
    "Lhotse Shar: cuts.*.jsonl.gz with recording.*.tar": lhotse.recognise_shar,
    "Lhotse cuts: .jsonl, .jsonl.gz or .json": lhotse.recognise_cuts,
    "WeNet: a .list of tars, or of JSON with wav": wenet.recognise,
    "Kaldi: wav.scp": kaldi.recognise,
    "Common Voice: clips/ beside .tsv with path and sentence": common_voice.recognise,
    "audiofolder: metadata.csv, .jsonl or .parquet with file_name": audiofolder.recognise,
    "LJ Speech: metadata.csv of id|text": ljspeech.recognise,
    "Hugging Face Parquet: *.parquet, also in data/": unless_conversations(hf_parquet.recognise),
    "WebDataset: tars with audio and text under one key": unless_conversations(webdataset.recognise),
    "LibriSpeech: *.trans.txt, up to three folders down": librispeech.recognise,
    "Lhotse recordings with supervisions: .jsonl, .jsonl.gz or .json": lhotse.recognise_supervisions,
}
"""What each recogniser looks for, in the order in which they are asked. Then come the users' sources, the published
corpora, and last the general readers, so that none takes a corpus from a reader that was there before it."""

_GENERAL = "any table that names audio; audio with text files", "conversations: .jsonl, .json or .parquet with messages"

_Found = tuple[str, Pipeline] | None
"""The description of a layout, and the corpus in it."""

_MOST_FOLDERS = 100
"""How many subfolders are looked into, to suggest one."""


@SOURCES.add_built_in
def corpus(path: str | os.PathLike[str]) -> Pipeline:
    """Read the corpus in a local file or folder, in whichever known layout it has.

    It tries the built-in layouts, then your registered sources, then the published corpora below, and last `table`,
    `text_files` and `conversations`. It does not look for `codec_files`, and it runs no command. To give options, a URL
    or several paths, call the layout's own function.

    It raises a `ConfigError` instead of guessing:

    - Where two readings are possible, the error gives the call for each.
    - Where nothing fits, it says what is there and gives the nearest call.
    - Where splits are files or subfolders, it lists them and asks which one you want.

    One table that holds several splits is read whole, with a warning. Choose a split with a `Filter` on
    `sample.fields["split"]`.

    Args:
        path: One local file or folder.

    Examples:
        ```python
        for sample in ad.corpus("."):
            print(sample.id, sample.duration, sample.text)
        ```

    **Corpora as downloaded.** Unpack the download, and give the path in this table. The speaker is in
    `fields["speaker"]`. In the last column, a name such as `chapter` is a field too.

    | Corpus | Path | Text | Also arrives |
    |---|---|---|---|
    | LibriSpeech | `LibriSpeech/dev-clean` | As published | Speaker, `chapter` |
    | LibriTTS | `LibriTTS/dev-clean` | The normalised one | Speaker, language, `chapter`, `split` |
    | Libriheavy | `libriheavy_cuts_small.jsonl.gz` | The book's | Segments, speaker, language |
    | MLS | `mls_german_opus/train` | As published | Speaker, language as "german", `book`, `split` |
    | GigaSpeech | `GigaSpeech.json` | `text_tn` | Segments, language, `subsets`, `split` |
    | WenetSpeech | `WenetSpeech.json` | As published | Segments, language, `subsets`, `split`, `confidence` |
    | People's Speech | `train/clean.json` | `label` | Language, `split`, `subset` |
    | VoxPopuli | `asr_de.tsv.gz` | `normed_text` | Segments, speaker, language, `split`, `original_text` |
    | FLEURS | `cy_gb/train.tsv` | The normalised one | Language as "cy_gb", `split` |
    | Common Voice | `cy/train.tsv` | `sentence` | Speaker, language, all columns |
    | Common Voice Spontaneous Speech | `ss-corpus-cy.tsv` | `transcription` | Speaker, language, `split`, `prompt` |
    | TED-LIUM, and other STM files | `legacy/train` | As published | Segments, channel, speaker, `split` |
    | TIMIT | `TRAIN` | Without the sample numbers | Speaker, `region`, `split` |
    | VCTK | The folder with `txt/` | As published | Speaker, language |
    | LJ Speech | The folder with `metadata.csv` | The second column | `normalized_text` |
    | Hi-Fi TTS | A manifest | `text` | All keys |
    | Emilia | `Emilia/EN` | `text` | Speaker, language, all keys |
    | SPGISpeech | `train.csv` | `transcript` | |
    | JSUT | `basic5000` | As published | |
    | ReazonSpeech | `v2-tsv/small.tsv` | As published | |
    | Any of these as Hugging Face Parquet | A split's folder or file | The usual column | All columns |
    | Piper, Coqui and VITS lists | `metadata.csv`, or the list | The column of sentences | Speaker |
    | SpeechBrain | `train.csv` or `train.json` | `wrd` or `words` | Segments from `start` to `stop`, speaker |
    | FunASR | `train.jsonl` | `target` | |
    | fairseq | `train.tsv` | The lines of `train.wrd`, `.txt` or `.ltr` | |

    - GigaSpeech keeps its tags, such as `<COMMA>`. Segments that are only `<SIL>`, `<MUSIC>`, `<NOISE>` or `<OTHER>`
      are ignored.
    - People's Speech needs its tars unpacked in `train/clean/`. FLEURS may be in its tar or unpacked.
    - VoxPopuli's table lies beside or below `raw_audios/`. A segment runs from `start_time` to `end_time`. Rows outside
      train, dev and test are ignored.
    - In an STM file, `ignore_time_segment_in_scoring` is ignored.
    - VCTK gives the first microphone. Its clips without text are noted in the report.

    The report counts ignored rows as `_skipme`. Apart from LibriSpeech, LJ Speech and Common Voice, these readers are
    tested on imitations of the layouts, and not on the corpora.

    **Rules that the layouts share.** These hold for `webdataset`, `wenet`, `lhotse_cuts`, `lhotse_shar`, `kaldi`,
    `common_voice`, `hf_parquet`, `audiofolder`, `librispeech` and `ljspeech`.

    - *Ids.* A repeated id gets `#2`, `#3` and so on, counted within a manifest or tar. When a corpus spans folders, the
      folder goes in front, except on WeNet's shards.
    - *The usual columns.* Where a layout fixes no name, the text is the first of `text`, `sentence`, `transcript`,
      `transcription`, `normalized_text` and `txt`, in any letter case. Else it is a copy of `text_normalized`.
      `language`, `lang` or `locale` becomes `language`. `speaker`, `speaker_id`, `client_id` or `spk` is copied to
      `fields["speaker"]`, as a string. All other columns are in `fields`.
    - *Segments.* Fields such as `start_time` and `end_time` are followed or refused, by the rules on the manual's page
      of errors.
    - *Faults.* A bad row, text without audio, and whatever a layout refuses are a `DataError` with the file and line.
      `on_error="skip"` counts them. In a JSON array or a Parquet file, the line is the row's number, from 1. Audio that
      no row names is noted in the report, except in Common Voice, whose splits share their clips.
    - *Audio endings.* Where audio is found by its name, these endings count, in any letter case: `wav`, `flac`, `mp3`,
      `ogg`, `oga`, `opus`, `m4a`, `mp4`, `aac`, `webm`, `sph`, `aif`, `aiff` and `wma`. So do `aifc`, `au`, `caf`,
      `w64`, `rf64`, `nist`, `mka` and `mkv`, unless the same sample has a file with an ending of the first list.
    - *Relative audio paths* of Kaldi, WeNet and Lhotse are tried beside their file, then from each folder above it,
      then from the working directory. If the working directory is one of the folders above, it goes before the others.
      The folder in which the first path is found is used for the next ones too.
    - *Commands* in `wav.scp`, in Lhotse's `command` sources and in WeNet's lists run only with
      `.options(allow_pipes=True)`, and never for an index. A command runs in the working directory, and again for each
      segment of its recording. If its duration is not stated, it is also run when a stage plans with durations.
    - *Durations* are otherwise always known, so filters and `BatchByDuration` need nothing more. Headers are read once,
      into a stored index. `asrdata index` does that ahead of a job.
    - *Loose audio files* are indexed all at once, on first use, with the joins made on disk. A bad row is then raised
      at the start of an epoch, wherever it is. A duration that the corpus states is trusted, so one that is too short
      cuts the clip. `asrdata check` finds those.
    """
    return identify(path)[1]


def identify(path: str | os.PathLike[str]) -> tuple[str, Pipeline]:
    """The description of the layout that `corpus` finds, and its pipeline."""
    check_path("path", path)
    if "://" in os.fspath(path):
        raise ConfigError(
            f"corpus takes one local file or folder, not {without_queries(os.fspath(path))}. For a URL, name its "
            "layout in Python or in a recipe, as in ad.webdataset(url) or ad.nemo_tarred(manifest, tars)"
        )
    path = Path(path).expanduser()
    if not path.exists():
        raise ConfigError(f"{path} does not exist. corpus takes one local file or folder")
    folders = [folder for folder in matches(path, "*/") if folder.is_dir()][:_MOST_FOLDERS]
    for recognise in _recognised, _published, _general:
        if (found := recognise(path)) is not None:
            return found
        if choices := [folder.name for folder in folders if _holds_corpus(folder, recognise)]:
            raise ConfigError(f"{path} is no corpus itself; name one of its folders {listing(choices, 20)}")
    lhotse.refuse_uncut(path)
    looked_for = [*_LAYOUTS, *_users_sources(), *published.LAYOUTS, *_GENERAL]
    raise ConfigError(
        f"no corpus was recognised in {path}. {general.what_is_there(path)} Looked for:\n  " + "\n  ".join(looked_for)
    )


def _recognised(path: Path) -> _Found:
    if found := _first(_LAYOUTS, path):
        return found
    for name, source in _users_sources().items():
        if (own := source.recognise(path)) is not None:
            return name, Pipeline(own)
    return None


def _published(path: Path) -> _Found:
    return _first(published.LAYOUTS, path)


def _general(path: Path) -> _Found:
    """A table, audio with text files, or conversations, which would pass for a table if they name audio."""
    tables, conversations = _GENERAL
    if not (path.is_file() and holds_only_conversations(path)):
        try:
            if found := _first({tables: general.recognise}, path):
                return found
        except SeveralAudioColumns:
            if not holds_only_conversations(path):
                raise
    return _first({conversations: recognise_conversations}, path)


def _first(layouts: dict[str, Recogniser], path: Path) -> _Found:
    return next(((name, found) for name, recognise in layouts.items() if (found := recognise(path)) is not None), None)


def _users_sources() -> dict[str, Any]:
    return {f"your source {name}": each for name, each in SOURCES.users.items() if hasattr(each, "recognise")}


def _holds_corpus(folder: Path, recognise: Callable[[Path], _Found]) -> bool:
    try:
        return recognise(folder) is not None
    except ConfigError:  # it holds several
        return True
    except (DataError, OSError):
        return False
