"""With this folder on PYTHONPATH, a machine has the cards that FAKE_CARDS lists between commas.

The process that checks them gets a stand-in for torch, which would take seconds to import.
"""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

CARDS = os.environ["FAKE_CARDS"].split(",")
ERRORS = {
    "old": "no kernel image is available for execution on the device",
    "broken": "uncorrectable ECC error encountered",
    "full": "out of memory",
}


def ones(*shape, device):
    import numpy as np

    if error := ERRORS.get(CARDS[int(device.removeprefix("cuda:"))]):
        raise RuntimeError(f"CUDA error: {error}\nSearch for it in CUDA's manual.")
    return np.ones(shape)


if "serve" in sys.orig_argv:
    from cltheory_workers import cards

    cards._NVIDIA_DRIVER = Path(__file__)
elif "cltheory_workers.cards" in sys.orig_argv:
    if CARDS == ["crashing"]:
        os._exit(139)
    sys.modules["torch"] = SimpleNamespace(
        __version__="2.14",
        version=SimpleNamespace(cuda="13.0"),
        OutOfMemoryError=MemoryError,
        ones=ones,
        cuda=SimpleNamespace(
            is_available=lambda: CARDS != ["driverless"],
            device_count=lambda: len(CARDS),
            get_device_name=CARDS.__getitem__,
            get_device_capability=lambda _: (7, 0),
            get_arch_list=lambda: ["sm_75", "sm_90"],
            mem_get_info=lambda _: (79 << 30, 80 << 30),
        ),
    )
