import itertools
from pathlib import Path

import pytest

from cltheory_service.cluster.resources import Node, slots
from cltheory_service.spec.model import ResourceRequest
from cltheory_service.spec.placement import Workload, choose_resources
from tests.doubles import plan

QUICKSTART = (Path(__file__).parents[3] / "examples/quickstart.yaml").read_bytes()
ONE_CARD = [Node(cpu=16, gpu=1)]


def test_a_card_takes_no_slots_from_the_quickstart():
    assert slots(ONE_CARD, plan(QUICKSTART, ONE_CARD).resources) == 16


@pytest.mark.parametrize(
    ("parameters", "gpu"),
    [
        ({"dataset": "digits", "encoder": "resnet18", "steps": 5000}, 1),
        ({"dataset": "digits", "encoder": "resnet50", "steps": 0}, 1),
        ({"steps": 400, "d": [*range(8, 28)], "N": 256}, 0.125),
        ({"steps": 20, "encoder": "linear"}, 0),
    ],
    ids=["large", "large and only analysed", "middling", "tiny"],
)
def test_packs_are_placed_by_their_size(parameters, gpu):
    assert plan({"parameters": parameters, "seeds": 4}, ONE_CARD).resources.gpu == gpu


def test_a_request_is_followed():
    tiny = {"parameters": {"steps": 20}, "resources": {"gpu": 1}}
    assert plan(tiny, ONE_CARD).resources.gpu == 1


def test_trials_that_need_much_memory_do_not_share_a_card():
    work = Workload(trials=100, host_seconds=1e3, flops=1e15, bytes=1 << 20)
    shares = [
        choose_resources(ResourceRequest(), ONE_CARD, work._replace(bytes=size)).gpu
        for size in (1 << 20, 1 << 30, 3 << 30, 40 << 30)
    ]
    assert shares == [0.125, 0.25, 0.5, 1]


def test_a_further_gpu_never_lowers_the_planned_throughput():
    sizes = itertools.product((1, 12, 500), (1, 1e4), (1e9, 1e13, 1e17), (1 << 20, 30 << 30))
    for work, cores in itertools.product(itertools.starmap(Workload, sizes), (1, 4, 64)):
        clusters = [[Node(cpu=cores, gpu=cards), Node(cpu=8, gpu=0)] for cards in range(5)]
        planned = [work.seconds(choose_resources(ResourceRequest(), c, work), c) for c in clusters]
        assert planned == sorted(planned, reverse=True)


def test_large_trials_go_to_the_card_where_the_cores_lack_the_memory_for_them():
    trial = {"dataset": "digits", "encoder": "resnet18", "N": 1024}
    many_cores = Node(cpu=256, gpu=1, memory=32 << 30)
    assert plan({"parameters": trial, "seeds": 240}, [many_cores]).resources.gpu == 1


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_a_sweep_stays_where_most_of_its_trials_can_be_reused(device):
    work, wanted = Workload(trials=16, host_seconds=16, flops=2e12, bytes=1 << 20), device[:4]
    chosen = choose_resources(
        ResourceRequest(), ONE_CARD, work, lambda d: 0.1 if d == wanted else 1
    )
    assert chosen.device == wanted
