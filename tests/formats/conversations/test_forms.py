import gzip
import json

import pytest

import asrdata as ad
from asrdata.engine import open_readers, outline
from asrdata.model.conversation import clips_in, digest_of, script_of
from asrdata.model.source import Survey
from tests.corpus import RATE, noise, wav
from tests.formats.conversations.rows import ANSWER, asking, assert_heard, audio, entry, in_base64, said, written
from tests.layouts import skipping, write, write_parquet

YES = ("assistant", "yes")
GPT = entry("gpt", "yes")


@pytest.mark.parametrize(
    "part",
    [
        audio("a.wav"),
        {"audio": "a.wav"},
        {"Type": "Audio", "Path": "a.wav", "text": None},
        {"type": "audio", "url": "file://FOLDER/a%2Ewav"},
        {"type": "audio", "audio_url": "FOLDER/a.wav"},
        {"type": "audio_url", "audio_url": {"url": "a.wav"}},
        {"type": "audio_url", "audio_url": {"url": "data:audio/wav;base64," + in_base64("a.wav")}},
        {"type": "input_audio", "input_audio": {"data": in_base64("a.wav"), "format": "wav"}},
    ],
)
def test_an_audio_part(tmp_path, part):
    row = json.dumps(asking({"type": "input_text", "text": "Hear "}, part)).replace("FOLDER", str(tmp_path))
    pipeline = ad.conversations(written(tmp_path, row))
    assert list(map(said, pipeline)) == [[("user", "Hear ", 0.25), YES]]
    assert_heard(pipeline, "a.wav")


SPAN = {"offset": 0.125, "duration": 0.25}


@pytest.mark.parametrize(
    "row",
    [
        asking("<audio>", audio_filepath="b.wav", **SPAN),
        asking(audio("b.wav"), **SPAN),
        {"messages": [{"role": "user", "content": [audio("b.wav")], **SPAN}, ANSWER]},
    ],
)
def test_the_span_of_a_row_or_a_message_is_its_clips(tmp_path, row):
    (sample,) = ad.conversations(written(tmp_path, json.dumps(row))).then(ad.Decode())
    (clip,) = clips_in(sample.turns)
    assert (clip.offset, len(clip.audio), sample.fields) == (0.125, RATE // 4, {})


FORMS = {
    "text alone": ({"text": "yes"}, [YES]),
    "roles": (
        {"Messages": [{"Role": role, "Content": "x"} for role in ("Developer", "USER", "user", "tool")]},
        [("system", "x"), ("user", "x"), ("user", "x"), ("tool", "x")],
    ),
    "audios": (asking("<audio> or <audio>?", audios=["b.wav", "a.wav"]), [("user", 0.5, " or ", 0.25, "?"), YES]),
    "empty audio parts": (asking({"type": "audio"}, "?", audio="a.wav"), [("user", 0.25, "?"), YES]),
    "audio that is named twice": (asking(audio("a.wav"), audios=["a.wav"]), [("user", 0.25), YES]),
    "a placeholder without audio": (asking("Is <audio> a tag?", audios=[]), [("user", "Is <audio> a tag?"), YES]),
    "another key's placeholder": (asking("<audio><speech>", audios=["a.wav"]), [("user", 0.25, "<speech>"), YES]),
    "ShareGPT": (
        {"system": "Be brief.", "tools": "", "conversations": [entry("human", " well? "), GPT]},
        [("system", "Be brief."), ("user", " well? "), YES],
    ),
    "sound": (
        {"sound": "b.wav", "conversations": [entry("human", "Hear <sound>\n now "), GPT]},
        [("user", "Hear", 0.5, "now"), YES],
    ),
    "parts of one sound": (
        {"ori_sound": "b.wav", "conversations": [entry("human", "<speech>", offset=0.125), GPT] * 2},
        [("user", 0.375), YES] * 2,
    ),
    "NeMo": (
        {
            "conversations": [
                entry("User", "Hear", "text"),
                entry("User", "b.wav", "audio", duration=0.2, offset=0.1, text=None),
                entry("Assistant", "yes", "text"),
                entry("Assistant", "a.wav", "audio"),
            ]
        },
        [("user", "Hear", 0.2), ("assistant", "yes", 0.25)],
    ),
}


def test_the_forms_are_told_apart_row_by_row(tmp_path):
    pipeline = ad.conversations(written(tmp_path, *(row for row, _ in FORMS.values())))
    samples = list(pipeline)
    with outline(pipeline).options.in_force():
        source = open_readers(pipeline, Survey())[0].source
        lazy = [each.turns for each in source.read(source.listed[0])]
    assert dict(zip(FORMS, map(said, samples), strict=True)) == {name: turns for name, (_, turns) in FORMS.items()}
    for sample, stored in zip(samples, lazy, strict=True):
        seconds = tuple(clip.duration for clip in clips_in(sample.turns))
        assert (stored.digest, stored.seconds) == (digest_of(script_of(sample.turns)), seconds)
        assert (sample.duration, sample.text) == (sum(seconds), None)


def test_a_part_of_a_recording(tmp_path):
    (sample,) = ad.conversations(written(tmp_path, asking(audio("b.wav", offset=0.25, duration=0.125)))).then(
        ad.Decode()
    )
    assert clips_in(sample.turns)[0].audio.tolist() == noise(RATE // 2, "b.wav")[4000:6000].tolist()


def test_placeholders_of_your_own(tmp_path):
    path = written(tmp_path, asking("[clip] <audio>", audios=["a.wav"]))
    assert list(map(said, ad.conversations(path, audio_placeholders="[clip]"))) == [[("user", 0.25, " <audio>"), YES]]
    assert list(map(said, ad.conversations(path))) == [[("user", "[clip] ", 0.25), YES]]


def test_other_keys_and_origins(tmp_path):
    row = asking(audio("a.wav", text="hi", speaker="s"), audio("a.wav"), id=7, Lang="de", URL={"a": 1})
    (sample,) = ad.conversations(path := written(tmp_path, "", row))
    assert (sample.id, sample.language, sample.fields) == ("7", "de", {"URL": {"a": 1}})
    first, second = clips_in(sample.turns)
    assert (first.id, second.id, first.text, first.fields) == ("7/1", "7/2", "hi", {"speaker": "s"})
    assert (str(sample.origin), str(first.origin)) == (f"{path} line 2", f"file 'a.wav', {path} line 2")


UNSUPPORTED, MISMATCH, MALFORMED = "unsupported content", "audio does not match placeholders", "malformed row"


@pytest.mark.parametrize(
    ("row", "reason", "message"),
    [
        ({"conversations": [entry("narrator", "x")]}, "unknown role", "'narrator'"),
        (asking({"type": "image", "image": "a.png"}), UNSUPPORTED, "type 'image'"),
        (asking("<image>", images=["a.png"]), UNSUPPORTED, "'images'"),
        ({"messages": [{"role": "assistant", "content": None, "tool_calls": [{}]}]}, UNSUPPORTED, "'tool_calls'"),
        ({"messages": [ANSWER | {"weight": 0}]}, UNSUPPORTED, "'weight' is 0"),
        ({"messages": [ANSWER | {"train": False}]}, UNSUPPORTED, "'train' is False"),
        ({"messages": [ANSWER | {"mask": True}]}, UNSUPPORTED, "'mask' is True"),
        ({"messages": [ANSWER], "mask": "Assistant"}, UNSUPPORTED, "'mask' of 'Assistant'"),
        (asking(audio("a.wav"), audio("b.wav"), offset=0.1), "unclear segment", "one offset for 2 clips"),
        ({"messages": [ANSWER | {"audio": "a.wav"}]}, UNSUPPORTED, "'audio' of a message"),
        (asking("what?", audios=["a.wav"]), MISMATCH, "1 clip.*0 placeholder"),
        (asking("<audio><audio>", audios=["a.wav"]), MISMATCH, "1 clip.*2 placeholder"),
        (asking("<sound><sound>", sound="a.wav"), MISMATCH, "1 clip.*2 placeholder"),
        ({"audio_filepath": "a.wav", "text": "x"}, MISMATCH, "'audio_filepath'"),
        (asking({"type": "audio"}), MALFORMED, "names no audio"),
        (asking({"type": "input_audio", "input_audio": {"data": "a.wav"}}), MALFORMED, "not base64"),
        (asking(audio("a.wav", offset=-1)), MALFORMED, "offset is -1"),
        ({"messages": []}, MALFORMED, "not a list of messages"),
        ({"messages": ["hi"]}, MALFORMED, "not an object"),
        ({"messages": [{"role": "user"}]}, MALFORMED, "no 'content'"),
        ({"text": ""}, MALFORMED, "text is empty"),
        ({"prompt": "x"}, MALFORMED, "its keys are 'prompt'"),
        ('{"text": "x", "note": "\\ud800"}', MALFORMED, "cannot be stored"),
        ('{"text": ', MALFORMED, "not one JSON object"),
    ],
)
def test_a_bad_row(tmp_path, row, reason, message):
    pipeline = ad.conversations(written(tmp_path, {"id": "good", "text": "x"}, row))
    with pytest.raises(ad.DataError, match=f"chat.jsonl line 2: .*{message}"):
        list(pipeline)
    ids, report = skipping(pipeline)
    assert (ids, report.skipped, report.notes) == (["good"], {reason: 1}, {})


def test_a_marked_row_is_left_out_whatever_it_holds(tmp_path):
    rows = {"_skipme": 1, "messages": 3}, asking("x", custom={"_skipme": True}), asking("x", _skipme=0, id="kept")
    pipeline = ad.conversations(written(tmp_path, *rows))
    assert ([sample.id for sample in pipeline], pipeline.report().skipped) == (["kept"], {"_skipme": 2})


LINE = json.dumps({"text": "a b"})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", f"\ufeff{LINE}\r\n\r\n{LINE}"),
        ("a.json", f"[\n{LINE},\n{LINE}]\n"),
        ("a.jsonl.gz", gzip.compress(f"{LINE}\n{LINE}\n".encode())),
        ("a.txt", "\ufeff a b\r\n \r\n a b"),
        ("a.txt.gz", gzip.compress(b" a b\n a b\n")),
    ],
)
def test_kinds_of_file(tmp_path, name, content):
    assert list(map(said, ad.conversations(write(tmp_path, {name: content}) / name))) == [[("assistant", "a b")]] * 2


def test_parquet_with_its_audio(tmp_path):
    rows = [asking("<audio>?", audios=[{"bytes": wav(0.25, key), "path": "x.wav"}]) for key in "ab"]
    pipeline = ad.conversations(write_parquet(tmp_path / "a.parquet", rows))
    assert list(map(said, pipeline)) == [[("user", 0.25, "?"), YES]] * 2
    assert_heard(pipeline, "a", "b")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": [{"role": "user", "content": "hi", "sound": "a.wav"}, ANSWER]}, "the 'sound' of a message"),
        (
            {"messages": [{"role": "user", "content": "hi", "audio_url": "a.wav"}, ANSWER]},
            "'audio_url' of a message",
        ),
        (asking({"type": "text", "text": "hi", "audio": "a.wav"}), "the 'audio' of a part of text"),
        (asking("<audio> hi", wav="a.wav"), "its audio is under 'wav'"),
        (asking("<sound> hi", audio_paths=["a.wav"]), "its audio is under 'audio_paths'"),
    ],
)
def test_audio_in_a_place_that_is_not_read_makes_a_bad_row(tmp_path, row, cause):
    with pytest.raises(ad.DataError, match=f"chat.jsonl line 1: .*{cause}"):
        list(ad.conversations(written(tmp_path, row)))
