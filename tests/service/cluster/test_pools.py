"""Sweeps on workers that Slurm has yet to start."""

import dataclasses

import pytest

from cltheory_service.cluster.pools import Pools
from cltheory_service.cluster.resources import Node
from cltheory_service.scheduling.fair_share import FairShare
from tests.doubles import Clock, spec

GPUS = {"cpu": 4, "gpu": 1, "most": 8, "status": "1 queued (Priority)"}
WHOLE_CARDS = {"seeds": 1, "resources": {"gpu": 1}}


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def service(service, clock):
    service.cluster.machines = [Node(cpu=1, gpu=0, host="old", state="leaving")]
    return dataclasses.replace(service, ray_head="login:6379", pools=Pools(clock))


@pytest.fixture
def wanted(service, api, clock):
    fair_share = FairShare(service, most_active=4, clock=clock)

    def ask(**changes):
        api.put("/v1/pools/gpus", json=GPUS | changes).raise_for_status()
        clock.now += 10
        fair_share.tick()
        return api.put("/v1/pools/gpus", json=GPUS | changes).json()["wanted"]

    return ask


def test_a_sweep_is_planned_for_the_offer_and_says_that_it_waits(api, service, wanted, clock):
    document = spec({"d": [4, 5, 6]}, **WHOLE_CARDS)
    assert "old is leaving" in api.post("/v1/sweeps", json=document).json()["detail"]
    assert (wanted(), api.get("/readyz").status_code) == (0, 200)
    url = f"/v1/sweeps/{api.post('/v1/sweeps', json=document).json()['id']}"
    assert (wanted(), wanted(most=2)) == (3, 2)
    assert api.get(url).json()["waiting"] == "it waits for Slurm: 1 queued (Priority)"
    api.post(f"{url}/pause")
    assert wanted() == 0
    clock.now += 61
    assert api.post("/v1/sweeps", json=document).status_code == 503


def test_other_machines_lessen_what_is_wanted_and_the_pools_own_do_not(api, service, wanted):
    wanted()
    sweep = api.post("/v1/sweeps", json=spec({"d": [4, 5, 6]}, **WHOLE_CARDS)).json()["id"]
    service.cluster.machines = [Node(cpu=4, gpu=1, job="7"), Node(cpu=4, gpu=1)]
    assert (wanted(jobs=["7"]), service.sweep(sweep).slots) == (2, 2)
    assert (wanted(gpu=0), len(service.nodes())) == (0, 10)


def test_a_team_gets_all_its_jobs_and_more_than_the_offer_is_refused(api, service, wanted):
    wanted()
    for workers, status in ((9, 422), (3, 201)):
        document = spec({"N": 18}, seeds=1, resources={"workers": workers})
        assert api.post("/v1/sweeps", json=document).status_code == status
    assert wanted() == 3
    api.post("/v1/sweeps", json=spec({"d": [*range(2, 12)], "steps": 1}, priority=9, **WHOLE_CARDS))
    wanted()
    assert ["Slurm" in sweep.waiting for sweep in service.open_sweeps()] == [True, True]
