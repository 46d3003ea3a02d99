"""Which of this machine's cards can run torch's kernels. Importing this does not import torch.

`torch.cuda.is_available()` only counts cards, so each is asked to compute something. That is done
in a process of its own, because a CUDA context keeps its memory until its process ends.
"""

import os
import subprocess
import sys
from pathlib import Path

from pydantic import BaseModel

VISIBLE = "CUDA_VISIBLE_DEVICES"
_NVIDIA_DRIVER = Path("/dev/nvidiactl")
_PATIENCE_SECONDS = 120
_OR_DO_WITHOUT = "or set CLTHEORY_GPUS=0"


class Card(BaseModel):
    id: str
    """As `CUDA_VISIBLE_DEVICES` names it."""
    name: str
    free_bytes: int


class Cards(BaseModel):
    usable: list[Card] = []
    faults: list[str] = []
    """Why the others are not usable, each with its fix."""


def check_cards(offered: int | None = None) -> Cards:
    """Checks the first so many, or all. Ray's fake GPUs, which have no driver, are not checked."""
    if offered == 0 or not _NVIDIA_DRIVER.exists() or os.environ.get(VISIBLE) == "":
        return Cards()
    command = [sys.executable, "-P", "-m", __name__, str(offered or 0)]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=_PATIENCE_SECONDS
        )
        return Cards.model_validate_json(done.stdout.splitlines()[-1])
    except subprocess.TimeoutExpired:
        cause = f"did not end in {_PATIENCE_SECONDS} s"
    except subprocess.CalledProcessError as error:
        last_words = error.stderr.strip().rpartition("\n")[2]
        cause = f"crashed ({last_words or f'exit status {error.returncode}'})"
    fix = f"see what nvidia-smi says of the driver, {_OR_DO_WITHOUT}"
    return Cards(faults=[f"the check of the GPUs {cause}; {fix}"])


def _check_here(offered: int) -> Cards:
    import torch

    cards, count, build = Cards(), torch.cuda.device_count(), torch.version.cuda
    if not torch.cuda.is_available():
        if offered or count or not build:  # A machine can have a driver and no card.
            needed = f"an NVIDIA driver for CUDA {build}" if build else "a build of torch for CUDA"
            cause = f"torch {torch.__version__} cannot use the GPUs"
            cards.faults.append(f"{cause}; install {needed}, {_OR_DO_WITHOUT}")
        return cards
    ids = os.environ[VISIBLE].split(",") if VISIBLE in os.environ else [*map(str, range(count))]
    for index in range(min(count, offered or count)):
        card = Card(id=ids[index].strip(), name=torch.cuda.get_device_name(index), free_bytes=0)
        if fault := _try(card, index):
            cause = f"torch {torch.__version__} cannot use GPU {card.id} ({card.name}): {fault}"
            cards.faults.append(f"{cause}, leave that GPU out of {VISIBLE}, {_OR_DO_WITHOUT}")
        else:
            cards.usable.append(card)
    return cards


def _try(card: Card, index: int) -> str | None:
    """Fills in its free memory, or gives the fault and its fix. Being full is no fault."""
    import torch

    from cltheory_workers.faults import is_out_of_memory

    try:
        ones = torch.ones(8, 8, device=f"cuda:{index}")
        (ones @ ones).sum().item()
        card.free_bytes = torch.cuda.mem_get_info(index)[0]
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        if "no kernel image" in cause:
            major, minor = torch.cuda.get_device_capability(index)
            return (
                f"it has kernels for {', '.join(torch.cuda.get_arch_list())}, and the GPU is "
                f"sm_{major}{minor}; install a build of torch for that (see pytorch.org)"
            )
        if not is_out_of_memory(error):
            return f"{cause}; see what nvidia-smi says of it"
    return None


if __name__ == "__main__":
    print(_check_here(int(sys.argv[1])).model_dump_json())
