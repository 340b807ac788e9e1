"""Fine-tune Whisper: torchrun --nproc-per-node 2 recipes/whisper/train.py MANIFEST FOLDER

It trains `openai/whisper-tiny`, or any `--model` of that family, on a NeMo manifest, and resumes from FOLDER.

To measure it, 73 clips from LibriSpeech, LJ Speech and AN4 were given in turn to training and to testing. Each command
ran under `torchrun --nproc-per-node 2`:

    score.py test.jsonl before.jsonl                        83 s   20.7% of words wrong in 36 clips
    train.py train.jsonl runs/whisper --steps 10           256 s   10 steps of 8 clips
    score.py test.jsonl after.jsonl --model runs/whisper    83 s   17.4%

Times are CPU time on an AMD EPYC, summed over two ranks of one thread each.
The two halves share speakers, so the gain shows that training works, and is no benchmark.
"""

import functools
from pathlib import Path

import torch
import transformers
from common import command_line, load
from torch.nn.utils.rnn import pad_sequence

import asrdata as ad


class Trainer(ad.HuggingFaceMixin, transformers.Trainer):
    pass


def inputs(prompt, end, batch):
    rows = [row[:length].tolist() for row, length in zip(batch.labels, batch.label_lengths, strict=True)]
    labels = pad_sequence([torch.tensor([*prompt, *row, end]) for row in rows], batch_first=True, padding_value=-100)
    return {"input_features": batch.features.transpose(1, 2), "labels": labels}


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path, help="for the model, and checkpoints from which training resumes")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--save-every", type=int, default=100, metavar="STEPS")
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    args = parser.parse_args()
    model, processor, pipeline = load(args)
    settings = transformers.TrainingArguments(
        args.folder,
        max_steps=args.steps,
        learning_rate=args.learning_rate,
        save_steps=args.save_every,
        save_total_limit=2,
        logging_steps=5,
        dataloader_num_workers=args.workers,
        use_cpu=not torch.cuda.is_available(),
    )
    tokenizer = processor.tokenizer
    collator = functools.partial(inputs, tokenizer.prefix_tokens[1:], tokenizer.eos_token_id)  # the model adds [0]
    trainer = Trainer(model, settings, data_collator=collator, train_dataset=pipeline, processing_class=processor)
    trainer.train(resume_from_checkpoint=any(args.folder.glob("checkpoint-*")))
    trainer.save_model()
