"""MLflow's address. It admits just those whom the API admits, and passes their requests on."""

import contextlib
import os
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import httpx
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse

from cltheory_api import problems
from cltheory_api.access import Gate, Reach
from cltheory_api.routes import sign_in
from cltheory_api.server import serving
from cltheory_service.runtime.home import Tokens
from cltheory_service.runtime.processes.ports import LOOPBACK

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]
_OF_ONE_HOP = {b"connection", b"keep-alive", b"transfer-encoding", b"upgrade", b"expect"}
_FOR_THE_GATE = {b"host", b"origin", b"authorization", b"cookie"}
_SET_BY_OUR_SERVER = {b"date", b"server"}


@contextlib.contextmanager
def presenting(
    tokens: Tokens, reach: Reach, listener: socket.socket, mlflow: Path
) -> Iterator[str]:
    """Serves the MLflow that listens on this Unix socket. Gives a URL that this process can use."""
    secret = os.environ["MLFLOW_TRACKING_TOKEN"] = secrets.token_urlsafe(32)
    for other in ("USERNAME", "PASSWORD", "AUTH", "AWS_SIGV4"):  # MLflow's client prefers these.
        os.environ.pop(f"MLFLOW_TRACKING_{other}", None)
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    transport = httpx.AsyncHTTPTransport(uds=str(mlflow), verify=False, limits=httpx.Limits())
    app.state.tokens, app.state.mlflow = tokens, transport
    problems.install(app)
    app.include_router(sign_in.router)
    app.add_route("/{path:path}", _pass_on, _METHODS)
    # MLflow's pages even search by POST. The check of the Origin keeps other sites' pages out.
    app.add_middleware(Gate, tokens, reach, cookie_methods=_METHODS, own_secret=secret)
    with serving(app, listener, reach) as url:
        yield url.replace("//0.0.0.0", f"//{LOOPBACK}")


async def _pass_on(request: Request) -> Response:
    async def content() -> AsyncIterator[bytes]:
        async with contextlib.aclosing(answer):
            async for chunk in answer.aiter_raw():
                yield chunk

    path, query = request.scope["raw_path"], request.scope["query_string"]
    has_body = not {"content-length", "transfer-encoding"}.isdisjoint(request.headers)
    onward = httpx.Request(
        request.method,
        "http://localhost",
        headers=[one for one in request.headers.raw if one[0] not in _OF_ONE_HOP | _FOR_THE_GATE],
        content=request.stream() if has_body else None,
        extensions={"target": path + (query and b"?" + query)},
    )
    try:
        answer: httpx.Response = await request.app.state.mlflow.handle_async_request(onward)
    except httpx.TransportError as error:
        return problems.respond(503, f"MLflow does not answer ({error}); try again soon")
    response = StreamingResponse(content(), answer.status_code)
    headers = ((name.lower(), value) for name, value in answer.headers.raw)
    response.raw_headers = [
        one for one in headers if one[0] not in _OF_ONE_HOP | _SET_BY_OUR_SERVER
    ]
    return response
