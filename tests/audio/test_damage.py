"""On damaged files, our kernels give what the libraries give, or a DataError, and stay within their arrays."""

import json
import os
import subprocess
import sys
from pathlib import Path


def test_with_bounds_checked_on_a_processor_with_no_wide_vectors():
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic"}
    command = sys.executable, "-m", "tests.audio.kernel_fuzzing", "400", "0"
    outcomes = json.loads(subprocess.check_output(command, env=os.environ | settings, cwd=Path(__file__).parents[2]))
    assert {name: sorted(counts) for name, counts in outcomes.items()} == {
        "flac": ["refused", "same"],
        "mp3": ["refused", "same"],
    }
