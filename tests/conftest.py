import atexit
import gc
import os
import re
import shutil
import socket
import tempfile
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

from benchmarks.gpu import CUDA_TESTS
from tests.hub import Hub, as_a_new_machine, forget_lookups
from tests.plugins import Site

# The core's tests also run where the service's packages are missing, as on a bare GPU box.
pytest_plugins = ["tests.service.fixtures"] if find_spec("cltheory_service") else []

if find_spec("hypothesis"):
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, max_examples=40, database=None
    )
    settings.load_profile("seeded")

# Idle BLAS threads spin, on cores that other tests need. The variable is for what loads later.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
threadpool_limits(1, "blas")
torch.set_num_threads(1)

# No test reads the user's models, or reaches the hub unless it says so.
_MODELS = tempfile.mkdtemp(prefix="cltheory-models-")
atexit.register(shutil.rmtree, _MODELS, ignore_errors=True)
os.environ |= {"HF_HUB_CACHE": _MODELS, "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def pytest_collection_finish():
    gc.freeze()  # Or the collector spends a tenth of the run on the imports and the test cases.


def pytest_itemcollected(item):
    """Marks each case that has "cuda" as a parameter. Nothing else skips for want of a GPU, so
    a CUDA test that is written in another way fails on a CPU."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if any(isinstance(value, str) and value == "cuda" for value in parameters):
        if not item.nodeid.startswith(CUDA_TESTS):
            raise pytest.UsageError(f"{item.nodeid}: `benchmarks.gpu` runs only {CUDA_TESTS}")
        item.add_marker("cuda")
        item.add_marker(pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


@pytest.fixture(autouse=True)
def _no_outside_names(monkeypatch):
    """A test that opens a public data set by mistake finds itself offline, and fetches nothing."""
    look_up = socket.getaddrinfo
    allowed = (socket.gethostname(), "huggingface.co", "hf.co")  # The hub has a switch of its own.

    def local_only(host, *rest, **options):
        if re.search(r"\.[a-z]+$", str(host)) and not host.endswith(allowed):
            raise socket.gaierror(socket.EAI_NONAME, f"tests may not look up {host}")
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", local_only)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """An empty hub on loopback, at `url`, and an empty cache."""
    hub = Hub()
    with hub.serving() as hub.url:
        as_a_new_machine(monkeypatch, tmp_path / "models", hub.url)
        yield hub
    forget_lookups()


@pytest.fixture
def site(monkeypatch, tmp_path):
    """Where a test installs plug-ins."""
    site = Site(tmp_path / "site", monkeypatch)
    yield site
    site.unload()


@pytest.fixture
def images():
    """Arrays in the layout of an .npz: small colour images whose class sets their tint."""
    random = np.random.default_rng(0)
    y = random.integers(3, size=200)
    x = (random.integers(150, size=(200, 8, 8, 3)) + 100 * np.eye(3)[y, None, None]).astype("uint8")
    return {"x_train": x[:136], "y_train": y[:136], "x_test": x[136:], "y_test": y[136:]}


@pytest.fixture
def npz(tmp_path):
    def save(**arrays):
        path = tmp_path / f"{len(list(tmp_path.glob('*.npz')))}.npz"
        np.savez(path, **arrays)
        return path

    return save
