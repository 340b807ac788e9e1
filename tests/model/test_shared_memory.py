import os

import pytest
import torch

import asrdata as ad


def constant(sample):
    return sample.replace(audio=torch.full((20_000 + int(sample.id),), float(sample.id)), sample_rate=16_000)


def batches(count, **options):
    samples = [ad.Sample(str(number)) for number in range(count)]
    return ad.Loader(ad.Pipeline(samples).then(ad.BatchBySize(1), ad.Map(constant)), 1, **options)


def segment(batch):
    return os.fstat(batch.audio.untyped_storage()._get_shared_fd()).st_ino


def test_memory_is_reused_but_never_under_a_view_that_is_kept():
    kept, segments = {}, set()
    for number, batch in enumerate(batches(200)):
        assert batch.audio_lengths.tolist() == [20_000 + number]
        segments.add(segment(batch))
        if number % 10 == 0:
            kept[number] = batch.audio[0, 5:].numpy()
    assert all((audio == number).all() for number, audio in kept.items())
    assert 20 <= len(segments) < 60


def test_a_forked_child_keeps_its_batch_too():
    (read, write), remaining = os.pipe(), iter(batches(40))
    next(remaining)
    audio = next(remaining).audio.numpy()
    if (child := os.fork()) == 0:
        os.read(read, 1)
        os._exit(int((audio != 1).any()))
    del audio
    assert sum(map(len, remaining)) == 38
    os.write(write, b".")
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_all_batches_kept(strategy):
    loader = batches(30, worker_init_fn=lambda _: torch.multiprocessing.set_sharing_strategy(strategy))
    assert [batch.audio.unique().tolist() for batch in list(loader)] == [[number] for number in range(30)]
