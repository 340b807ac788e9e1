"""The forms in which a row may hold a conversation, and the one form that they all become."""

from __future__ import annotations

import base64
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from asrdata.errors import DataError, listing
from asrdata.formats.shared.rows import as_seconds, as_text, respelt_keys
from asrdata.model.conversation import ROLES, Script
from asrdata.storage.endings import AUDIO_NAME
from asrdata.storage.table import malformed

TURN_KEYS = "messages", "conversations"
_NEMO_AUDIO = "sound", "ori_sound"
LISTED_AUDIO = "audios", *_NEMO_AUDIO, "audio", "speech", "audio_filepath"
"""The keys under which a row names the audio for its placeholders."""
_NOT_CARRIED = "images", "image", "videos", "video", "tools", "functions", "tool_calls", "function_call"
_TEXT_TYPES, _AUDIO_TYPES = ("text", "input_text", "output_text"), ("audio", "audio_url", "input_audio")
_NOT_IN_A_MESSAGE = frozenset((*_NOT_CARRIED, *_AUDIO_TYPES, "audios", "reasoning_content", "thinking"))
_TRAINS = "weight", "loss", "loss_mask", "loss_scale", "train", "training", "trainable"
"""Keys of a message that, when 0 or false, ask that it is not learned."""
_SOURCE_KEYS = "audio", "audio_url", "input_audio", "bytes", "data", "path", "url", "value"
_SPAN = "offset", "duration"
_ROW_KEYS = *TURN_KEYS, *LISTED_AUDIO, *_NOT_CARRIED, "id", "system", "text", "language", "lang", "custom", "offset"
_INNER_KEYS = *_NOT_CARRIED, *_SOURCE_KEYS, "role", "from", "content", "type", "text", *_TRAINS, *_SPAN
_ROLES = {role: role for role in ROLES} | {"developer": "system", "human": "user", "observation": "tool"}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model"), "assistant")
_USUAL_PLACEHOLDERS, _NEMO_PLACEHOLDERS = ("<audio>",), ("<sound>", "<speech>")


class Clip(msgspec.Struct, array_like=True, gc=False):
    name: str = ""
    """Its path or URL as written. It is empty if the row holds the audio itself."""
    content: Any = None
    """The bytes that the row holds. In an index, the number of their block and their size."""
    offset: float | None = None
    duration: float | None = None
    text: str | None = None
    fields: dict[str, Any] = {}


class Conversation(NamedTuple):
    id: str | None
    script: Script
    clips: list[Clip]
    language: str | None
    fields: dict[str, Any]


class _Message(NamedTuple):
    role: str
    parts: list[str | Clip]
    entry: dict[str, Any]
    """As it was written."""


def respelt_row(row: dict[str, Any]) -> dict[str, Any]:
    return respelt(row, "a row", _ROW_KEYS)


def respelt(entry: Any, noun: str, keys: tuple[str, ...] = _INNER_KEYS) -> dict[str, Any]:
    """A copy of an object, in which the keys that we know are in lower case."""
    if not isinstance(entry, dict):
        raise malformed(f"{noun} is {entry!r:.80}, not an object")
    return dict(zip(respelt_keys(tuple(entry), keys) or entry, entry.values(), strict=True))


def parse(row: dict[str, Any], placeholders: Sequence[str] | None) -> Conversation:
    """The conversation in a row from `respelt_row`. Raises a `DataError` if any of it would be lost."""
    fields = dict(row)
    for key in _NOT_CARRIED:
        if fields.get(key) and fields[key] != "[]":
            raise _not_carried(f"its {key!r}")
    messages = _messages(fields)
    _put_listed_audio(fields, messages, placeholders)
    for message in messages:
        _take_span(dict(message.entry), _clips([message]), "a message")
    _take_span(fields, _clips(messages), "it")
    if str(fields.get("mask")).lower() in ("assistant", "gpt"):
        raise _not_carried(f"a 'mask' of {fields['mask']!r}")
    script: Script = []
    for role, parts, entry in messages:
        texts = [part if isinstance(part, str) else None for part in parts if part != ""]
        if script and script[-1][0] == role and "from" in entry and entry.get("type"):  # NeMo has an entry for a part
            script[-1][1].extend(texts)
        else:
            script.append((role, texts))
    language_key = next((key for key in ("language", "lang") if isinstance(fields.get(key), str)), None)
    language = fields.pop(language_key) if language_key else None
    return Conversation(
        as_text("id", fields.pop("id", None)) or None, script, _clips(messages), language or None, fields
    )


def _take_span(entry: dict[str, Any], clips: list[Clip], noun: str) -> None:
    """Move the `offset` and `duration` of a row or a message to its clip, unless that has an offset of its own."""
    if entry.get("offset") is None or all(clip.offset is not None for clip in clips):
        return
    if len(clips) > 1:
        message = f"{noun} has one offset for {len(clips)} clips: give each audio part its own offset and duration"
        raise DataError(message, reason="unclear segment")
    clips[0].offset = as_seconds("offset", entry.pop("offset"))
    if (duration := entry.pop("duration", None)) is not None:
        clips[0].duration = as_seconds("duration", duration) or None


def audio_names(row: dict[str, Any]) -> list[str]:
    """The audio that a row in one of NeMo's forms names, whatever else is wrong with it."""
    entries = row.get("conversations")
    entries = [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []
    names = [each.get("value") for each in entries if each.get("type") == "audio"] or [row.get("sound")]
    return [name for name in names if isinstance(name, str)]


def _messages(fields: dict[str, Any]) -> list[_Message]:
    """Take the messages out of a row."""
    key = next((key for key in TURN_KEYS if fields.get(key) is not None), None)
    if key is None:
        if "text" not in fields:
            keys = listing(fields) or "none"
            raise malformed(f"it has no 'messages', 'conversations' or 'text'; its keys are {keys}")
        if not (text := as_text("text", fields.pop("text"))):
            raise malformed("its text is empty")
        entries = [{"role": "assistant", "content": text}]
    elif not isinstance(entries := fields.pop(key), list) or not entries:
        raise malformed(f"{key} is {entries!r:.80}, not a list of messages")
    messages = [_message(respelt(entry, "a message")) for entry in entries]
    if fields.get("system") and messages[0].role != "system":
        messages.insert(0, _message({"role": "system", "content": fields.pop("system")}))
    return messages


def _message(entry: dict[str, Any]) -> _Message:
    if (written := entry.get("role") or entry.get("from")) is None:
        raise malformed(f"a message has no 'role' or 'from': {entry!r:.80}")
    if (role := _ROLES.get(str(written).strip().lower())) is None:
        raise DataError(f"the role {written!r:.40} is none of {', '.join(ROLES)}", reason="unknown role")
    for key, value in entry.items():
        if (value and key in _NOT_IN_A_MESSAGE) or (key in LISTED_AUDIO and _is_audio(key, value)):
            raise _not_carried(f"the {key!r} of a message")
        is_masked = value == 0 if key in _TRAINS else key == "mask" and value == 1
        if is_masked and (role == "assistant" or key == "weight"):
            raise _not_carried(f"a message whose {key!r} is {value!r}")
    if "from" in entry and entry.get("type"):
        return _Message(role, [_part({key: value for key, value in entry.items() if key != "from"})], entry)
    content = entry.get("value") if entry.get("content") is None else entry["content"]
    if content is None:
        raise malformed(f"a message has no 'content' or 'value': {entry!r:.80}")
    parts = content if isinstance(content, list) else [content]
    return _Message(role, [_part(respelt(p, "a part")) if isinstance(p, dict) else _text(p) for p in parts], entry)


def _text(value: Any) -> str:
    if (text := as_text("a text", value)) is None:
        raise malformed("a part has no text")
    return text


def _part(part: dict[str, Any]) -> str | Clip:
    kind = part.pop("type", None) or next((key for key in (*_AUDIO_TYPES, "text") if part.get(key) is not None), None)
    if str(kind).lower() in _TEXT_TYPES:
        if key := next((key for key in _AUDIO_TYPES if part.get(key)), None):
            raise _not_carried(f"the {key!r} of a part of text")
        return _text(part.get("value", part.get("text")))
    if str(kind).lower() in _AUDIO_TYPES:
        return _clip(part)
    raise _not_carried(f"a part of the type {kind!r:.40}" if kind else f"a part with the keys {listing(part)}")


def _clip(part: dict[str, Any]) -> Clip:
    """The clip of an audio part. One with neither `name` nor `content` is a placeholder."""
    part = {key: value for key, value in part.items() if value is not None}
    key = next((key for key in _SOURCE_KEYS if part.get(key)), None)
    source = part[key] if key else ""
    rest = {name: value for name, value in part.items() if name not in _SOURCE_KEYS}
    if isinstance(source, dict):
        clip = _clip(rest | respelt(source, "the audio"))
        if _is_placeholder(clip):
            raise malformed(f"its audio has no path, URL or data, only {listing(source)}")
        return clip
    offset, duration = (as_seconds(name, rest.pop(name)) if name in rest else None for name in _SPAN)
    clip = Clip("", None, offset, duration or None, as_text("a clip's text", rest.pop("text", None)), rest)
    if isinstance(source, bytes):
        clip.content = source
    elif not isinstance(source, str):
        raise malformed(f"its audio is {source!r:.80}, not a path, a URL or base64")
    elif source.startswith("data:") or (key in ("data", "bytes") and "://" not in source[:20]):
        clip.content = _from_base64(source)
    else:
        clip.name = source
    return clip


def _from_base64(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.rpartition(";base64,")[2].split()), validate=True)
    except ValueError:
        raise malformed(f"its audio is not base64: {text[:40]!r}") from None


def _put_listed_audio(fields: dict[str, Any], messages: list[_Message], placeholders: Sequence[str] | None) -> None:
    """Take the row's own list of audio out of `fields`, and put its clips where the placeholders are."""
    key = next((key for key in LISTED_AUDIO if _is_audio(key, fields.get(key))), None)
    if key is None:
        if any(map(_is_placeholder, _clips(messages))):
            raise malformed("an audio part names no audio, and the row has no 'audios'")
        if not _clips(messages):
            _refuse_unknown_audio(fields, messages, placeholders or _USUAL_PLACEHOLDERS + _NEMO_PLACEHOLDERS)
        return
    placeholders = placeholders or _usual_placeholders(key, messages)
    pattern = re.compile("|".join(map(re.escape, sorted(placeholders, key=len, reverse=True))))
    for message in messages:
        message.parts[:] = _split(message, pattern, strip=key in _NEMO_AUDIO)
    value, places = fields.pop(key), list(filter(_is_placeholder, _clips(messages)))
    listed = value if isinstance(value, list) else [value]
    if key in _NEMO_AUDIO and isinstance(value, str):  # NeMo plays one recording in each message that asks for it
        listed *= sum(any(map(_is_placeholder, _clips([message]))) for message in messages) or 1
    if not places and listed == [clip.name for clip in _clips(messages)]:  # it only repeats what the parts say
        return
    if len(places) != len(listed):
        raise DataError(
            f"its {key!r} has {len(listed)} clip(s), but its text has {len(places)} placeholder(s) "
            f"({listing(placeholders)}). The argument audio_placeholders names others",
            reason="audio does not match placeholders",
        )
    for place, source in zip(places, listed, strict=True):
        if _is_placeholder(clip := _clip({"audio": source})):
            raise malformed(f"its {key!r} has {source!r:.80} in place of a clip")
        place.name, place.content, place.text = clip.name, clip.content, place.text or clip.text
        place.fields |= clip.fields
        if place.offset is None and place.duration is None:
            place.offset, place.duration = clip.offset, clip.duration


def _refuse_unknown_audio(fields: dict[str, Any], messages: list[_Message], placeholders: Sequence[str]) -> None:
    """A placeholder in a row without audio is text, unless some field names the audio that it was meant for."""
    texts = [part for message in messages for part in message.parts if isinstance(part, str)]
    if placeholder := next((each for each in placeholders for text in texts if each in text), None):
        for key, value in fields.items():
            first = value[0] if isinstance(value, list) and value else value
            if isinstance(first, str) and AUDIO_NAME.search(first):
                message = f"its text has {placeholder!r}, but its audio is under {key!r}: rename that key to 'audios'"
                raise DataError(message, reason="audio does not match placeholders")


def _is_audio(key: str, value: Any) -> bool:
    if key == "speech":  # it may also be what is said
        return isinstance(value, str) and AUDIO_NAME.search(value) is not None
    return bool(value) and isinstance(value, str | bytes | list | dict)


def _usual_placeholders(key: str, messages: list[_Message]) -> tuple[str, ...]:
    """Those that go with the key, or all if the text has none of those."""
    own = _NEMO_PLACEHOLDERS if key in (*_NEMO_AUDIO, "speech") else _USUAL_PLACEHOLDERS
    texts = (part for message in messages for part in message.parts if isinstance(part, str))
    return own if any(each in text for text in texts for each in own) else _USUAL_PLACEHOLDERS + _NEMO_PLACEHOLDERS


def _split(message: _Message, pattern: re.Pattern[str], strip: bool) -> list[str | Clip]:
    """The message's parts, with an empty clip for each placeholder in its texts."""
    parts: list[str | Clip] = []
    span = {key: message.entry.get(key) for key in _SPAN}
    for part in message.parts:
        if isinstance(part, Clip) or len(texts := pattern.split(part)) == 1:
            parts.append(part)
            continue
        first, *others = [text.strip() for text in texts] if strip else texts
        parts.append(first)
        for text in others:
            parts += [_clip(span), text]
    return parts


def _clips(messages: list[_Message]) -> list[Clip]:
    return [part for message in messages for part in message.parts if isinstance(part, Clip)]


def _is_placeholder(clip: Clip) -> bool:
    return not clip.name and clip.content is None


def _not_carried(what: str) -> DataError:
    return DataError(f"a conversation cannot carry {what}", reason="unsupported content")
