"""Requests to a service, and its refusals as exceptions."""

import contextlib
import json
import os
import ssl
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import httpx
from pydantic import BaseModel

from cltheory_core.problems import Problem, refusal

DEFAULT_URL = "http://127.0.0.1:8000"
LOCAL_HOSTS = {"127.0.0.1", "localhost", "::1"}

Answer = TypeVar("Answer", bound=BaseModel)
Query: TypeAlias = Mapping[str, Any] | None


class ApiError(Exception):
    """A request to the service was rejected, or got no usable answer.

    Args:
        detail: The message, which says what went wrong and what to do.
        status: The HTTP status, or None if there is none, as when the service did not answer.
        problems: What was wrong with the input, each with a `field`, a `cause` and a `fix`.

    Attributes:
        status: The HTTP status, such as 404 for an unknown sweep or 422 for invalid input, or None.
        problems: The problems, as a tuple. It is empty unless the input was invalid.

    Example:
        >>> import cltheory
        >>> study = cltheory.run({"parameters": {"steps": 5}, "analysers": []}, progress=False)
        >>> try:
        ...     study.scaling("no_such_metric", by="d")
        ... except cltheory.ApiError as error:
        ...     print(error.status, error.problems[0].field)
        422 metric
    """

    def __init__(
        self, detail: str, status: int | None = None, problems: Sequence[Problem] = ()
    ) -> None:
        super().__init__(detail)
        self.status, self.problems = status, tuple(problems)


class Connection:
    def __init__(
        self,
        url: str | None,
        token: str | None,
        timeout: float,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        url = url or os.environ.get("CLTHEORY_URL") or DEFAULT_URL
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        token = (token or os.environ.get("CLTHEORY_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise ApiError("the token has characters that no token has; copy it again")
        plain = self.url.startswith("http://")
        try:
            self._http = httpx.Client(
                base_url=self.url,
                transport=transport,
                headers={"Authorization": f"Bearer {token}"} if token else {},
                # Loading the trusted certificates is slow, so without TLS none is trusted.
                verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if plain else True,
                timeout=httpx.Timeout(timeout, connect=10),
                trust_env=httpx.URL(self.url).host not in LOCAL_HOSTS,  # No proxy for loopback.
            )
        except httpx.InvalidURL as error:
            raise ApiError(f"{url!r} is no address ({error}); write it as {DEFAULT_URL}") from None

    def close(self) -> None:
        self._http.close()

    def send(self, method: str, path: str, query: Query = None, **options: Any) -> httpx.Response:
        """In the query None is left out, and a collection repeats its name. Raises `ApiError`."""
        with self.stream(method, path, query, **options) as response:
            response.read()
        return response

    @contextlib.contextmanager
    def stream(
        self,
        method: str,
        path: str,
        query: Query = None,
        *,
        tolerate: int | None = None,
        **options: Any,
    ) -> Iterator[httpx.Response]:
        """As `send`, with the body still to be read."""
        pairs: Any = [(n, str(v)) for n, value in (query or {}).items() for v in _each(n, value)]
        try:
            with self._http.stream(method, path, params=pairs, **options) as response:
                if not (response.is_success or response.status_code == tolerate):
                    raise self._refusal(response)
                yield response
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            fix = "start `cltheory serve`, or set CLTHEORY_URL to the address that it prints"
            raise ApiError(f"no answer from {self.url} ({cause}); {fix}") from error

    def json(self, method: str, path: str, query: Query = None, **options: Any) -> Any:
        response = self.send(method, path, query, **options)
        try:
            return response.json()
        except ValueError:
            raise self._stranger(response.status_code) from None

    def ask(
        self, shape: type[Answer], method: str, path: str, query: Query = None, **options: Any
    ) -> Answer:
        return shape.model_validate(self.json(method, path, query, **options))

    def items(self, path: str, query: Query = None) -> Iterator[Any]:
        """Of every page of a list."""
        cursor = None
        while True:
            page = self.json("GET", path, {**(query or {}), "cursor": cursor})
            if not isinstance(page, dict) or "items" not in page:
                raise self._stranger(200)
            yield from page["items"]
            if (cursor := page["next"]) is None:
                return

    def _refusal(self, response: httpx.Response) -> ApiError:
        if not response.headers.get("content-type", "").startswith("application/problem+json"):
            return self._stranger(response.status_code)
        document = json.loads(response.read())
        problems = [Problem(e["field"], e["cause"], e["fix"]) for e in document.get("errors", ())]
        return ApiError(document["detail"], response.status_code, problems)

    def _stranger(self, status: int) -> ApiError:
        detail = f"{self.url} answered {status}, but not as a cltheory service does"
        return ApiError(f"{detail}; check CLTHEORY_URL", status)


def _each(name: str, value: Any) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return [value]
    if not (values := list(value)):  # It would be sent as no filter, and so match everything.
        raise refusal(name, "is empty", "give it a value, or leave it out")
    return values
