from fastapi import APIRouter

from cltheory_service.catalog import Catalog, catalog

router = APIRouter(tags=["catalog"])


@router.get("/catalog")
def get_catalog() -> Catalog:
    """Every part, option and metric, with ranges and meanings."""
    return catalog()
