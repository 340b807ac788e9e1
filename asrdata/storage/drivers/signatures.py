"""Telling the part of a URL that names a file from the part that grants access to it.

A signature of S3, Google Cloud, CloudFront or Azure in the query is no part of a cache entry's name, if the server
gives an ETag or a date. Any other parameter is part of the name.
"""

from __future__ import annotations

import re

from asrdata.storage.locations import is_http

_SCHEMES = {
    "x-amz-signature": r"x-amz-(algorithm|credential|date|expires|signedheaders|security-token|content-sha256)",
    "x-goog-signature": r"x-goog-(algorithm|credential|date|expires|signedheaders)",
    "signature": r"expires|awsaccesskeyid|googleaccessid|key-pair-id|keyname|policy|x-amz-security-token",
    "sig": r"s(v|s|rt|p|t|e|r|i|ip|pr|koid|ktid|kt|ke|ks|kv)",
}
"""For the signature of S3, Google Cloud, their older forms and CDNs, and Azure: the parameters that go with it."""


def unsigned(location: str) -> str:
    """The location without a signature of a known kind. Other parameters stay, since they may choose the file."""
    path, _, query = location.partition("?")
    if not query or not is_http(location):
        return location
    parameters = [(each.partition("=")[0].lower(), each) for each in query.split("&")]
    signing = "|".join(f"{name}|{_SCHEMES[name]}" for name, _ in parameters if name in _SCHEMES)
    if not signing:
        return location
    kept = "&".join(each for name, each in parameters if not re.fullmatch(signing, name))
    return f"{path}?{kept}" if kept else path
