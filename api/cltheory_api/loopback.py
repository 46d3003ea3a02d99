"""Keeps web pages on other sites away from a service that asks for no token."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from cltheory_api.connection import LOCAL_HOSTS
from cltheory_api.problems import respond


class LocalCallersOnly:
    """A foreign Origin is another site's script, and a foreign Host is DNS rebinding."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            for name, prefix in (("Host", "//"), ("Origin", "")):
                if name in headers and not _is_local(prefix + headers[name]):
                    answer = respond(403, f"the {name} header must name 127.0.0.1 or localhost")
        await answer(scope, receive, send)


def _is_local(url: str) -> bool:
    try:
        return urlsplit(url).hostname in LOCAL_HOSTS
    except ValueError:
        return False
