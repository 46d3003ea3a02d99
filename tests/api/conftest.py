import pytest
from PIL import Image

from cltheory_api.server import serving
from cltheory_service.runtime.processes import ports
from tests.doubles import spec, submit, work_off


@pytest.fixture
def ran(service):
    return lambda *args, **fields: work_off(service, submit(service, spec(*args, **fields))).id


@pytest.fixture
def rows(api):
    return lambda query="": api.get(f"/v1/results?{query}").raise_for_status().json()["items"]


@pytest.fixture
def series(api):
    return lambda query: api.get(f"/v1/scaling?{query}").raise_for_status().json()["series"]


@pytest.fixture
def url(service):
    """The API on a real loopback port."""
    with ports.listen(0) as listener, serving(service, listener) as address:
        yield address


@pytest.fixture
def folder(tmp_path, images):
    for number, (x, y) in enumerate(zip(images["x_train"][:40], images["y_train"], strict=False)):
        (path := tmp_path / "tints" / "rgb"[y] / f"{number}.png").parent.mkdir(0o777, True, True)
        Image.fromarray(x).save(path)
    return tmp_path / "tints"
