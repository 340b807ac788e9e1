"""The Hugging Face Trainer: torchrun --nproc-per-node 2 recipes/ctc/train_huggingface.py FOLDER"""

import torch
import transformers
from deepspeech import LEARNING_RATE, DeepSpeech, command_line, inputs, print_error_rate

import asrdata as ad


class Trainer(ad.HuggingFaceMixin, transformers.Trainer):
    pass


if __name__ == "__main__":
    args, pipeline = command_line(__doc__)
    settings = transformers.TrainingArguments(
        args.folder,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        save_steps=args.save_every,
        save_total_limit=2,
        dataloader_num_workers=args.workers,
        use_cpu=not torch.cuda.is_available(),
    )
    settings.max_steps = 0
    for epoch in reversed(range(args.epochs)):  # epochs differ a little in steps; this also leaves it at epoch 0
        pipeline.set_epoch(epoch)
        settings.max_steps += pipeline.steps_per_epoch()
    torch.manual_seed(0)
    trainer = Trainer(DeepSpeech(), settings, data_collator=inputs, train_dataset=pipeline)
    trainer.train(resume_from_checkpoint=any(args.folder.glob("checkpoint-*")))
    if trainer.is_world_process_zero():
        print_error_rate(trainer.model, pipeline)
