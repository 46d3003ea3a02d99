"""Every error as an RFC 9457 problem document, or for a browser as a page."""

import errno
from collections.abc import Mapping, Sequence
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from cltheory_api.pages.rendering import render, wants_a_page
from cltheory_core.problems import InvalidInput, Problem, rejected_value
from cltheory_service.errors import (
    Conflict,
    DiskFull,
    Forbidden,
    NotFound,
    ServiceError,
    TooLarge,
    Unavailable,
)
from cltheory_service.runtime import disk
from cltheory_workers.storage import StorageError

_STATUS: dict[type[ServiceError], int] = {
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    TooLarge: 413,
    Unavailable: 503,
    DiskFull: 507,
}


class ProblemDocument(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[Problem]


class _Refusal(JSONResponse):
    def __init__(self, problem: ProblemDocument, headers: Mapping[str, str] | None) -> None:
        super().__init__(problem.model_dump(), problem.status, headers, "application/problem+json")
        self._problem, self._extra = problem, headers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if wants_a_page(Request(scope)):
            page = render("error.html", problem=self._problem)
            return await HTMLResponse(page, self.status_code, self._extra)(scope, receive, send)
        return await super().__call__(scope, receive, send)


def install(app: FastAPI) -> None:
    @app.exception_handler(InvalidInput)
    def invalid_input(_: Request, error: InvalidInput) -> JSONResponse:
        return respond(422, str(error), error.problems)

    @app.exception_handler(RequestValidationError)
    def invalid_request(request: Request, error: RequestValidationError) -> JSONResponse:
        # A place is ("query", NAME, ...) or ("body", NAME, ...), or the body as a whole.
        problems = (rejected_value(str(one["loc"][:2][-1]), one) for one in error.errors())
        return invalid_input(request, InvalidInput(*problems))

    @app.exception_handler(ServiceError)
    def refused(_: Request, error: ServiceError) -> JSONResponse:
        later = {"Retry-After": "5"} if isinstance(error, Unavailable) else None
        return respond(_STATUS[type(error)], str(error), headers=later)

    @app.exception_handler(StorageError)
    def no_storage(request: Request, error: StorageError) -> JSONResponse:
        return refused(request, Unavailable(str(error)))

    @app.exception_handler(OSError)
    def no_room(request: Request, error: OSError) -> JSONResponse:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise error
        return refused(request, DiskFull(disk.FULL))

    @app.exception_handler(HTTPException)
    def no_such_route(request: Request, error: HTTPException) -> JSONResponse:
        detail = f"{request.method} {request.url.path}: {error.detail}; /docs lists the routes"
        return respond(error.status_code, detail, headers=error.headers)

    @app.exception_handler(Exception)
    def unexpected(_: Request, error: Exception) -> JSONResponse:
        return respond(500, f"{type(error).__name__}; the service's log has the traceback")


def respond(
    status: int,
    detail: str,
    problems: Sequence[Problem] = (),
    headers: Mapping[str, str] | None = None,
) -> JSONResponse:
    document = ProblemDocument(
        title=HTTPStatus(status).phrase, status=status, detail=detail, errors=list(problems)
    )
    return _Refusal(document, headers)
