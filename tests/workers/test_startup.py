import os
import subprocess
import sys

from tests.stack.service import PACED

PRELOAD = """
import os, sys, threading, torch
def refuse(*_):
    os._exit(print("CUDA was asked", flush=True) or 1)
torch._C._cuda_init = torch._C._cuda_getDeviceCount = refuse
from cltheory_workers.startup import preload_worker
preload_worker()
print(threading.active_count(), "paced" in sys.modules, os.environ.get("OMP_NUM_THREADS"))

import ray
for _ in range(2):
    if os.fork() == 0:
        os._exit(print(ray.NodeID.from_random().hex(), flush=True) or 0)
    os.wait()
"""


def test_the_imports_that_workers_share_touch_no_gpu_thread_plug_in_or_source_of_ids():
    env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    env |= {"PYTHONPATH": str(PACED), "PYTHONUNBUFFERED": "1"}
    said = subprocess.run(
        [sys.executable, "-c", PRELOAD], env=env, capture_output=True, text=True, check=False
    )
    assert said.stdout.startswith("1 False None\n"), said.stdout + said.stderr
    assert len(set(said.stdout.splitlines()[1:])) == 2
