"""The service in this process, with its home's own MLflow and a Ray that outlasts it.

Ray keeps nothing in a home, and it and the service's imports are most of what a start costs.
"""

import contextlib
import os
from pathlib import Path
from unittest import mock

from cltheory_api.access import Reach
from cltheory_api.app import create_app
from cltheory_api.mlflow_front import presenting
from cltheory_api.server import serving
from cltheory_service.cluster.embedded import EmbeddedRay
from cltheory_service.runtime import stack
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.processes import ports
from cltheory_service.runtime.processes.environment import scratch_folder
from cltheory_service.settings import Settings
from cltheory_service.stored_state import open_state
from tests.stack.service import Service, with_less_collecting


@contextlib.contextmanager
def running_ray(folder):
    home = Home(folder)
    with home.claim(), scratch_folder() as scratch:
        with mock.patch.dict(os.environ, with_less_collecting(os.environ)):
            ray = EmbeddedRay(home, Path(scratch), Settings(home=folder, cpus=1, gpus=0))
        try:
            ray.wait()
            yield ray
        finally:
            ray.stop()


@contextlib.contextmanager
def served_on(ray, home):
    """What `cltheory serve` brings up, but for Ray."""

    class Borrowed:
        url, token, cluster, launch = ray.url, ray.token, ray.cluster, ray.launch

        def _nothing(self, *_):
            pass

        __init__ = wait = revive = stop = _nothing

    def present(mlflow):
        return presenting(state.tokens, Reach(), for_mlflow, mlflow)

    settings, served = Settings(home=home), Service()
    with (
        mock.patch.dict(os.environ, with_less_collecting(os.environ)),
        mock.patch.object(stack, "EmbeddedRay", Borrowed),
        ports.listen(0) as for_api,
        ports.listen(0) as for_mlflow,
        open_state(settings) as state,
        stack.running_stack(state, settings, present) as running,
        serving(create_app(running.service, Reach()), for_api, Reach()) as url,
    ):
        served.urls, served.headers = {"API": url, "MLflow": running.service.mlflow_url}, {}
        yield served
