"""Score each utterance once: torchrun --nproc-per-node 2 recipes/whisper/score.py MANIFEST OUTPUT.jsonl

With `even=False` there are no fillers, so every utterance is transcribed exactly once. Scoring ignores case and
punctuation, but not how numbers are written. The docstring of train.py has measured results.
"""

import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from common import command_line, load, transcribe
from torchmetrics.functional.text import word_error_rate
from transformers.models.whisper.english_normalizer import BasicTextNormalizer

import asrdata as ad

if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("output", type=Path, help="for the transcripts")
    args = parser.parse_args()
    dist.init_process_group("gloo")
    model, processor, pipeline = load(args)
    model.to(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")

    rows = []
    for batch in ad.Loader(pipeline.options(even=False), args.workers):  # no fillers; the ranks meet only at the end
        heard = transcribe(model, processor, batch.features.transpose(1, 2))
        rows += zip(batch.ids, batch.texts, heard, strict=True)
    dist.all_gather_object(ranks := [None] * dist.get_world_size(), rows)

    if dist.get_rank() == 0:
        rows = [{"id": name, "text": text, "heard": heard} for rank in ranks for name, text, heard in rank]
        args.output.write_text("".join(json.dumps(row) + "\n" for row in rows))
        plain = BasicTextNormalizer()
        rate = word_error_rate([plain(row["heard"]) for row in rows], [plain(row["text"]) for row in rows])
        print(f"{len(rows)} utterances, word error rate {rate:.1%}")
    dist.destroy_process_group()
