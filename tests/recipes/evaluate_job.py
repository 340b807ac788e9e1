"""The Hugging Face Trainer's evaluation, on batches of different sizes and with a filler."""

import json
import sys

import torch

import asrdata as ad
from tests.adapters.test_transformers import trainer_of

if __name__ == "__main__":
    trainer, scored = trainer_of(sys.argv[1], None), {}
    trainer.compute_metrics = lambda result: {"labels": sorted(result.label_ids[:, 0].tolist())}
    for count in 5, 7:
        samples = [ad.Sample(str(number), labels=torch.tensor([number])) for number in range(count)]
        scored[count] = trainer.evaluate(ad.Pipeline(samples).then(ad.BatchBySize(2)))["eval_labels"]
    if trainer.is_world_process_zero():
        print("scored", json.dumps(scored))
