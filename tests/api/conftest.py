import pytest

from cltheory_api.server import serving
from cltheory_service.processes import ports
from tests.doubles import spec, submit, work_off


@pytest.fixture
def ran(lab):
    return lambda *args, **fields: work_off(lab, submit(lab, spec(*args, **fields))).id


@pytest.fixture
def rows(api):
    return lambda query="": api.get(f"/v1/results?{query}").raise_for_status().json()["items"]


@pytest.fixture
def series(api):
    return lambda query: api.get(f"/v1/scaling?{query}").raise_for_status().json()["series"]


@pytest.fixture
def url(lab):
    """The API on a real loopback port."""
    with ports.listen(0) as listener, serving(lab, listener) as address:
        yield address
