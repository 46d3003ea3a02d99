"""It imports nothing of the service, so that it runs on a machine that has only PyTorch."""

import pytest
import torch

from cltheory_workers.memory import free_bytes


@pytest.mark.parametrize("device", ["cuda"])
def test_memory_that_is_taken_on_a_real_card_is_not_counted(device):
    torch.cuda.empty_cache()
    before = free_bytes(torch.device(device), 1)
    taken = torch.empty(1 << 30, dtype=torch.uint8, device=device)
    assert before - free_bytes(torch.device(device), 1) >= len(taken)
