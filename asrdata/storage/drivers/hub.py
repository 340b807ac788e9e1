"""`hf://`, for the repositories of the Hugging Face Hub."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING

from asrdata.errors import ConfigError
from asrdata.storage.drivers.answers import Answer
from asrdata.storage.drivers.filesystems import open_url
from asrdata.storage.drivers.http import HttpDriver
from asrdata.storage.drivers.sessions import send

if TYPE_CHECKING:
    import requests

_SHA256_DIGITS = 64


class HubDriver(HttpDriver):
    """Reads a file's download URL. HfFileSystem would list its folder first, and remember that for good."""

    def _send(self, method: str, headers: dict[str, str]) -> requests.Response:
        from huggingface_hub import constants, hf_hub_url
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        if constants.HF_HUB_OFFLINE:
            raise ConfigError(f"cannot read {self.url!r}: HF_HUB_OFFLINE is set")
        files, path = open_url(self.url, shared=True)
        try:
            at = files.resolve_path(path)
        except FileNotFoundError:
            files.invalidate_cache()  # the repository may yet be made
            raise
        except (ValueError, NotImplementedError) as error:
            raise ConfigError(f"cannot open {self.url!r}: {error}") from error
        if not at.path_in_repo:
            raise IsADirectoryError
        url = hf_hub_url(
            at.repo_id, at.path_in_repo, repo_type=at.repo_type, revision=at.revision, endpoint=files.endpoint
        )
        response = send(method, url, {"headers": {**build_hf_headers(token=files.token), **headers}})
        for redirect in response.history:  # the Hub names the content, and then refers to a store
            if linked := redirect.headers.get("x-linked-etag"):
                response.headers["x-linked-etag"] = linked
        return response

    def _version_in(self, answer: Answer) -> str:
        """The file's git blob id, as listings have it. For a large file, that is the id of its LFS pointer."""
        tag = (answer.headers.get("x-linked-etag") or super()._version_in(answer)).removeprefix("W/").strip('"')
        if len(tag) != _SHA256_DIGITS or answer.stored_size is None:
            return tag
        pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{tag}\nsize {answer.stored_size}\n"
        return hashlib.sha1(f"blob {len(pointer)}\0{pointer}".encode(), usedforsecurity=False).hexdigest()
