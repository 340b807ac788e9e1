"""Train a projector from Whisper's encoder to a language model: python recipes/speech_lm/train.py ASR CHAT TEXT FOLDER

The projector sits between the encoder of `openai/whisper-tiny` and `HuggingFaceTB/SmolLM2-135M-Instruct`, and learns
from a packed mix of clips, conversations and text. Both models stay frozen, so rows without audio teach nothing until
you unfreeze the language model.

It also runs under torchrun. After a kill, the same command goes on from FOLDER with the batches, losses and weights of
an unbroken run.

On one thread of an AMD EPYC, 40 steps of 256 tokens took 185 s, and the loss on held-out clips fell from 4.97 to 4.26.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer, WhisperModel

import asrdata as ad

AUDIO = "<audio>"
SAMPLE_RATE = 16_000
FRAMES_PER_SECOND = 50  # of Whisper's encoder
FRAMES_PER_TOKEN = 4
SAMPLES_PER_TOKEN = SAMPLE_RATE // FRAMES_PER_SECOND * FRAMES_PER_TOKEN
PROMPTS = ["Transcribe: {audio}", "{audio} What is said in this clip?"]


def pipeline(args, tokenizer, whisper_config):
    seconds = whisper_config.max_source_positions / FRAMES_PER_SECOND
    asr = ad.corpus(args.asr).then(ad.AsConversation(PROMPTS, "{text}"))
    return ad.mix([asr, ad.conversations(args.chat), ad.conversations(args.text)], args.weights).then(
        ad.FilterDuration(max_seconds=seconds),
        ad.ChatTemplate(tokenizer, AUDIO, tokens_per_second=SAMPLE_RATE / SAMPLES_PER_TOKEN),
        ad.Shuffle(),
        ad.PackTokens(args.length, args.sequences, too_long="filter"),
        ad.Decode(SAMPLE_RATE),
        ad.WhisperLogMel(whisper_config.num_mel_bins, pad_seconds=seconds, keep_audio=True),  # for audio_lengths
    )


class SpeechLM(torch.nn.Module):
    def __init__(self, encoder, lm, audio_id):
        super().__init__()
        self.encoder, self.lm, self.audio_id = encoder.requires_grad_(False), lm.requires_grad_(False), audio_id
        self.width, hidden = encoder.config.d_model * FRAMES_PER_TOKEN, lm.config.hidden_size
        self.projector = torch.nn.Sequential(
            torch.nn.Linear(self.width, hidden), torch.nn.GELU(), torch.nn.Linear(hidden, hidden)
        )

    def encode(self, batch):
        """One vector for each audio token, in the order of the tokens."""
        if batch.features is None:
            return torch.zeros(0, self.width, device=batch.tokens.device)
        frames = self.encoder(batch.features.transpose(1, 2)).last_hidden_state
        clips = zip(frames.reshape(len(frames), -1, self.width), batch.audio_lengths // SAMPLES_PER_TOKEN, strict=True)
        return torch.cat([vectors[:count] for vectors, count in clips])

    def forward(self, batch):
        is_audio = batch.tokens == self.audio_id
        embeddings = self.lm.get_input_embeddings()(batch.tokens.masked_fill(is_audio, 0))  # it has no row for AUDIO
        # The projector also runs on no vectors. Its gradient is then zero and not absent, which keeps DDP in step.
        embeddings = embeddings.masked_scatter(is_audio[..., None], self.projector(self.encode(batch)))
        # With a cache or an attention_mask, the conversations of a row would see each other.
        return self.lm(
            inputs_embeds=embeddings, position_ids=batch.position_ids, labels=batch.labels, use_cache=False
        ).loss


def load(args):
    """The model and its pipeline."""
    tokenizer = AutoTokenizer.from_pretrained(args.lm)
    tokenizer.add_tokens([AUDIO])
    encoder = WhisperModel.from_pretrained(args.whisper, dtype="float32").encoder
    lm = AutoModelForCausalLM.from_pretrained(args.lm, dtype="float32")
    torch.manual_seed(0)
    model = SpeechLM(encoder, lm, tokenizer.convert_tokens_to_ids(AUDIO))
    return model, pipeline(args, tokenizer, encoder.config).options(on_error="skip", window_rows=args.window_rows)


def save(parts, step, checkpoint):
    """Renaming keeps the old checkpoint whole through a kill."""
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    torch.save({name: part.state_dict() for name, part in parts.items()} | {"step": step}, f"{checkpoint}.part")
    os.replace(f"{checkpoint}.part", checkpoint)


def train(args, device):
    model, conversations = load(args)
    optimizer = torch.optim.AdamW(model.to(device).projector.parameters(), args.learning_rate)
    loader = ad.Loader(conversations, args.workers)
    parts, done = {"projector": model.projector, "optimizer": optimizer, "loader": loader}, 0
    if (checkpoint := args.folder / "last.pt").exists():
        saved = torch.load(checkpoint, map_location="cpu")
        done = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    parallel = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    is_first = not dist.is_initialized() or dist.get_rank() == 0  # its loader's state holds for every rank
    for step, batch in zip(range(done + 1, args.steps + 1), loader, strict=False):
        loss = parallel(batch.to(device)) * (not batch.is_filler)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.projector.parameters(), 1)
        optimizer.step()
        if is_first:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
            if step % args.save_every == 0 or step == args.steps:
                save(parts, step, checkpoint)


def command_line(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("asr", help="a file or folder that lists clips with their texts")
    parser.add_argument("chat", help="JSON Lines of conversations, with or without clips")
    parser.add_argument("text", help="JSON Lines of text")
    parser.add_argument("folder", type=Path, help="for the checkpoint")
    parser.add_argument("--weights", type=float, nargs=3, default=[6, 3, 1], help="the three corpora's shares of rows")
    parser.add_argument("--whisper", default="openai/whisper-tiny", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--lm", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="the same")
    parser.add_argument("--length", type=int, default=512, help="the tokens in a packed row")
    parser.add_argument("--sequences", type=int, default=1, help="the packed rows in a batch")
    parser.add_argument("--window-rows", type=int, help="how many are packed together; fewer start sooner")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--workers", type=int, default=0)
    return parser.parse_args(arguments)


def main(arguments=None):
    args, device = command_line(arguments), torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))))
    if dist.is_torchelastic_launched():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(args, device)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
