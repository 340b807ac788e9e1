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
        self._value, self._number = secrets.randbits(31), next(_numbers)
        self._agreed_in: str | None = None
        """The process group in which it was agreed. A new group may have new ranks."""

    def before_fork(self) -> None:
        if exchange.is_open() and (ranks := exchange.current()).token != self._agreed_in:
            self._value, self._agreed_in = int(ranks.agreed(f"seed/{self._number}", str(self._value))), ranks.token

    def value(self, world_size: int) -> int:
        self.before_fork()
        if world_size > 1 and not self._agreed_in:
            raise ConfigError(
                'seed="random" is shared between ranks through torch.distributed: '
                "start the process group before iterating, or give a number"
            )
        return self._value

    def __repr__(self) -> str:
        return "'random'"
