"""A fork is, to whoever starts its client, the process that they asked for."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from cltheory_service.runtime.processes import fork_client, fork_server
from cltheory_service.runtime.processes.child import Child
from tests.stack.service import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

HEAVY = "import os\nIMPORTED_BY, WORD = os.getpid(), {!r}\ndef preload(): print('ready')\n"
JOB = """import os, sys, heavy
print("forked" if heavy.IMPORTED_BY != os.getpid() else "afresh", heavy.WORD, flush=True)
exec(sys.argv[1])
"""
WAITS = "print(os.getpid(), flush=True); import time; time.sleep(600)"


@pytest.fixture
def server(tmp_path):
    (tmp_path / "heavy.py").write_text(HEAVY.format("old"))
    (tmp_path / "job.py").write_text(JOB)
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
    arguments = fork_server.__name__, "socket", "heavy:preload"
    child = Child(*arguments, env=env, cwd=tmp_path, log=tmp_path / "log")
    eventually(child.last_words, pause=0.02)
    yield child
    child.stop()


@pytest.fixture
def start(server, tmp_path):
    def start(code="", cwd=tmp_path, **env):
        client = [sys.executable, "-m", fork_client.__name__, tmp_path / "socket"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [*client, "-m", "job", code]
        return subprocess.Popen(command, cwd=cwd, env=os.environ | env, **pipes)

    return start


def fork_of(client):
    assert client.stdout.readline() == "forked old\n"
    return psutil.Process(int(client.stdout.readline()))


def test_a_fork_has_its_clients_arguments_folder_and_variables_and_no_others(start):
    code = "print(os.getcwd(), os.environ.get('SECRET'))"
    assert start(code, cwd="/", SECRET="s").communicate() == ("forked old\n/ s\n", "")
    assert start(code, cwd="/").communicate() == ("forked old\n/ None\n", "")


@pytest.mark.parametrize(
    ("code", "status", "said"),
    [
        ("import atexit; atexit.register(print, 'bye', file=sys.stderr)", 0, "bye"),
        ("import subprocess; assert subprocess.call('false') == 1", 0, ""),
        ("sys.exit('no good')", 1, "no good"),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("os.kill(os.getpid(), 9)", 1, ""),
    ],
)
def test_a_client_ends_as_its_fork_does(start, code, status, said):
    client = start(code)
    assert (said in client.communicate()[1], client.returncode) == (True, status)


def test_a_fork_that_is_stopped_still_dies_with_its_client(start):
    with start(WAITS) as client:
        (fork := fork_of(client)).suspend()
        client.kill()
        eventually(lambda: not fork.is_running())


def test_a_fork_gets_its_clients_sigterm(start):
    handler = "import signal; signal.signal(15, lambda *_: sys.exit('wound up')); "
    client = start(handler + WAITS)
    fork_of(client)
    client.send_signal(signal.SIGTERM)
    assert client.communicate()[1] == "wound up\n"


def test_changed_source_is_never_served_from_memory(start, server, tmp_path):
    with start(WAITS) as earlier:
        fork = fork_of(earlier)
        (tmp_path / "heavy.py").write_text(HEAVY.format("new"))
        assert start().communicate()[0] == "afresh new\n"
        eventually(lambda: server.last_words() == "ready\nready")
        assert (start().communicate()[0], fork.is_running()) == ("forked new\n", True)
        earlier.kill()


def test_without_a_server_python_starts_as_usual(start, server):
    server.stop()
    assert start().communicate() == ("afresh old\n", "")
