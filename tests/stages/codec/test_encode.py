from unittest import mock

import pytest
import soundfile
import soxr
import torch
import transformers

import asrdata as ad
from tests.cli.test_cache import command
from tests.cli.test_run import RECIPES
from tests.corpus import noise, wav, write_tarred

pytestmark = pytest.mark.xdist_group("codecs")


def clip(seconds, rate, key=""):
    return ad.Sample(f"clip{key}", audio=torch.from_numpy(noise(round(seconds * rate), key)), sample_rate=rate)


@pytest.fixture(scope="module")
def mimi():
    try:
        return ad.CodecEncode("kyutai/mimi", 8)
    except ad.ConfigError as error:
        pytest.skip(f"the weights are out of reach: {error}")


@pytest.fixture(scope="module")
def speech(data):
    return torch.from_numpy(soundfile.read(data / "speech/librispeech/237-134500-0000.flac", dtype="float32")[0])


def test_mimi_equals_a_direct_call(mimi, speech):
    model = transformers.MimiModel.from_pretrained("kyutai/mimi")
    with torch.no_grad():
        expected = model.encode(
            torch.from_numpy(soxr.resample(speech.numpy(), 16_000, 24_000))[None, None], num_quantizers=8
        )
    (sample,) = mimi([ad.Sample("a", audio=speech, sample_rate=16_000)])
    assert torch.equal(sample.codes, expected.audio_codes[0])
    assert (sample.codes.shape, sample.audio) == ((8, 77), None)


def test_mimi_round_trip_through_ids_on_real_speech(mimi, speech):
    layout = ad.CodecLayout([2048] * 8, first_id=50_257)
    heard = mimi.decode(layout.to_codes(layout.to_ids(mimi.encode(speech, 16_000))))
    heard = torch.from_numpy(soxr.resample(heard.numpy(), mimi.sample_rate, 16_000))[: len(speech)]
    spectra = [
        s.features.flatten() for s in ad.Fbank()(ad.Sample("a", audio=a, sample_rate=16_000) for a in (speech, heard))
    ]
    assert torch.corrcoef(torch.stack(spectra))[0, 1] > 0.9
    assert torch.corrcoef(torch.stack([speech, heard]))[0, 1] > 0.6


def test_mimis_codes_do_not_depend_on_neighbours_or_on_where_it_runs(mimi):
    samples = [ad.Sample(str(n), source=wav(0.3 + 0.17 * n, n)) for n in range(3)]
    audio = ad.Pipeline(samples).then(ad.BatchBySize(3), ad.Decode())
    with mock.patch.object(transformers.AutoModel, "from_pretrained", None):  # it is loaded once
        (in_worker,) = ad.Loader(audio.then(ad.CodecEncode("kyutai/mimi", 8)), 1)
    in_main = mimi.encode_batch(*audio)
    assert torch.equal(in_worker.codes, in_main.codes)
    (alone,) = mimi(ad.Decode()(samples[:1]))
    assert torch.equal(alone.codes, in_main.codes[0, :, : in_main.code_lengths[0]])


def small_model(kind):
    torch.manual_seed(0)
    dac = {
        "encoder_hidden_size": 4,
        "decoder_hidden_size": 16,
        "downsampling_ratios": [2, 4, 5, 8],
        "sampling_rate": 16_000,
    }
    if kind == "dac":
        model = transformers.DacModel(transformers.DacConfig(**dac, n_codebooks=4, codebook_size=64))
    elif kind == "encodec":
        model = transformers.EncodecModel(
            transformers.EncodecConfig(num_filters=4, hidden_size=8, codebook_dim=8, num_lstm_layers=1)
        )
    else:
        semantic = transformers.HubertConfig(
            hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, conv_dim=[8] * 7
        )
        acoustic = transformers.DacConfig(
            **dac | {"downsampling_ratios": [8, 5, 4, 2]}, upsampling_ratios=[8, 5, 4, 2], hidden_size=16
        )
        model = transformers.XcodecModel(
            transformers.XcodecConfig(acoustic_model_config=acoustic, semantic_model_config=semantic)
        )
    for name, buffer in model.named_buffers():
        if name.endswith("embed"):  # codebooks start as zeros, which would make every code 0
            buffer.normal_(std=1e-3)
    return model.eval()


@pytest.mark.parametrize(
    ("kind", "options"), [("dac", {"n_quantizers": 2}), ("encodec", {"bandwidth": 1.5}), ("xcodec", {"bandwidth": 1})]
)
def test_the_other_codecs_from_a_folder_equal_a_direct_call(tmp_path, kind, options):
    model = small_model(kind)
    model.save_pretrained(tmp_path)
    stage = ad.CodecEncode(tmp_path, 2)
    sample = clip(1.013, stage.sample_rate)
    with torch.no_grad():
        expected = model.encode(sample.audio[None, None], **options).audio_codes.reshape(2, -1)
    (encoded,) = stage([sample])
    assert torch.equal(encoded.codes, expected)
    assert len(expected.unique()) > 1
    assert len(stage.decode(encoded.codes)) == pytest.approx(len(sample.audio), abs=320)
    for wrong in encoded.codes.T, encoded.codes + 5000, encoded.codes.float():
        with pytest.raises(ad.DataError):
            stage.decode(wrong)
    with pytest.raises(ad.ConfigError, match="device"):
        ad.CodecEncode(tmp_path, device="gpu")
    with pytest.raises(ad.ConfigError, match="codebooks must be at most"):
        ad.CodecEncode(tmp_path, 99)


def test_a_long_recording_goes_through_in_chunks_that_line_up():
    model, sample = small_model("dac"), clip(31.01, 16_000)
    (whole,) = ad.CodecEncode(model)([sample])
    with mock.patch.object(model, "encode", wraps=model.encode) as encode:
        (chunked,) = ad.CodecEncode(model, chunk_seconds=5)([sample])
    assert max(call.args[0].shape[-1] for call in encode.call_args_list) == 17 * 16_000
    assert (chunked.codes == whole.codes).float().mean() > 0.99


def test_a_function_of_ones_own():
    def signs(audio):
        return (audio.unfold(0, 160, 160).mean(1) > 0).long()

    (sample,) = ad.CodecEncode(signs, sample_rate=8000)([clip(1, 16_000)])
    assert sample.codes.shape == (1, 50)
    with pytest.raises(ad.ConfigError, match="integers"):
        list(ad.CodecEncode(torch.sin)([clip(1, 16_000)]))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu():
    stage, samples = ad.CodecEncode(small_model("dac").cuda(), 2), [clip(1, 16_000, 1), clip(2, 16_000, 2)]
    batch = stage.encode_batch(ad.collate(samples).to("cuda"))
    assert torch.equal(batch.codes[0, :, :50].cpu(), next(stage(samples)).codes)


def test_the_recipe_for_mimi(mimi, tmp_path):
    corpus = write_tarred(tmp_path / "corpus", [2, 1])
    command("export", RECIPES / "mimi_tokens.yaml", tmp_path / "out", f"corpus={corpus.folder}")
    for stored, sample in zip(
        ad.codec_files(tmp_path / "out/manifest.jsonl"), corpus.pipeline(ad.Decode(), mimi), strict=True
    ):
        assert (stored.id, stored.text, stored.codes.tolist()) == (sample.id, sample.text, sample.codes.tolist())
