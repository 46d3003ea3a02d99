import os

from cltheory_api.cli.service import keep_to_usable_cards
from cltheory_service.settings import Settings
from cltheory_workers.cards import check_cards


def test_each_card_must_run_a_kernel_and_a_full_one_is_not_at_fault(fake_cards):
    fake_cards("old,sound,broken,full,old")
    cards = check_cards(4)
    assert [(card.id, card.free_bytes) for card in cards.usable] == [("1", 79 << 30), ("3", 0)]
    old, broken = cards.faults
    assert "GPU 0 (old): it has kernels for sm_75, sm_90, and the GPU is sm_70; install" in old
    assert "GPU 2 (broken): CUDA error: uncorrectable ECC error encountered; see" in broken


def test_a_check_that_crashes_or_hangs_is_a_fault(fake_cards, monkeypatch):
    fake_cards("crashing")
    assert "crashed (exit status 139)" in check_cards().faults[0]
    monkeypatch.setattr("cltheory_workers.cards._PATIENCE_SECONDS", 0)
    assert "did not end" in check_cards().faults[0]


def test_the_embedded_ray_gets_only_the_usable_cards(fake_cards, monkeypatch, capsys):
    fake_cards("old,sound")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,GPU-5e")
    assert keep_to_usable_cards(Settings()).gpus == 1
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "GPU-5e"
    assert "cannot use GPU 4 (old)" in capsys.readouterr().out
