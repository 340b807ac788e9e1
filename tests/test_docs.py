"""The examples in the README and the docs run, on the demo corpus."""

import re
import shutil
import textwrap
from pathlib import Path

import pytest

import asrdata as ad
from asrdata.cli.demo import RECIPE
from asrdata.recipe import variables
from asrdata.storage import yaml_file
from asrdata.text import labels
from tests.test_reference import ENTRIES, named, own_docstring

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "recipes/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(language, text):
    return [textwrap.dedent(code) for code in re.findall(f"```{language}\n(.*?)```", text, re.S)]


def examples(language):
    """Python that imports nothing continues the example before it."""
    found = []
    for page in PAGES:
        for number, code in enumerate(blocks(language, page.read_text())):
            continues = number and language == "python" and not re.search(r"^(import|from) ", code, re.M)
            found.append((page, found.pop()[1] + code if continues else code))
    return [pytest.param(code, id=page.stem) for page, code in found]


@pytest.fixture
def beside_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RECIPE.parent, tmp_path / "demo"))


@pytest.mark.parametrize("code", examples("python"))
def test_python(code, beside_the_demo):
    exec(code, {"__name__": "example"})


@pytest.mark.parametrize("entry", [entry for entry in ENTRIES if "```python" in own_docstring(named(entry))])
def test_docstring(entry, beside_the_demo):
    exec("".join(blocks("python", own_docstring(named(entry)))), {"__name__": "example", "ad": ad})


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
    assert re.search(rf"^\| {what}.* \| {limit} \|$", (ROOT / "docs/reference/errors.md").read_text(), re.M)
