"""Stands in for `python ARGUMENTS`, which a `fork_server` runs for it without the slow imports.

Its arguments are the server's socket, and then Python's. It ends when its fork does, and the fork
when it does, so whoever started it needs to know nothing of the server. It imports little, since
every start waits for that.
"""

import contextlib
import json
import os
import signal
import socket
import sys
from typing import NoReturn

_SECONDS_OF_PATIENCE = 30  # Ray gives a worker 60 to start.


def run(address: str, arguments: list[str]) -> NoReturn:
    """If no server answers there, Python starts in the usual way."""
    lifeline, _held_to_the_end = os.pipe()
    request = {"arguments": arguments, "env": dict(os.environ), "cwd": os.getcwd()}  # noqa: PTH109
    try:
        server = socket.socket(socket.AF_UNIX)
        server.settimeout(_SECONDS_OF_PATIENCE)
        server.connect(address)
        socket.send_fds(server, [b"."], [1, 2, lifeline])
        server.sendall(json.dumps(request).encode() + b"\n")
        answers = server.makefile("rb")
        fork = int(answers.readline())
    except (OSError, ValueError):
        os.execv(sys.executable, [sys.executable, *arguments])
    server.settimeout(None)
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(fork, number))
    _pass_on_oom_score(fork)
    sys.exit(int(answers.readline() or 1))


def _pass_on_oom_score(fork: int) -> None:
    """Ray marks a worker as the first to be killed when memory runs out."""
    place = "/proc/{}/oom_score_adj".format
    with contextlib.suppress(OSError), open(place("self")) as ours, open(place(fork), "w") as its:  # noqa: PTH123
        its.write(ours.read())


if __name__ == "__main__":
    run(sys.argv[1], sys.argv[2:])
