import shutil
import tracemalloc

import pytest

import asrdata as ad
from asrdata.model.conversation import clips_in
from tests.chat import chat_template
from tests.corpus import ids, wav, write_manifest
from tests.formats.conversations.rows import asking, assert_heard, audio, in_base64, said, written
from tests.layouts import put, skipping

EMBEDDED = {"type": "input_audio", "input_audio": {"data": in_base64("b.wav")}}


def test_ids_are_unique_across_files(tmp_path):
    for name in "a", "b":
        write_manifest(tmp_path / name / "c.jsonl", [{"id": id, "text": "x"} for id in (0, name, 0, None)])
    found = [sample.id for sample in ad.conversations(tmp_path / "{a,b}/c.jsonl")]
    assert found == ["0", "a", "0#2", "a/c.jsonl:4", "0#3", "b", "0#4", "b/c.jsonl:4"]


def test_rows_beyond_the_first_block(tmp_path):
    path = written(tmp_path, *({"id": number % 1500, "text": str(number)} for number in range(2100)), "{")
    with pytest.raises(ad.DataError, match="line 2101"):
        next(iter(ad.conversations(path).options(window_rows=10)))
    samples = list(ad.conversations(path).options(on_error="skip"))
    assert [(each.origin.row, said(each)[0][1]) for each in samples] == [(n, str(n)) for n in range(2100)]
    assert (samples[1499].id, samples[2099].id) == ("1499", "599#2")


def test_root(tmp_path):
    path = written(tmp_path, asking(audio("a.wav")))
    put(tmp_path / "other", {"a.wav": 0.125})
    assert [each.duration for root in (None, tmp_path / "other") for each in ad.conversations(path, root=root)] == [
        0.25,
        0.125,
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"root": "nowhere"}, "is no folder"),
        ({"root": ".", "tars": "a.tar"}, "cannot go with tars"),
        ({"tars": "{0,1}.tar"}, "each tar needs one manifest"),
        ({"audio_placeholders": [""]}, "audio_placeholders must be"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(ad.ConfigError, match=message):
        ad.conversations("chat.jsonl", **arguments)


def test_headers_are_read_again_only_if_the_audio_changes(tmp_path, monkeypatch):
    pipeline = ad.conversations(written(tmp_path, asking(audio("a.wav"), audio("b.wav", offset=0.25))))
    assert [each.duration for each in pipeline] == [0.5]
    with monkeypatch.context() as patch:
        patch.delattr("asrdata.stages.duration.open_recording")
        assert [each.duration for each in pipeline] == [0.5]
    put(tmp_path, {"b.wav": 1})
    assert [(each.duration, said(each)[0]) for each in pipeline] == [(1, ("user", 0.25, 0.75))]


def test_a_missing_clip(tmp_path):
    pipeline = ad.conversations(written(tmp_path, asking(audio("c.wav"), id="c"))).then(chat_template())
    with pytest.raises(ad.DataError, match=r"chat\.jsonl line 1: its clip 1, 'c\.wav'"):
        list(pipeline)
    assert skipping(pipeline)[1].skipped == {"missing file": 1}
    put(tmp_path, {"c.wav": 0.1})
    assert skipping(pipeline)[0] == ["c"]


@pytest.mark.parametrize("stages", [(), (ad.Shuffle(reach="corpus"),)])
@pytest.mark.parametrize("duration", [None, 0.25])
def test_a_command_runs_only_if_it_is_allowed(tmp_path, duration, stages):
    command = f"pipe:touch {tmp_path}/ran; cat {tmp_path}/a.wav"
    pipeline = ad.conversations(written(tmp_path, asking(audio(command, duration=duration)))).then(*stages)
    with pytest.raises(ad.ConfigError, match=r"line 1: .* is a shell command"):
        list(pipeline.options(on_error="skip"))
    assert not (tmp_path / "ran").exists()
    (sample,) = pipeline.options(allow_pipes=True)
    assert clips_in(sample.turns)[0].source.read() == wav(0.25, "a.wav")


def test_remote_files(tmp_path, server):
    written(tmp_path, asking(audio("a.wav")), asking(audio(f"{server.url}/b.wav")))
    pipeline = ad.conversations(f"{server.url}/chat.jsonl")
    assert [each.duration for each in pipeline] == [0.25, 0.5]
    server.sent.clear()
    assert [each.duration for each in pipeline] == [0.25, 0.5]
    assert not any(server.sent.values())
    assert_heard(pipeline, "a.wav", "b.wav")


def test_long_texts_and_audio_in_the_row_wait_in_the_index(tmp_path):
    pipeline = ad.conversations(written(tmp_path, *[asking("x" * 20_000, EMBEDDED, notes="y" * 20_000)] * 100))
    last = list(pipeline)[-1]
    tracemalloc.start()
    try:
        next(iter(pipeline.then(ad.Shuffle())))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100 * 5_000
    assert (said(last)[0], last.fields) == (("user", "x" * 20_000, 0.5), {"notes": "y" * 20_000})


def test_the_corpus_shuffle(tmp_path):
    rows = [asking(str(n), [audio("a.wav"), EMBEDDED, "?"][n % 3], id=n, n=n) for n in range(12)]
    plain = ad.conversations(written(tmp_path, *rows))
    shuffled = list(plain.then(ad.Shuffle(reach="corpus")))
    assert shuffled != list(plain) == sorted(shuffled, key=lambda each: each.fields["n"])
    keys = [("a.wav", "b.wav")[int(each.id) % 3] for each in shuffled if each.duration]
    assert_heard(plain.then(ad.Shuffle(reach="corpus")), *keys)


def packed(folder, reach="window"):
    source = ad.conversations(folder / "chat.jsonl", root=folder)
    return source.then(chat_template(), ad.Shuffle(reach=reach), ad.PackTokens(200), ad.Decode(16_000))


@pytest.mark.parametrize("reach", ["window", "corpus"])
def test_resuming_after_a_move(tmp_path, reach):
    written(tmp_path / "old", *(asking(audio("a.wav"), "x" * (n % 7)) for n in range(20)))
    loader = ad.Loader(packed(tmp_path / "old", reach))
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), ids(batches)
    shutil.move(tmp_path / "old", tmp_path / "new")
    loader = ad.Loader(packed(tmp_path / "new", reach))
    loader.load_state_dict(state)
    assert ids(loader) == rest != []


def test_a_recipe_with_a_mix(tmp_path):
    written(tmp_path / "audio", asking(audio("a.wav"), id="a"), name="../chat.jsonl")
    (tmp_path / "b.txt").write_text("b\n")
    (tmp_path / "r.yaml").write_text("source:\n  conversations: {paths: chat.jsonl, root: audio}\n")
    (tmp_path / "t.yaml").write_text("source:\n  conversations: b.txt\n")
    mixed = iter(
        ad.mix([ad.from_yaml(tmp_path / name) for name in ("r.yaml", "t.yaml")], [1, 1]).options(window_rows=8)
    )
    assert {(each.id, each.duration) for each, _ in zip(mixed, range(20), strict=False)} == {
        ("a", 0.25),
        ("b.txt:1", 0),
    }
