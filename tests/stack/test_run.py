import ipaddress
import json
import re
import shutil
import signal
import socket

import numpy as np
import pytest

from cltheory_service.settings import Settings
from cltheory_service.stored_state import open_state
from cltheory_workers.storage import dataset_key
from tests.doubles import spec
from tests.plugins import CELL
from tests.stack.service import Command, eventually

pytestmark = [pytest.mark.stack, pytest.mark.slow]

STRACE = shutil.which("strace")


@pytest.fixture
def saved(tmp_path):
    def save(document):
        (tmp_path / "spec.json").write_text(json.dumps(document))
        return tmp_path / "spec.json"

    return save


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """One run on an upload and on one that is lost, with each connection that it made."""
    folder, random = tmp_path_factory.mktemp("traced"), np.random.default_rng(0)
    for name in ("lost", "tints"):
        pixels = random.integers(256, size=(200, 8, 8, 3), dtype="uint8")
        np.savez(folder / name, x_train=pixels, y_train=np.arange(200) % 3)
    with open_state(Settings(home=folder / "home")) as state:
        upload, _ = state.datasets.add("lost", folder / "lost.npz")
        state.storage.path(dataset_key(upload.data_hash)).unlink()
    parameters = {"dataset": ["tints", "lost"], "N": 8, "steps": 2}
    document = {"name": "[red]x[/]", "parameters": parameters, "seeds": 1}
    (folder / "spec.json").write_text(json.dumps(document))
    calls = "trace=connect,sendto,sendmsg,sendmmsg"
    strace = ["strace", "-f", "--seccomp-bpf", "-e", calls, "-s", "0", "-o", folder / "calls"]
    arguments = "run", folder / "spec.json", "--dataset", f"tints={folder}/tints.npz"
    with Command(folder / "home", *arguments, prefix=strace if STRACE else ()) as run:
        assert (run.process.wait(900), run.processes()) == (1, [])
    return run


def test_a_failed_trial_is_shown_and_fails_the_command(traced):
    assert "1 finished, 1 failed" in traced.output
    assert "1 failed: FileNotFoundError" in traced.output
    assert "[red]x[/]" in traced.output


@pytest.mark.skipif(not STRACE, reason="needs strace")
def test_a_run_talks_to_loopback_only(traced):
    trace = traced.home.with_name("calls").read_text()
    found = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace))
    addresses = [ipaddress.ip_address(text.removeprefix("::ffff:")) for text in found]
    assert {address.is_loopback for address in addresses} == {True}, found
    assert "htons(53)" not in trace


def test_ctrl_c_cancels_the_sweep_and_leaves_no_process(home, saved, request):
    with Command(home, "run", saved(spec({"steps": 2_000_000, "log_points": 10_000}))) as run:
        sweep = eventually(lambda: run.connect().get("/v1/sweeps")["items"])[0]["id"]
        eventually(lambda: run.training(sweep))
        run.process.send_signal(signal.SIGINT)
        assert (run.process.wait(120), run.processes()) == (130, [])
    assert "Traceback" not in run.output
    stored = request.getfixturevalue("api").get(f"/v1/sweeps/{sweep}").json()
    assert (stored["state"], stored["mlflow_pending"]) == ("cancelled", 0)


def test_a_run_outlives_a_ray_that_fails_to_start_and_its_results_the_file_of_its_parts(
    home, saved, request
):
    (file := home.with_name("my_loss.py")).write_text(f"{CELL}from lab_constants import POWER")
    home.with_name("lab_constants.py").write_text("POWER = 4")
    document = saved(spec({"objective": "my_loss"}, seeds=1, analysers=[]))
    with Command(home, "run", document, "--parts", file) as run:
        (first,) = eventually(lambda: run.running("cltheory_service.cluster.embedded_head")[1:2])
        first.kill()
        assert (run.process.wait(300), run.processes()) == (0, [])
    assert "Ray is starting again" in (home / "logs/service.log").read_text()
    file.unlink()
    (row,) = request.getfixturevalue("rows")("my_loss.weight=1")
    assert "my_loss.py==0+src." in json.dumps(row)


def test_a_bad_spec_is_refused_before_anything_starts(home, saved):
    with Command(home, "run", saved(spec({"N": 1}))) as run:
        assert run.process.wait(120) == 2
    assert run.output.startswith("error: parameters.N: 1 is not allowed")


def test_a_port_that_was_asked_for_and_is_taken_is_an_error(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with Command(home, "serve", "--port", port) as serve:
            assert serve.process.wait(120) == 1
    assert serve.output.startswith(f"error: cannot listen on port {port}")


def test_the_service_does_not_listen_beyond_loopback_without_a_token(home):
    with Command(home, "serve", "--host", "0.0.0.0") as serve:
        assert serve.process.wait(120) == 1
    assert "cltheory token create" in serve.output
