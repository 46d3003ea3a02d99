from cltheory_service.cluster.resources import Node
from tests.doubles import spec

REFUSED = Node(cpu=64, gpu=8, host="old", state="refused", refusal="it has cltheory 0.1.0")


def test_a_refused_node_is_listed_and_counts_for_nothing(api, service):
    service.cluster.machines.append(REFUSED)
    listed = api.get("/v1/nodes").json()["items"]
    assert [(node["state"], node["refusal"]) for node in listed] == [
        ("ready", None),
        ("refused", REFUSED.refusal),
    ]
    assert api.post("/v1/sweeps?dry_run=true", json=spec()).json()["resources"]["gpu"] == 0


def test_with_only_a_refused_node_a_submission_says_why_it_cannot_run(api, service):
    service.cluster.machines = [REFUSED]
    for answer in (api.post("/v1/sweeps", json=spec()), api.get("/readyz")):
        assert (answer.status_code, "old is refused: it has" in answer.text) == (503, True)
