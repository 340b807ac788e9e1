"""What a new process has, whichever part of the package it imports first."""

import pickle
import pydoc
import subprocess
import sys

import pytest

import asrdata as ad
from asrdata import public
from asrdata.model.registry import SOURCES, STAGES

SHOW = """
import sys
before = set(sys.modules)
import asrdata
from asrdata import *
from asrdata.model.registry import SOURCES, STAGES
print(sorted(set(sys.modules) - before), list(STAGES.all()), list(SOURCES.all()))
"""


@pytest.mark.parametrize(
    "first",
    [
        "import asrdata",
        "from asrdata.recipe import from_yaml",
        "import asrdata.testing",
        f"import pickle; pickle.loads({pickle.dumps(ad.ConfigError())})",
    ],
    ids=["package", "recipe", "testing", "unpickling"],
)
def test_any_first_import_leaves_nothing_for_a_worker_or_thread_to_import(first):
    shown = subprocess.check_output([sys.executable, "-c", first + SHOW], text=True)
    assert shown.strip() == f"[] {sorted(STAGES.built_in)} {sorted(SOURCES.built_in)}"


def test_every_public_name_is_seen_and_is_no_module():
    page = pydoc.plain(pydoc.render_doc(ad))
    for name in public.__all__:
        assert name in ad.__all__
        assert name in dir(ad)
        assert f"{name}(" in page or f"class {name}" in page
        assert callable(vars(ad)[name])
