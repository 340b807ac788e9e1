import os

import numpy as np
import pytest
import torch

import asrdata as ad
from tests.corpus import encode, noise, wav

AUDIO = noise(48_000)
STEREO = noise(1600, channels=2)


def decoded(source, stage=None, **attributes):
    pipeline = ad.Pipeline([ad.Sample("x", source=source, **attributes)]).then(stage or ad.Decode())
    (sample,) = pipeline
    return sample, pipeline.report()


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
@pytest.mark.parametrize(
    ("offset", "duration", "start", "end", "clamped"),
    [
        (None, None, 0, 48_000, 0),
        (None, 2.8, 0, 48_000, 0),
        (None, 3.2, 0, 48_000, 0),
        (None, 2.79, 0, 44_640, 0),
        (None, 4.0, 0, 48_000, 1),
        (0.0, 2.9, 0, 46_400, 0),
        (0.15, 2.85, 2400, 48_000, 0),
        (1.001, 1.001, 16_016, 32_032, 0),
        (0.5, None, 8000, 48_000, 0),
        (2.5, 1.0, 40_000, 48_000, 1),
    ],
)
def test_spans(format, offset, duration, start, end, clamped):
    sample, report = decoded(encode(AUDIO, format), offset=offset, duration=duration)
    assert np.array_equal(sample.audio, AUDIO[start:end])
    assert (sample.duration, sample.sample_rate) == ((end - start) / 16_000, 16_000)
    assert report.notes["clamped segment"] == clamped


def test_a_segment_past_the_end_is_an_error():
    with pytest.raises(ad.DataError, match=r"starts at 3\.0 s, past the end"):
        decoded(encode(AUDIO), offset=3.0, duration=1.0)


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_a_segment_is_read_by_seeking_and_pins_nothing(tmp_path, format, monkeypatch):
    recording = noise(300 * 16_000)
    (tmp_path / "long").write_bytes(encode(recording, format))
    sizes, pread = [], os.pread
    monkeypatch.setattr("os.pread", lambda fd, size, start: sizes.append(size) or pread(fd, size, start))
    sample, _ = decoded(tmp_path / "long", offset=200.0, duration=2.0)
    assert np.array_equal(sample.audio, recording[3_200_000:3_232_000])
    assert 0 < sum(sizes) < (tmp_path / "long").stat().st_size / 8
    assert sample.audio.untyped_storage().nbytes() == 4 * 32_000


@pytest.mark.parametrize(
    ("channel", "fields", "expected"),
    [
        ("mean", {}, STEREO.mean(axis=1)),
        ("Average", {}, STEREO.mean(axis=1)),
        (1, {}, STEREO[:, 1]),
        ("all", {}, STEREO.T),
        ("side", {"side": 1}, STEREO[:, 1]),
        ("side", {"side": "0"}, STEREO[:, 0]),
    ],
)
def test_channels(channel, fields, expected):
    sample, _ = decoded(encode(STEREO), ad.Decode(channel=channel), fields=fields)
    assert np.array_equal(sample.audio, expected)
    assert sample.audio.dtype == torch.float32


@pytest.mark.parametrize(("channel", "message"), [(2, "no channel 2"), ("side", "field 'side' is missing")])
def test_no_such_channel(channel, message):
    with pytest.raises(ad.DataError, match=message):
        decoded(encode(STEREO), ad.Decode(channel=channel))


def stereo_rows(*fields):
    return ad.Pipeline(ad.Sample(str(n), str(n), fields=own, source=encode(STEREO)) for n, own in enumerate(fields))


def test_a_row_without_the_channels_field_gets_the_default():
    pipeline = stereo_rows({}, {"side": None}, {"_channel": 0}, {"side": 1}).then(ad.Decode(channel="side"))
    expected = STEREO.mean(axis=1), STEREO.mean(axis=1), STEREO[:, 0], STEREO[:, 1]
    assert np.array_equal([sample.audio.numpy() for sample in pipeline], expected)
    assert pipeline.report().notes == {"row without the channel field 'side'": 3}
    result = ad.check(pipeline, num_workers=0, allow=["duplicate"]).as_dict()
    assert result["sound"]
    assert {each["kind"]: each["count"] for each in result["notes"]}["row without the channel field 'side'"] == 3


def test_the_channels_field_may_come_late_or_from_a_load_stage(caplog):
    late = (stereo_rows({}) + stereo_rows({"side": 1})).then(ad.Decode(channel="side"))
    assert len(list(late)) == 2
    assert caplog.text.count("'side', which no row has had so far") == 1
    set_side = ad.Map(ad.needs_audio(lambda sample: sample.replace(fields={"side": 1})))
    (sample,) = stereo_rows({}).then(set_side, ad.Decode(channel="side"))
    assert np.array_equal(sample.audio, STEREO[:, 1])


def test_a_channels_field_that_no_row_has_is_told(caplog):
    pipeline = stereo_rows({"side": 0}, {"side": 1}).then(ad.Decode(channel="sdie"))
    with pytest.raises(ad.DataError, match="'sdie' is missing from every row"):
        list(pipeline.options(on_error="skip"))
    faults = ad.check(pipeline, num_workers=0, allow=["duplicate"]).as_dict()["faults"]
    assert [each["kind"] for each in faults] == ["no such channel"]
    caplog.clear()
    next(iter(pipeline.repeat()))
    assert "'sdie', which no row has had so far" in caplog.text
    with pytest.raises(ad.DataError, match="the field 'side' holds 'left'"):
        list(stereo_rows({"side": "left"}).then(ad.Decode(channel="side")))


@pytest.mark.parametrize(
    ("attributes", "stages", "noted"),
    [
        ({"duration": 2.0}, [], 1),
        ({"duration": 2.0}, [ad.Truncate(1)], 1),
        ({"duration": 2.9}, [], 0),
        ({"duration": 2.0, "offset": 0.0}, [], 0),
        ({"duration": 2.0, "text": None}, [], 0),
        ({"duration": 3.0}, [ad.Truncate(1), ad.Decode()], 0),
    ],
)
def test_a_duration_that_crops_a_file_under_its_whole_text_is_noted(attributes, stages, noted):
    pipeline = ad.Pipeline([ad.Sample("x", source=encode(AUDIO), **{"text": "all of it"} | attributes)])
    list(pipeline := pipeline.then(*stages, ad.Decode()))
    assert pipeline.report().notes["duration shorter than the file"] == noted


@pytest.mark.parametrize("rate", [8000, 22_050, 48_000])
def test_resampling_keeps_the_tone_and_removes_what_would_alias(rate):
    def tone(hz, rate):
        return 0.4 * np.sin(2 * np.pi * hz * np.arange(rate) / rate)

    source = encode(tone(440, rate) + (tone(10_000, rate) if rate > 20_000 else 0), subtype="FLOAT", rate=rate)
    sample, _ = decoded(source, ad.Decode(16_000, "all"), sample_rate=123)
    assert (sample.audio.shape, sample.sample_rate, sample.duration) == ((1, 16_000), 16_000, 1.0)
    np.testing.assert_allclose(sample.audio[0, 500:-500], tone(440, 16_000)[500:-500], atol=1e-3)


@pytest.mark.parametrize("channel", ["mean", "all"])
def test_wav_converted_inside_its_batch_is_that_of_a_sample(channel):
    sources = encode(noise(900, 1)), encode(noise(700, 2), "FLAC"), encode(noise(800, 3), rate=8000), wav(0.02)
    samples = [ad.Sample(str(number), source=source) for number, source in enumerate(sources)]
    samples.append(ad.Sample("segment", source=sources[0], offset=0.01, duration=0.02))
    source, decode = ad.Pipeline(samples).options(pad_values={"audio": 7}), ad.Decode(16_000, channel)
    (batch,), expected = source.then(ad.BatchBySize(5), decode), ad.collate(source.then(decode), {"audio": 7})
    torch.testing.assert_close(batch.audio, expected.audio, atol=0, rtol=0)
    assert (batch.durations, batch.audio_lengths.tolist()) == (expected.durations, [900, 700, 1600, 320, 320])
