"""The shape of the package."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import asrdata as ad
from asrdata.model.stage import Stage

PACKAGE = Path(ad.__file__).parent
LAYERS = [
    ["__init__", "__main__"],
    ["cli", "testing"],
    ["public"],
    ["jobs.check"],
    ["recipe"],
    ["jobs", "adapters"],
    ["formats"],
    ["engine"],
    ["adapters.callers", "adapters.datasets"],
    ["stages"],
    ["model"],
    ["features", "text", "codec"],
    ["audio"],
    ["native"],
    ["storage"],
    ["dependencies", "garbage", "pickling", "progress", "randomness", "validation"],
    ["errors", "importing"],
]
DEPTHS = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def part_of(module):
    """The longest name in LAYERS that the module is, or lies in."""
    return max((name for name in DEPTHS if f"{module}.".startswith(f"{name}.")), key=len)


def nodes(kind):
    for module, path in MODULES.items():
        yield from ((module, node) for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kind))


def imports():
    return [(m, n.module.removeprefix("asrdata.")) for m, n in nodes(ast.ImportFrom) if n.module.startswith("asrdata.")]


def test_imports_point_one_way():
    for importer, imported in imports():
        above, below = part_of(importer), part_of(imported)
        assert above == below or DEPTHS[above] < DEPTHS[below], f"{importer} imports {imported}"


def test_the_engine_is_used_through_its_own_names_alone():
    for importer, imported in imports():
        assert importer.startswith("engine.") or not imported.startswith("engine."), f"{importer} imports {imported}"
    private = {name for name in [*vars(ad.Pipeline), *vars(ad.Pipeline([]))] if re.match("_[a-z]", name)}
    for module, node in nodes(ast.Attribute):
        is_own = module.startswith("engine.") or ast.unparse(node.value) == "self"
        assert is_own or node.attr not in private, f"{module} reads {node.attr}"


def test_no_code_outside_the_stages_asks_for_a_stages_class():
    def names(cls):
        return {name for each in cls.__subclasses__() for name in (each.__name__, *names(each))}

    stages = names(Stage)
    for module, call in nodes(ast.Call):
        if ast.unparse(call.func) == "isinstance" and module != "stages.batch_features":  # it checks its arguments
            assert stages.isdisjoint(re.findall(r"\w+", ast.unparse(call.args[1]))), f"{module}: {ast.unparse(call)}"


def test_importing_is_light():
    """torchaudio fails to import beside some builds of torch, and Numba is slow to."""
    code = "import sys, asrdata; print({'torchaudio', 'numba', 'typer'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
