"""The compose files, as Docker's own program reads them."""

from importlib.metadata import version

import pytest

from deploy.rehearsal.compose import config

BASE, GPU, LAN = "docker-compose.yml", "deploy/compose.gpu.yml", "deploy/compose.lan.yml"
NODE, JOINING = "deploy/compose.node.yml", {"CLTHEORY_HEAD": "box", "CLTHEORY_RAY_TOKEN": "t"}
ALL = [[BASE], [BASE, GPU], [BASE, LAN], [BASE, LAN, GPU], [NODE]]


def published(**variables):
    return {
        (name, port["host_ip"], port["published"])
        for name, service in config(BASE, **variables)["services"].items()
        for port in service.get("ports", ())
    }


@pytest.mark.parametrize("files", ALL, ids="+".join)
def test_each_lasting_service_is_pinned_checked_and_restarted(files):
    for name, service in config(*files, **JOINING)["services"].items():
        tag = version("cltheory") + "-gpu" * (files[-1] in (GPU, NODE))
        assert service["image"] in (f"cltheory:{tag}", "postgres:15.18-bookworm")
        if name not in ("secrets", "archive", "move"):
            assert (service["restart"], "healthcheck" in service) == ("unless-stopped", True)


@pytest.mark.parametrize("files", ALL, ids="+".join)
def test_one_image_is_built_with_cuda_only_for_gpus_and_no_file_of_the_checkout_is_mounted(files):
    services = config(*files, CLTHEORY_PLUGINS="./plugins/own", **JOINING)["services"].values()
    (arguments,) = (service["build"]["args"] for service in services if "build" in service)
    torch = "cuda" if files[-1] in (GPU, NODE) else "cpu"
    assert arguments == {"TORCH": torch, "EXTRAS": "pretrained", "PLUGINS": "./plugins/own"}
    mounts = (volume for service in services for volume in service["volumes"])
    assert {volume["target"] for volume in mounts if volume["type"] == "bind"} <= {"/backups"}


def test_only_the_three_pages_are_published_and_on_loopback_unless_asked():
    mlflow = ("api", "127.0.0.1", "5001")
    assert published() == {("api", "127.0.0.1", "8000"), ("ray-head", "127.0.0.1", "8265"), mlflow}
    opened = published(CLTHEORY_BIND="0.0.0.0", CLTHEORY_API_PORT="80")
    assert opened == {("api", "0.0.0.0", "80"), ("ray-head", "0.0.0.0", "8265"), mlflow}


@pytest.mark.parametrize("files", [[BASE, GPU], [BASE, LAN, GPU], [NODE]], ids="+".join)
def test_all_gpus_go_to_one_worker(files):
    deploy = config(*files, **JOINING)["services"]["ray-worker"]["deploy"]
    cards = {"driver": "nvidia", "count": -1, "capabilities": ["gpu"]}
    assert (deploy.get("replicas", 1), deploy["resources"]["reservations"]["devices"]) == (
        1,
        [cards],
    )


@pytest.mark.parametrize("files", [[BASE, LAN], [NODE]], ids="+".join)
def test_a_file_for_several_machines_asks_for_the_heads_address(files):
    with pytest.raises(ValueError, match="CLTHEORY_HEAD"):
        config(*files, CLTHEORY_RAY_TOKEN="t")
