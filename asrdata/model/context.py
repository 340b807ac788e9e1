"""What a running stage can ask of the engine: randomness, and the account.

The engine runs one stage at a time to completion, inside `with context.active()`. Outside the engine a
stage gets a default context (seed 0, epoch 0, errors raised), so it can be called on a plain list.
"""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from asrdata.errors import ConfigError, DataError
from asrdata.model.account import Account
from asrdata.model.report import Report
from asrdata.model.sample import Sample
from asrdata.randomness import keyed
from asrdata.storage.tasks import in_task


@dataclass
class Context:
    account: Account = field(default_factory=Account)
    seed: int = 0
    epoch: int = 0
    pass_number: int = 0
    """In a mix, the pass over the shard being read."""
    window: object = None
    """Identifies the samples in hand, for randomness that concerns them all."""
    stage: str = ""
    """The running stage's name, unique in its chain."""
    standalone: bool = False
    """The stage was called on a plain list, and not by a pipeline."""

    @property
    def report(self) -> Report:
        return self.account.report

    def fail(self, error: DataError, where: object = None, *, rows: int | Sequence[Sample] = 1) -> None:
        """`Account.fail`, in the name of the running stage."""
        self.account.fail(error, where, rows, self.stage)

    def sample_key(self, sample: Sample, *, seed: int | None = None, salt: str = "") -> int:
        """64 random bits that depend on the seed, the epoch, the stage, the sample's id and its pass in a mix."""
        pass_number = self.pass_number or (sample.origin.pass_number if sample.origin else 0)
        return keyed(self.seed if seed is None else seed, self.epoch, salt or self.stage, sample.id, pass_number)

    def window_key(self) -> int:
        """64 random bits that are the same for all the samples in hand."""
        return keyed(self.seed, self.epoch, self.stage, self.window)

    def counting_in(self, account: Account) -> Context:
        """The same randomness, with another account."""
        return dataclasses.replace(self, account=account)

    @contextmanager
    def active(self) -> Iterator[None]:
        token, thread = _current.set(self), threading.get_ident()
        outer, _by_thread[thread] = _by_thread.get(thread), self
        try:
            yield
        finally:
            _current.reset(token)
            _by_thread.pop(thread, None)
            if outer:
                _by_thread[thread] = outer

    def user_code_runner(self) -> Callable[..., Any]:
        """A function `run(fn, *arguments)`. Stages that `fn` calls count no rows, and raise their errors to it."""
        account = dataclasses.replace(self.account, in_user_code=True, report=Report(notes=self.report.notes))
        variables = copy_context()
        variables.run(_current.set, self.counting_in(account))
        return variables.run


class _UnknownContext(Context):
    def sample_key(self, sample: Sample, *, seed: int | None = None, salt: str = "") -> int:
        raise ConfigError(
            "several pipelines are running, so a thread that a stage started cannot tell whose seed to use: "
            "call asrdata.rng(sample) in the stage itself, and pass the generator to the thread"
        )


_current: ContextVar[Context | None] = ContextVar("asrdata_context", default=None)
_by_thread: dict[int, Context] = {}
"""The active context of each thread. A thread that a stage starts does not inherit `_current`."""
os.register_at_fork(after_in_child=_by_thread.clear)


def current() -> Context:
    """The running stage's context. A thread that a stage has started gets its randomness, but not its account."""
    if context := _current.get():
        return context
    running = [] if threading.current_thread() is threading.main_thread() or in_task() else list(_by_thread.values())
    if len(running) > 1:
        return _UnknownContext(standalone=True)
    return dataclasses.replace(running[0], account=Account(), standalone=True) if running else Context(standalone=True)


def rng(sample: Sample) -> np.random.Generator:
    """Return the running stage's random generator for one sample.

    The draws depend on the seed, the epoch, the stage and the sample's id. So they change with each epoch, and are the
    same in every worker and after resuming. Call it once for a sample: a second call starts the same sequence again.
    Outside a pipeline, the seed and the epoch are 0.

    A thread that the stage starts gets the same draws, but is refused while several pipelines run at once in one
    process. In that case, and for a process that you spawn, call `rng` in the stage and pass the generator on.

    Args:
        sample: The sample to draw for.

    Examples:
        ```python
        def add_prompt(sample):
            prompt = ad.rng(sample).choice(["Transcribe this.", "What is said?"])
            return sample.replace(fields={**sample.fields, "prompt": str(prompt)})

        print(next(iter(ad.corpus(".").then(ad.Map(add_prompt)))).fields["prompt"])
        ```
    """
    return np.random.default_rng(current().sample_key(sample))
