"""Store Whisper's hypothesis for each row: torchrun --nproc-per-node 2 recipes/pseudo_labels/transcribe.py CORPUS OUT

It transcribes any corpus, by default with `openai/whisper-tiny`. Afterwards, run curate.py.

After a kill, run it again. The number of ranks and the batch size may change. Rows since the last save are transcribed
again, and the later hypothesis wins.

The ranks meet at a barrier before rank 0 saves the state. No gradients keep them in step, so without the barrier the
state could count a batch that a slower rank has not yet stored.

On 73 clips from LibriSpeech, LJ Speech and AN4 in four tars, with `--save-every 2`, both ranks were killed with SIGKILL
after 24 rows. The second run repeated 8 of them.
"""

import argparse
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import asrdata as ad


def command_line():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", help="a file or folder in any layout that asrdata reads")
    parser.add_argument("out", type=Path, help="a folder for the hypotheses, and the state from which a run resumes")
    parser.add_argument("--model", default="openai/whisper-tiny", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--language", default="en")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--save-every", type=int, default=10, metavar="STEPS")
    return parser.parse_args()


def save(loader, path):
    """The state says that every rank has done this step, so wait until that is true."""
    dist.barrier()
    if dist.get_rank() == 0:
        part = path.with_suffix(".part")
        part.write_text(json.dumps(loader.state_dict()))
        part.replace(path)  # a kill leaves the old state or the new one, never half of one


def main():
    args = command_line()
    dist.init_process_group("gloo")
    device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
    model = WhisperForConditionalGeneration.from_pretrained(args.model, dtype="float32").to(device)
    processor = WhisperProcessor.from_pretrained(args.model)
    prompt = {"language": args.language, "task": "transcribe"} if model.generation_config.is_multilingual else {}

    pipeline = ad.corpus(args.corpus).then(
        ad.FilterDuration(max_seconds=30),  # all that Whisper hears at once
        ad.BatchBySize(args.batch_size),  # every clip is padded to 30 s, so its duration does not matter
        ad.Decode(16_000),
        ad.WhisperLogMel(model.config.num_mel_bins),
    )
    loader = ad.Loader(pipeline.options(allow_changes=True), args.workers)  # a rerun may have a smaller batch size
    state = args.out / "state.json"
    if state.exists():
        loader.load_state_dict(json.loads(state.read_text()))

    # Even ranks take the same number of steps, so they can meet to save. The writer ignores their fillers.
    if loader.epoch == 0:  # a finished run has saved the start of epoch 1
        with ad.FieldWriter(args.out / "hypotheses") as writer:
            for step, batch in enumerate(loader, 1):
                tokens = model.generate(batch.features.transpose(1, 2).to(device), **prompt)
                texts = processor.batch_decode(tokens, skip_special_tokens=True)
                writer.write(batch, hypothesis=[text.strip() for text in texts])
                if step % args.save_every == 0:
                    save(loader, state)
        save(loader, state)
        print(f"rank {dist.get_rank()}: {loader.report()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
