"""`ray start`, with the node's fork servers. `RayNode` sets its environment."""

import os
import signal
import threading

from ray.scripts import scripts

from cltheory_service.cluster.warmth import keep_warm
from cltheory_service.runtime.processes.tether import GRACE
from cltheory_workers.allocation import allocation


def _shield_descendants() -> None:
    """Slurm sends SIGTERM to all of a job's processes. Only this one must act on it, and drain.

    Children inherit the blocked signal. It still reaches this process, through the idle thread.
    """
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


if __name__ == "__main__":
    if os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
        raise SystemExit("use `cltheory node`: with its defaults, Ray calls outside addresses")
    if GRACE in os.environ and allocation():
        _shield_descendants()
    keep_warm()
    scripts.main()
