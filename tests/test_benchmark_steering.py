"""The benchmarks of steering and curation measure what they say. Nothing here is timed."""

import itertools
import re

import pytest
import torch

import asrdata as ad
from benchmarks import curation, steering


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(steering, "SHARD_ROWS", 50)
    monkeypatch.setattr(steering, "WINDOW_ROWS", 300)


@pytest.mark.parametrize("make", [steering.one_corpus, steering.named_mix])
def test_both_resumes_go_on_from_the_middle_of_the_run(make, tmp_path):
    manifests = steering.write_shards(tmp_path / "rows", steering.rows_without_audio(2400))
    states, _ = steering.run_until(make(manifests, changed=False), 750)
    *before, following = itertools.islice(make(manifests, changed=False), states[-1]["batches"] + 1)
    used = {name for batch in before for name in batch.ids}
    assert 750 <= len(used) < 750 + len(before[-1])

    assert steering.resume(make(manifests, changed=False), states[-1])[0].ids == following.ids
    changed, _ = steering.resume(make(manifests, changed=True), states[-1])
    assert used.isdisjoint(changed.ids)
    assert max(changed.durations) <= 12
    assert sum(changed.durations) <= 100
    with pytest.raises(ad.ConfigError, match="FilterDuration"):
        steering.resume(make(manifests, changed=True).options(allow_changes=False), states[-1])


def test_batch_at_decodes_only_its_batch(tmp_path):
    pipeline = steering.decoding(steering.write_shards(tmp_path / "rows", steering.rows_with_audio(tmp_path, 200)))
    batch, _, decoded = steering.replay(pipeline, 20)
    expected = list(pipeline)[20]
    assert decoded == len(batch) == steering.BATCH_SIZE
    assert batch.texts == expected.texts
    assert torch.equal(batch.audio, expected.audio)


def test_a_run_fills_both_tables(capsys):
    steering.main(["--rows", "600", "900", "--replay-rows", "200"])
    resumes, replays = (part.splitlines() for part in capsys.readouterr().out.split("\n\n"))
    assert [row.split(" | ")[1] for row in resumes[2:]] == ["600", "600", "900", "900"]
    assert [row.split(" | ")[1] for row in replays[2:]] == ["20", "2", "0"]
    assert all(len({row.count("|") for row in table}) == 1 for table in (resumes, replays))


def test_the_curation_benchmark_reports_both_stages(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ASRDATA_CACHE_DIR", str(tmp_path))  # it sets this too, and here it is put back
    curation.main(100, tmp_path)
    assert re.findall(r"^(\w+).*µs a row$", capsys.readouterr().out, re.MULTILINE) == ["AttachFields", "Exclude"]
