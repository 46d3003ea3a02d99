"""Signing a browser in and out."""

import re
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from cltheory_api.access import cookie_name, passes, seal
from cltheory_api.pages.rendering import sign_in_page
from cltheory_api.routes.inputs import limited_body
from cltheory_service.runtime.places import Tokens

router = APIRouter(include_in_schema=False)


def _tokens(request: Request) -> Tokens:
    tokens: Tokens = request.app.state.tokens
    return tokens


_Tokens = Annotated[Tokens, Depends(_tokens)]


async def _form(request: Request) -> dict[str, str]:
    body = b"".join([chunk async for chunk in limited_body(request, 1 << 14, "the form")])
    return dict(parse_qsl(body.decode(errors="replace")))


@router.get("/sign-in")
def get_form(next: str = "/") -> Response:
    return HTMLResponse(sign_in_page(next))


@router.post("/sign-in")
def sign_in(
    tokens: _Tokens, request: Request, form: Annotated[dict[str, str], Depends(_form)]
) -> Response:
    wanted = form.get("next", "")
    destination = wanted if re.match(r"/\w", wanted) else "/"  # Never another site.
    ending = seal(key) if (key := form.get("key")) else ""  # Without one it can only read.
    if (shown := tokens.sign_in(form.get("token", "").strip(), ending)) is None:
        refusal = "That token is unknown, or has been revoked."
        return HTMLResponse(sign_in_page(destination, refusal), 401, {"WWW-Authenticate": "Bearer"})
    response = RedirectResponse(destination, 303)
    secure = request.url.scheme == "https"
    response.set_cookie(
        cookie_name(request),
        shown,
        tokens.PASS_SECONDS,
        secure=secure,
        httponly=True,
    )
    return response


@router.post("/sign-out")
def sign_out(tokens: _Tokens, request: Request) -> Response:
    tokens.sign_out(passes(request))
    response = RedirectResponse("/", 303, {"Clear-Site-Data": '"cache"'})
    response.delete_cookie(cookie_name(request))
    return response
