import json
import re

import pytest
import torch

from cltheory_core import InvalidInput, configure
from cltheory_core.training.footprint import footprint
from cltheory_service.cluster.resources import Node
from cltheory_service.store import trials
from cltheory_workers.memory import advising_on_memory, free_bytes, members_that_fit
from cltheory_workers.memory_limits import room_within_limits
from tests.doubles import TINY, plan, spec, submit, work_off

GIB = 1 << 30


@pytest.mark.parametrize(
    ("free", "share", "usable"), [(70, 1, 70), (70, 0.25, 20), (5, 0.25, 5)], ids=str
)
def test_a_pack_keeps_to_its_share_of_a_card_and_to_what_is_free(monkeypatch, free, share, usable):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free * GIB, 80 * GIB))
    assert free_bytes(torch.device("cuda"), share) == usable * GIB


def test_a_data_set_on_the_device_leaves_less_room():
    config = configure({"dataset": "digits", "encoder": "linear", "N": 8, "d": 4})
    data = 1797 * 64 * 4
    assert members_that_fit(config, int((data + 3.5 * footprint(config).bytes) / 0.8)) == 3
    assert members_that_fit(config, 0) == 1


def test_a_larger_share_of_a_gpu_gets_larger_packs():
    def packs(gpu):
        large = {"dataset.dim": 4096, "N": 8192}
        document = spec(large, seeds=256, analysers=[], resources={"gpu": gpu})
        return len({trial.pack for trial in plan(document, [Node(cpu=1, gpu=1)]).trials})

    assert packs(1) < packs(0.1) < 256


@pytest.mark.contract
def test_trials_that_do_not_fit_train_later_and_give_the_same_numbers(service, monkeypatch):
    service.cluster.machines = [Node(cpu=1, gpu=0)]
    document = spec(seeds=5, analysers=[], reuse=False)
    whole = trials.of_sweep(service.db, work_off(service, submit(service, document)).id)
    room = 2.5 * footprint(configure(TINY)).bytes / 0.8
    monkeypatch.setattr("cltheory_workers.pack.free_bytes", lambda *_: room)
    split = trials.of_sweep(service.db, work_off(service, submit(service, document)).id)
    assert [len(trial.provenance["pack"]) for trial in whole] == [5] * 5
    assert [len(trial.provenance["pack"]) for trial in split] == [2, 2, 2, 2, 1]
    for pair in zip(whole, split, strict=True):
        first, second = ([point.value for point in trials.points(service.db, t.id)] for t in pair)
        assert (pair[1].state, second) == ("finished", pytest.approx(first, rel=1e-4))


def test_seeds_that_are_judged_together_stay_together(service, monkeypatch):
    monkeypatch.setattr("cltheory_workers.pack.free_bytes", lambda *_: 0)
    halving = {"metric": {"name": "train.loss"}, "early_terminate": {"min_iter": 1}}
    sweep = work_off(service, submit(service, spec(seeds=2, analysers=[], **halving)))
    assert [len(t.provenance["pack"]) for t in trials.of_sweep(service.db, sweep.id)] == [2, 2]


def test_an_analysers_memory_counts_in_the_plan_and_in_a_later_request(service):
    service.cluster.machines = nodes = [Node(cpu=1, gpu=0, memory=16 * GIB)]
    analysers = [{"spectrum": {"samples": 1 << 22}}]
    assert 20e9 < plan(spec({"d": 256}, analysers=analysers)).pack_bytes < 40e9
    refusal = "analysers.spectrum: the largest trial needs roughly"
    with pytest.raises(InvalidInput, match=refusal):
        plan(spec({"d": 256}, analysers=analysers), nodes)
    sweep = work_off(service, submit(service, spec({"d": 256}, seeds=1, analysers=[])))
    with pytest.raises(InvalidInput, match=refusal):
        service.analyse(sweep.id, json.dumps({"analysers": analysers}).encode())


@pytest.mark.parametrize(
    ("line", "folder", "limit", "usage", "unlimited"),
    [
        ("0::/job/step", "", "memory.max", "anon", "max"),
        ("4:memory:/job/step", "memory", "memory.limit_in_bytes", "total_rss", str(1 << 62)),
    ],
)
def test_the_tightest_limit_of_a_container_counts(line, folder, limit, usage, unlimited, tmp_path):
    def write(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    assert room_within_limits(tmp_path) is None
    write(tmp_path / "proc/self/cgroup", f"1:cpu:/\n{line}\n")
    job = tmp_path / "sys/fs/cgroup" / folder / "job"
    write(job / "step" / limit, unlimited)
    assert room_within_limits(tmp_path) is None
    write(job / limit, "5000\n")
    write(job / "memory.stat", f"file 3000\n{usage} 1000\n")
    assert room_within_limits(tmp_path) == 4000


def test_a_worker_keeps_within_its_containers_limit(monkeypatch):
    monkeypatch.setattr("cltheory_workers.memory.room_within_limits", lambda: 4000)
    assert free_bytes(torch.device("cpu"), 1) == 4000


def test_a_trial_that_runs_out_of_memory_is_told_a_micro_batch_that_fits():
    config, free = configure({"mlp.width": 2048, "N": 8192}), 512 << 20
    with pytest.raises(MemoryError) as caught, advising_on_memory(config, free, workers=1):
        raise MemoryError
    chunk = int(re.search(r"micro_batch: (\d+)", caught.value.__notes__[0])[1])
    cached = configure(config.parameters | {"micro_batch": chunk})
    assert footprint(cached).bytes < free < footprint(config).bytes
