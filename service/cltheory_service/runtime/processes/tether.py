"""Runs a command until it ends or standard input closes, then ends everything that it started.

Standard input is a pipe from the service, so it closes however the service ends, SIGKILL included.
"""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil

REMOVE_CWD = "--remove-cwd"
GRACE = "CLTHEORY_GRACE_SECONDS"
"""The variable that says how long the command may take to end after SIGTERM, if not 5 s."""
_PR_SET_CHILD_SUBREAPER = 36


def _run(command: list[str]) -> int:
    if sys.platform == "linux":  # Orphans become our children, so none escapes.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    while child.poll() is None and not signals and not select.select([sys.stdin], [], [], 0.2)[0]:
        pass
    family = psutil.Process().children(recursive=True)
    child.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(float(os.environ.get(GRACE, 5)))
    while family := family + psutil.Process().children(recursive=True):
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        family = psutil.wait_procs(family, timeout=0.1)[1]
    return 0 if child.returncode == 0 else 1


def main(arguments: list[str]) -> int:
    if arguments[0] != REMOVE_CWD:
        return _run(arguments)
    folder = Path.cwd()
    try:
        return _run(arguments[1:])
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
