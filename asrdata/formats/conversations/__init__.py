"""Files of conversations: `messages`, ShareGPT, NeMo's multimodal rows, and text alone."""

from __future__ import annotations

import os
from collections.abc import Sequence

from asrdata.engine import Pipeline
from asrdata.errors import ConfigError
from asrdata.formats.conversations.loose import LooseConversations
from asrdata.formats.conversations.tarred import JoinConversations, paired
from asrdata.formats.shared.join import tar_join
from asrdata.model.registry import SOURCES
from asrdata.storage.locations import is_local
from asrdata.storage.patterns import Paths, expand_distinct
from asrdata.validation import check_path


@SOURCES.add_built_in
def conversations(
    paths: Paths,
    tars: Paths | None = None,
    *,
    root: str | os.PathLike[str] | None = None,
    audio_placeholders: str | Sequence[str] | None = None,
) -> Pipeline:
    """Read conversations into `sample.turns`: Hugging Face and OpenAI `messages`, ShareGPT, NeMo's rows, or text alone.

    `paths` are JSON Lines, JSON arrays, Parquet or `.txt`. Relative paths of audio start at `root`, which is by
    default each file's folder. With `tars`, one for each file, they name members. `audio_placeholders` are the texts
    that stand for the clips of a row's `audios` or `sound`, in place of `<audio>`, `<sound>` and `<speech>`.

        ad.conversations("chat_{0..63}.jsonl")
        ad.conversations("manifest_{0..63}.jsonl", "audio_{0..63}.tar")
    """
    files, placeholders = expand_distinct(paths), _placeholders(audio_placeholders)
    if tars is None:
        return Pipeline(LooseConversations(tuple(files), _folder(root), placeholders))
    if root is not None:
        raise ConfigError("root is the folder of loose audio, so it cannot go with tars")
    shards = expand_distinct(tars)
    return Pipeline(tar_join(shards, JoinConversations(paired(files, shards), placeholders)))


def _placeholders(given: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, Sequence) or not texts or not all(isinstance(each, str) and each for each in texts):
        raise ConfigError(f'audio_placeholders must be a text such as "<audio>", or a list of them, not {given!r}')
    return tuple(texts)


def _folder(root: str | os.PathLike[str] | None) -> str | None:
    if root is None:
        return None
    check_path("root", root)
    folder = os.path.abspath(os.path.expanduser(root)) if is_local(root := os.fspath(root)) else root
    if is_local(folder) and not os.path.isdir(folder):
        raise ConfigError(f"root must be the folder of the audio, but {folder} is no folder")
    return os.path.join(folder, "")
