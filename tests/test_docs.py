"""The examples in the README and the docs run, on the demo corpus."""

import re
import shutil
from pathlib import Path

import pytest

import asrdata as ad
from asrdata.cli.demo import RECIPE
from asrdata.recipe import variables
from asrdata.storage import yaml_file
from asrdata.text import labels

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(language):
    """Python that imports nothing continues the example before it."""
    found = []
    for page in PAGES:
        for number, code in enumerate(re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)):
            continues = number and language == "python" and not re.search(r"^(import|from) ", code, re.M)
            found.append((page, found.pop()[1] + code if continues else code))
    return [pytest.param(code, id=page.stem) for page, code in found]


@pytest.fixture
def beside_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RECIPE.parent, tmp_path / "demo"))


@pytest.mark.parametrize("code", examples("python"))
def test_python(code, beside_the_demo):
    exec(code, {"__name__": "example"})


@pytest.mark.parametrize("text", examples("yaml"))
def test_yaml(text, beside_the_demo):
    Path("example.yaml").write_text(text)
    assert len(next(iter(ad.from_yaml("example.yaml")))) > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    ("what", "limit"),
    [
        ("An alphabet", f"{labels.MAX_ALPHABET_BYTES >> 20} MiB"),
        ("A SentencePiece model", f"{labels.MAX_TOKENIZER_BYTES >> 20} MiB"),
        ("Values in a YAML file", f"{yaml_file.MAX_VALUES:,}"),
        ("Values that a recipe's variables", f"{variables.MAX_VALUES:,}"),
        ("Characters read and made", f"{variables.MAX_CHARACTERS:,}"),
        ("Nesting of a recipe's", f"{variables.MAX_DEPTH:,}"),
    ],
)
def test_a_stated_limit_is_the_enforced_one(what, limit):
    assert re.search(rf"^\| {what}.* \| {limit} \|$", (ROOT / "docs/errors.md").read_text(), re.M)


def test_every_public_name_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in ad.__all__ if not re.search(rf"[`.]{name}\b", text)] == []
