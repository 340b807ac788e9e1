"""Learn who speaks when, from mixtures of single speakers: python recipes/diarization/train.py CORPUS"""

import argparse
import itertools
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

import asrdata as ad


class Diarizer(nn.Module):
    """Scores for each frame and speaker. Speakers are in order of first speech, so the loss tries no permutations."""

    def __init__(self, inputs=8 * 80, width=64, speakers=2):
        super().__init__()
        self.input = nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU())
        self.memory = nn.GRU(width, width, batch_first=True)
        self.output = nn.Linear(width, speakers)

    def forward(self, features):
        return self.output(self.memory(self.input(features))[0])


def pipeline(corpus):
    return ad.from_yaml(Path(__file__).with_name("recipe.yaml"), {"corpus": corpus})


def loss_of(model, batch):
    scores, targets = model(batch.features), batch.extras["activity"]
    valid = torch.arange(targets.shape[1]) < batch.feature_lengths[:, None]
    return binary_cross_entropy_with_logits(scores[valid], targets[valid])


def train(model, mixtures, steps):
    """Yield the loss of each step."""
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for batch in itertools.islice(mixtures.repeat(), steps):
        loss = loss_of(model, batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a file or folder in any layout that names its speakers")
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()
    torch.manual_seed(0)
    for step, loss in enumerate(train(Diarizer(), pipeline(args.corpus), args.steps), 1):
        print(f"step {step}: loss {loss:.3f}", flush=True)
