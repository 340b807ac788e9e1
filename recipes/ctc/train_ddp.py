"""Plain DDP: torchrun --nproc-per-node 2 recipes/ctc/train_ddp.py FOLDER

It trains a DeepSpeech of 0.3 million weights, on MFCC with context and byte labels. It reads the demo corpus, or with
`--recipe` a YAML file of your own, and resumes from the checkpoint in FOLDER.

After 150 epochs, its character error rate on the 27 clips that it trained on is 0.0%. That shows that the data and the
labels line up, not that it understands other speech. It took 81 s of CPU time on an AMD EPYC, summed over two ranks of
one thread each. Killed with SIGKILL at about half of its 750 steps and started again, it ends with the same weights,
bit for bit.
"""

import os

import torch
import torch.distributed as dist
from deepspeech import LEARNING_RATE, DeepSpeech, command_line, inputs, print_error_rate

import asrdata as ad

if __name__ == "__main__":
    args, pipeline = command_line(__doc__)
    device = torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    model = DeepSpeech().to(device)
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    loader = ad.Loader(pipeline, args.workers)
    parts, checkpoint, step = {"model": model, "optimizer": optimizer, "loader": loader}, args.folder / "last.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu")
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    def save():
        """Rank 0's loader state holds for every rank. Renaming keeps the old checkpoint whole through a kill."""
        if rank == 0:
            torch.save({name: part.state_dict() for name, part in parts.items()} | {"step": step}, f"{checkpoint}.part")
            os.replace(f"{checkpoint}.part", checkpoint)

    parallel = torch.nn.parallel.DistributedDataParallel(model)
    while loader.epoch < args.epochs:
        for batch in loader:
            torch.manual_seed(step * world_size + rank)  # so that dropout is the same after resuming
            loss = parallel(**inputs(batch.to(device)))["loss"] * (not batch.is_filler)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            step += 1
            if step % args.save_every == 0:
                save()
                if rank == 0:
                    print(f"epoch {loader.epoch}, step {step}: loss {loss.item():.3f}", flush=True)
    save()
    if rank == 0:
        print_error_rate(model, pipeline)
    dist.destroy_process_group()
