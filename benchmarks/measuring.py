"""Measuring one process."""

import multiprocessing
import re
import time
from pathlib import Path


def megabytes(kind):
    """`VmRSS` is the current resident size and `VmHWM` the peak, on Linux."""
    return int(re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def bytes_read():
    return int(re.search(r"rchar:\s*(\d+)", Path("/proc/self/io").read_text())[1])


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)
