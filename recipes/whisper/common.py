"""What the Whisper scripts share."""

import argparse
from pathlib import Path

from transformers import WhisperForConditionalGeneration, WhisperProcessor

import asrdata as ad


def command_line(description):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("manifest")
    parser.add_argument("--model", default="openai/whisper-tiny", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--language", default="en")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--workers", type=int, default=0)
    return parser


def load(args):
    """The model, its processor and the pipeline."""
    model = WhisperForConditionalGeneration.from_pretrained(args.model, dtype="float32")  # some are stored in half
    prompt = {"language": args.language, "task": "transcribe"} if model.generation_config.is_multilingual else {}
    processor = WhisperProcessor.from_pretrained(args.model, **prompt)
    variables = {
        "manifest": args.manifest,
        "model": args.model,
        "num_bins": model.config.num_mel_bins,
        "batch_size": args.batch_size,
    }
    return model, processor, ad.from_yaml(Path(__file__).with_name("recipe.yaml"), variables)


def transcribe(model, processor, input_features):
    tokenizer = processor.tokenizer
    tokens = model.generate(input_features.to(model.device), language=tokenizer.language, task=tokenizer.task)
    return processor.batch_decode(tokens, skip_special_tokens=True)
