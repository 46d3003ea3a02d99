import pytest
import safetensors.torch
import torch

from cltheory_api import Client
from tests.doubles import submit, work_off


@pytest.mark.parametrize(("dataset", "shape"), [("gaussian", (256,)), ("tints", (3, 8, 8))])
def test_a_trials_network_comes_with_one_call_from_an_old_file_too(
    dataset, shape, url, service, npz, images, monkeypatch
):
    service.state.datasets.add("tints", npz(**images))
    parameters = {"dataset": dataset, "encoder": "linear", "d": 4, "N": 8, "steps": 2}
    sweep = work_off(
        service, submit(service, {"parameters": parameters, "seeds": 1, "analysers": []})
    )
    with Client(url) as client:
        (trial,) = client.trials(sweep.id)
        stored = safetensors.torch.load(client.artifact(trial, "weights.safetensors"))
        new = client.load_network(trial)
        monkeypatch.setattr(client, "artifact", lambda *_: safetensors.torch.save(stored))
        old = client.load_network(trial)
    for network in (new, old):
        assert network(torch.rand(2, *shape)).shape == (2, 4)
        own = {n.removeprefix("network."): t for n, t in stored.items() if n != "temperature"}
        torch.testing.assert_close(dict(network.state_dict()), own, rtol=0, atol=0)
