"""A process that has done the slow imports, and forks a copy of itself for each `fork_client`.

Its arguments are the Unix socket to listen on, and the `module:function` that imports. That
function must leave no thread running and no device open, since a fork inherits neither.
"""

import atexit
import contextlib
import fcntl
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import site
import socket
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

_DESCRIPTORS = 3
"""A client's standard output, its standard error, and a pipe that closes when it ends."""


def main(address: str, preload: str) -> None:
    Path(address).unlink(missing_ok=True)
    # A client that comes during the imports waits, which is quicker than repeating them.
    with socket.create_server(address, family=socket.AF_UNIX, backlog=1024) as listener:
        client = _serve(listener, preload)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _become(client)


def _serve(listener: socket.socket, preload: str) -> socket.socket:
    """Returns only in a fork, with the connection to its client."""
    pkgutil.resolve_name(preload)()
    files = {vars(module).get("__file__") for module in [*sys.modules.values()] if module}
    sources = [*filter(None, files), *site.getsitepackages(), site.getusersitepackages()]
    loaded = _times_of_change(sources)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the forks.
    while True:
        client, _ = listener.accept()
        if _times_of_change(sources) != loaded:  # The client starts afresh, and so do we.
            os.execv(sys.executable, sys.orig_argv)
        if os.fork() == 0:
            return client
        client.close()


def _times_of_change(paths: Iterable[str]) -> list[int | None]:
    def of(path: str) -> int | None:
        with contextlib.suppress(OSError):
            return os.stat(path).st_mtime_ns  # noqa: PTH116 (Twice as fast, for thousands.)
        return None

    return [*map(of, paths)]


def _become(client: socket.socket) -> NoReturn:
    """Run what the client would have run, with its output, folder and variables."""
    status = 1
    try:
        os.setpgid(0, 0)  # Ray kills a worker's whole group.
        _, (output, errors, lifeline), *_ = socket.recv_fds(client, 1, _DESCRIPTORS)
        for given, own in ((output, 1), (errors, 2)):
            os.dup2(given, own)
            os.close(given)
        _die_with(lifeline)
        request = json.loads(client.makefile("rb").readline())
        os.chdir(request["cwd"])
        os.environ.update(request["env"])
        importlib.invalidate_caches()
        client.sendall(b"%d\n" % os.getpid())
        status = _run(request["arguments"])
        client.sendall(b"%d\n" % status)
    finally:
        os._exit(status)  # Taking the interpreter apart would copy every shared page.


def _die_with(lifeline: int) -> None:
    """The kernel kills our group when the pipe closes, even if we hang or are stopped."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:
        raise BrokenPipeError


def _run(arguments: list[str]) -> int:
    """As `python` would with these arguments: `-m MODULE ...` or `SCRIPT ...`."""
    try:
        if arguments[0] == "-m":
            sys.argv = arguments[1:]
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            sys.argv = arguments
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as end:
        if isinstance(end.code, str):
            print(end.code, file=sys.stderr)
        return int(bool(end.code))
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


if __name__ == "__main__":
    main(*sys.argv[1:])
