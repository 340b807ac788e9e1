"""`seed="random"`."""

from __future__ import annotations

import itertools
import secrets

from asrdata.engine.sync import exchange
from asrdata.engine.sync.before_fork import BeforeFork
from asrdata.errors import ConfigError

_numbers = itertools.count()


class RandomSeed(BeforeFork):
    """Each rank draws one, and all take the first to be posted. Ranks know each other's by order of creation."""

    def __init__(self) -> None:
        self._value, self._number, self._agreed = secrets.randbits(31), next(_numbers), False

    def before_fork(self) -> None:
        if not self._agreed and exchange.is_open():
            self._value, self._agreed = int(exchange.first_posted(f"seed/{self._number}", str(self._value))), True

    def value(self, world_size: int) -> int:
        self.before_fork()
        if world_size > 1 and not self._agreed:
            raise ConfigError(
                'seed="random" is shared between ranks through torch.distributed: '
                "start the process group before iterating, or give a number"
            )
        return self._value

    def __repr__(self) -> str:
        return "'random'"
