"""What a warm node runs to start a worker, in place of Ray's `setup_worker.py`."""

import json
import os
import re
import sys

from cltheory_service.runtime.processes import fork_client

SERVER, RAYS_OWN = "CLTHEORY_FORK_WORKERS", "CLTHEORY_RAY_SETUP_WORKER"
"""The variables that hold the fork server's socket, and the path of Ray's own script."""
_SETUP_OPTIONS = _, _CONTEXT = "--language=", "--serialized-runtime-env-context="
_SET_BY_TUNE = re.compile("(PL|AWS|TUNE|TRAIN|RAY_TRAIN)_")


def main(arguments: list[str]) -> None:
    given = (one.removeprefix(_CONTEXT) for one in arguments if one.startswith(_CONTEXT))
    context = json.loads(next(given, "{}"))
    variables = context.pop("env_vars", {})
    usual_python = context.pop("py_executable", sys.executable) == sys.executable
    if usual_python and not any(context.values()) and all(map(_SET_BY_TUNE.match, variables)):
        os.environ.update(variables)
        rest = [one for one in arguments if not one.startswith(_SETUP_OPTIONS)]
        fork_client.run(os.environ[SERVER], rest)
    # Another job's runtime environment may change what an import does.
    os.execv(sys.executable, [sys.executable, os.environ[RAYS_OWN], *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
