"""Turning a hang into a crash, from which the service knows how to recover."""

import faulthandler

SECONDS_UNTIL_HUNG = 300
"""For a driver to start, to finish a round of Tune's loop, or to exit."""


def expect_again_within(seconds: float) -> None:
    """Unless this is called again in time, the process logs where each thread is, and fails.

    The timer is a thread that needs no GIL, so it also ends a hang in native code.
    """
    faulthandler.dump_traceback_later(seconds, exit=True)
