"""The pages' templates, and the scripts that they load."""

import base64
import functools
import hashlib
from importlib.resources import files
from pathlib import Path
from typing import Any

from fastapi import Request

from cltheory_service.reports.rendering import environment_of

ASSETS = {
    **{f"{n}.js": (__package__, f"static/{n}.js") for n in ("pages", "plots", "live", "forms")},
    "plotly.js": ("plotly", "package_data/plotly.min.js"),
    "swagger.js": ("fastapi_offline", "static/swagger-ui-bundle.js"),
    "swagger.css": ("fastapi_offline", "static/swagger-ui.css"),
}
"""Each one's package, and its place there."""


def asset_file(name: str) -> Path:
    package, place = ASSETS[name]
    return Path(str(files(package) / place))


@functools.cache
def _asset(name: str) -> str:
    """Its address, which changes with its content, so that a browser may keep it."""
    return f"/static/{name}?{hashlib.sha256(asset_file(name).read_bytes()).hexdigest()[:12]}"


def render(template: str, **context: Any) -> str:
    found = environment_of(__package__).get_template(template)
    return found.render(live=True, asset=_asset, **context)


def wants_a_page(request: Request) -> bool:
    return request.method == "GET" and "text/html" in request.headers.get("Accept", "")


def sign_in_page(destination: str, refusal: str = "") -> str:
    """Its script is inside it, since one who has yet to sign in can load nothing."""
    script = (Path(__file__).parent / "static/sign-in.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return render(
        "sign-in.html", destination=destination, refusal=refusal, script=script, digest=digest
    )
