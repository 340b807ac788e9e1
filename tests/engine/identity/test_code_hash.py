import argparse
import collections
import dataclasses
import functools
import logging
import re
import shelve
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import asrdata as ad
from asrdata.engine.identity.code_hash import code_hash


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, sample):
        return sample * self.factor

    def method(self, sample):
        return sample * self.factor


def closing_over(value):
    return lambda sample: (sample, value)


def with_default(value):
    return lambda sample, *, n=value: sample * n


@pytest.mark.parametrize(
    "make",
    [
        Scale,
        with_default,
        lambda n: Scale(n).method,
        lambda n: closing_over(Scale(n)),
        lambda n: closing_over(re.compile(str(n))),
        lambda n: closing_over({"a": str(n)}),
        lambda n: functools.partial(max, torch.full((2,), n)),
        lambda n: torch.nn.PReLU(init=n),
    ],
)
def test_a_change_shows_and_nothing_else_does(make):
    assert list(code_hash(make(1))) == list(code_hash(make(1))) != list(code_hash(make(2)))


def test_a_list_that_fills_as_it_runs_does_not_count():
    assert list(code_hash(closing_over([]))) == list(code_hash(closing_over([1])))


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float


def reading_gain(settings):
    return lambda sample: sample * settings.gain


def passing_on(settings):
    def scaled(sample, given):
        return sample * given.gain

    return lambda sample: scaled(sample, settings)


def writing_to_the_sample(settings):
    def stage(sample):
        sample.features[:, settings.bands] = 0
        sample.fields["scale"] = sample.scale = settings.scale

    return stage


def helper_module():
    (module := types.ModuleType("helpers_of_the_user")).scaled = lambda sample, given: sample * given.gain
    return module


def module_with(gain):
    (module := types.ModuleType("settings_of_the_user")).gain = gain
    return module


@pytest.mark.parametrize(
    "make",
    [
        lambda n: reading_gain(argparse.Namespace(gain=n)),
        lambda n: reading_gain(types.SimpleNamespace(gain=[n, 3])),
        lambda n: reading_gain(Slotted(n)),
        lambda n: reading_gain(collections.UserDict(gain=n)),
        lambda n: reading_gain(type("Settings", (), {"gain": n})),
        lambda n: reading_gain(module_with(n)),
        lambda n: passing_on(argparse.Namespace(gain=n)),
        lambda n: (lambda a: lambda sample: a.audio.gain)(argparse.Namespace(audio=argparse.Namespace(gain=n))),
        lambda n: (lambda a: lambda sample: dict(**vars(a)))(argparse.Namespace(gain=n)),
        lambda n: (lambda settings: lambda sample: settings["gain"])({"gain": n}),
        lambda n: (lambda gains: lambda sample: gains[sample.language])({"en": n}),
        lambda n: functools.partial(lambda sample, given: given.gain, given=argparse.Namespace(gain=n)),
        lambda n: writing_to_the_sample(argparse.Namespace(bands=[n], scale=1)),
        lambda n: writing_to_the_sample(argparse.Namespace(bands=[1], scale=n)),
        lambda n: (lambda gains: lambda sample: gains.get(sample.language, gains["default"]))({"en": n, "default": 0}),
        lambda n: (lambda helpers, a: lambda sample: helpers.scaled(sample, a))(helper_module(), Slotted(n)),
        lambda n: Scale([n]),
        lambda n: closing_over(Path(str(n))),
        lambda n: closing_over(np.float32(n)),
        lambda n: closing_over(ad.Decode(8000 * n)),
    ],
)
def test_a_setting_that_the_code_reads_shows(make):
    assert list(code_hash(make(1))) == list(code_hash(make(1))) != list(code_hash(make(2)))


def remembering_in(lengths):
    def remember(sample):
        lengths[sample.id.lower()] = len(sample.text)

    return remember


def counting_in(state, counts):
    def count(sample):
        state.calls += 1
        state.seen.append(sample)
        counts["calls"] += 1

    return count


@pytest.mark.parametrize(
    "make",
    [
        lambda n: reading_gain(argparse.Namespace(gain=1, epochs=n, rank=n)),
        lambda n: (lambda settings: lambda sample: settings["gain"])({"gain": 1, "rank": n}),
        lambda n: (lambda a: lambda sample: getattr(a, "gain", 1))(argparse.Namespace(gain=1, rank=n)),
        lambda n: (lambda a: lambda sample: vars(a))(argparse.Namespace(gain=1, local_rank=n)),
        lambda n: (lambda seen: lambda sample: seen.update({sample.id: 1}))({"a": n}),
        lambda n: remembering_in({"a": n}),
        lambda n: counting_in(argparse.Namespace(calls=n, seen=[n]), {"calls": n}),
    ],
)
def test_one_that_it_ignores_or_writes_does_not(make):
    assert list(code_hash(make(1))) == list(code_hash(make(2)))


def test_values_that_cannot_be_read_are_passed_over(tmp_path):
    np.savez(tmp_path / "e.npz", unused=np.array([{}]), id=np.array([{}]))
    (cyclic := []).append(cyclic)
    with np.load(tmp_path / "e.npz") as table, shelve.open(tmp_path / "shelf") as closed:
        closed.close()
        for odd in table, closed, *(argparse.Namespace(id=each) for each in (cyclic, torch.empty(1, device="meta"))):
            assert len(list(code_hash((lambda given: lambda sample: given[sample.id])(odd)))) == 1


def test_libraries_add_nothing():
    def stage(sample):
        logging.getLogger("mine").info(sample.id)
        return sample.replace(audio=torch.tanh(sample.audio * np.pi * ad.rng(sample).random()))

    assert len(list(code_hash(stage))) == 1
