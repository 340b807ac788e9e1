from collections import Counter, defaultdict

import numpy as np
import pytest

import asrdata as ad
from tests.corpus import RATE, noise, row, wav, write_manifest, write_tar
from tests.engine.simulate import run_job

SHARDS, ROWS = 4, 3


def write(folder, ending="tar", prefix=""):
    """Each shard has one clip of the speakers 0 and 1, and one of a speaker of its own."""
    for shard in range(SHARDS):
        speakers = {f"{prefix}{shard}{n}.wav": n if n < 2 else f"only {shard}" for n in range(ROWS)}
        write_manifest(folder / f"m_{shard}.json", [row(name, speaker=each) for name, each in speakers.items()])
        members = {name: wav(0.1, name) for name in speakers}
        write_tar(folder / f"a_{shard}.{ending}", members, "w" if ending == "tar" else "w:gz")
    return ad.nemo_tarred(f"{folder}/m_{{0..3}}.json", f"{folder}/a_{{0..3}}.{ending}")


def prompts(samples):
    drawn = {}
    for sample in samples:
        name = drawn[sample.id] = sample.fields["prompt_id"]
        assert sample.fields["prompt_text"] == name != sample.id
        assert name[-5] == sample.id[-5]
        np.testing.assert_array_equal(sample.extras["prompt"], noise(RATE // 10, name))
    return drawn


def over_epochs(pipeline, count=25):
    drawn = defaultdict(Counter)
    for epoch in range(count):
        pipeline.set_epoch(epoch)
        for own, other in prompts(pipeline).items():
            drawn[own][other] += 1
    return drawn


@pytest.mark.parametrize("where", ["files", "memory"])
def test_it_draws_on_the_whole_corpus_anew_in_each_epoch(tmp_path, where):
    corpus = write(tmp_path) if where == "files" else ad.Pipeline(list(write(tmp_path)))
    pipeline = corpus.then(ad.AttachReference("prompt"), ad.Decode()).options(window_rows=1)
    drawn = over_epochs(pipeline)
    assert len(drawn) == 2 * SHARDS
    assert all(len(others) == SHARDS - 1 for others in drawn.values())
    assert pipeline.report().filtered == {"AttachReference": SHARDS}


def test_a_stream_draws_on_its_window(tmp_path):
    pipeline = write(tmp_path, "tar.gz").then(ad.AttachReference("prompt"), ad.Decode()).options(window_rows=6)
    assert prompts(pipeline) == {f"{s}{n}.wav": f"{s ^ 1}{n}.wav" for s in range(SHARDS) for n in range(2)}


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_the_prompt_is_not_perturbed_and_the_same_on_any_ranks(tmp_path, ending):
    stages = ad.Shuffle(), ad.SpeedPerturb([0.9]), ad.PadAudio(0.3), ad.AttachReference("prompt"), ad.Decode()
    pipeline = write(tmp_path, ending).then(*stages).options(even=False, lanes=1)
    ranks, report = run_job(pipeline, 3, 2)
    assert prompts(sample for rank in ranks for sample in rank) == prompts(pipeline)
    assert (report.delivered, report.rows) == (2 * SHARDS, ROWS * SHARDS)


def test_rows_that_were_filtered_before_it_are_never_drawn(tmp_path):
    corpus = write(tmp_path)
    for kept in "01", "23":
        pipeline = corpus.then(ad.Filter(lambda s, kept=kept: s.id[0] in kept), ad.AttachReference("prompt"))
        assert {name[0] for others in over_epochs(pipeline.then(ad.Decode()), 5).values() for name in others} == {*kept}


def test_speakers_of_two_corpora_are_kept_apart(tmp_path):
    mixed = ad.mix([write(tmp_path / name, prefix=name) for name in "xy"], [1, 1])
    samples = iter(mixed.then(ad.AttachReference("prompt"), ad.Decode()).options(window_rows=50))
    drawn = prompts(next(samples) for _ in range(40))
    assert {(own[0], other[0]) for own, other in drawn.items()} == {("x", "x"), ("y", "y")}


def test_parts_of_a_recording_are_clips():
    segments = [ad.Segment(n, n + 1, f"{n}", "ab"[n % 2]) for n in range(4)]
    long = ad.Pipeline([ad.Sample("x", source=wav(4), segments=segments)])
    samples = list(long.then(ad.SplitSegments(), ad.AttachReference("prompt"), ad.Decode()))
    for number, sample in enumerate(samples):
        np.testing.assert_array_equal(sample.extras["prompt"], samples[number ^ 2].audio)
    assert len(samples) == 4


def test_errors_name_the_row(tmp_path):
    with pytest.raises(ad.DataError, match=r"m_0.json line 1: AttachReference needs its 'accent'.* 'speaker'"):
        list(write(tmp_path).then(ad.AttachReference("prompt", same="accent")))
    (tmp_path / "a.wav").write_bytes(wav(0.1))
    two = ad.nemo(write_manifest(tmp_path / "m.json", [row("a.wav", lang="en"), row("gone.wav", lang="en")]))
    with pytest.raises(ad.DataError, match=r"line 1: its extra 'prompt': file 'gone.wav', .*line 2: cannot read"):
        list(two.then(ad.AttachReference("prompt", "language"), ad.Decode()))


def test_in_a_window_a_clip_keeps_a_cut_that_follows_a_change_of_speed():
    long = ad.Sample("x", source=wav(4), segments=[ad.Segment(n, n + 1, f"{n}", "a") for n in (0, 3)])
    cut = ad.SplitSegments()(ad.SpeedPerturb([2])([long]))
    assert [len(each.extras["prompt"]) for each in ad.Decode()(ad.AttachReference("prompt")(cut))] == [RATE // 2] * 2


def test_it_cannot_come_before_a_join_that_might_take_in_its_clip(tmp_path):
    with pytest.raises(ad.ConfigError, match="move AttachReference after JoinClips"):
        write(tmp_path).then(ad.AttachReference("prompt"), ad.JoinClips(0.25))


def test_overlapped_clips_say_which_clip_their_prompt_is(tmp_path):
    samples = list(write(tmp_path).then(ad.AttachReference("prompt"), ad.OverlapClips(), ad.Decode()))
    assert any("+" in sample.id for sample in samples)
    for sample in samples:
        np.testing.assert_array_equal(sample.extras["prompt"], noise(RATE // 10, sample.fields["prompt_id"]))
