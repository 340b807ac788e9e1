"""The sources of conversations and text in NeMo's configs, as for SALM."""

import io
import itertools
import json
import pickle
import tarfile

import pytest

import asrdata as ad
from asrdata.text.chat import Chat
from tests.chat import AUDIO, make_tokenizer
from tests.corpus import row, wav, write_manifest

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TAG = "<|audioplaceholder|>"
CONTEXT = "Repeat after me, typing in lowercase."
_SOURCE = {
    "type": "lhotse_as_conversation", "cuts_path": "???", "audio_locator_tag": "${model.audio_locator_tag}",
    "tags": {"context": CONTEXT},
}  # fmt: skip
_SHARED = {
    "sample_rate": 16_000, "prompt_format": "${model.prompt_format}", "token_equivalent_duration": 0.08, "seed": 42,
    "shard_seed": "randomized",
}  # fmt: skip
SALM = {
    "model": {"prompt_format": "llama2", "audio_locator_tag": TAG},
    "data": {
        "train_ds": _SHARED | {"input_cfg": [_SOURCE], "shuffle": True, "num_workers": 1, "batch_size": 4},
        "validation_ds": _SHARED | {"datasets": {"val_set_0": {"input_cfg": [_SOURCE]}}, "batch_size": 1},
    },
}
"""The keys and values of NeMo's salm.yaml."""
BUCKETING = {
    "batch_size": None, "use_bucketing": True, "use_multimodal_sampling": True, "measure_total_length": True,
    "batch_tokens": 4000, "max_tokens": 2048, "num_buckets": 10, "bucket_buffer_size": 5000,
    "bucket_duration_bins": [64, 128, 256, 384, 512, 768, 1024, 1280, 1536, 2048],
}  # fmt: skip
"""Those that it offers in a comment."""
CUTS = {"input_cfg.0.cuts_path": "cuts.jsonl"}
BARE = "{% for m in messages %}<|start|>{{ m.content }}<|end|>{% endfor %}"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.wav").write_bytes(wav(0.2))
    span = {"start": 0, "duration": 0.2, "channel": 0}
    recording = {"id": "a", "sampling_rate": 16_000, "num_samples": 3200, "duration": 0.2}
    recording["sources"] = [{"type": "file", "channels": [0], "source": "a.wav"}]
    supervision = span | {"id": "a", "recording_id": "a", "text": "hello"}
    write_rows(
        "cuts.jsonl", span | {"id": "a", "type": "MonoCut", "recording": recording, "supervisions": [supervision]}
    )


def write_rows(name, *rows):
    with open(name, "w") as file:
        file.writelines(json.dumps(each) + "\n" for each in rows)


def nemo_row(name, *turns):
    """A turn is a role and a text, or the seconds of a clip."""
    entries = [
        {"from": role, "type": "text", "value": part}
        if isinstance(part, str)
        else {"from": role, "type": "audio", "value": "a.wav", "duration": part}
        for role, part in turns
    ]
    return {"id": name, "conversations": entries}


def load(*sources, tokenizer=None, **keys):
    section = {"input_cfg": sources, "audio_locator_tag": AUDIO, "token_equivalent_duration": 0.1, "force_finite": True}
    return ad.from_nemo_config(section | keys, tokenizer=tokenizer)


def said(*sources):
    """What the template gets of each conversation, with a line for each turn."""
    tokenizer = make_tokenizer("plain")
    return [tokenizer.decode(sample.tokens) for sample in load(*sources, tokenizer=tokenizer)]


@pytest.mark.parametrize(("section", "keys"), [("train_ds", {}), ("train_ds", BUCKETING), ("validation_ds", {})])
def test_salm(tmp_path, section, keys):
    (tmp_path / "salm.yaml").write_text(json.dumps(SALM))
    (tokenizer := make_tokenizer()).save_pretrained("llm")
    message = rf"'llama2' is replaced by the tokenizer's chat template.*has gained.* as id {len(tokenizer)}"
    with pytest.warns(UserWarning, match=message) as caught:
        (batch,) = ad.from_nemo_config("salm.yaml", section, overrides=keys | CUTS, tokenizer="llm")
    assert len(caught) == 1
    tokenizer.add_tokens([TAG], special_tokens=True)
    messages = [{"role": "user", "content": f"{CONTEXT} {TAG * 3}"}, {"role": "assistant", "content": "hello"}]
    assert tokenizer.decode(batch.tokens[0]) == tokenizer.apply_chat_template(messages, tokenize=False)
    assert tokenizer.decode(batch.labels[batch.labels >= 0]) == "hello<|end|>"
    assert batch.audio.shape == (1, 3 * 1280)


def test_salm_without_a_tokenizer():
    with pytest.raises(ad.ConfigError, match=r"overrides=\{'input_cfg.0.cuts_path': "):
        ad.from_nemo_config(SALM)
    with pytest.raises(ad.ConfigError, match=r"'input_cfg.1.cuts_path' leads nowhere"):
        ad.from_nemo_config(SALM, overrides={"input_cfg.1.cuts_path": "cuts.jsonl"})
    with pytest.warns(UserWarning, match="'llama2' is not applied.*pass tokenizer="):
        (batch,) = ad.from_nemo_config(SALM, overrides=CUTS)
    assert (batch.tokens, batch.texts, batch.fields[0]["context"]) == (None, ["hello"], CONTEXT)
    assert _SOURCE["cuts_path"] == "???"


def test_the_users_tokenizer_stays_as_it_is():
    size = len(tokenizer := make_tokenizer())
    with pytest.raises(ad.ConfigError, match=r"tokenizer\.add_tokens"):
        ad.from_nemo_config(SALM, overrides=CUTS, tokenizer=tokenizer)
    assert len(tokenizer) == size


@pytest.mark.parametrize(("system", "written"), [(None, ""), ("Be brief.", "<<SYS>>\nBe brief.\n<</SYS>>\n\n")])
def test_llama2_needs_no_chat_template(system, written):
    (tokenizer := make_tokenizer(None)).add_tokens([TAG])
    overrides = CUTS | {"input_cfg.0.tags.system_prompt": system}
    with pytest.warns(UserWarning, match="a chat template of that form"):
        (batch,) = ad.from_nemo_config(SALM, overrides=overrides, tokenizer=tokenizer)
    assert tokenizer.decode(batch.tokens[0]) == f"<s>[INST] {written}{CONTEXT} {TAG * 3} [/INST] hello </s>"
    assert tokenizer.chat_template is None


def test_clips_take_their_prompts_from_fields_and_tags(tmp_path):
    write_manifest(tmp_path / "m.json", [row("a.wav", 0.1, context="Say {it}", system_prompt="Hm"), row("b.wav", 0.2)])
    source = {"type": "lhotse_as_conversation", "manifest_filepath": "m.json"}
    assert said(source) == [
        "System: Hm\nUser: Say {it} <audio>\nAssistant: a.wav\n",
        "User: <audio><audio>\nAssistant: b.wav\n",
    ]
    group = {"type": "lhotse_as_conversation", "input_cfg": [source | {"type": "nemo"}], "tags": {"context": "Go"}}
    assert said(group)[0] == "System: Hm\nUser: Go <audio>\nAssistant: a.wav\n"


@pytest.mark.parametrize("tarred", [False, True])
def test_multimodal_conversation(tmp_path, tarred):
    write_rows(
        "c.jsonl",
        nemo_row("1", ("User", 0.2), ("User", "Well?"), ("Assistant", "Yes")),
        nemo_row("2", ("System", "Own"), ("User", 0.1), ("Assistant", "No")),
    )
    source = {"type": "multimodal_conversation", "manifest_filepath": "c.jsonl"}
    if tarred:
        with tarfile.open("c.tar", "w") as tar:
            for _ in range(2):
                tar.addfile(tar.gettarinfo("a.wav"), io.BytesIO(wav(0.2)))
        (tmp_path / "a.wav").unlink()
        source["tarred_audio_filepaths"] = "c.tar"
    assert said(source | {"tags": {"context": "Hear", "system_prompt": "Hm"}}) == [
        "System: Hm\nUser: Hear <audio><audio> Well?\nAssistant: Yes\n",
        "System: Own\nUser: <audio>\nAssistant: No\n",
    ]
    (batch,) = load(source, tokenizer=make_tokenizer(), batch_size=2)
    assert batch.audio_lengths.tolist() == [3200, 1600]


def test_share_gpt_and_text(tmp_path):
    (tmp_path / "rows").mkdir()
    turns = [{"from": "human", "value": "What is\n<wav>this?"}, {"from": "gpt", "value": "Noise"}]
    write_rows("rows/s.jsonl", {"id": "1", "sound": "a.wav", "conversations": turns})
    turns = [{"from": "User", "value": "Hi", "label": None}, {"from": "Assistant", "value": "Ho", "label": None}]
    write_rows("sft.jsonl", {"conversations": turns, "system": "", "mask": "User"})
    write_rows("t.jsonl", {"text": "two"})
    (tmp_path / "t.txt").write_text("one\n")
    text = {"type": "txt", "paths": ["t.txt"], "language": "en"}
    assert said(
        {"type": "share_gpt", "manifest_filepath": "rows/s.jsonl", "audio_root": ".", "audio_placeholders": ["<wav>"]},
        {"type": "nemo_sft_jsonl", "paths": "sft.jsonl"},
        text,
        {"type": "txt_jsonl", "paths": "t.jsonl"},
    ) == [
        "User: What is <audio><audio> this?\nAssistant: Noise\n",
        "User: Hi\nAssistant: Ho\n",
        "Assistant: one\n",
        "Assistant: two\n",
    ]
    endless = ad.from_nemo_config([text], tokenizer=make_tokenizer())
    assert [sample.language for sample in itertools.islice(endless, 3)] == ["en"] * 3


def measured(**keys):
    """Under `BARE` and with a token for each x, the rows are named after the tokens of their context and answer."""
    write_rows(
        "c.jsonl",
        nemo_row("4+4", ("User", "xx"), ("Assistant", "xx")),
        nemo_row("4+8", ("User", "xx"), ("Assistant", "x" * 6)),
        nemo_row("12+3", ("User", 1.0), ("Assistant", "x")),
        nemo_row("3+7", ("User", "x"), ("Assistant", 0.5)),
    )
    source = {"type": "multimodal_conversation", "manifest_filepath": "c.jsonl"}
    return load(source, tokenizer=make_tokenizer(BARE), metadata_only=True, use_multimodal_sampling=True, **keys)


PAIRS = {"bucket_duration_bins": [[4, 4], [4, 8], [12, 3]], "bucket_batch_size": [9, 9, 9]}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"min_tokens": 10, "max_tokens": 12}, ["3+7 4+8"]),
        ({"min_tokens": 4, "max_tokens": 11, "measure_total_length": False}, ["4+4 4+8"]),
        ({"min_tpt": 1, "max_tpt": 1}, ["12+3 3+7 4+4"]),
        ({"batch_tokens": 24}, ["12+3", "3+7", "4+4 4+8"]),
        ({"batch_tokens": 24, "measure_total_length": False}, ["12+3 3+7", "4+4 4+8"]),
        ({"bucket_duration_bins": [8, 12], "bucket_batch_size": [9, 9]}, ["3+7 4+8", "4+4"]),
        (PAIRS, ["12+3", "3+7 4+8", "4+4"]),
        (PAIRS | {"max_tpt": [1, 2, 0.25]}, ["12+3", "4+4", "4+8"]),
    ],
)
def test_lengths(keys, expected):
    assert sorted(" ".join(sorted(batch.ids)) for batch in measured(batch_size=9, **keys)) == expected


def test_plain_text_always_counts_whole(tmp_path):
    (tmp_path / "t.txt").write_text("xxx\n" * 4)
    keys = {"use_multimodal_sampling": True, "measure_total_length": False, "batch_tokens": 10}
    batches = load({"type": "txt", "paths": "t.txt"}, tokenizer=make_tokenizer(BARE), **keys)
    assert [batch.tokens.shape for batch in batches] == [(2, 5)] * 2


def test_a_second_plan_tokenises_nothing(monkeypatch):
    first, second = (measured(**PAIRS, min_tpt=1) for _ in range(2))
    second = pickle.loads(pickle.dumps(second))
    steps = first.steps_per_epoch()
    monkeypatch.delattr(Chat, "encode")
    assert second.options(seed=1).steps_per_epoch() == steps == 3


def test_augmentation_is_for_clips_alone():
    with pytest.warns(UserWarning, match="perturb_speed has no effect on conversations.*max_tps has no effect"):
        (batch,) = measured(batch_size=9, perturb_speed=True, truncate_duration=0.1, max_tps=1)
    assert batch.durations == [0, 0, 1, 0.5]


CLIPS = {"type": "lhotse_as_conversation", "cuts_path": "cuts.jsonl"}


@pytest.mark.parametrize(
    ("sources", "keys", "message"),
    [
        ([CLIPS, CLIPS | {"type": "lhotse"}], {}, "both clips and conversations"),
        ([CLIPS, CLIPS | {"token_equivalent_duration": 1}], {}, "the same token_equivalent_duration"),
        ([CLIPS], {"audio_locator_tag": None}, "need audio_locator_tag"),
        ([CLIPS], {"token_equivalent_duration": None}, "need token_equivalent_duration"),
        ([CLIPS], {"cut_into_windows_duration": 1}, "cannot be cut into windows"),
        ([CLIPS], PAIRS, "need use_multimodal_sampling"),
        ([CLIPS], {"tokenizer": "spe.model"}, "not a .model file"),
        ([CLIPS], {"tokenizer": None, "max_tokens": 9}, "pass the model's tokenizer"),
        ([CLIPS | {"audio_root": "."}], {}, "'audio_root' is not known"),
        ([{"type": "txt"}], {}, "needs paths"),
        ([{"type": "txt", "paths": "cuts.jsonl"}], {}, "must end in .txt"),
        ([{"type": "txt_jsonl", "paths": "cuts.jsonl"}], {"text_field": "answer"}, "text_field: text"),
        ([{"type": "multimodal_conversation", "manifest_filepath": "c", "tags": {"context": [1]}}], {}, "context"),
    ],
)
def test_refusals(sources, keys, message):
    with pytest.raises(ad.ConfigError, match=message):
        load(*sources, **{"tokenizer": make_tokenizer()} | keys)
