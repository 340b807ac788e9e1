"""fsspec's file systems, set up for many threads and for forking."""

from __future__ import annotations

import copy
import importlib
import os
import re
import threading
from typing import Any

from asrdata.dependencies import missing_extra
from asrdata.errors import ConfigError
from asrdata.storage.drivers.base import EXTRAS, MOST_CONNECTIONS, options_for
from asrdata.storage.locations import protocol

_FOLDER_AND_PATTERN = re.compile(r"(\w[\w+]*://[^*?\[]*/)(.*)", re.DOTALL)
_shared: dict[tuple[int, type, str], Any] = {}
"""A child keeps its parent's entries, since dropping them would close connections that the parent is using."""
_locks: dict[int, threading.Lock] = {}


def package_of(url: str) -> str:
    """The package whose class is registered for the URL's protocol."""
    return str(_class_of(url).__module__.partition(".")[0])


def open_url(url: str, *, shared: bool = False) -> tuple[Any, str]:
    """The file system and the path in it. All the threads of a process get the same one if it is `shared`."""
    import fsspec

    kind, package = _class_of(url), package_of(url)
    options = {**options_for(url), "use_listings_cache": False}
    try:
        if not shared and package not in ("s3fs", "gcsfs"):
            files, path = fsspec.core.url_to_fs(url, **options)
            return files, path
        options = fsspec.config.apply_config(kind, {**kind._get_kwargs_from_urls(url), **options})
        key = (pid := os.getpid()), kind, repr(options)
        if key not in _shared:
            with _locks.setdefault(pid, threading.Lock()):
                if key not in _shared:
                    _shared[key] = _create(kind, package, {**options, "skip_instance_cache": True})
        return _shared[key], kind._strip_protocol(url)
    except ImportError as error:
        raise _no_driver(url, error) from error
    except (ValueError, TypeError) as error:
        raise ConfigError(f"cannot open {url!r}: {error}") from error


def glob(pattern: str) -> list[str]:
    """The URLs that match now. They start as the pattern does, since a file system's paths may lack its host."""
    first, *outer = pattern.split("::")
    if parts := _FOLDER_AND_PATTERN.fullmatch(first):
        start, rest = parts.groups()
        files, folder = open_url("::".join([start, *outer]))
        folder = f"{folder.rstrip('/')}/" if folder else ""
        path = folder + rest
    else:
        start = folder = ""
        files, path = open_url(pattern)
    files.invalidate_cache()  # not all heed use_listings_cache
    urls = []
    for found in files.glob(path):
        below = found.removeprefix(folder).lstrip("/")
        url = start + below if parts and found.startswith(folder) else f"{protocol(pattern)}://{found}"
        urls.append("::".join([url, *outer]))
    return urls


def _create(kind: Any, package: str, options: dict[str, Any]) -> Any:
    if package == "s3fs":
        config = copy.deepcopy(options.get("config_kwargs") or {})  # botocore writes into it
        options["config_kwargs"] = {"max_pool_connections": MOST_CONNECTIONS, **config}
    if package == "gcsfs":  # its default class opens a gRPC channel, which crashes a forked worker
        kind = importlib.import_module("gcsfs.core").GCSFileSystem
    return kind(**options)


def _class_of(url: str) -> Any:
    import fsspec

    try:
        return fsspec.get_filesystem_class(protocol(url))
    except ImportError as error:
        raise _no_driver(url, error) from error
    except ValueError as error:
        raise ConfigError(f"cannot open {url!r}: {error}") from error


def _no_driver(url: str, error: ImportError) -> Exception:
    name = protocol(url) or ""
    if name in EXTRAS:
        return missing_extra(EXTRAS[name], f"{name}://")
    return ConfigError(f"{name}:// needs a driver: {error}")
