"""Drivers, each of which makes single attempts at reading one kind of URL."""

from __future__ import annotations

from asrdata.storage.drivers.base import Driver, Status
from asrdata.storage.drivers.blocks import BlockDriver
from asrdata.storage.drivers.filesystems import package_of
from asrdata.storage.drivers.gcs import GcsDriver
from asrdata.storage.drivers.http import HttpDriver
from asrdata.storage.drivers.hub import HubDriver
from asrdata.storage.drivers.s3 import S3Driver
from asrdata.storage.locations import is_http

__all__ = ["Driver", "Status", "driver_for"]


def driver_for(url: str, expected: Status | None = None) -> Driver:
    """A new driver for one download. A file system that the user has registered is read through its own methods."""
    if is_http(url):
        return HttpDriver(url, expected)
    package = package_of(url)
    if package == "s3fs":
        return S3Driver(url, expected)
    if package == "gcsfs":
        return GcsDriver(url, expected)
    if package == "huggingface_hub" and not url.startswith("hf://buckets/"):
        return HubDriver(url, expected)
    return BlockDriver(url, expected)
