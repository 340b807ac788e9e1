"""Check a stage or a source of your own against the contract that the built-in ones pass."""

from __future__ import annotations

import copy
import dataclasses
import pickle
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle
import numpy as np
import torch

from asrdata.engine import UserSource
from asrdata.errors import ConfigError, DataError, listing
from asrdata.model.component import Scope
from asrdata.model.context import Context
from asrdata.model.sample import Sample, Shard
from asrdata.model.source import Source
from asrdata.model.stage import Stage, StageLike, as_stage
from asrdata.storage.addresses import address_of
from asrdata.storage.blob import Blob

__all__ = ["check_source", "check_stage"]


def check_stage(stage: StageLike, samples: Iterable[Sample | Shard]) -> list[Any]:
    """Test a stage against the contract that the built-in stages pass.

    It runs the stage several times on copies of the samples, and raises `AssertionError` with the rule that is broken.
    A stage must:

    - accept an iterator, also an empty one, and yield samples that have distinct ids;
    - survive pickling, which is how it reaches spawned workers. Lambdas and closures do;
    - leave the global random generators alone, and draw from `rng`;
    - give the same output whenever it is called, and keep nothing between calls;
    - have `needs_audio` if it makes audio or features;
    - with `needs_audio`, treat a sample alike whatever its neighbours are, since the last step's batches are cut again.

    Args:
        stage: The stage, as you would give it to `Pipeline.then`.
        samples: At least one `Sample`, or `Shard` for a stage that follows `shards`.

    Returns:
        The stage's output.

    Examples:
        ```python
        from asrdata.testing import check_stage


        def lower_case(samples):
            for sample in samples:
                yield sample.replace(text=sample.text.lower())


        (sample,) = check_stage(lower_case, [ad.Sample("a", "Hello")])
        assert sample.text == "hello"
        ```
    """
    wrapped, inputs = as_stage(stage), list(samples)

    def require(holds: bool, rule: str) -> None:
        if not holds:
            raise AssertionError(f"the stage {wrapped.label} {rule}")

    if not inputs:
        raise ValueError("check_stage needs at least one sample")
    try:
        twin = pickle.loads(cloudpickle.dumps(wrapped))
    except Exception as error:
        raise AssertionError(f"the stage {wrapped.label} cannot be pickled: {error}") from error

    with _global_randomness(0):
        before = _global_states()
        output = _run(wrapped, inputs)
        require(_global_states() == before, "uses a global random generator; draw from asrdata.rng(sample)")
    made = [sample for batch in output for sample in batch] if wrapped.scope is Scope.BATCH else output
    require(all(isinstance(sample, Sample) for sample in made), "yields something other than Samples")
    if len({getattr(item, "id", item) for item in inputs}) == len(inputs):
        require(len({s.id for s in made}) == len(made), "repeats an id; give each piece of a sample its own")

    expected = _plain(output)
    with _global_randomness(1):
        require(_plain(_run(wrapped, inputs)) == expected, "gives other output on a second call")
        require(_plain(_run(twin, inputs)) == expected, "gives other output after pickling")
    require(_run(wrapped, []) == [], "yields samples from no input")

    if wrapped.scope is Scope.LOAD:
        alone = [sample for item in reversed(inputs) for sample in _run(wrapped, [item])]
        same = {s.id: _plain(s) for s in alone} == {s.id: _plain(s) for s in output}
        require(same, "treats a sample differently when its neighbours change")
    elif stage is not wrapped:
        require(not _adds_payload(inputs, made), "makes audio or features; give it @asrdata.needs_audio")
    return output


def check_source(source: Source) -> list[Sample | DataError]:
    """Test a source against the contract of `Source`.

    It reads the whole source several times, and raises `AssertionError` with the rule that is broken. A source must:

    - list the same shards, at least one, on every call;
    - yield a `Sample` or a `DataError` for each row, and raise no `DataError`, which loses the rest of the shard;
    - give its samples distinct ids, and leave their audio undecoded;
    - survive pickling, and leave the global random generators alone;
    - give the same rows for a shard whenever it is read, whichever were read before it.

    Args:
        source: An instance of your subclass, best on a small corpus.

    Returns:
        Its rows.
    """

    def require(holds: object, rule: str) -> None:
        if not holds:
            raise AssertionError(f"the source {type(source).__name__} {rule}")

    def rows_of(reading: Source, shard: Shard) -> list[Any]:
        try:
            return list(reading.read(shard))
        except DataError as error:
            raise AssertionError(f"the source raises on {shard.path}; yield the error instead: {error}") from error

    require(isinstance(source, Source), "is no instance of asrdata.Source")
    try:
        twin = pickle.loads(cloudpickle.dumps(source))
    except Exception as error:
        raise AssertionError(f"the source {type(source).__name__} cannot be pickled: {error}") from error
    with _global_randomness(0):
        before = _global_states()
        try:
            shards = UserSource.of(source).given_shards
        except ConfigError as error:
            raise AssertionError(str(error)) from None
        by_shard = [rows_of(source, shard) for shard in shards]
        require(_global_states() == before, "uses a global random generator; leave shuffling to Shuffle")
    rows = [row for own in by_shard for row in own]
    require(all(isinstance(row, Sample | DataError) for row in rows), "yields something other than Samples and errors")
    samples = [row for row in rows if isinstance(row, Sample)]
    require(samples, "yields no sample")
    repeated = [name for name, count in Counter(sample.id for sample in samples).items() if count > 1]
    require(not repeated, f"repeats the ids {listing(repeated)}")
    require(all(sample.audio is None for sample in samples), "decodes audio in every worker; set `source` instead")

    expected = _plain(by_shard)
    with _global_randomness(1):
        for each, when in (source, "on a second call"), (twin, "after pickling"):
            require(UserSource.of(each).given_shards == shards, f"lists other shards {when}")
            backwards = [rows_of(each, shard) for shard in reversed(shards)]
            require(_plain(backwards[::-1]) == expected, f"gives other rows {when}, or in another order of shards")
    return rows


def _run(stage: Stage, inputs: list[Any]) -> list[Any]:
    with Context(stage=stage.label, standalone=True).active():
        return list(stage(iter(copy.deepcopy(inputs))))


def _adds_payload(inputs: list[Any], output: list[Sample]) -> bool:
    return any(
        any(getattr(s, name) is not None for s in output) and all(getattr(s, name, None) is None for s in inputs)
        for name in ("audio", "features")
    )


def _plain(value: Any) -> Any:
    """A form that `==` can compare."""
    if isinstance(value, Sample):
        return [_plain(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, torch.Tensor):
        return (
            value.dtype,
            value.shape,
            value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes(),
        )
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Blob):
        return address_of(value) or value.read()
    if isinstance(value, DataError):
        return str(value), value.reason, value.line
    return repr(value) if isinstance(value, float) else value


def _global_states() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))


@contextmanager
def _global_randomness(seed: int) -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
