"""Who gets the slots, as the API shows it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cltheory_service.cluster.resources import Node, Resources, Vacancies, slots
from cltheory_service.scheduling.driver import jobs
from cltheory_service.scheduling.fair_share import FIRST_TURN_SECONDS, TURN_SECONDS, FairShare
from cltheory_service.store import lifecycle, sweeps
from tests.doubles import Clock, next_job, spec


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def send(service):
    def submit(user, packs=12, **fields):
        document = spec({"d": [*range(2, 2 + packs)]}, seeds=1, **fields)
        return service.submit(json.dumps(document).encode(), owner=user)

    return submit


@pytest.fixture
def shares(service, clock):
    """The slots of each open sweep. Whichever has some then starts a pack."""
    fair_share = FairShare(service, most_active=4, clock=clock)

    def tick(cpu, gpu=0, after=10):
        service.cluster.machines, clock.now = [Node(cpu=cpu, gpu=gpu)], clock.now + after
        fair_share.tick()
        for sweep in sweeps.open_sweeps(service.db):
            lease = lifecycle.take_over(service.db, sweep.id)
            if sweep.slots:
                jobs.start(service.db, lease, next_job(service, sweep))
        return [sweep.slots for sweep in sweeps.open_sweeps(service.db)]

    return tick


def waiting(api, sweep):
    return api.get(f"/v1/sweeps/{sweep.id}").json()["waiting"]


def test_users_share_evenly_however_many_sweeps_and_whatever_priority_they_send(send, shares):
    for user, priority in (("ada", 9), ("ada", 9), ("ada", 9), ("bo", 0)):
        send(user, priority=priority)
    assert shares(cpu=12) == [2, 2, 2, 6]


def test_priority_orders_one_users_sweeps_and_the_other_says_why_it_waits(send, shares, api):
    low, high, _ = send("ada"), send("ada", priority=1), send("bo")
    assert shares(cpu=8) == [0, 4, 4]
    assert f"higher priority first: {high.id}" in waiting(api, low)
    assert waiting(api, high) is None
    api.post(f"/v1/sweeps/{low.id}/extend", json={"priority": 2}).raise_for_status()
    assert shares(cpu=8) == [4, 0, 4]


def test_slots_that_one_cannot_use_go_to_the_others(send, shares):
    send("ada", packs=1, priority=5), send("ada"), send("bo", packs=2)
    assert shares(cpu=8) == [1, 5, 2]


def test_a_share_counts_resources_and_not_packs(service, send, shares):
    service.cluster.machines = [Node(cpu=16, gpu=2)]
    send("ada", resources={"gpu": 1}), send("bo", resources={"gpu": 0.25})
    assert shares(cpu=16, gpu=2) == [1, 4]


def test_a_small_sweep_takes_the_only_slot_and_then_they_take_turns(send, shares, api):
    large = send("ada")
    assert shares(cpu=1) == shares(cpu=1) == [1]
    small = send("ada", packs=2)
    assert shares(cpu=1) == shares(cpu=1) == [0, 1]
    assert f"its turn after {small.id} (ada)" in waiting(api, large)
    assert shares(cpu=1, after=FIRST_TURN_SECONDS) == [1, 0]  # Each has a first turn.
    assert shares(cpu=1, after=FIRST_TURN_SECONDS) == shares(cpu=1) == [0, 1]
    assert shares(cpu=1, after=TURN_SECONDS) == shares(cpu=1) == [1, 0]


def held_over_time(shares, cpu):
    """The share of two hours for which each sweep has a slot."""
    ticks = [shares(cpu=cpu, after=70) for _ in range(100)]
    return [sum(map(bool, held)) / len(ticks) for held in zip(*ticks, strict=True)]


def test_users_take_turns_at_the_only_slot_however_many_sweeps_they_send(send, shares):
    for user in ("ada", "ada", "ada", "bo"):
        send(user, packs=1)
    assert held_over_time(shares, cpu=1) == pytest.approx([1 / 6, 1 / 6, 1 / 6, 1 / 2], abs=0.05)


def test_a_pack_that_needs_the_whole_machine_is_not_starved(send, shares):
    for user in ("ada", "bo", "cy"):
        send(user, packs=1), shares(cpu=2, after=130)
    send("di", packs=1, resources={"cpu": 2})
    assert min(held_over_time(shares, cpu=2)) > 0.2


def test_each_other_reason_to_wait_is_given(service, send, shares, api, monkeypatch):
    *_, last = (send("ada", packs=2) for _ in range(5))
    wide = send("bo", resources={"cpu": 2})
    assert shares(cpu=20) == [2, 2, 2, 0, 0, 7]
    assert "at most 4 sweeps run at once" in waiting(api, last)
    shares(cpu=1)
    assert "no live node has the 2 CPUs" in waiting(api, wide)
    monkeypatch.setattr("cltheory_service.runtime.disk.RESERVE_BYTES", 1 << 62)
    assert not any(shares(cpu=20))
    assert "disk is full" in waiting(api, wide)
    assert api.post("/v1/sweeps", json=spec()).status_code == 507


@given(
    st.lists(st.builds(Node, cpu=st.integers(1, 8), gpu=st.integers(0, 3)), min_size=1, max_size=4),
    st.builds(Resources, cpu=st.sampled_from([0.3, 1, 3]), gpu=st.sampled_from([0, 0.3, 0.6, 1])),
)
def test_packs_placed_one_by_one_come_to_the_number_of_slots(nodes, pack):
    vacancies = Vacancies(nodes)
    assert sum(vacancies.take(pack) for _ in range(120)) == slots(nodes, pack)


def test_a_team_counts_all_its_workers_and_takes_all_its_places_or_none(api, service, send, shares):
    service.cluster.machines = [Node(cpu=12, gpu=0)]
    team = send("alice", resources={"workers": 3})
    send("bob")
    assert shares(12) == [2, 6]
    assert shares(2) == [0, 2]
    assert "no room for 3 workers" in waiting(api, team)
