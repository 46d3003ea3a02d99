"""Whether a worker is at work. It is asked from outside, since a step may hold Python's lock."""

import time

import psutil

_SECONDS = 15
_LEAST_CPU, _LEAST_BYTES = 0.02 * _SECONDS, 1 << 20


def is_idle(pid: int) -> bool:
    """Watches it for a while. Ray's own threads, and a loop that sleeps, use a little CPU too."""
    process, waiting_for_a_core = psutil.Process(pid), 0
    threads, written = _used(process)
    for _ in range(_SECONDS):
        time.sleep(1)
        waiting_for_a_core += process.status() == psutil.STATUS_RUNNING
    threads_after, written_after = _used(process)
    busiest = max(seconds - threads.get(thread, 0) for thread, seconds in threads_after.items())
    downloading = written_after - written > _LEAST_BYTES
    return busiest < _LEAST_CPU and not downloading and 2 * waiting_for_a_core < _SECONDS


def _used(process: psutil.Process) -> tuple[dict[int, float], int]:
    """Each thread's CPU time, and the bytes that it has written to files."""
    written = process.io_counters().write_bytes if hasattr(process, "io_counters") else 0
    return {one.id: one.user_time + one.system_time for one in process.threads()}, written
