import json
import os
import sys

import pytest

from cltheory_service.cluster import worker_command
from cltheory_service.cluster.warmth import warm_environment
from cltheory_service.settings import Settings


def test_one_setting_turns_the_fork_servers_off():
    assert warm_environment(Settings(keep_warm=False), "drivers", "workers") == {}


@pytest.mark.parametrize(
    ("context", "forked"),
    [
        (None, True),
        ({"env_vars": {"PL_DISABLE_FORK": "1"}, "py_executable": sys.executable}, True),
        ({"env_vars": {"PYTHONPATH": "theirs"}}, False),
        ({"py_executable": "/their/python"}, False),
        ({"command_prefix": ["cd", "theirs", "&&"]}, False),
    ],
)
def test_a_job_with_an_environment_of_its_own_gets_rays_usual_worker(monkeypatch, context, forked):
    variables = {worker_command.SERVER: "socket", worker_command.RAYS_OWN: "setup.py"}
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "execv", lambda _, command: sys.exit(command[1:]))
    monkeypatch.setattr(worker_command.fork_client, "run", lambda _, command: sys.exit(command))
    options = [f"--serialized-runtime-env-context={json.dumps(context)}"] if context else []
    arguments = ["worker.py", "--language=PYTHON", *options]
    with pytest.raises(SystemExit) as started:
        worker_command.main(arguments)
    assert started.value.code == (["worker.py"] if forked else ["setup.py", *arguments])
    assert ("PL_DISABLE_FORK" in variables) == bool(forked and context)
