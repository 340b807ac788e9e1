"""Install the lowest versions that pyproject.toml declares, and run pytest. tox calls this.

    lowest.py MAIN_ENVIRONMENT {features,trainers} PYTEST_ARGUMENT...

Whatever is not installed here comes from the main environment: torch, pytest and the peers that tests compare with.
"""

import re
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import tomli

ROOT = Path(__file__).resolve().parents[1]
SHARED = ("torch", "torchaudio")
"""Another torch would take gigabytes, and torchaudio is built for its torch."""
TRAINERS = ("accelerate", "datasets", "lightning")
"""Extras that need newer releases of other packages than our lowest, so they get an environment of their own."""


def requirements(group: str) -> list[str]:
    project = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]
    base: list[str] = project["dependencies"]
    extras = project["optional-dependencies"]
    if group == "trainers":
        return [each for extra in TRAINERS for each in extras[extra]]
    features = extras["all"][0].removeprefix("asrdata[").removesuffix("]").split(",")
    return base + [each for extra in features if extra not in TRAINERS for each in extras[extra]]


def pins(group: str) -> list[str]:
    versions = {}
    for requirement in requirements(group):
        if not (match := re.fullmatch(r"([\w.-]+)>=([\w.]+)(,.*)?", requirement)):
            sys.exit(f"pyproject.toml declares no lowest version in {requirement!r}")
        versions[match[1]] = match[2]
    return [f"{name}=={version}" for name, version in versions.items() if name not in SHARED]


def share(main: Path) -> list[str]:
    """Put the main environment's packages behind ours on the path, and return pins that keep pip to its torch."""
    ours = Path(sysconfig.get_path("purelib"))
    theirs = main / ours.relative_to(sys.prefix)
    found = [each for name in SHARED for each in metadata.distributions(name=name, path=[str(theirs)])]
    if len(found) < len(SHARED):
        sys.exit(f"{theirs} has no torch to share. Run `tox -e check --notest` first")
    (ours / "main.pth").write_text(f"{ROOT}\n{theirs}\n")
    return [f"{each.name}=={each.version}" for each in found]


def main(environment: str, group: str, *arguments: str) -> int:
    if sys.version_info >= (3, 12) and group == "features":
        print("Skipped: several of the lowest versions have no wheel for Python 3.12 or later")
        return 0
    print(*(lowest := pins(group)), flush=True)
    options = ["--quiet", "--only-binary=:all:", "--no-compile", "--no-warn-conflicts"]
    install = [sys.executable, "-m", "pip", "install", *options, *share(Path(environment)), *lowest]
    return subprocess.call(install) or subprocess.call([sys.executable, "-m", "pytest", *arguments])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
