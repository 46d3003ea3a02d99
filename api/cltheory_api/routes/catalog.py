from fastapi import APIRouter

from cltheory_service.catalog import catalog
from cltheory_service.catalog_entries import Catalog

router = APIRouter(tags=["catalog"])


@router.get("/catalog")
def get_catalog() -> Catalog:
    """Every part, option, metric and claim, with ranges and meanings."""
    return catalog()
