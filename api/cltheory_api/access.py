"""Who is calling, and whether they may. Every request passes here before any route."""

from collections.abc import Collection
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from cltheory_api.problems import respond
from cltheory_service.errors import Unavailable
from cltheory_service.records import LOCAL, Caller
from cltheory_service.reports.html import sign_in_page
from cltheory_service.runtime.home import Tokens
from cltheory_service.runtime.processes.ports import LOOPBACK, is_loopback

_FOR_ANYBODY = {"/healthz", "/readyz", "/sign-in", "/sign-out"}


class Gate:
    """Sets `request.state.caller`. `exposed` is for a service that listens beyond loopback.

    A token is needed there, behind a proxy, and wherever one has ever been made.
    """

    def __init__(self, app: ASGIApp, tokens: Tokens, exposed: bool, hosts: Collection[str]) -> None:
        self._app, self._tokens, self._exposed = app, tokens, exposed
        self._proxied = {host.lower() for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http":
            request = Request(scope)
            refusal = self._check_site(request)
            if not refusal and scope["path"] not in _FOR_ANYBODY:
                try:
                    request.state.caller = caller = await run_in_threadpool(self._identify, request)
                    refusal = None if caller else _ask_for_token(request)
                except Unavailable as error:
                    refusal = respond(503, str(error))
        await (refusal or self._app)(scope, receive, send)

    def _check_site(self, request: Request) -> Response | None:
        """A foreign Origin is another site's script, and a foreign Host is DNS rebinding."""
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        place, site = _address(f"//{host or LOOPBACK}"), _address(origin or "")
        if not (self._exposed or place[0] in self._proxied or is_loopback(place[0])):
            name = "Host"
        elif origin is None or site[0] in self._proxied or _same_site(site, place):
            return None
        else:
            name = "Origin"
        fix = "must name this service; behind a proxy, set CLTHEORY_ALLOWED_HOSTS"
        return respond(403, f"the {name} header {fix}")

    def _identify(self, request: Request) -> Caller | None:
        if not (self._exposed or self._proxied or self._tokens.ever_made()):
            return LOCAL
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._tokens.holder(secret.strip())
        # A cookie only reads, so no other site can make a browser change anything.
        shown = request.cookies.get(cookie_name(request), "")
        return self._tokens.pass_holder(shown) if request.method in ("GET", "HEAD") else None


def _address(url: str) -> tuple[str, int | None]:
    try:
        parts = urlsplit(url)
        return parts.hostname or "", parts.port
    except ValueError:
        return "", None


def _same_site(one: tuple[str, int | None], other: tuple[str, int | None]) -> bool:
    """Another port is another program's page."""
    (name, port), (other_name, other_port) = one, other
    same_name = name == other_name != "" or (is_loopback(name) and is_loopback(other_name))
    return same_name and port == other_port


def cookie_name(request: Request) -> str:
    """Browsers share cookies between a host's ports, and two services may run on one host."""
    port = request.headers.get("Host", "").rpartition(":")[2]
    return f"cltheory-{port}" if port.isascii() and port.isdigit() else "cltheory"


def _ask_for_token(request: Request) -> Response:
    headers = {"WWW-Authenticate": "Bearer"}
    if request.method == "GET" and "text/html" in request.headers.get("Accept", ""):
        query = request.scope["query_string"].decode("latin-1")
        return HTMLResponse(
            sign_in_page(request.scope["path"] + (query and f"?{query}")), 401, headers
        )
    if "Authorization" in request.headers:
        return respond(401, "the token is unknown, or has been revoked", headers=headers)
    fix = "set CLTHEORY_TOKEN, or send it as `Authorization: Bearer TOKEN`"
    return respond(401, f"this service needs a token; {fix}", headers=headers)
