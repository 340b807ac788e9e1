"""The reference lists all that is public, and each entry's docstring describes every argument."""

import dataclasses
import functools
import inspect
import re
from pathlib import Path

import griffe
import pytest

import asrdata as ad
import asrdata.testing
from asrdata.model.stage import Stage

PAGES = sorted(Path(__file__).parents[1].glob("docs/reference/*.md"))
ENTRIES = [name for page in PAGES for name in re.findall(r"^::: asrdata\.(\S+)", page.read_text(), re.M)]


def named(entry):
    return functools.reduce(getattr, entry.split("."), ad)


def own_docstring(thing):
    """Not an inherited one, nor the signature that a dataclass gets in place of none."""
    text = inspect.cleandoc(thing.__doc__ or "")
    return "" if text.startswith(f"{getattr(thing, '__name__', '')}(") else text


def arguments(thing):
    if inspect.isclass(thing) and thing.__init__ in (object.__init__, Exception.__init__, ValueError.__init__):
        return list(getattr(thing, "__struct_fields__", ()))
    names = inspect.signature(thing).parameters if callable(thing) else ()
    return [name for name in names if name != "self" and not name.startswith("_")]


def methods(cls):
    """Those of a stage, and of the mixin, are called by the engine and the trainer."""
    if issubclass(cls, Stage) or cls is ad.HuggingFaceMixin:
        return []
    fields = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else ()
    own = (name for name, value in vars(cls).items() if inspect.isroutine(value) or isinstance(value, property))
    return [name for name in own if not name.startswith("_") and name not in {*fields, "extra_repr"}]


def test_each_public_name_has_one_entry():
    classes = [name for name in ad.__all__ if inspect.isclass(named(name))]
    public = {*ad.__all__, *(f"testing.{name}" for name in asrdata.testing.__all__)}
    public |= {f"{name}.{method}" for name in classes for method in methods(named(name))}
    assert public - set(ENTRIES) == set()
    assert len(ENTRIES) == len(set(ENTRIES))


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_docstring_says_what_it_does_and_describes_each_argument(entry):
    sections = griffe.Docstring(own_docstring(thing := named(entry))).parse("google", warnings=False)
    assert sections, "it has no docstring"
    assert isinstance(sections[0], griffe.DocstringSectionText)
    assert sections[0].value.partition("\n")[0].endswith("."), "its first line is not a sentence"
    listed = (each for s in sections if isinstance(s, griffe.DocstringSectionParameters) for each in s.value)
    assert sorted(each.name.lstrip("*") for each in listed if each.description) == sorted(arguments(thing))
