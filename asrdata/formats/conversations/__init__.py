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
    """Read files of conversations, with one sample for each row and its conversation in `sample.turns`.

    Each row may have another of these forms. Keys and roles may be in any letter case.

    | Form | Row |
    |---|---|
    | Hugging Face, OpenAI | `messages` of `role` and `content`, which is a text or a list of parts |
    | ShareGPT | `conversations` of `from` and `value`, and perhaps a `system` |
    | NeMo | `conversations` of `from`, `value` and `type` |
    | Text alone | `text`, or a stripped line of a `.txt` file. It is one turn of the assistant |

    In NeMo's form, consecutive entries of one role are one turn, and no space is put between them. `corpus` and
    `asrdata check` recognise such a file or its folder, except for `.txt`.

    Args:
        paths: JSON Lines, JSON arrays, Parquet or `.txt`, as a path, a URL, a pattern or a list of them. They may be
            compressed.
        tars: One tar for each file, whose members the clips then name.
        root: The folder at which relative paths of audio start. If None, it is each file's folder. It cannot go with
            `tars`.
        audio_placeholders: The texts that stand for a row's listed clips, in place of `<audio>`, `<sound>` and
            `<speech>`.

    Examples:
        ```python
        import json

        import soundfile

        soundfile.write("a.wav", [0.0] * 8000, 16_000)
        question = [{"type": "audio", "audio": "a.wav"}, {"type": "text", "text": "What is said?"}]
        row = {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": "Nothing."}]}
        with open("chat.jsonl", "w") as file:
            json.dump(row, file)

        (sample,) = ad.conversations("chat.jsonl")
        clip, text = sample.turns[0].parts
        assert (sample.id, clip.duration, text) == ("chat.jsonl:1", 0.5, "What is said?")
        ```

    **Roles.**

    | Role | Also written as |
    |---|---|
    | `system` | `developer` |
    | `user` | `human` |
    | `assistant` | `gpt`, `chatgpt`, `bing`, `bard`, `model` |
    | `tool` | `observation` |

    **Parts.** A text part has the type `text`, `input_text` or `output_text`. An audio part has the type `audio`,
    `audio_url` or `input_audio`, and its audio under one of those keys, `path` or `url`. The audio is a path, a URL, a
    `data:` URI, or an object with `path`, `url`, `data` in base64, or `bytes` in Parquet. The part may have `offset`
    and `duration` in seconds, and the clip's `text`. Its other keys become the clip's `fields`. A message or a row
    with one clip may hold its `offset` and `duration` instead.

    **Placeholders.** A row may list its audio apart. It then marks each clip's place with a placeholder in the text, or
    with an audio part that names nothing.

    - `audios`, `audio` or `audio_filepath` takes one `<audio>` for each clip, in order.
    - `speech` takes `<speech>`, if it names an audio file.
    - `sound`, or else `ori_sound`, takes `<sound>` or `<speech>`. As in NeMo, the text around it is stripped, and each
      message may play the recording once, with its own `offset` and `duration`.

    If a row has none of its key's placeholders, any of the three counts. In a row that lists no audio, a placeholder is
    text. But if another of its fields names an audio file, the row is bad.

    **Samples.**

    - `id` is the row's `id`, or else `chat.jsonl:7` for line 7. One that comes again, in any of the files, gets `#2`,
      `#3` and so on. Its clips are `id/1`, `id/2` and so on.
    - `duration` is the sum of the clips' durations, and 0.0 without any clip. `text` is None.
    - `language` or `lang` gives `language`, and the row's other keys are its `fields`. A message's other keys, such as
      `name`, are not kept.
    - A row with `_skipme`, at the top or under `custom`, is left out and counted.

    **Bad rows** are raised with their line, or under `on_error="skip"` counted for one of these reasons:

    - `unknown role`: a role that is not in the table above.
    - `unsupported content`: images, video, `tools`, tool calls, or a part of another type. Also a message with `audio`,
      `reasoning_content`, `thinking`, or a flag against learning it, such as `"weight": 0` or `"train": false`.
    - `unclear segment`: one `offset` for several clips.
    - `audio does not match placeholders`: the row lists more clips than it has placeholders, or fewer.
    - `malformed row`: no messages, an empty `text`, a message without a role or content, or audio that is not base64.

    A row without a turn of the assistant is read, and `ChatTemplate` refuses it. A clip that cannot be read fails where
    it is first used. Until then, a duration that its row does not give is None.

    **Tars** are read as NeMo's `NeMoMultimodalConversationTarWriter` writes them, as in
    `ad.conversations("manifest_{0..63}.jsonl", "audio_{0..63}.tar")`. Files and tars are paired by their numbers if
    both have the same ones, and otherwise in order. Members that end in `.json` are ignored. If several members have
    one name, the clips of that name take them in order. There must be as many, or the rows fail with
    `ambiguous member`.

    **The index.** Each file is parsed once into a stored index, and `asrdata index` does several files at a time. The
    index has the durations that rows lack, from the audio's headers. A local file that was measured is measured again
    when its size changes, which costs a look-up for each clip in each epoch. So rows that give their durations plan
    faster.

    Audio inside rows is copied into the index. It is read from there when it is used, as are turns and fields of 4 KiB
    or more. With `Shuffle(reach="corpus")`, a window holds its texts and fields whole.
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
