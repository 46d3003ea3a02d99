"""The values with which trials ran before an option existed. Migrations and bundles share them."""

from collections.abc import Mapping
from typing import Any

_TWO_VIEWS = {"views": 2, "small_views": 0, "small_side": 0.5, "small_area": 0.4}


def with_options_of_0009(parameters: Mapping[str, Any]) -> dict[str, Any]:
    ours = parameters.get("objective") == "sigreg" and "sigreg.package" not in parameters
    views = {f"sigreg.{option}": value for option, value in _TWO_VIEWS.items() if ours}
    return {**parameters, "micro_batch": None, **views}
