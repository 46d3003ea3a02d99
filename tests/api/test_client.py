"""The Python client against the API on a real port."""

import http.server
import json
import socket
import threading

import numpy as np
import pandas as pd
import pytest
import safetensors.torch

import cltheory_api
from cltheory_api import ApiError, Client
from cltheory_core import InvalidInput
from cltheory_service.store import sweeps
from tests.doubles import plant, spec, work_off


@pytest.fixture
def client(url):
    with Client(url) as connected:
        yield connected


def test_the_public_names_are_these():
    names = ["ApiError", "Client", "Relation", "Scaling", "Sweep", "Trial", "Verdict"]
    assert {*cltheory_api.__all__} == {*names, "Comparison", "Study", "compare", "fit", "run"}


def test_a_study_from_submission_to_verdicts(client, service, tmp_path, capsys):
    document = spec({"d": 2 ** np.arange(2, 5), "N": range(8, 17, 8)})
    assert client.plan(document).trials.total == 18
    sweep = client.submit(document, idempotency_key="clé")
    assert client.submit(document, idempotency_key="clé").id == sweep.id
    worker = threading.Thread(target=work_off, args=(service, sweep))
    worker.start()
    assert client.wait(sweep).state == "finished"
    worker.join()
    assert "18/18 trials" in capsys.readouterr().err

    frame = client.results(sweep, d=[4, 8], **{"dataset.dim": 32})
    assert sorted(set(frame.d)) == [4, 8]
    answer = client.scaling(
        "norm_cv", "d", sweep, N=8, range={"d": (None, 8)}, predict=[64], plot=tmp_path / "a.SVG"
    )
    (series,) = answer.series
    assert series.points[0].mean == pytest.approx(frame.query("d == 4 and N == 8").norm_cv.mean())
    assert (series.points[-1].in_fit, series.predictions[0].at) == (False, {"d": 64})
    assert b"<svg" in (tmp_path / "a.SVG").read_bytes()
    assert len(client.relation("alignment", "norm_cv", [sweep]).series[0].points) == 6
    (verdict, _) = client.claims(sweep, "uniformity", tolerances={"uniformity.tolerance": 9})
    assert verdict.verdict == "holds_without_training"

    trial = client.trials(sweep)[0]
    assert [point.step for point in client.metrics(trial, "norm_cv")] == [0, 4]
    weights = safetensors.torch.load(client.artifact(trial, "weights.safetensors"))
    assert weights["network.backbone.1.weight"].shape == (4, 32)
    assert client.analyse(sweep, {"eta2": {"samples": 256}}).analyses.queued == 18
    assert client.cancel(sweep).analyses.cancelled == 18


def test_each_export_holds_every_row_of_every_page(client, service, tmp_path):
    plant(service, spec(seeds=1001, analysers=[]), lambda p, step: {"train.loss": p["seed"] / 7})
    readers = {"csv": pd.read_csv, "parquet": pd.read_parquet, "json": pd.read_json}
    for ending, read in readers.items():
        frame = read(client.export(tmp_path / f"all.{ending}"))
        assert frame["train.loss"].tolist() == pytest.approx([seed / 7 for seed in range(1001)])


def test_a_query_that_matches_nothing_gives_an_empty_frame(client):
    assert client.results(d=5).empty


def test_waiting_gives_up_after_its_timeout(client, service):
    sweep = client.submit(spec())
    with pytest.raises(TimeoutError, match="still queued"):
        client.wait(sweep, timeout=0, progress=False)
    assert sweeps.get(service.db, sweep.id).state == "queued"


def test_a_refusal_carries_its_status_and_problems(client):
    with pytest.raises(ApiError, match="did you mean temperature") as refusal:
        client.submit(spec({"temprature": 1}))
    assert (refusal.value.status, refusal.value.problems[0].field) == (422, "parameters.temprature")
    with pytest.raises(ApiError, match=r"no sweep 'a\?b#c'"):
        client.sweep("a?b#c")


@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.results([]),
        lambda client: client.results(d=[]),
        lambda client: client.sweep(""),
        lambda client: client.cancel("../x"),
        lambda client: client.export("results.xlsx"),
    ],
)
def test_an_argument_that_would_mean_something_else_is_refused(client, call):
    with pytest.raises(InvalidInput):
        call(client)


def test_an_artefact_that_has_changed_is_refused(client, service, ran):
    sweep = ran(seeds=1)
    service.state.storage.save(f"trials/{sweep}-0/1/trial.json", b"{}")
    with pytest.raises(ApiError, match="has changed"):
        client.artifact(f"{sweep}-0", "trial.json")


def test_no_answer_says_how_to_start_the_service():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        client = Client(f"127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(ApiError, match="cltheory serve") as refusal:
            client.sweeps()
    assert refusal.value.status is None


def test_another_kind_of_server_is_named_as_such_and_the_token_is_sent(monkeypatch):
    seen = []

    class Other(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"hello": 1}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Other) as server:
        threading.Thread(target=server.handle_request).start()
        monkeypatch.setenv("CLTHEORY_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("CLTHEORY_TOKEN", "secret\n")
        with pytest.raises(ApiError, match="not as a cltheory service"):
            Client().sweeps()
    assert seen == ["Bearer secret"]
