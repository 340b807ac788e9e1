"""The shapes and keys of NeMo's configs, beyond its sources and batches."""

import itertools
import json
import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import asrdata as ad
from tests.corpus import encode, ids, noise, row, write_manifest, write_tarred

NEMO_DEFAULTS = {
    **dict.fromkeys(["concurrent_bucketing", "bucketing_2d_strict_mode", "cuda_expandable_segments"], True),
    **dict.fromkeys(["pretokenize", "measure_total_length", "concatenate_merge_supervisions"], True),
    **dict.fromkeys(["keep_excessive_supervisions", "clipping_normalize"], True),
    **dict.fromkeys(["min_duration", "min_tps", "min_tpt", "min_context_speaker_similarity"], -1),
    **dict.fromkeys(["max_duration", "max_tps", "max_tpt", "max_cer"], math.inf),
    **dict.fromkeys(["num_cuts_for_bins_estimate", "bucket_buffer_size", "shuffle_buffer_size"], 10_000),
    **dict.fromkeys(["noise_mix_prob", "rir_prob", "lowpass_prob", "compression_prob", "clipping_prob"], 0.5),
    "num_buckets": 30, "shard_seed": "trng", "sampler_fusion": "round_robin", "keep": "pass", "sample_rate": 16_000,
    "seed": 0, "num_workers": 0, "noise_snr": (10.0, 20.0), "concatenate_gap_seconds": 0.1, "db_norm": -25.0,
    "concatenate_duration_factor": 1.0, "truncate_offset_type": "random", "pad_direction": "right",
    "lowpass_frequencies_interval": (3500.0, 8000.0), "compression_level_interval": (0.8, 0.99),
    "compression_codecs": ("opus",), "clipping_gain_db": (0.0, 24.0), "clipping_oversampling": 2,
    "clipping_prob_hard": 0.5, "text_field": "text", "lang_field": "lang",
    # The classic reader's.
    "tarred_shard_strategy": "scatter", "shuffle_n": 0, "max_utts": 0, "blank_index": -1, "unk_index": -1,
    "trim": True, "parser": "en", "pad_id": 0, "use_start_end_token": True, "bucketing_strategy": "synced_randomized",
    "concat_sampling_technique": "temperature", "concat_sampling_temperature": 5, "concat_sampling_scale": 1,
    "concat_shuffle": True, "semi_sort_sampler_seed": 42,
}  # fmt: skip
"""All of NeMo 3's that are neither null nor false."""
LHOTSE = {"use_lhotse": True, "manifest_filepath": "m.json", "metadata_only": True}


@pytest.fixture(autouse=True)
def manifests(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "mabc":
        write_manifest(tmp_path / f"{name}.json", [row(f"{name}{number}") for number in range(2)])


def source(name, /, **keys):
    return {"type": "nemo", "manifest_filepath": f"{name}.json", **keys}


def shares(pipeline, count):
    return Counter(sample.id[0] for sample in itertools.islice(pipeline.options(window_rows=count), count))


@pytest.mark.parametrize(
    "config",
    [
        NEMO_DEFAULTS | LHOTSE,
        NEMO_DEFAULTS | LHOTSE | {"use_lhotse": False},
        [NEMO_DEFAULTS | source("m", corpus="any", language="en")],
        LHOTSE | {"trim_silence": True, "augmentor": {"gain": {}}, "is_tarred": True, "bucketing_batch_size": 8},
    ],
)
def test_keys_that_change_nothing(config):
    assert ids(ad.from_nemo_config(config)) == ["m0", "m1"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"bucketing_batch_size": 8}, "overrides.*bucket_duration_bins and bucket_batch_size together"),
        ({"max_cer": 0.1}, "'max_cer' is not supported.*Filter on the field 'cer'"),
        ({"lowpass_enabled": True}, "'lowpass_enabled' is not supported"),
        ({"batch_tokens": 4000}, "batch_tokens needs use_multimodal_sampling"),
        ({"use_lhotse": True, "noise_manifest": "n.json"}, "AddNoise"),
        ({"batch_duration": 9, "augmentor": {"gain": {}}}, "'augmentor' is not supported"),
        ({"sampling_rate": 8000}, "'sampling_rate' is not known"),
        ({"keep": 1}, "keep must be"),
        ({"input_cfg": [source("a")], "reweight_temperature": [1, 1]}, r"one for each of the 1 level\(s\)"),
        ({"input_cfg": [source("a")], "reweight_temperature": "hot"}, "reweight_temperature must be a number"),
    ],
)
def test_refusals_say_what_to_do(keys, message):
    with pytest.raises(ad.ConfigError, match=message):
        ad.from_nemo_config({"manifest_filepath": "m.json"} | keys)


def test_under_data_only_the_training_section_is_endless():
    section = {"input_cfg": [source("a"), source("b")]}
    config = {"model": {"lr": 1}, "data": {"train_ds": section, "validation_ds": section}}
    assert shares(ad.from_nemo_config(config), 20) == {"a": 10, "b": 10}
    assert shares(ad.from_nemo_config(config, "validation_ds"), 20) == {"a": 2, "b": 2}


@pytest.mark.parametrize(
    "section",
    [
        {"metadata_only": True, "batch_size": 2, "datasets": {"a": source("a"), "b": source("b", batch_size=1)}},
        {"ds_item": [source(name, name=name, metadata_only=True, batch_size=n) for name, n in [("a", 2), ("b", 1)]]},
        {"multi_config": True, "metadata_only": True, "sampler_weights": {"a": 1, "b": 1}, "shuffle": False}
        | {"a": source("a", batch_size=2), "b": source("b", batch_size=1, shuffle=True)},
    ],
)
def test_a_section_with_several_datasets(section):
    def batches(name):
        return [batch.ids for batch in ad.from_nemo_config({"model": {"test_ds": section}}, name)]

    assert (batches("test_ds.a"), batches("test_ds.b")) == ([["a0", "a1"]], [["b0"], ["b1"]])
    with pytest.raises(ad.ConfigError, match=r"datasets 'a', 'b': choose one, as with section='test_ds\.a'"):
        batches("test_ds")
    with pytest.raises(ad.ConfigError, match="unknown dataset of test_ds 'c'"):
        batches("test_ds.c")


def test_the_only_dataset_needs_no_name_and_takes_overrides():
    config = {"data": {"test_ds": {"metadata_only": True, "datasets": {"dev": {"manifest_filepath": "???"}}}}}
    assert ids(ad.from_nemo_config(config, "test_ds", overrides={"manifest_filepath": "b.json"})) == ["b0", "b1"]


@pytest.mark.parametrize(
    ("temperature", "of_group", "expected"),
    [
        (1, None, (81, 9, 10)),
        (0, None, (25, 25, 50)),
        (0.5, None, (56.25, 18.75, 25)),
        ([1, 0], None, (45, 45, 10)),
        ([0, 1], [0.5], (37.5, 12.5, 50)),
    ],
)
def test_reweight_temperature(temperature, of_group, expected):
    inner = [source("a", weight=900), source("b", weight=100)]
    group = {"type": "group", "weight": 9, "input_cfg": inner, "reweight_temperature": of_group}
    config = {"input_cfg": [group, source("c", weight=1)], "reweight_temperature": temperature}
    assert shares(ad.from_nemo_config(config), 400) == {name: 4 * n for name, n in zip("abc", expected, strict=True)}


def test_metadata_only_ends(tmp_path):
    write_tarred(tmp_path / "t", [3], prefix="t")
    tarred = {"manifest_filepath": "t/sharded_manifests/manifest_0.json", "tarred_audio_filepaths": "t/audio_0.tar"}
    assert shares(ad.from_nemo_config(LHOTSE | tarred), 20) == {"t": 3}
    assert shares(ad.from_nemo_config(LHOTSE | {"input_cfg": [tarred, source("a")]}), 20) == {"t": 3, "a": 2}


def test_parquet(tmp_path):
    clips = [noise(800, name) for name in "xy"]
    audio = [{"bytes": encode(clip), "path": None} for clip in clips]
    columns = {"speech": audio, "text": ["no", "no"], "answer": ["eins", "dos"], "target": ["de", "es"]}
    pq.write_table(pa.table(columns | {"lang": ["en", "en"]}), tmp_path / "p.parquet")
    entry = {"type": "parquet", "manifest_filepath": ["p.parquet"], "audio_field": "speech", "sampling_rate": 8000}
    config = {"input_cfg": [entry], "sample_rate": 16_000}
    samples = list(ad.from_nemo_config(config | {"text_field": "answer", "lang_field": "target", "force_finite": True}))
    assert [(sample.text, sample.language) for sample in samples] == [("eins", "de"), ("dos", "es")]
    assert all(np.array_equal(sample.audio, clip) for sample, clip in zip(samples, clips, strict=True))
    assert [(s.text, s.language) for s in itertools.islice(ad.from_nemo_config(config), 5)] == [("no", "en")] * 5
    with pytest.raises(ad.ConfigError, match="has audio in 'speech': choose one with audio_field"):
        ad.from_nemo_config([entry | {"audio_field": None}])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [({}, "ac"), ({"keep": "fail"}, "bc"), ({"use_lhotse": False}, "abc"), ({"use_lhotse": None}, "abc")],
)
def test_validation_status(tmp_path, keys, expected):
    rows = [row("a", validation_status="pass"), row("b", validation_status="fail"), row("c")]
    write_manifest(tmp_path / "m.json", rows)
    assert ids(pipeline := ad.from_nemo_config(LHOTSE | keys)) == list(expected)
    assert pipeline.report().filtered["validation_status"] == 3 - len(expected)


def test_alt_text(tmp_path):
    other = {"de": {"text": "hallo", "lang": "de", "task": "ast"}, "fr": {"text": "salut", "lang": "fr"}}
    rows = [row("a", lang="en", alt_text=other, speaker="s", task="asr"), row("b", alt_text=None)]
    rows += [row("c", alt_text=other, validation_status="fail"), row("d", alt_text={"de": "hallo"})]
    write_manifest(tmp_path / "m.json", rows)
    with pytest.raises(ad.DataError, match=r"m\.json line 4.*entry 'de' of alt_text is 'hallo'"):
        list(ad.from_nemo_config(LHOTSE))
    pipeline = ad.from_nemo_config(LHOTSE).options(on_error="skip")
    assert [(s.id, s.text, s.language, s.fields) for s in pipeline] == [
        ("a", "a", "en", {"speaker": "s", "task": "asr"}),
        ("a@de", "hallo", "de", {"speaker": "s", "task": "ast"}),
        ("a@fr", "salut", "fr", {"speaker": "s"}),
        ("b", "b", None, {"alt_text": None}),
    ]
    assert pipeline.report().rows == 4


@pytest.mark.parametrize("status", ["pass", "fail"])
def test_a_state_from_before_rows_were_filtered_loads(tmp_path, status, recwarn):
    write_manifest(tmp_path / "m.json", [row("a"), row("b"), row("c", validation_status=status)])
    released = ad.Loader(ad.nemo("m.json").then(ad.BatchBySize(1)))
    next(iter(released))
    loader = ad.Loader(ad.from_nemo_config(LHOTSE | {"batch_size": 1}))
    loader.load_state_dict(released.state_dict() | {"revision": 0})
    assert [batch.ids[0] for batch in loader] == (["b", "c"] if status == "pass" else ["a", "b"])
    assert any("a correction" in str(warning.message) for warning in recwarn) == (status == "fail")


@pytest.mark.parametrize("selector", [0, "side"])
def test_channel_selector_counts_the_channels_of_a_cut(tmp_path, selector):
    from lhotse import CutSet, Recording

    (tmp_path / "call.wav").write_bytes(encode(stereo := noise(1600, channels=2)))
    both = Recording.from_file(tmp_path / "call.wav").to_cut()
    cuts = [both.with_id("both"), both.with_channels(1).with_id("right")]
    for cut in cuts:
        cut.custom = {"side": 0, "alt_text": {"de": {"text": "hallo", "lang": "de"}}}
    (tmp_path / "cuts.jsonl").write_text("\n".join(json.dumps(cut.to_dict()) for cut in CutSet.from_cuts(cuts)))
    samples = ad.from_nemo_config({"cuts_path": "cuts.jsonl", "channel_selector": selector})
    assert np.array_equal([sample.audio for sample in samples], stereo.T[[0, 0, 1, 1]])
    with pytest.raises(ad.DataError, match="channel 1, but the cut has only one"):
        list(ad.from_nemo_config({"cuts_path": "cuts.jsonl", "channel_selector": 1}))


@pytest.mark.parametrize(("before", "after", "kept"), [(5000, 7000, (4096, 10_240)), (0, 0, (0, 4000))])
def test_trim_silence(tmp_path, before, after, kept):
    """The kept frames are those that librosa gives."""
    (tmp_path / "a.wav").write_bytes(encode(audio := np.pad(noise(4000), (before, after))))
    write_manifest(tmp_path / "m.json", [row("a.wav", len(audio) / 16_000)])
    (batch,) = ad.from_nemo_config({"manifest_filepath": "m.json", "trim_silence": True, "batch_size": 1})
    assert np.array_equal(batch.audio[0], audio[slice(*kept)])


def test_semi_sorted_batches_hold_similar_durations(tmp_path):
    write_manifest(tmp_path / "m.json", [row(str(number), 1 + number % 2 * 8) for number in range(200)])
    keys = {"use_lhotse": False, "batch_size": 4, "use_semi_sorted_batching": True}
    batches = list(ad.from_nemo_config(LHOTSE | keys))
    assert [len(batch.ids) for batch in batches] == [4] * 50
    assert sum(len(set(batch.durations)) == 1 for batch in batches) >= 45
