"""The keys of NeMo's configs that count the tokens of clips, as for Canary."""

import json

import pytest
import sentencepiece
import tokenizers
import transformers

import asrdata as ad
from tests.corpus import row, wav, write_manifest

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CANARY = {
    "sample_rate": 16_000,
    "prompt_format": "???",
    "train_ds": {
        "use_lhotse": True, "tarred_audio_filepaths": None, "manifest_filepath": "???", "shuffle": True,
        "sample_rate": "${model.sample_rate}", "num_workers": 8, "batch_size": None, "batch_duration": 360,
        "quadratic_duration": 15, "use_bucketing": True, "num_buckets": 20, "bucket_buffer_size": 20_000,
        "shuffle_buffer_size": 10_000, "text_field": "text", "lang_field": "target_lang",
    },
    "validation_ds": {
        "use_lhotse": True, "manifest_filepath": "???", "sample_rate": "${model.sample_rate}", "batch_size": 8,
        "shuffle": False, "num_workers": 4, "pin_memory": True, "use_start_end_token": True, "use_bucketing": False,
        "text_field": "text", "lang_field": "target_lang",
    },
}  # fmt: skip
"""The keys and values of NeMo's fast-conformer_aed.yaml."""
GRANARY = {
    "max_duration": 40.0, "min_duration": 0.01, "text_field": "answer", "num_buckets": 8,
    "max_tps": [24.32, 24.32, 7.61, 7.61, 7.61, 7.61, 7.77, 7.77],
    "bucket_duration_bins": [
        [26.55, 75], [26.55, 369], [30.0, 89], [30.0, 108], [30.0, 121], [30.0, 220], [39.98, 150], [39.98, 305],
    ],
    "bucket_batch_size": [35, 32, 30, 30, 30, 29, 21, 21],
}  # fmt: skip
"""Those that NVIDIA's guide to fine-tuning Canary on Granary sets over them."""
SLOTS = {"source_lang": "en", "target_lang": "de", "taskname": "ast", "pnc": "yes"}
PAIRS = {"bucket_duration_bins": [[2, 4], [2, 8], [4, 6], [4, 20]], "bucket_batch_size": [9] * 4}
MULTIMODAL = {"use_multimodal_sampling": True, "token_equivalent_duration": 0.5}


def words():
    """A tokenizer with one token for each word."""
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1}, "?"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="?")


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load(tmp_path):
    def load(names, tokenizer=words, **keys):
        """A name such as 2x5 is a row of 2 seconds and 5 tokens."""
        shapes = ((name, *map(int, name.split("x"))) for name in names.split())
        write_manifest(tmp_path / "m.json", [row(name, seconds) | {"text": "a " * n} for name, seconds, n in shapes])
        section = {"use_lhotse": True, "manifest_filepath": "m.json", "metadata_only": True}
        return ad.from_nemo_config(section | keys, tokenizer=tokenizer and tokenizer())

    return load


def groups(pipeline):
    return sorted(" ".join(sorted(batch.ids)) for batch in pipeline)


@pytest.mark.parametrize(("section", "keys"), [("train_ds", {}), ("validation_ds", {}), ("train_ds", GRANARY)])
def test_canary(tmp_path, section, keys):
    (tmp_path / "a.wav").write_bytes(wav(0.5))
    write_manifest(tmp_path / "m.json", [row("a.wav", 0.5, answer="a b a", **SLOTS) | {"text": "a"}])
    (tmp_path / "canary.yaml").write_text(json.dumps({"model": CANARY}))
    overrides = keys | {"manifest_filepath": "m.json"}
    with pytest.warns(UserWarning, match="prompt_format is not applied.*batch.fields.*text alone") as caught:
        (batch,) = ad.from_nemo_config("canary.yaml", section, overrides=overrides, tokenizer=words())
    assert len(caught) == 1
    assert (batch.labels.tolist(), batch.languages, batch.audio.shape) == (
        [[1, 0, 1] if keys else [1]],
        ["de"],
        (1, 8000),
    )
    assert batch.fields[0].items() >= (SLOTS | {"answer": "a b a"}).items()


def test_prompt_format_is_named_until_it_is_removed(load):
    with pytest.warns(UserWarning, match="'canary2' is not applied.*NeMo counts those too"):
        load("1x1", prompt_format="canary2", max_tps=25)
    with pytest.warns(UserWarning, match="The model's prompt_format is not applied"):
        load("1x1", None, prompt_format="${model.prompt_format}")
    overrides = {"manifest_filepath": "m.json", "metadata_only": True, "prompt_format": None}
    assert groups(ad.from_nemo_config({"model": CANARY}, overrides=overrides)) == ["1x1"]


def test_slots_in_the_fields_leave_saved_states_alone(tmp_path):
    write_manifest(tmp_path / "m.json", [row(name, **SLOTS) for name in "ab"])
    earlier = ad.Loader(ad.nemo("m.json", lang_field="target_lang").then(ad.BatchBySize(1)))
    next(iter(earlier))
    keys = {"manifest_filepath": "m.json", "lang_field": "target_lang", "batch_size": 1, "metadata_only": True}
    loader = ad.Loader(ad.from_nemo_config(keys))
    loader.load_state_dict(earlier.state_dict())
    assert [(batch.ids, batch.fields) for batch in loader] == [(["b"], [SLOTS])]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (PAIRS, ["1x4 2x4", "1x8 2x5", "3x6", "4x20"]),
        (PAIRS | {"bucketing_2d_strict_mode": False}, ["1x4 2x4", "1x8 2x5", "2x9 4x20", "3x6"]),
        (PAIRS | {"max_tps": [3, 8, 1.9, 5]}, ["1x8 2x5", "2x4", "4x20"]),
        (PAIRS | {"max_tps": 4, "min_tps": 2.5}, ["1x4", "2x5"]),
        (PAIRS | MULTIMODAL, ["1x4", "1x8", "2x4 2x5", "2x9"]),
        (PAIRS | MULTIMODAL | {"max_tpt": [2, 3.9, 1, 9]}, ["1x4", "2x4", "2x9"]),
        (MULTIMODAL | {"bucket_duration_bins": [8, 12], "bucket_batch_size": [9, 9]}, ["1x4 2x4", "1x8 2x5 3x6 5x1"]),
        (
            MULTIMODAL | {"bucket_duration_bins": [2, 6], "bucket_batch_size": [9, 9], "measure_total_length": False},
            ["1x4 1x8", "2x4 2x5 2x9 3x6"],
        ),
    ],
)
def test_buckets(load, keys, expected):
    pipeline = load("1x4 2x4 2x5 1x8 2x9 3x6 4x20 5x1", **keys)
    assert groups(pipeline) == expected
    assert pipeline.report().filtered.total() == 8 - len(" ".join(expected).split())


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, ["1x4", "1x1 1x2", "1x3"]),
        ({"batch_size": 1}, ["1x1", "1x2", "1x3", "1x4"]),
        ({"measure_total_length": False}, ["1x1 1x2 1x3 1x4"]),
        ({"measure_total_length": False, "quadratic_factor": 2}, ["1x1 1x2", "1x3 1x4"]),
        ({"batch_tokens": 99, "bucket_duration_bins": [3, 5]}, ["1x1", "1x2 1x3", "1x4"]),
    ],
)
def test_batch_tokens(load, keys, expected):
    assert groups(load("1x1 1x2 1x3 1x4", **MULTIMODAL | {"batch_tokens": 11} | keys)) == sorted(expected)


def test_a_row_beyond_batch_tokens_is_bad(load):
    with pytest.raises(ad.DataError, match=r"counts as 12 tokens, but batch_tokens is 11.*max_duration"):
        list(load("1x10", batch_tokens=11, **MULTIMODAL))


def test_the_rate_is_that_after_truncation(load):
    assert groups(load("4x4 1x2", truncate_duration=1, max_tps=2, batch_size=9)) == ["1x2"]


@pytest.mark.parametrize(
    "keys",
    [
        {"max_tokens": 1},
        {"max_tpt": 1},
        {"max_tps": [1]},
        {"max_tps": 1, "pretokenize": False},
        {"batch_tokens": 1},
        {"batch_duration": 0.1} | MULTIMODAL,
    ],
)
def test_a_key_that_nemo_passes_over_is_named(load, keys):
    with pytest.warns(UserWarning, match=f"As in NeMo, .*{next(iter(keys))} has no effect"):
        assert groups(load("1x4 1x5", batch_size=2, **keys)) == ["1x4 1x5"]


@pytest.mark.parametrize("keys", [PAIRS, {"min_tps": 1}, MULTIMODAL | {"batch_tokens": 9}])
def test_counting_needs_a_tokenizer(load, keys):
    with pytest.raises(ad.ConfigError, match=r"counts tokens, so pass the model's tokenizer.*tokenizer="):
        load("1x1", None, **keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (PAIRS | {"max_tps": [1]}, "one for each of the 4 buckets"),
        (PAIRS | {"bucket_batch_size": [1]}, "bucket_batch_size the sizes.*each of the 4"),
        (PAIRS | {"bucket_batch_size": None}, "need bucket_batch_size"),
        ({"min_tps": 3, "max_tps": 2}, "max_tps must be at least 3"),
        ({"use_multimodal_sampling": True, "batch_tokens": 9}, "needs token_equivalent_duration"),
        (MULTIMODAL | {"batch_duration": 9}, "batch_tokens in place of batch_duration"),
        ({"cut_text_into_windows_tokens": 9}, "split the long lines"),
    ],
)
def test_refusals(load, keys, message):
    with pytest.raises(ad.ConfigError, match=message):
        load("1x1", **keys)


def test_sentencepiece_in_a_recipe(tmp_path):
    with open(tmp_path / "tokenizer.model", "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["a b"]), model_writer=file, model_type="char", vocab_size=6, minloglevel=2
        )
    write_manifest(tmp_path / "m.json", [row("a", 1), row("a b a b", 1)])
    section = {"manifest_filepath": "m.json", "metadata_only": True, "batch_size": 2, "max_tps": 4}
    (tmp_path / "nemo.yaml").write_text(json.dumps(section))
    source = {"from_nemo_config": {"path": "nemo.yaml", "tokenizer": "tokenizer.model"}}
    (tmp_path / "recipe.yaml").write_text(json.dumps({"source": source}))
    (batch,) = ad.from_yaml(tmp_path / "recipe.yaml")
    assert batch.labels.tolist() == [sentencepiece.SentencePieceProcessor("tokenizer.model").encode("a")]
