import functools
import re

import pytest
import torch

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
