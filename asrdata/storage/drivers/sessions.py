"""Requests through `requests`, from any thread and after any fork, on connections that are kept alive."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any

from asrdata.errors import ConfigError
from asrdata.storage.drivers.base import MOST_CONNECTIONS
from asrdata.storage.settings import settings

if TYPE_CHECKING:
    import requests
    import requests.adapters

_MOST_HOSTS = 64


def send(method: str, url: str, options: dict[str, Any]) -> requests.Response:
    """As `requests.request(method, url, stream=True, **options)`, for less CPU time.

    That function searches the environment for proxies, certificates and a netrc file each time. Here it is done
    once for each host in each iteration.
    """
    import requests

    session, in_force, rest = _state.session(), settings(), dict(options)
    origin = "/".join(url.partition("?")[0].split("/", 3)[:3])
    proxies = tuple((rest.pop("proxies", None) or {}).items())
    if (origin, proxies) not in in_force.seen:
        in_force.seen[origin, proxies] = _environment(origin, proxies)
    netrc, usual = in_force.seen[origin, proxies]
    sending = {"timeout": in_force.timeout_seconds, "allow_redirects": True, "cert": None, **usual}
    sending.update({key: rest.pop(key) for key in ("timeout", "allow_redirects", "cert") if key in rest})
    if (verify := rest.pop("verify", None)) not in (None, True):
        sending["verify"] = verify
    rest["headers"] = {key: value for key, value in {**session.headers, **rest["headers"]}.items() if value is not None}
    rest["auth"] = rest.get("auth") or netrc
    given, rest["cookies"] = rest.get("cookies"), session.cookies
    if given:
        rest["cookies"] = session.cookies.copy()
        rest["cookies"].update(given)
    request = requests.PreparedRequest()
    try:
        request.prepare(method, url, **rest)
    except TypeError as error:
        raise ConfigError(f"storage_options do not suit requests: {error}") from error
    return session.send(request, **sending)


def _environment(origin: str, proxies: tuple[tuple[str, str], ...]) -> tuple[Any, dict[str, Any]]:
    """The host's netrc login, and the arguments for sending to it."""
    from requests.utils import get_netrc_auth

    found = _state.session().merge_environment_settings(origin, dict(proxies), True, None, None)
    return get_netrc_auth(origin), dict(found)


class _State:
    """The threads of a process share its connections. Each has its own session, which is not thread-safe."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._threads, self._lock = threading.local(), threading.Lock()
        self._adapter: requests.adapters.HTTPAdapter | None = None

    def session(self) -> requests.Session:
        import requests.adapters

        session: requests.Session | None = getattr(self._threads, "session", None)
        if session is None:
            with self._lock:
                self._adapter = self._adapter or requests.adapters.HTTPAdapter(_MOST_HOSTS, MOST_CONNECTIONS)
            session = self._threads.session = requests.Session()
            session.mount("http://", self._adapter)
            session.mount("https://", self._adapter)
        return session


_state = _State()
os.register_at_fork(after_in_child=_state.reset)
