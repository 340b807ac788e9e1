"""Custom recordings and arrays as extras, against what Lhotse loads."""

import json

import lhotse
import numpy as np
import pytest
from lhotse.features.io import get_writer

import asrdata as ad
from asrdata.storage.blob import FileBlob
from tests.corpus import encode, noise, wav, write_manifest
from tests.jobs.check.faulty import checked, counts
from tests.layouts import decoded, skipping, write

STORAGES = ["numpy_files", "lilcom_files", "lilcom_chunky", "numpy_hdf5", "lilcom_hdf5"]
FRAMES = np.random.default_rng(0).normal(size=(1200, 3)).astype(np.float32)


@pytest.fixture
def whole(tmp_path):
    write(tmp_path, {"a.wav": wav(3), "t.wav": wav(3, "t"), "s.wav": encode(noise(48_000, "s", 2)), "p.wav": wav(0.4)})
    main, target, stereo, prompt = (lhotse.Recording.from_file(tmp_path / f"{name}.wav") for name in "atsp")
    custom = {"target": target, "quiet": target.perturb_volume(0.5), "both": stereo, "prompt": prompt}
    custom |= {"right": stereo, "right_channel_selector": [1], "prompt_unaligned": True}
    return lhotse.MonoCut("whole", 0, 3, 0, recording=main, custom=custom)


def with_parts(whole):
    spans = [(1.2, 0.5), (0.03, 2.97), (2.5, 0.5)]
    return [whole, *(whole.truncate(offset=a, duration=b).with_id(f"part{a}") for a, b in spans)]


def saved(cuts, folder):
    return ad.lhotse_cuts(write_manifest(folder / "cuts.jsonl", [each.to_dict() for each in cuts]))


def in_shar(cuts, folder, **fields):
    (shar := folder / "shar").mkdir()
    lhotse.CutSet.from_cuts(cuts).to_shar(shar, {"recording": "wav", **fields}, 3, warn_unused_fields=False)
    return shar


def with_arrays(cut, folder, storage):
    with get_writer(storage)(folder / storage) as writer:
        cut.custom = {
            "voice": writer.store_array("voice", FRAMES[0]),
            "frames": writer.store_array("frames", FRAMES, frame_shift=0.0025, temporal_dim=0),
        }
    return cut


@pytest.mark.parametrize("shar", [False, True])
@pytest.mark.parametrize("aligned", [False, True])
def test_recordings_equal_lhotse(whole, tmp_path, shar, aligned):
    cuts, names = with_parts(whole), ["target", "quiet", "both", "right"]
    stages = [ad.AttachAudio(name, aligned=aligned) for name in names] + [ad.AttachAudio("voice", "prompt")]
    fields = dict.fromkeys([*names, "prompt"], "wav")
    pipeline = ad.lhotse_shar(in_shar(cuts, tmp_path, **fields)) if shar else saved(cuts, tmp_path)
    for each in pipeline, pipeline.then(ad.Shuffle(reach="corpus")):
        samples = {sample.id: sample for sample in decoded(each.then(*stages))}
        for cut in cuts:
            for name, field in [*zip(names, names, strict=True), ("voice", "prompt")]:
                ours, theirs = samples[cut.id].extras[name].numpy(), cut.load_custom(field).mean(0)
                assert ours.shape == theirs.shape
                assert np.abs(ours - theirs).max() <= (1 / 32_768 if shar else 0)


def test_an_aligned_recording_follows_a_cut(whole, tmp_path):
    part = with_parts(whole)[1]
    (sample,) = decoded(saved([part], tmp_path).then(ad.AttachAudio("right", aligned=True), ad.Truncate(0.2, "end")))
    assert np.array_equal(sample.extras["right"], part.load_right()[0, -3200:])


@pytest.mark.parametrize("storage", STORAGES)
def test_arrays_equal_lhotse(whole, tmp_path, storage):
    cuts = with_parts(with_arrays(whole, tmp_path, storage))
    pipeline = saved(cuts, tmp_path).then(ad.AttachArray("voice"), ad.AttachArray("frames"))
    for ours, theirs in zip(decoded(pipeline), cuts, strict=True):
        assert np.array_equal(ours.extras["voice"], theirs.load_voice())
        assert np.array_equal(ours.extras["frames"], theirs.load_frames())
    assert np.array_equal(
        decoded(pipeline.then(ad.Truncate(0.1, "end")))[0].extras["frames"], whole.load_frames()[-40:]
    )


@pytest.mark.parametrize("format", ["numpy", "lilcom"])
def test_arrays_in_shar(whole, tmp_path, format):
    shar = in_shar(with_parts(with_arrays(whole, tmp_path, "numpy_files")), tmp_path, voice=format, frames=format)
    pipeline = ad.lhotse_shar(shar).then(ad.AttachArray("voice"), ad.AttachArray("frames"))
    for ours, theirs in zip(decoded(pipeline), lhotse.CutSet.from_shar(in_dir=shar), strict=True):
        assert np.array_equal(ours.extras["voice"], theirs.load_voice())
        assert np.array_equal(ours.extras["frames"], theirs.load_frames())


def test_the_start_and_the_axis_of_time(whole, tmp_path):
    with get_writer("numpy_files")(tmp_path / "arrays") as writer:
        whole.custom = {"late": writer.store_array("late", FRAMES[:200].T, frame_shift=0.01, temporal_dim=1, start=1)}
    pipeline = saved(with_parts(whole)[:2], tmp_path).then(ad.AttachArray("late"), ad.Decode()).options(on_error="skip")
    (part,) = pipeline
    assert np.array_equal(part.extras["late"], FRAMES[20:70])
    assert pipeline.report().skipped == {"extra of the wrong length": 1}


def test_only_the_chunks_that_are_needed_are_read(whole, tmp_path):
    part = with_parts(with_arrays(whole, tmp_path, "lilcom_chunky"))[3]
    expected, array = part.load_frames(), part.frames.array
    start, size = map(int, array.storage_key.split(",")[:2])
    with open(array.storage_path, "r+b") as file:
        file.seek(start)
        file.write(bytes(size))
    pipeline = saved([whole, part], tmp_path).then(ad.AttachArray("frames"), ad.Decode()).options(on_error="skip")
    (sample,) = pipeline
    assert np.array_equal(sample.extras["frames"], expected)
    assert pipeline.report().skipped == {"damaged array": 1}


@pytest.mark.parametrize("storage", STORAGES)
def test_a_cut_or_missing_file(whole, tmp_path, storage):
    pipeline = saved([with_arrays(whole, tmp_path, storage)], tmp_path).then(ad.AttachArray("frames"), ad.Decode())
    array = whole.frames.array
    file = tmp_path / array.storage_path / (array.storage_key if storage.endswith("files") else "")
    file.write_bytes(file.read_bytes()[:900])
    assert skipping(pipeline)[1].skipped == {"damaged array": 1}
    file.unlink()
    assert skipping(pipeline)[1].skipped == {"missing file": 1}


@pytest.mark.parametrize("storage", ["numpy_files", "lilcom_chunky", "numpy_hdf5"])
def test_remote_arrays(whole, tmp_path, server, storage):
    saved(cuts := with_parts(with_arrays(whole, tmp_path, storage)), tmp_path)
    (manifest := tmp_path / "cuts.jsonl").write_text(manifest.read_text().replace(f"{tmp_path}/", ""))
    samples = decoded(ad.lhotse_cuts(f"{server.url}/cuts.jsonl").then(ad.AttachArray("frames")))
    assert all(np.array_equal(s.extras["frames"], cut.load_frames()) for s, cut in zip(samples, cuts, strict=True))


def test_a_long_description_and_other_storage(whole, tmp_path):
    row = with_arrays(whole, tmp_path, "numpy_files").to_dict()
    row["custom"]["frames"]["array"]["comment"] = "x" * 10_000
    row["custom"]["voice"]["storage_type"] = "kaldiio"
    pipeline = ad.lhotse_cuts(write_manifest(tmp_path / "cuts.jsonl", [row]))
    assert np.array_equal(decoded(pipeline.then(ad.AttachArray("frames")))[0].extras["frames"], FRAMES)
    with pytest.raises(ad.DataError, match=r"line 1.*'voice': an array stored as 'kaldiio' is not supported"):
        list(pipeline.then(ad.AttachArray("voice")))


def test_in_a_mix_only_untimed_arrays_are_read(whole, tmp_path):
    with pytest.raises(ad.DataError, match="a custom recording in a MixedCut is not supported"):
        list(saved([whole.pad(4)], tmp_path).then(ad.AttachAudio("target", aligned=True)))
    pipeline = saved([with_arrays(whole, tmp_path, "numpy_files").pad(4, direction="left")], tmp_path)
    assert np.array_equal(decoded(pipeline.then(ad.AttachArray("voice")))[0].extras["voice"], FRAMES[0])
    with pytest.raises(ad.DataError, match="a custom TemporalArray in a MixedCut is not supported"):
        list(pipeline.then(ad.AttachArray("frames")))


def test_shar_opens_only_the_tars_that_are_attached(whole, tmp_path):
    shar = in_shar(with_parts(whole), tmp_path, target="wav", prompt="wav")
    (shar / "prompt.000001.tar").unlink()
    assert json.loads(json.dumps(decoded(ad.lhotse_shar(shar))[0].fields)).keys() == {*whole.custom, "recording_id"}
    samples = list(ad.lhotse_shar(shar).then(ad.AttachAudio("target")))
    assert all(isinstance(sample._attached[0].source.source.whole, FileBlob) for sample in samples)
    with pytest.raises(ad.DataError, match=r"no such tar: .*prompt\.000001\.tar"):
        list(ad.lhotse_shar(shar).then(ad.AttachAudio("prompt")))


def test_a_cut_tar_of_a_field_costs_its_rows(whole, tmp_path):
    tar = (shar := in_shar(with_parts(whole), tmp_path, target="wav")) / "target.000000.tar"
    pipeline = ad.lhotse_shar(shar).then(ad.AttachAudio("target"))
    assert len(skipping(pipeline.then(ad.Shuffle(reach="corpus")))[0]) == 4
    tar.write_bytes(tar.read_bytes()[:105_000])
    with pytest.raises(ad.DataError, match=r"target\.000000\.tar: the tar is cut"):
        list(pipeline)
    for each in pipeline, pipeline.then(ad.Shuffle(reach="corpus")):
        delivered, report = skipping(each)
        assert (sorted(delivered), report.skipped["missing extra"]) == (["part2.5", "whole"], 2)
    assert counts(checked(pipeline))["missing extra"] == 2


def test_a_remote_shar(whole, tmp_path, server):
    in_shar(cuts := with_parts(whole), tmp_path, target="wav")
    pipeline = ad.lhotse_shar(f"{server.url}/shar/cuts.{{000000..000001}}.jsonl.gz").then(ad.AttachAudio("target"))
    for each in pipeline, pipeline.then(ad.Shuffle(reach="corpus")):
        samples = {sample.id: sample for sample in decoded(each)}
        assert all(np.array_equal(samples[cut.id].extras["target"], cut.load_target()[0]) for cut in cuts)
