"""Accelerate: torchrun --nproc-per-node 2 recipes/ctc/train_accelerate.py FOLDER"""

import torch
from accelerate import Accelerator
from deepspeech import LEARNING_RATE, DeepSpeech, command_line, inputs, print_error_rate

import asrdata as ad

if __name__ == "__main__":
    args, pipeline = command_line(__doc__)
    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    torch.manual_seed(0)
    model = DeepSpeech()
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), LEARNING_RATE))
    loader = ad.Loader(pipeline, args.workers)  # not prepared: it finds its own rank
    accelerator.register_for_checkpointing(loader)
    if any(args.folder.iterdir()):
        accelerator.load_state(args.folder)

    step = 0
    while loader.epoch < args.epochs:
        for batch in loader:
            loss = model(**inputs(batch.to(accelerator.device)))["loss"] * (not batch.is_filler)
            optimizer.zero_grad()
            accelerator.backward(loss)
            accelerator.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            step += 1
            if step % args.save_every == 0:
                accelerator.save_state(args.folder)
    if accelerator.is_main_process:
        print_error_rate(accelerator.unwrap_model(model), pipeline)
    accelerator.end_training()
