"""Which rank and which DataLoader worker this process is."""

from __future__ import annotations

import os
from dataclasses import dataclass

import torch.distributed as dist
from torch.utils.data import get_worker_info

from asrdata.engine.options import Options
from asrdata.errors import ConfigError

Ranks = tuple[int, int]
"""A rank and the world size."""


@dataclass(frozen=True)
class Topology:
    rank: int = 0
    world_size: int = 1
    worker: int = 0
    workers: int = 1

    @property
    def consumers(self) -> int:
        return self.world_size * self.workers

    @classmethod
    def here(cls, options: Options, inherited: Ranks | None = None) -> Topology:
        """`inherited` is what the process that started this worker knew of the job."""
        rank, world_size = options.rank, options.world_size
        if rank is None and world_size == 1:
            rank = 0
        elif rank is None or world_size is None:
            job = (inherited if get_worker_info() else None) or _job_ranks() or (0, 1)
            if rank not in (None, job[0]) or world_size not in (None, job[1]):
                raise ConfigError("give the options rank and world_size together, or neither")
            rank, world_size = job
        assert world_size is not None
        return cls(int(rank), int(world_size)).in_this_worker()

    def in_this_worker(self) -> Topology:
        info = get_worker_info()
        return Topology(self.rank, self.world_size, *((info.id, info.num_workers) if info else ()))


def ranks_for_workers() -> Ranks | None:
    """A fault in the environment is left for a worker to raise, if it turns out to need the answer."""
    try:
        return _job_ranks()
    except ConfigError:
        return None


def _job_ranks() -> Ranks | None:
    """From `torch.distributed`, else from the environment."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not world_size or world_size == "1":
        return None
    if not (rank and rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size)):
        raise ConfigError(
            f"the environment has RANK={rank} and WORLD_SIZE={world_size}, which name no rank. "
            "Start the process group first, or give the options rank and world_size"
        )
    return int(rank), int(world_size)
