"""Lightning: torchrun --nproc-per-node 2 recipes/ctc/train_lightning.py FOLDER"""

import os

import lightning
import torch
from deepspeech import LEARNING_RATE, DeepSpeech, command_line, inputs, print_error_rate
from lightning.pytorch.callbacks import ModelCheckpoint

import asrdata as ad


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = DeepSpeech()

    def training_step(self, batch):
        return self.model(**inputs(batch))["loss"] * (not batch.is_filler)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), LEARNING_RATE)


if __name__ == "__main__":
    args, pipeline = command_line(__doc__)
    lightning.seed_everything(0)
    module, last = Module(), args.folder / "last.ckpt"
    trainer = lightning.Trainer(
        devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        max_epochs=args.epochs,
        gradient_clip_val=1,
        callbacks=ModelCheckpoint(args.folder, every_n_train_steps=args.save_every, save_last=True),
        logger=False,
    )
    trainer.fit(module, ad.LightningLoader(trainer, pipeline, args.workers), ckpt_path=last if last.exists() else None)
    if trainer.is_global_zero:
        print_error_rate(module.model, pipeline)
