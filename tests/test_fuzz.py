"""Whatever a parser is given, the outcome is a result or one of our errors. `fuzzing.py` finds the exceptions."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import asrdata as ad
from tests.corpus import encode, noise, row, write_manifest
from tests.fuzzing import TARGETS

pytestmark = pytest.mark.xdist_group("fuzzing")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    command = sys.executable, "-m", "tests.fuzzing", tmp_path_factory.mktemp("fuzz"), "150", "0"
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1], timeout=240))


@pytest.mark.parametrize("target", TARGETS)
def test_mutated_input(outcomes, target):
    assert set(outcomes[target]) == {"result", "refused"}


def test_a_flac_header_cannot_ask_for_gigabytes():
    data = bytearray(encode(noise(100), "FLAC"))
    data[22:26] = (1 << 29).to_bytes(4, "big")
    with pytest.raises(ad.DataError, match="cannot hold the 536,870,912 frames"):
        list(ad.Decode()([ad.Sample("a", source=bytes(data))]))
    (silent,) = ad.Decode()([ad.Sample("a", source=encode(noise(1 << 21) * 0, "FLAC"))])
    assert len(silent.audio) == 1 << 21


def test_numbers_beyond_a_float(tmp_path):
    (sample,) = ad.nemo(write_manifest(tmp_path / "a.json", [row("a.wav", text=10**400)]))
    assert sample.text == str(10**400)
    with pytest.raises(ad.ConfigError, match="max_seconds is too large"):
        ad.BatchByDuration(10**400)


@pytest.mark.parametrize("character", ["\0", "\ud800"], ids=ascii)
def test_characters_that_no_name_holds(tmp_path, corpus, character):
    with pytest.raises(ad.ConfigError, match="holds a character"):
        ad.expand_shards(f"a{character}/*")
    (tmp_path / "a.yaml").write_text(json.dumps({"source": {"from_nemo_config": character}}))
    with pytest.raises(ad.ConfigError, match="holds a character"):
        ad.from_yaml(tmp_path / "a.yaml")
    with pytest.raises(ad.ConfigError, match="state is damaged"):
        ad.Loader(corpus.pipeline()).load_state_dict({"version": 1, character: 0})


@pytest.mark.parametrize(
    "recipe",
    [
        *(f"source: {{{name}: 2024}}" for name in ("corpus", "reazonspeech", "deepspeech_cache")),
        *(f"stages: [{stage}]" for stage in ("cache: [a]", "encode_text: {alphabet: 1}")),
    ],
)
def test_a_path_that_is_none(tmp_path, recipe):
    with pytest.raises(ad.ConfigError, match="must be one path"):
        ad.from_yaml(write_manifest(tmp_path / "a.yaml", [recipe]))


def test_a_name_longer_than_any_file_has():
    with pytest.raises(ad.ConfigError, match="too long for a path"):
        ad.corpus("a" * 300)


def test_a_truth_value_in_the_shape_of_codes(tmp_path):
    np.save(path := tmp_path / "a.npy", np.ones((2, 1000), np.int16))
    path.write_bytes(path.read_bytes().replace(b"1000)", b"True)"))
    with pytest.raises(ad.DataError, match=r"not \(2, True\)"):
        list(ad.codec_files(path))


def test_a_state_beyond_any_training_run(corpus):
    loader = ad.Loader(corpus.pipeline().repeat())
    with pytest.raises(ad.ConfigError, match="state is damaged"):
        loader.load_state_dict(loader.state_dict() | {"batches": 10**19})
