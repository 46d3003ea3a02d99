import contextlib
import itertools

import pytest

from deploy.rehearsal.compose import Project, config
from deploy.rehearsal.images import cltheory_image, postgres_image
from deploy.rehearsal.network import isolate


@pytest.fixture(scope="session")
def machine():
    return isolate()


@pytest.fixture(scope="session")
def projects(machine, tmp_path_factory):
    """Makes a compose project, and removes it at the end. Its logs stay in pytest's folder."""
    images = {"cltheory": cltheory_image(tmp_path_factory.mktemp("image"))}
    images["postgres"] = postgres_image()
    numbers = itertools.count(1)
    with contextlib.ExitStack() as cleanup:

        def make(*files, on=machine, **variables):
            folder = tmp_path_factory.mktemp(f"project-{next(numbers)}-")
            project = Project(config(*files, **variables), on, images, folder)
            cleanup.callback(project.down)
            return project

        yield make
