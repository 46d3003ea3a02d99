"""Who is calling, and whether they may. Every request passes here before any route."""

import hashlib
import hmac
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cltheory_api.accounts import is_own
from cltheory_api.pages.rendering import sign_in_page, wants_a_page
from cltheory_api.problems import respond
from cltheory_service.errors import Unavailable
from cltheory_service.records import LOCAL, Caller
from cltheory_service.runtime.places import Tokens
from cltheory_service.runtime.processes.ports import LOOPBACK, is_loopback

_FOR_ANYBODY = {"/healthz", "/readyz", "/sign-in", "/sign-out"}
KEY_HEADER = "Cltheory-Key"


@dataclass(frozen=True)
class Reach:
    """Who can connect: others than this machine if it is `exposed`, or a proxy by these names."""

    exposed: bool = False
    hosts: Collection[str] = ()

    @property
    def is_local(self) -> bool:
        return not (self.exposed or self.hosts)


class Gate:
    """Sets `request.state.caller`, and `request.state.admitted`, which asks again.

    A local service that has never had a token admits its own account, and any other asks for a
    token. A cookie stands for one in the `cookie_methods`, and in others only with its key.
    `own_authorization` is the header with which the service itself calls.
    """

    def __init__(
        self,
        app: ASGIApp,
        tokens: Tokens,
        reach: Reach,
        cookie_methods: Collection[str] = ("GET", "HEAD"),
        own_authorization: str | None = None,
    ) -> None:
        self._app, self._tokens, self._reach = app, tokens, reach
        self._cookie_methods, self._own_authorization = cookie_methods, own_authorization
        self._proxied = {host.lower() for host in reach.hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def guarded(message: Message) -> None:
            """Or Back would show it after signing out, and another site could frame its buttons."""
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.setdefault("X-Frame-Options", "SAMEORIGIN")
                if "max-age" not in headers.get("Cache-Control", ""):  # Scripts have one.
                    headers["Cache-Control"] = "no-store"
            await send(message)

        refusal = None
        if scope["type"] == "http":
            request = Request(scope)
            refusal = self._check_site(request)
            if not refusal and scope["path"] not in _FOR_ANYBODY:
                try:
                    refusal = await run_in_threadpool(self._admit, request)
                except Unavailable as error:
                    refusal = respond(503, str(error))
        await (refusal or self._app)(scope, receive, guarded)

    def _admit(self, request: Request) -> Response | None:
        request.state.admitted = lambda: self._identify(request) is not None
        request.state.caller = caller = self._identify(request)
        if caller:
            return None
        if self._asks_for_tokens():
            return _ask_for_token(request)
        fix = "to share it, that account makes a token for each user: see `cltheory token --help`"
        detail = f"only the account that started this service may use it; {fix}"
        return respond(401, detail, headers={"WWW-Authenticate": "Bearer"})

    def _asks_for_tokens(self) -> bool:
        return not self._reach.is_local or self._tokens.ever_made()

    def _check_site(self, request: Request) -> Response | None:
        """A foreign Origin is another site's script, and a foreign Host is DNS rebinding."""
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        place, site = _address(f"//{host or LOOPBACK}"), _address(origin or "")
        if not (self._reach.exposed or place[0] in self._proxied or is_loopback(place[0])):
            name = "Host"
        elif origin is None or site[0] in self._proxied or _same_site(site, place):
            return None
        else:
            name = "Origin"
        fix = "must name this service; behind a proxy, set CLTHEORY_ALLOWED_HOSTS"
        return respond(403, f"the {name} header {fix}")

    def _identify(self, request: Request) -> Caller | None:
        header, own = request.headers.get("Authorization", ""), self._own_authorization
        if own and hmac.compare_digest(header.encode(), own.encode()):
            return LOCAL
        if not self._asks_for_tokens():
            client, server = request.scope["client"], request.scope["server"]
            return LOCAL if client and is_own(client, server) else None
        scheme, _, secret = header.partition(" ")
        if scheme.lower() == "bearer":
            return self._tokens.holder(secret.strip())
        # A browser sends the cookie from the pages of the host's other ports too.
        origin, host = request.headers.get("Origin"), request.headers.get("Host")
        if origin is not None and not _same_site(_address(origin), _address(f"//{host}")):
            return None
        reads = request.method in self._cookie_methods
        ending = "" if reads else seal(request.headers.get(KEY_HEADER, ""))
        valid = [one for one in passes(request) if one.endswith(ending)]
        return self._tokens.signed_in(valid)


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


def seal(key: str) -> str:
    """What ends the cookie of a browser that holds this key.

    Servers on the host's other ports get the cookie too, but only our pages can read the key.
    """
    return "." + hashlib.sha256(key.encode(errors="replace")).hexdigest()


def cookie_name(request: Request) -> str:
    """Browsers share cookies between a host's ports, and two services may run on one host."""
    port = request.headers.get("Host", "").rpartition(":")[2]
    return f"cltheory-{port}" if port.isascii() and port.isdigit() else "cltheory"


def passes(request: Request) -> list[str]:
    """Those of every port, so that one sign-in serves for the API and for MLflow."""
    return [value for name, value in request.cookies.items() if name.startswith("cltheory")]


def _ask_for_token(request: Request) -> Response:
    headers = {"WWW-Authenticate": "Bearer"}
    if wants_a_page(request):
        query = request.scope["query_string"].decode("latin-1")
        return HTMLResponse(
            sign_in_page(request.scope["path"] + (query and f"?{query}")), 401, headers
        )
    if "Authorization" in request.headers:
        return respond(401, "the token is unknown, or has been revoked", headers=headers)
    if KEY_HEADER in request.headers:
        return respond(401, "this browser must sign in again to change anything", headers=headers)
    variables = "CLTHEORY_TOKEN (for MLflow's client, MLFLOW_TRACKING_TOKEN)"
    fix = f"set {variables}, or send it as `Authorization: Bearer TOKEN`"
    return respond(401, f"this service needs a token; {fix}", headers=headers)
