"""Packing changes no loss of HuggingFaceTB/SmolLM2-135M-Instruct from the Hub, if the model is called in one way."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import asrdata as ad
from tests.chat import AUDIO, RATE, clip

pytestmark = pytest.mark.xdist_group("recipes")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLES_PER_TOKEN = int(16_000 / RATE)
SYNTHETIC = {
    "no clip": (["Name a colour."], "Blue is a colour."),
    "one clip": (["Transcribe: ", clip("a", 0.3)], "Good morning."),
    "two clips": ([clip("b", 0.1), " or ", clip("c", 0.2), "?"], "The second."),
    "a clip alone": ([clip("d", 0.41)], "That is noise."),
}


@pytest.fixture(scope="module")
def model():
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32").requires_grad_(False)


@pytest.fixture(scope="module")
def template():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.add_tokens([AUDIO])
    return ad.ChatTemplate(tokenizer, AUDIO, RATE)


def batches(template, batching):
    samples = [
        ad.Sample(name, turns=[ad.Turn("system", ["Help."]), ad.Turn("user", question), ad.Turn("assistant", [answer])])
        for name, (question, answer) in SYNTHETIC.items()
    ]
    return list(ad.Pipeline(samples).then(template, batching, ad.Decode(16_000)))


def summed_losses(model, template, batch, **arguments):
    """One for each row. The first samples of each token's audio stand in for an encoder's output."""
    is_audio = batch.tokens == template.audio_token_id
    embeddings = model.get_input_embeddings()(batch.tokens.masked_fill(is_audio, 0))
    for row in [] if batch.audio is None else batch.audio_rows.unique():
        own = batch.audio_rows == row
        clips = [audio[:length] for audio, length in zip(batch.audio[own], batch.audio_lengths[own], strict=True)]
        embeddings[row, is_audio[row]] = torch.cat(clips).view(-1, SAMPLES_PER_TOKEN)[:, : embeddings.shape[2]]
    logits = model(inputs_embeds=embeddings, **arguments).logits
    pairs = zip(logits[:, :-1], batch.labels[:, 1:], strict=True)
    return [torch.nn.functional.cross_entropy(*pair, reduction="sum").item() for pair in pairs]


@pytest.fixture(scope="module")
def packed(template):
    (batch,) = batches(template, ad.PackTokens(72, sequences=2))
    assert [len(starts) - 1 for starts in batch.boundaries] == [2, 2]
    assert set(batch.audio_rows.tolist()) == {0, 1}
    return batch


@pytest.fixture(scope="module")
def alone(model, template, packed):
    """For each packed row, the sum over its conversations, each run by itself with the model's defaults."""
    losses = {each.ids[0]: summed_losses(model, template, each)[0] for each in batches(template, ad.BatchBySize(1))}
    return [sum(losses[name] for name in names) for names in (packed.ids[:2], packed.ids[2:])]


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_packed_row_has_the_loss_of_its_conversations_alone(model, template, packed, alone, attention):
    model.set_attn_implementation(attention)
    losses = summed_losses(model, template, packed, position_ids=packed.position_ids, use_cache=False)
    assert losses == pytest.approx(alone, rel=1e-4)


@pytest.mark.parametrize("mistake", ["no position_ids", "the default cache", "a mask of the padding"])
def test_called_in_another_way_the_model_lets_conversations_see_each_other(model, template, packed, alone, mistake):
    mask = torch.arange(packed.tokens.shape[1]) < packed.token_lengths[:, None]
    arguments = {
        "no position_ids": {"use_cache": False},
        "the default cache": {"position_ids": packed.position_ids},
        "a mask of the padding": {"position_ids": packed.position_ids, "use_cache": False, "attention_mask": mask},
    }
    for loss, expected in zip(summed_losses(model, template, packed, **arguments[mistake]), alone, strict=True):
        assert loss != pytest.approx(expected, rel=1e-2)


def test_the_loss_depends_on_the_audio(model, template, packed, alone):
    silent = packed.to("cpu")
    silent.audio = torch.zeros_like(packed.audio)
    losses = summed_losses(model, template, silent, position_ids=packed.position_ids, use_cache=False)
    for loss, expected in zip(losses, alone, strict=True):
        assert loss != pytest.approx(expected, rel=1e-2)
