from typing import Any

from fastapi import APIRouter

from cltheory_api.routes.inputs import only
from cltheory_service.catalog.build import catalog
from cltheory_service.catalog.schemas import Catalog
from cltheory_service.spec.schema import spec_schema

router = APIRouter(tags=["catalog"])


@router.get("/catalog", dependencies=only())
def get_catalog() -> Catalog:
    """Every part, option, metric and claim, with ranges and meanings."""
    return catalog()


@router.get("/spec-schema", dependencies=only())
def get_spec_schema() -> dict[str, Any]:
    """The JSON Schema of a spec, for editors."""
    return spec_schema()
