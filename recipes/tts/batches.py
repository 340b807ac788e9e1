"""Batches for text to speech with a voice prompt: python recipes/tts/batches.py CORPUS"""

import argparse
from pathlib import Path

import asrdata as ad


def pipeline(corpus):
    return ad.from_yaml(Path(__file__).with_name("recipe.yaml"), {"corpus": corpus})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a file or folder in any layout that names its speakers")
    parser.add_argument("--batches", type=int, default=3)
    args = parser.parse_args()
    for _, batch in zip(range(args.batches), pipeline(args.corpus), strict=False):
        mel, text_ids, prompt = batch.features, batch.labels, batch.extras["prompt"]
        print(f"mel {tuple(mel.shape)}, text ids {tuple(text_ids.shape)}, prompt audio {tuple(prompt.shape)}")
        print(f"  says {batch.texts[0]!r} in the voice of {batch.fields[0]['prompt_id']}")
