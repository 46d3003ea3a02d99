"""What every page takes from a request: who is looking, and the view that its address holds."""

import hashlib
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlencode, urlsplit

from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from cltheory_api.pages.rendering import render
from cltheory_api.routes.inputs import TheCaller, TheService
from cltheory_api.routes.turns import subject, turn_to_answer
from cltheory_core.problems import refusal
from cltheory_service.ownership import may_change
from cltheory_service.records import LOCAL, Progress
from cltheory_service.results.matching import is_number
from cltheory_service.runtime.processes.ports import is_loopback

WHOLE_HEADER = "Cltheory-Whole"
"""Its value is `soon` where part of a slow answer is better than a wait for all of it."""
OPTIONS = {"sweep", "step", "layer", "format", "metric", "by", "between", "baseline", "range"}
OPTIONS |= {"predict", "floor", "best_over", "best_by", "goal", "title", "view", "where", "against"}
OPTIONS |= {"sort", "order", "page"}
"""An address uses these itself, so a table's column of such a name can be no filter."""
_MOST_AT_ONCE, _MOST_CHOICES = 200, 16


@dataclass(frozen=True)
class Visit:
    request: Request
    service: TheService
    caller: TheCaller

    @property
    def user(self) -> str | None:
        return None if self.caller == LOCAL else self.caller.user

    def may_change(self, owner: str) -> bool:
        return may_change(self.caller, owner)

    def needs_tunnel(self, url: str) -> bool:
        """Whether that address is the service's own loopback, and the browser is elsewhere."""
        return bool(loopback_port(url)) and not is_loopback(self.request.url.hostname or "")

    def address(self, changes: Mapping[str, Any] | None = None, path: str = "") -> str:
        """This view, with some options changed. None removes one."""
        changes = changes or {}
        kept = [one for one in self.request.query_params.multi_items() if one[0] not in changes]
        kept += [(name, value) for name, value in changes.items() if value is not None]
        return (path or self.request.url.path) + (f"?{urlencode(kept, True)}" if kept else "")

    def page(self, template: str, **context: Any) -> Response:
        return HTMLResponse(render(template, visit=self, service=self.service, **context))


TheVisit = Annotated[Visit, Depends()]


def loopback_port(url: str) -> int | None:
    place = urlsplit(url)
    return place.port if is_loopback(place.hostname or "") else None


def version_of(progresses: Iterable[Progress]) -> str:
    """It changes whenever a page on these sweeps would."""
    moving = {"seconds_left": True, "waiting": True, "sweep": {"slots", "waiting"}}
    facts = [one.model_dump(exclude=moving) for one in progresses]  # type: ignore[arg-type]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _size(service: TheService, request: Request) -> int:
    """A page that names no sweep reads no trial."""
    return service.count_trials(sweeps) if (sweeps := subject(request)) else 0


async def _whole(request: Request, trials: Annotated[int, Depends(_size)]) -> AsyncIterator[bool]:
    if trials <= _MOST_AT_ONCE or WHOLE_HEADER in request.headers:
        async with turn_to_answer(request, trials):
            yield True
    else:
        yield False


Whole = Annotated[bool, Depends(_whole, scope="function")]
"""A page on many trials first comes without its body, and its script then asks for the whole."""


def tidy_address(request: Request) -> None:
    """Leads from what a form sends to the query that the API takes.

    Blank fields go, `where=NAME=VALUE` is a filter, and `against=NAME=VALUE` a baseline.
    """
    sent, tidy = request.query_params.multi_items(), []
    for field, text in ((field, text.strip()) for field, text in sent if text.strip()):
        name, _, value = (part.strip() for part in text.partition("="))
        if field in ("where", "against") and not (name and value):
            raise refusal(field, f"{text!r} is not allowed", "write it as NAME=VALUE")
        meanings = {"where": [(name, value)], "against": [("between", name), ("baseline", value)]}
        tidy += meanings.get(field, [(field, text)])
    if tidy != sent:
        place = f"{request.url.path}?{urlencode([*dict.fromkeys(tidy)])}"
        raise HTTPException(303, headers={"Location": place})


def choices(
    parameters: Mapping[str, Sequence[Any]], filters: Mapping[str, Sequence[str]]
) -> dict[str, list[str]]:
    """The values to offer as filters: those of each parameter that has a few, and any in use."""
    few = {
        name: sorted(values, key=lambda v: (0, v) if is_number(v) else (1, str(v)))
        for name, values in parameters.items()
        if 1 < len(values) <= _MOST_CHOICES and name not in OPTIONS
    }
    return {
        name: [*dict.fromkeys([*map(str, few.get(name, ())), *filters.get(name, ())])]
        for name in {**few, **filters}
    }
