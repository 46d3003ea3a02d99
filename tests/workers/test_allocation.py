import pytest

from cltheory_service.settings import Settings
from cltheory_workers.memory_limits import room_within_limits

GIB = 1 << 30


@pytest.fixture
def job(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("cltheory_workers.memory_limits.bytes_in_use", lambda: GIB)

    def enter(variables):
        for variable in f"SLURM_JOB_ID=7 SLURM_CPUS_ON_NODE=4 {variables}".split():
            monkeypatch.setenv(*variable.split("="))

    return enter


@pytest.mark.parametrize(
    ("variables", "cpus", "gpus"),
    [
        ("", 4, 0),
        ("CUDA_VISIBLE_DEVICES=NoDevFiles", 4, 0),
        ("CUDA_VISIBLE_DEVICES=-1", 4, 0),
        ("CUDA_VISIBLE_DEVICES=2,3", 4, 2),
        ("SLURM_GPUS_ON_NODE=1 CLTHEORY_CPUS=64 CLTHEORY_GPUS=8", 4, 1),
        ("SLURM_GPUS_ON_NODE=1 CLTHEORY_CPUS=2 CLTHEORY_GPUS=0", 2, 0),
        ("SLURM_CPUS_ON_NODE=", None, None),
    ],
)
def test_a_job_uses_no_more_processors_than_it_was_given(job, variables, cpus, gpus):
    job(variables)
    assert (Settings().cpus, Settings().gpus) == (cpus, gpus)


@pytest.mark.parametrize(
    ("variables", "room"),
    [
        ("SLURM_MEM_PER_NODE=6144", 5 * GIB),
        ("SLURM_MEM_PER_CPU=1024", 3 * GIB),
        ("SLURM_MEM_PER_GPU=4096 SLURM_GPUS_ON_NODE=2", 7 * GIB),
        ("SLURM_MEM_PER_NODE=0", None),
    ],
)
def test_its_memory_is_a_limit_even_where_no_control_group_says_so(job, variables, room, tmp_path):
    job(variables)
    assert room_within_limits(tmp_path) == room
