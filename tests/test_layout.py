"""The shape of the package."""

import ast
import subprocess
import sys
from pathlib import Path

import asrdata as ad

PACKAGE = Path(ad.__file__).parent
LAYERS = [
    ["cli"],
    ["recipe", "packing", "checking", "trainers"],
    ["exporting"],
    ["corpora"],
    ["engine"],
    ["stages"],
    ["features", "text", "codec"],
    ["audio"],
    ["storage"],
]


def test_imports_point_one_way():
    depth = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    for path in PACKAGE.rglob("*.py"):
        importer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("asrdata."):
                imported = node.module.split(".")[1]
                if importer != imported and {importer, imported} <= set(depth):
                    assert depth[imported] > depth[importer], f"{path} imports {node.module}"


def test_importing_is_light():
    """torchaudio fails to import beside some builds of torch, and Numba is slow to."""
    code = "import sys, asrdata; print({'torchaudio', 'numba', 'typer'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
