import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cltheory_workers.idleness import is_idle

IDLE = {
    "while True: time.sleep(0.05)": True,
    "threading.Event().wait()": True,
    "os.kill(os.getpid(), signal.SIGSTOP)": True,
    "sum(range(1 << 60))": False,  # It holds Python's lock.
    "threading.Thread(target=sum, args=[range(1 << 60)]).start()": False,
}


@pytest.mark.slow
def test_a_process_that_waits_polls_or_is_frozen_is_idle_and_one_that_computes_is_not():
    head = "import os, signal, threading, time\nos.nice(19)\nprint(flush=True)\n"
    started = [
        subprocess.Popen([sys.executable, "-c", head + c], stdout=subprocess.PIPE) for c in IDLE
    ]
    try:
        assert all(process.stdout.readline() for process in started)
        with ThreadPoolExecutor(len(IDLE)) as pool:
            assert [*pool.map(is_idle, (process.pid for process in started))] == [*IDLE.values()]
    finally:
        for process in started:
            process.kill()
            process.communicate()
