"""Drivers, each of which makes single attempts at reading one kind of URL.

| Driver | A file or a range costs | Must fit in `timeout_seconds` | Connections in a process |
|---|---|---|---|
| HTTP | One request, whose ETag shows any change | Any data | 256 kept for each host |
| `hf://` | The same, and the Hub's redirect | Any data | 256 kept for each host |
| `s3://` | One request | 1 MiB | 256, or `max_pool_connections` in `config_kwargs` |
| `gs://` | One request | 1 MiB | 100 |
| Other fsspec URLs, and `hf://buckets/` | A request for each 8 MiB | 8 MiB | The driver's |

The last kind also costs a status after the read, and one before unless it is known. If its driver is asynchronous, it
fetches a block ahead.

HTTP and `hf://` read through `requests`. They look up the environment's proxies, `REQUESTS_CA_BUNDLE` and netrc once
for each host in each iteration. `gs://` uses the JSON API alone, because gRPC does not survive a fork.
"""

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
