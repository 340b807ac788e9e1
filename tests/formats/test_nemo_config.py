import itertools
from collections import Counter

import numpy as np
import pytest
import torch
import yaml

import asrdata as ad
from tests.corpus import encode, ids, noise, row, write_manifest, write_tarred


def config(folder, document, name="config.yaml", **options):
    (folder / name).write_text(document if isinstance(document, str) else yaml.safe_dump(document))
    return ad.from_nemo_config(folder / name, **options)


def section(folder, durations, **keys):
    """A plain manifest with ids "0", "1", ..., and no decoding."""
    write_manifest(folder / "m.json", [row(str(number), seconds) for number, seconds in enumerate(durations)])
    return config(folder, {"train_ds": {"manifest_filepath": "m.json", "metadata_only": True, **keys}})


def tarred(name, **keys):
    manifests, tars = f"{name}/sharded_manifests/manifest__OP_0..1_CL_.json", f"{name}/audio__OP_0..1_CL_.tar"
    return {"type": "nemo_tarred", "manifest_filepath": manifests, "tarred_audio_filepaths": tars, **keys}


@pytest.fixture
def sets(tmp_path):
    return {
        name: write_tarred(tmp_path / name, sizes, prefix=name)
        for name, sizes in [("a", [9, 6]), ("b", [2, 3]), ("c", [1, 1])]
    }


def counted(pipeline, count):
    return Counter(sample.id[0] for sample in itertools.islice(pipeline.options(window_rows=100), count))


MODEL = """
name: Conformer
model:
  sample_rate: 8000
  size: 8
  train_ds:
    manifest_filepath: ???
    sample_rate: ${..sample_rate}
    batch_size: ${model.size}
    shuffle: true
    num_workers: ${oc.env:WORKERS,8}
    pin_memory: true
    max_duration: 4.0
    min_duration: 0.1
    trim_silence: false
    is_tarred: true
    tarred_audio_filepaths: null
    shuffle_n: 2048
    bucketing_strategy: synced_randomized
    bucketing_batch_size: null
  optim: {lr: "${not.needed}"}
"""


def test_a_classic_model_config_on_nemos_own_tars(data, tmp_path):
    folder = data / "nemo/tarred_an4"
    with pytest.raises(ad.ConfigError, match="manifest_filepath has no value yet"):
        config(tmp_path, MODEL)
    paths = {
        "manifest_filepath": folder / "tarred_audio_manifest.json",
        "tarred_audio_filepaths": f"{folder}/audio_[0..1].tar",
    }
    pipeline = config(tmp_path, MODEL, overrides=paths).then(
        ad.Map(lambda s: s.replace(labels=torch.tensor(list(s.text.encode()))))
    )
    batches = list(pipeline)
    expected = ad.nemo_tarred(*paths.values()).then(ad.FilterDuration(0.1, 4), ad.Shuffle(), ad.BatchBySize(8))
    assert [batch.ids for batch in batches] == [batch.ids for batch in expected]
    audio, audio_lengths, tokens, token_lengths = batches[0].as_nemo()
    assert (audio.shape, audio.dtype, batches[0].sample_rate) == ((8, audio_lengths.max()), torch.float32, 8000)
    assert (tokens.dtype, bytes(tokens[0, : token_lengths[0]].tolist()).decode()) == (torch.int64, batches[0].texts[0])


def test_nested_groups_weights_tags_and_extra_fields(tmp_path, sets):
    (tmp_path / "lines.txt").write_text("\n".join(sets["a"].names))
    (tmp_path / "prompt.txt").write_text("say it\n")
    fields = [
        {"type": "text_iter", "name": "line", "path": "lines.txt"},
        {"type": "text_sample", "name": "q", "path": "prompt.txt"},
    ]
    inner = [tarred("a", weight=2, extra_fields=fields, tags={"task": "inner", "own": 1}), tarred("b", weight=1)]
    group = {"type": "group", "weight": 3, "tags": {"task": "asr", "shard_id": "tag"}, "input_cfg": inner}
    config(tmp_path, [group, tarred("c", weight=1, text_field="shard_id")], name="sources.yaml")
    pipeline = config(tmp_path, {"input_cfg": "sources.yaml", "shuffle": True})
    assert counted(pipeline, 400) == {"a": 200, "b": 100, "c": 100}
    for sample in itertools.islice(pipeline.options(window_rows=50), 50):
        if sample.id[0] == "a":
            assert sample.fields == {"task": "asr", "shard_id": "tag", "own": 1, "line": sample.id, "q": "say it"}
        assert (sample.text in "01") == (sample.id[0] == "c")


def test_an_input_cfg_list_gives_sources_that_can_be_batched(tmp_path, sets):
    pipeline = config(tmp_path, [tarred("a"), tarred("b")], overrides={"shuffle": True})
    assert counted(pipeline, 100) == {"a": 50, "b": 50}
    assert next(iter(pipeline.then(ad.BatchBySize(4), ad.Decode()).options(window_rows=8))).audio.shape[0] == 4


@pytest.mark.parametrize(
    ("weights", "keys", "expected"),
    [
        ([[], []], {}, {"a": 75, "b": 25}),
        ([[0.3], [0.7]], {}, {"a": 30, "b": 70}),
        ([[0.3], [0.7]], {"is_tarred": True}, {"a": 30, "b": 70}),
        ([[1], [1]], {"force_finite": True}, {"a": 15, "b": 5}),
        ([[0], [1]], {"force_finite": True}, {"b": 5}),
        ([[], []], {"is_tarred": True}, {"a": 15, "b": 5}),
    ],
)
def test_bucket_lists(tmp_path, sets, weights, keys, expected):
    manifests = [[tarred(name)["manifest_filepath"], *weight] for name, weight in zip("ab", weights, strict=True)]
    tars = [[tarred(name)["tarred_audio_filepaths"]] for name in "ab"]
    pipeline = config(tmp_path, {"manifest_filepath": manifests, "tarred_audio_filepaths": tars, **keys})
    assert counted(pipeline, 100) == expected


def test_a_lone_tarred_source_repeats_and_a_plain_one_does_not(tmp_path, sets):
    assert counted(config(tmp_path, tarred("a")), 99).total() == 99
    assert counted(config(tmp_path, tarred("a", force_finite=True)), 99).total() == 15
    write_manifest(tmp_path / "n.json", [row("n")])
    assert ids(section(tmp_path, [1, 1], manifest_filepath="m.json,n.json")) == ["0", "1", "n"]


def test_members_without_rows_follow_nemos_setting(tmp_path, sets):
    write_manifest(sets["b"].manifests[0], sets["b"].rows[:1])
    with pytest.raises(ad.DataError, match="no row of"):
        counted(config(tmp_path, [tarred("b")]), 9)
    document = {"skip_missing_manifest_entries": True, "force_finite": True, "input_cfg": [tarred("b")]}
    assert counted(config(tmp_path, document), 9) == {"b": 4}


@pytest.mark.parametrize(
    ("durations", "keys", "expected"),
    [
        ([10] * 9, {"batch_duration": 100, "quadratic_duration": 30}, [[10] * 2, [10] * 7]),
        ([1] * 5, {"batch_duration": 100, "batch_size": 3}, [[1] * 2, [1] * 3]),
        ([1, 9, 1], {"batch_duration": 10}, [[1], [1], [9]]),
        ([1, 2, 3, 4], {"batch_size": 9, "min_duration": 2, "max_duration": 3}, [[2, 3]]),
        ([1, 9], {"batch_size": 9, "max_duration": 5, "truncate_duration": 4}, [[1, 4]]),
        (
            [1, 2, 3, 5, 8],
            {"batch_duration": 99, "use_bucketing": True, "bucket_duration_bins": [2, 5]},
            [[1, 2], [3, 5], [8]],
        ),
        ([2, 2, 2, 5, 5, 8], {"bucket_duration_bins": [2, 5], "bucket_batch_size": [3, 1]}, [[2, 2, 2], [5], [5]]),
    ],
)
def test_batching_and_limits(tmp_path, durations, keys, expected):
    pipeline = section(tmp_path, durations, **keys)
    assert sorted(sorted(batch.durations) for batch in pipeline) == expected
    assert pipeline.report().rows == len(durations)


@pytest.mark.parametrize(("selector", "column"), [(1, 1), ("side", 0), ("average", None)])
def test_channel_selection_and_truncation(tmp_path, selector, column):
    stereo = noise(1600, channels=2)
    (tmp_path / "a.wav").write_bytes(encode(stereo))
    manifest = write_manifest(tmp_path / "m.json", [row("a.wav", side=0)])
    keys = {"channel_selector": selector, "truncate_duration": 0.05, "truncate_offset_type": "end"}
    (sample,) = ad.from_nemo_config({"manifest_filepath": manifest, **keys})
    assert np.array_equal(sample.audio, (stereo.mean(axis=1) if column is None else stereo[:, column])[800:])


def test_seeds(tmp_path):
    def order(**keys):
        return tuple(ids(section(tmp_path, [1] * 30, shuffle=True, **keys)))

    assert order() == order(seed=0, shard_seed="randomized")
    assert (
        order(seed=3)
        == order(seed=3, shard_seed=3)
        == tuple(ids(section(tmp_path, [1] * 30, shuffle=True).options(seed=3)))
    )
    assert (
        len({order(), order(seed=3), order(seed=3, shard_seed=4), order(shard_seed="trng"), order(shard_seed="trng")})
        == 5
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rir_enabled": True, "rir_path": "r.jsonl"}, "'rir_enabled' is not supported.*see Reverberate"),
        ({"truncate_duration": 1, "truncate_offset_type": "middle"}, "unknown truncate_offset_type"),
        ({"concatenate_samples": True}, "'concatenate_samples'"),
        ({"pad_min_duration": 1, "pad_direction": "up"}, "unknown pad_direction"),
        ({"noise_path": "m.json", "noise_snr": [20, 10], "metadata_only": False}, "upper end of noise_snr"),
        (
            {"noise_path": {"slice_length": "n.jsonl"}, "metadata_only": False},
            "'slice_length'.*remove it from noise_path",
        ),
        ({"slice_length": 100}, "'slice_length'"),
        ({"drop_last": True}, "'drop_last'"),
        ({"max_tps": 25}, "max_tps counts tokens, so pass the model's tokenizer"),
        ({"something_new": 0}, "'something_new'"),
        ({"tarred_audio_filepath": "a.tar"}, "did you mean 'tarred_audio_filepaths'"),
        ({"is_tarred": True}, "no tarred_audio_filepaths"),
        ({"shuffle": "no"}, "shuffle must be true or false"),
        ({"bucket_duration_bins": [[1, 9]], "batch_size": 1}, "bucket_duration_bins"),
        ({"bucket_batch_size": [1]}, "needs bucket_duration_bins"),
        ({"sample_rate": "${model.rate}"}, r"refers to \$\{model.rate\}"),
        ({"seed": "${train_ds.seed}"}, "refers to itself"),
        ({"input_cfg": [{"type": "txt_pair"}]}, "'txt_pair'"),
        ({"input_cfg": [tarred("a", weight=1), tarred("b")]}, "every source has a weight or none"),
        ({"input_cfg": [tarred("a", max_duration=3)]}, "max_duration is not supported on a single source"),
        ({"input_cfg": [tarred("a", slice_length=3)]}, "'slice_length'.*remove it from the source a/"),
        ({"input_cfg": [tarred("a", force_finite=True), tarred("b")], "metadata_only": False}, "force_finite"),
        ({"input_cfg": [tarred("a", weight=-1)]}, "weight must be at least 0"),
        ({"batch_duration": "600s"}, "batch_duration must be a number"),
    ],
)
def test_what_is_not_supported_is_named(tmp_path, keys, message):
    with pytest.raises(ad.ConfigError, match=rf"config\.yaml: .*{message}"):
        section(tmp_path, [1], **keys)


def test_keys_that_are_switched_off_or_overridden_are_fine(tmp_path):
    off = {"noise_path": None, "noise_snr": [10, 20], "perturb_speed": False, "max_tps": float("inf"), "augmentor": {}}
    assert ids(section(tmp_path, [1], **off, rir_enabled=False, rir_path="r.jsonl")) == ["0"]
    document = {"validation_ds": {"manifest_filepath": "m.json", "metadata_only": True, "slice_length": 9}}
    assert ids(config(tmp_path, document, section="validation_ds", overrides={"slice_length": None})) == ["0"]
    with pytest.raises(ad.ConfigError, match="unknown section 'train_ds'"):
        config(tmp_path, document)


def test_speed_windows_and_padding_come_in_nemos_order(tmp_path):
    keys = {"perturb_speed": True, "truncate_duration": 9.5, "cut_into_windows_duration": 4, "pad_min_duration": 1.25}
    samples = list(section(tmp_path, [9] * 30, **keys, min_duration=1.25, max_duration=4))
    lengths = {tuple(round(s.duration, 3) for s in samples if s.id.startswith(f"{n}@")) for n in range(30)}
    assert lengths == {(4, 4, 1.5), (4, 4, 1.25)}
    assert all(s.text == s.id.split("@")[0] for s in samples)
    keys = {"cut_into_windows_duration": 4, "cut_into_windows_hop": 3, "keep_excessive_supervisions": False}
    assert [(s.offset or 0, s.text) for s in section(tmp_path, [9], **keys)] == [(0, None), (3, None), (6, None)]


@pytest.mark.parametrize("noise_path", ["n.json", "n.yaml", "n.jsonl.gz", {"manifest_filepath": "n.json"}])
def test_noise(tmp_path, sets, noise_path):
    (tmp_path / "n.wav").write_bytes(encode(noise(8000, "noise")))
    write_manifest(tmp_path / "n.json", [{"audio_filepath": "n.wav", "duration": 0.5}])
    if noise_path == "n.jsonl.gz":
        from lhotse import CutSet, Recording

        CutSet.from_cuts([Recording.from_file(tmp_path / "n.wav").to_cut()]).to_file(tmp_path / noise_path)
    (tmp_path / "n.yaml").write_text(yaml.safe_dump([tarred("b"), tarred("c")]))
    keys = {"input_cfg": [tarred("a")], "force_finite": True, "noise_path": noise_path, "noise_snr": [7, 7]}
    added = [(clean := noise(len(s.audio), s.id), s.audio.numpy() - clean) for s in config(tmp_path, keys)]
    ratios = [20 * np.log10(np.linalg.norm(clean) / np.linalg.norm(extra)) for clean, extra in added if extra.any()]
    assert 2 < len(ratios) < 13
    assert np.allclose(ratios, 7, atol=0.01)


def test_a_list_that_includes_itself(tmp_path):
    with pytest.raises(ad.ConfigError, match="includes itself"):
        config(tmp_path, [{"type": "group", "input_cfg": "config.yaml"}])


def test_a_command_in_a_config_file_needs_the_opt_in(tmp_path):
    document = [{"manifest_filepath": f"pipe:cat {write_manifest(tmp_path / 'm.json', [row('a')])}"}]
    with pytest.raises(ad.ConfigError, match="allow_pipes=True"):
        config(tmp_path, document)
    assert ids(config(tmp_path, document, allow_pipes=True)) == ["a"]
