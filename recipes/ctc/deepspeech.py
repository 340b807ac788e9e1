"""A small DeepSpeech, and the command line that its four training scripts share."""

import argparse
from pathlib import Path

import torch
from torch import nn

import asrdata as ad

TEXT = ad.EncodeText()
LEARNING_RATE = 2e-3


class DeepSpeech(nn.Module):
    """Three dense layers, an LSTM and two more, trained with CTC."""

    def __init__(self, inputs=19 * 26, width=128):
        super().__init__()
        self.before = nn.Sequential(
            nn.LayerNorm(inputs), dense(inputs, width), dense(width, width), dense(width, width)
        )
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.after = nn.Sequential(dense(width, width), nn.Linear(width, TEXT.blank_id + 1), nn.LogSoftmax(-1))

    def forward(self, features, feature_lengths, labels, label_lengths):
        scores = self.after(self.lstm(self.before(features))[0])
        loss = nn.functional.ctc_loss(scores.transpose(0, 1), labels, feature_lengths, label_lengths, TEXT.blank_id)
        return {"loss": loss, "best": scores.argmax(-1)}


def dense(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.Hardtanh(0, 20), nn.Dropout(0.05))


def inputs(batch):
    return {name: getattr(batch, name) for name in ("features", "feature_lengths", "labels", "label_lengths")}


@torch.no_grad()
def print_error_rate(model, pipeline):
    """Of greedy decoding, by this process alone."""
    from torchmetrics.text import CharErrorRate

    model, errors = model.cpu().eval(), CharErrorRate(sync_on_compute=False)
    for batch in pipeline.options(world_size=1):
        best = model(**inputs(batch))["best"]
        rows = zip(best, batch.feature_lengths, strict=True)
        errors.update([TEXT.decode(row[:length].unique_consecutive()) for row, length in rows], batch.texts)
    print(f"character error rate on the training set: {errors.compute():.1%}")


def command_line(description):
    """The arguments and the pipeline."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for checkpoints; training resumes from one that is there")
    parser.add_argument("--recipe", default=Path(__file__).with_name("recipe.yaml"))
    parser.add_argument("--epochs", type=int, default=150)
    parser.add_argument("--save-every", type=int, default=50, metavar="STEPS")
    parser.add_argument("--workers", type=int, default=0)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    return args, ad.from_yaml(args.recipe)
