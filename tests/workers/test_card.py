"""It imports nothing of the service, so that it runs on a machine that has only PyTorch."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from cltheory_workers.cards import check_cards
from cltheory_workers.faults import fatal_cuda_error, is_out_of_memory
from cltheory_workers.memory import free_bytes
from cltheory_workers.messages import PackReport
from cltheory_workers.storage import Folder

TWO_PACKS = """
import sys, torch
from cltheory_workers import messages, pack

def out_of_bounds(job, device, *_):
    yield torch.ones(2, device=device)[torch.tensor([9], device=device)].item()

pack._train = out_of_bounds
trial = messages.TrialJob(id="t", attempt=1, seed=0, parameters={}, fingerprint="")
job = messages.PackJob(
    sweep_id="s", number=0, label="", trials=[trial], analysers={}, user_data=None,
    storage=sys.argv[1], threads=1,
)
for report in (*pack.run_pack(job, ["0"]), *pack.run_pack(job, ["0"])):
    print(report.model_dump_json(), flush=True)
"""


@pytest.fixture(autouse=True)
def _children_find_the_checkout(monkeypatch):
    root = Path(__file__).parents[2]
    for folder in (root, root / "workers"):
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.mark.parametrize("device", ["cuda"])
def test_memory_that_is_taken_on_a_real_card_is_not_counted(device):
    torch.cuda.empty_cache()
    before = free_bytes(torch.device(device), 1)
    taken = torch.empty(1 << 30, dtype=torch.uint8, device=device)
    assert before - free_bytes(torch.device(device), 1) >= len(taken)


@pytest.mark.parametrize("device", ["cuda"])
def test_a_real_card_passes_the_check(device):
    cards = check_cards(1)
    assert (cards.faults, [card.name for card in cards.usable]) == (
        [],
        [torch.cuda.get_device_name(device)],
    )
    assert cards.usable[0].free_bytes > 0


@pytest.mark.parametrize("device", ["cuda"])
def test_running_out_of_a_cards_memory_is_not_fatal(device):
    with pytest.raises(RuntimeError, match="out of memory") as caught:
        torch.empty(1 << 42, dtype=torch.uint8, device=device)
    assert (is_out_of_memory(caught.value), fatal_cuda_error()) == (True, None)


@pytest.mark.parametrize("device", ["cuda"])
def test_a_device_assert_fails_its_pack_and_the_process_takes_no_other(device, tmp_path):
    Folder(tmp_path).mark()
    command = [sys.executable, "-c", TWO_PACKS, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    lines = [line for line in done.stdout.splitlines() if line.startswith("{")]
    reports = [*map(PackReport.model_validate_json, lines)]
    outcomes = [(report.ruined, report.updates[0].state) for report in reports]
    assert outcomes == [(True, "failed"), (True, "queued")], done.stdout + done.stderr
    assert "device-side assert triggered. This is fatal" in reports[0].updates[0].error
