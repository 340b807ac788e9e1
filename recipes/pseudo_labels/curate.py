"""Export the rows whose hypothesis agrees with their text: python recipes/pseudo_labels/curate.py CORPUS OUT

It writes train.jsonl, with ten minutes (`--minutes`) or all that there is, and dev.jsonl, with other speakers. Both
point at the audio where it lies, so no tar is rewritten.

A row is kept if it has a text, is at most 30 s long, and has a word error rate of at most `--max-error`. Case and
punctuation are ignored, but not how numbers are written. `--by` names the speaker's field. With few speakers a part may
be empty, which is an error: change `--dev-share` or `--seed`.

Of 73 clips from LibriSpeech, LJ Speech and AN4, 39 agreed with their model-labelled hypothesis from
`openai/whisper-tiny`. With `--dev-share 0.3`, 12 rows of 6 speakers (62 s) went to train.jsonl, and 27 rows of one
speaker (132 s) to dev.jsonl.
"""

import argparse
import functools
from pathlib import Path

from torchmetrics.functional.text import word_error_rate
from transformers.models.whisper.english_normalizer import BasicTextNormalizer

import asrdata as ad

normalize = BasicTextNormalizer()  # removes case and punctuation, in any language


def agrees(sample, max_error):
    text, hypothesis = normalize(sample.text or ""), normalize(sample.fields["hypothesis"])
    return bool(text.strip() and word_error_rate(hypothesis, text) <= max_error)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", help="as given to transcribe.py")
    parser.add_argument("out", type=Path, help="as given to transcribe.py")
    parser.add_argument("--max-error", type=float, default=0.1, help="the highest word error rate of a kept row")
    parser.add_argument("--by", default="speaker", help="the field that names the speaker")
    parser.add_argument("--dev-share", type=float, default=0.1, help="each speaker's chance to be in dev.jsonl")
    parser.add_argument("--minutes", type=float, default=10, help="the most audio in train.jsonl")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)

    pool = ad.corpus(args.corpus).then(
        ad.FilterDuration(max_seconds=30),  # as in transcribe.py
        ad.AttachFields(args.out / "hypotheses"),  # a row without one is an error: transcribe.py has not finished
        ad.Filter(functools.partial(agrees, max_error=args.max_error), reason="disagrees"),
    )
    parts = pool.split({"train": 1 - args.dev_share, "dev": args.dev_share}, by=args.by, seed=args.seed)
    parts["train"] = parts["train"].subset(hours=args.minutes / 60, seed=args.seed)
    for name in parts:  # if one export fails, an earlier run's file must not stay: it may share speakers with the other
        (args.out / f"{name}.jsonl").unlink(missing_ok=True)
    for name, part in parts.items():
        report = ad.export(part, args.out / f"{name}.jsonl", format="manifest")
        print(f"{name}: {report}")


if __name__ == "__main__":
    main()
