"""Fine-tune Whisper with timestamps on long recordings: python recipes/whisper/train_long.py CORPUS SEGMENTS FOLDER"""

import argparse
import itertools
from pathlib import Path

import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import asrdata as ad

TICK = 0.02  # seconds from one timestamp token to the next


def load(name, language):
    model = WhisperForConditionalGeneration.from_pretrained(name, dtype="float32")  # some are stored in half
    prompt = {"language": language, "task": "transcribe"} if model.generation_config.is_multilingual else {}
    return model, WhisperProcessor.from_pretrained(name, predict_timestamps=True, **prompt)


def timestamp(seconds):
    return f"<|{round(seconds / TICK) * TICK:.2f}|>"


def pipeline(corpus, segments, tokenizer, config, batch_size):
    def label(sample):
        text = "".join(f"{timestamp(each.start)} {each.text}{timestamp(each.end)}" for each in sample.segments)
        return sample.replace(labels=torch.tensor(tokenizer.encode(text)[1:]))  # the model adds the first token

    stages = (
        ad.AttachSegments(segments),
        ad.CutWindows(30, at="segments"),
        ad.Shuffle(),
        ad.BatchBySize(batch_size),  # every window is padded to 30 s, so its duration does not matter
        ad.Decode(16_000),
        ad.WhisperLogMel(config.num_mel_bins),
        ad.Map(label),
        ad.Filter(lambda sample: len(sample.labels) <= config.max_target_positions, reason="too many tokens"),
    )
    return ad.corpus(corpus).then(*stages).options(pad_values={"labels": -100})


def train(model, windows, steps, learning_rate):
    """Yield the loss of each step."""
    optimizer = torch.optim.AdamW(model.train().parameters(), learning_rate)
    for batch in itertools.islice(windows.repeat(), steps):
        batch = batch.to(model.device)
        loss = model(input_features=batch.features.transpose(1, 2), labels=batch.labels).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a file or folder that lists the recordings")
    parser.add_argument("segments", help="a pattern of SRT, WebVTT or STM files, with one speaker at a time")
    parser.add_argument("folder", type=Path, help="for the model")
    parser.add_argument("--model", default="openai/whisper-tiny", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--language", default="en")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    args = parser.parse_args(arguments)
    model, processor = load(args.model, args.language)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    windows = pipeline(args.corpus, args.segments, processor.tokenizer, model.config, args.batch_size)
    for step, loss in enumerate(train(model, windows, args.steps, args.learning_rate), 1):
        print(f"step {step}: loss {loss:.3f}", flush=True)
    model.save_pretrained(args.folder)
    processor.save_pretrained(args.folder)


if __name__ == "__main__":
    main()
