"""`s3://`."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from asrdata.storage.drivers.answers import Answer
from asrdata.storage.drivers.base import Status
from asrdata.storage.drivers.event_loop import Body, streamed
from asrdata.storage.drivers.filesystems import open_url
from asrdata.storage.drivers.streaming import StreamingDriver

_FOLDER_TYPES = ("application/x-directory", "httpd/unix-directory")


class S3Driver(StreamingDriver):
    """Makes its own calls through s3fs's client, since `cat_file` neither streams nor tells the ETag."""

    def __init__(self, url: str, expected: Status | None = None) -> None:
        super().__init__(url, expected)
        self._files, self._path = open_url(url)

    def _request(self, method: str, span: str | None = None) -> AbstractContextManager[Answer]:
        return streamed(self._files.loop, self._call("head_object" if method == "HEAD" else "get_object", span))

    async def _call(self, operation: str, span: str | None) -> tuple[Answer, Body | None]:
        bucket, key, version = self._files.split_path(self._path)
        if not key:
            raise IsADirectoryError
        arguments = {"Bucket": bucket, "Key": key, "VersionId": version, "Range": span}
        try:
            found = await self._files._call_s3(operation, **{name: it for name, it in arguments.items() if it})
        except OSError as error:  # s3fs's translation of botocore's, which has the answer
            if not isinstance(failed := getattr(error.__cause__, "response", None), dict):
                raise
            answer = _answer(failed, str(error))
            if isinstance(error, PermissionError):  # such as an expired token, which comes as a 400
                answer.code = 403
            return answer, None
        body = Body(found["Body"].read, found["Body"].close) if "Body" in found else None
        if _is_folder(found):
            if body:
                body.close()
            raise IsADirectoryError
        return _answer(found, ""), body


def _is_folder(response: dict[str, Any]) -> bool:
    """Stores that have real folders give one as an empty object, with a type of its own or an empty ETag."""
    is_marked = response.get("ContentType", "").startswith(_FOLDER_TYPES) or response.get("ETag") == '""'
    return response.get("ContentLength") == 0 and is_marked


def _answer(response: dict[str, Any], reason: str) -> Answer:
    about = response["ResponseMetadata"]
    return Answer(about["HTTPStatusCode"], reason, about["HTTPHeaders"])
