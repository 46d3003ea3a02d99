"""MLflow's address. It admits just those whom the API admits, and passes their requests on."""

import base64
import contextlib
import json
import os
import re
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
from cltheory_api.routes.inputs import limited_body
from cltheory_api.server import serving
from cltheory_service.records import LOCAL
from cltheory_service.runtime.places import Tokens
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
    # MLflow's client prefers a password to a token, and these variables to the user's own file.
    user, secret = "cltheory", secrets.token_urlsafe(32)
    os.environ.update(MLFLOW_TRACKING_USERNAME=user, MLFLOW_TRACKING_PASSWORD=secret)
    for other in ("AUTH", "AWS_SIGV4"):
        os.environ.pop(f"MLFLOW_TRACKING_{other}", None)
    own = "Basic " + base64.b64encode(f"{user}:{secret}".encode()).decode()
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    transport = httpx.AsyncHTTPTransport(uds=str(mlflow), verify=False, limits=httpx.Limits())
    app.state.tokens, app.state.mlflow = tokens, transport
    problems.install(app)
    app.include_router(sign_in.router)
    app.add_route("/{path:path}", _pass_on, _METHODS)
    # MLflow's pages even search by POST. The check of the Origin keeps other sites' pages out.
    app.add_middleware(Gate, tokens, reach, cookie_methods=_METHODS, own_authorization=own)
    with serving(app, listener, reach) as url:
        yield url.replace("//0.0.0.0", f"//{LOOPBACK}")


async def _pass_on(request: Request) -> Response:
    async def content() -> AsyncIterator[bytes]:
        async with contextlib.aclosing(answer):
            async for chunk in answer.aiter_raw():
                yield chunk

    if not (caller := getattr(request.state, "caller", None)):  # One of the API's open paths.
        return problems.respond(404, "MLflow has no such page")
    body: bytes | AsyncIterator[bytes] = request.stream()
    if caller != LOCAL and re.search("experiments/+create", request.scope["path"]):
        body = b"".join([chunk async for chunk in limited_body(request, 1 << 20, "an experiment")])
        if not _names_no_place(body):
            detail = "an experiment may have a name and tags, and no artifact_location"
            return problems.respond(403, detail)
    path, query = request.scope["raw_path"], request.scope["query_string"]
    has_body = not {"content-length", "transfer-encoding"}.isdisjoint(request.headers)
    onward = httpx.Request(
        request.method,
        "http://localhost",
        headers=[one for one in request.headers.raw if one[0] not in _OF_ONE_HOP | _FOR_THE_GATE],
        content=body if has_body else None,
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


def _names_no_place(body: bytes) -> bool:
    """MLflow would read and write in any folder that an experiment names, the home's too."""
    with contextlib.suppress(ValueError, AttributeError):
        return all(key in ("name", "tags") or not value for key, value in json.loads(body).items())
    return False
