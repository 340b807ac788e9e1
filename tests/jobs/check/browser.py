import os
from contextlib import contextmanager
from shutil import which

import pytest

_QUIET = "--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"


@contextmanager
def chromium():
    """The one on the PATH, headless."""
    if not (path := which("chromium") or which("chromium-browser") or which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        arguments = [*_QUIET, "--no-first-run", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=path, args=arguments, chromium_sandbox=os.geteuid() != 0)
