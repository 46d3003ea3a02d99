"""What several routes take from a request."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping
from typing import Annotated, Any

from fastapi import Depends, Query, Request, params

from cltheory_core.metrics import Layer
from cltheory_core.problems import InvalidInput, Problem, suggest
from cltheory_service.errors import Forbidden, TooLarge
from cltheory_service.records import Caller
from cltheory_service.results.select import Selection
from cltheory_service.service import SweepService
from cltheory_service.spec.document import MAX_SPEC_BYTES


def _service(request: Request) -> SweepService:
    service: SweepService = request.app.state.service
    return service


def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _document(request: Request) -> bytes:
    return b"".join([chunk async for chunk in limited_body(request, MAX_SPEC_BYTES, "a spec")])


def document_body(example: Mapping[str, Any], *, required: bool = True) -> dict[str, Any]:
    """What OpenAPI should say of a route that takes a `Document`."""
    content = {
        "application/json": {"schema": {"type": "object"}, "example": example},
        "application/yaml": {"schema": {"type": "string"}},
    }
    return {"requestBody": {"required": required, "content": content}}


TheService = Annotated[SweepService, Depends(_service)]
TheCaller = Annotated[Caller, Depends(_caller)]
Document = Annotated[bytes, Depends(_document)]
"""JSON or YAML, under any content type."""
OptionalLimit = Annotated[int | None, Query(ge=1, le=10_000, description="Left out: all.")]
Limit = Annotated[int, Query(ge=1, le=10_000, description="Most items on a page.")]
Step = Annotated[int | None, Query(ge=0, lt=1 << 31)]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="A page's `next`.")]


def check_query(request: Request, single: Collection[str], *, closed: bool = True) -> None:
    """An option that is misspelt or repeated must not be passed over in silence."""
    query = request.query_params
    problems = [Problem(n, "is repeated", "give it once") for n in single if query.getlist(n)[1:]]
    if closed:
        problems += [Problem(n, "unknown", suggest(n, single)) for n in query if n not in single]
    if problems:
        raise InvalidInput(*problems)


def only(*options: str) -> list[params.Depends]:
    """The dependencies of a route that takes just these query options."""

    def check(request: Request) -> None:
        check_query(request, options)

    return [Depends(check)]


def for_admins(refusal: str) -> list[params.Depends]:
    """List it first, so that others hear only this refusal, and nothing about their input."""

    def check(caller: TheCaller) -> None:
        if not caller.admin:
            raise Forbidden(refusal)

    return [Depends(check)]


def selection(*options: str, repeatable: Collection[str] = ()) -> Callable[..., Selection]:
    """Every query name that is not one of the route's own options is a filter."""

    def read(
        request: Request,
        sweep: Annotated[list[str] | None, Query(description="Left out: all sweeps.")] = None,
        step: Step = None,
        layer: Layer | None = None,
    ) -> Selection:
        single = {"step", "layer", "format", *options}
        check_query(request, single, closed=False)
        names = request.query_params.keys() - {"sweep", *single, *repeatable}
        filters = {name: request.query_params.getlist(name) for name in sorted(names)}
        return Selection(sweep or (), filters, step, layer)

    return read


async def limited_body(request: Request, limit: int, what: str) -> AsyncIterator[bytes]:
    """The body's chunks. Refuses as soon as it is known to be too large."""
    refusal = TooLarge(f"{what} may have at most {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > limit:
            raise refusal
        yield chunk
