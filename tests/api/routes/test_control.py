"""Pausing, cancelling, retrying, extending, deleting, and following a sweep."""

import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cltheory_api import Client
from cltheory_service.scheduling.driver import jobs
from cltheory_service.store import grants, lifecycle, outbox, sweeps
from cltheory_service.store.grants import Grant
from cltheory_workers.messages import alike
from tests.doubles import next_job, spec, submit, work_off


@pytest.fixture
def post(api):
    return lambda sweep, action, **body: api.post(f"/v1/sweeps/{sweep}/{action}", json=body or None)


def finish(service, sweep_id):
    return work_off(service, sweeps.get(service.db, sweep_id))


def test_a_paused_sweep_stays_paused_until_it_is_resumed_or_cancelled(service, post):
    sweep = submit(service, spec()).id
    assert [post(sweep, "pause").json()["state"] for _ in range(2)] == ["paused"] * 2
    assert post(sweep, "extend", seeds=4).json()["state"] == "paused"
    assert (sweeps.open_sweeps(service.db), post(sweep, "analyse").status_code) == ([], 409)
    assert post(sweep, "resume").json()["state"] == "queued"
    post(sweep, "pause")
    assert post(sweep, "cancel").json()["state"] == "cancelled"
    assert [post(sweep, action).status_code for action in ("pause", "resume")] == [409, 409]


def test_every_route_refuses_an_unknown_option_and_changes_nothing(service, api):
    sweep = submit(service, spec()).id
    needed = {
        "/v1/scaling": {"metric": "alignment", "by": "N"},
        "/v1/compare": {"metric": "alignment", "between": "d", "baseline": 4},
        "/v1/relation": {"metric": "alignment", "against": "norm_cv"},
    }
    for path, methods in api.get("/openapi.json").json()["paths"].items():
        address = path.format(sweep_id=sweep, trial_id=f"{sweep}-0", name="some")
        for method in methods if path.startswith("/v1/") else ():
            answer = api.request(method, address, params=needed.get(path, {}) | {"dry_rum": 1})
            assert (answer.status_code, "dry_rum" in answer.text) == (422, True), (method, path)
    assert api.post(f"/v1/sweeps/{sweep}/cancel?dry_run=true").status_code == 422
    assert api.get(f"/v1/sweeps/{sweep}").json()["trials"]["queued"] == 3


def test_one_cancelled_trial_leaves_the_sweep_to_finish(service, api):
    sweep = submit(service, spec()).id
    assert api.post(f"/v1/trials/{sweep}-1/cancel").json()["state"] == "cancelled"
    finish(service, sweep)
    found = api.get(f"/v1/sweeps/{sweep}").json()
    assert (found["state"], found["trials"]["finished"]) == ("finished", 2)
    assert api.post(f"/v1/trials/{sweep}-0/cancel").json()["state"] == "finished"


@pytest.mark.contract
def test_a_retry_runs_only_what_failed(service, api, post, ran, npz, images):
    upload, _ = service.state.datasets.add("mine", npz(**images))
    service.state.storage.remove(f"datasets/{upload.data_hash}.npz")
    parameters = {"dataset": ["gaussian", "mine"], "temperature": [0.5, 1e-45], "gaussian.dim": 32}
    document = {"parameters": parameters | {"N": 8, "steps": 2}, "seeds": 1, "analysers": []}
    sweep = work_off(service, submit(service, document)).id
    before = api.get(f"/v1/sweeps/{sweep}/trials").json()["items"]
    assert [trial["state"] for trial in before] == ["finished", "diverged", "failed", "failed"]
    service.state.datasets.add("mine", npz(**images))
    assert post(sweep, "retry").json()["trials"]["queued"] == 2
    after = api.get(f"/v1/sweeps/{finish(service, sweep).id}/trials").json()["items"]
    assert (after[:2], after[2]["state"], after[2]["error"]) == (before[:2], "finished", None)


def test_an_extended_sweep_has_the_trials_of_the_whole_spec(service, api, post, ran, rows, series):
    sweep = ran({"d": [4, 8]}, seeds=2, analysers=[])
    old = rows()
    more = {"parameters": {"dim": [8, 16], "temperature": 0.2}, "seeds": [5]}
    assert post(sweep, "extend?dry_run=true", **more).json()["trials"]["total"] == 14
    assert rows() == old
    for _ in range(2):
        found = post(sweep, "extend", **more).json()
        assert (found["state"], found["trials"]["queued"]) == ("queued", 14)
    assert found["extensions"][0] == more
    finish(service, sweep)
    whole = submit(service, spec({"d": [4, 8, 16], "temperature": [0.5, 0.2]}, seeds=[0, 1, 5]))
    prints = [sorted(row["fingerprint"] for row in rows(f"sweep={s}")) for s in (sweep, whole.id)]
    assert (prints[0], rows()[:4]) == (prints[1], old)
    assert [len(one["points"]) for one in series(f"sweep={sweep}&metric=train.loss&by=d")] == [3, 3]
    assert api.get(f"/v1/trials/{sweep}-0").json()["name"] == "d=4 temperature=0.5 seed=0"


def test_an_extension_keeps_pairs_formulas_and_the_data_that_the_sweep_had(
    service, post, rows, npz, images
):
    first, _ = service.state.datasets.add("mine", npz(**images))
    parameters = {"dataset": "mine", "d": [2, 4], "steps": [1, 1], "N": "4 * d"}
    sweep = submit(service, {"parameters": parameters, "together": ["d", "steps"], "seeds": 1}).id
    service.state.datasets.add("mine", npz(**images | {"x_train": images["x_train"] // 2}))
    for values, words in (({"d": [8]}, "move together"), ({"N": [8]}, "is a formula")):
        assert words in post(sweep, "extend", parameters=values).json()["detail"]
    assert "greater than" in post(sweep, "extend", parameters={"lr": [-1]}).json()["detail"]
    assert "under `parameters`" in post(sweep, "extend", d=[8]).json()["detail"]
    post(sweep, "extend", parameters={"d": [8], "steps": [1]}).raise_for_status()
    found = [(row["d"], row["N"], row["data_hash"]) for row in rows()]
    assert found == [(d, 4 * d, first.data_hash) for d in (2, 4, 8)]


def test_an_extension_that_brings_validation_says_how_to_give_it_to_the_earlier_trials(
    service, post
):
    sweep = submit(service, spec(analysers=["alignment"])).id
    (warning,) = post(sweep, "extend", parameters={"temperature": [0.2]}).json()["warnings"]
    assert warning.endswith(f"cltheory analyse {sweep} --set alignment.validation=true")


@pytest.mark.contract
def test_deleting_a_sweep_removes_its_rows_and_files_and_no_others(service, api, ran, rows):
    gone, kept = ran(seeds=1), ran({"d": 8}, seeds=1)
    assert api.delete(f"/v1/sweeps/{submit(service, spec({'d': 2})).id}").status_code == 409
    assert api.delete(f"/v1/sweeps/{gone}").status_code == 204
    assert (
        api.get(f"/v1/trials/{gone}-0").status_code == api.get(f"/sweeps/{gone}").status_code == 404
    )
    files = [service.state.storage.names(f"trials/{sweep}-0/1") for sweep in (gone, kept)]
    assert list(map(len, files)) == [0, 2]
    assert rows(f"sweep={kept}")[0]["norm_cv"] > 0
    assert [deletion.sweep_id for deletion in outbox.deletions_due(service.db)] == [gone]


def test_time_left_is_the_remaining_steps_at_the_pace_so_far_over_the_slots(service, api):
    sweep = submit(service, spec({"steps": 100}, seeds=2))
    grants.give(service.db, {sweep.id: Grant(2)})
    assert api.get(f"/v1/sweeps/{sweep.id}").json()["seconds_left"] is None
    job, lease = next_job(service, sweep), lifecycle.take_over(service.db, sweep.id)
    jobs.record(service.db, lease, job, alike(job.trials, state="running", step=20, seconds=10))
    assert api.get(f"/v1/sweeps/{sweep.id}").json()["seconds_left"] == 180 * 0.5 / 2


def test_events_follow_a_sweep_to_its_end(service, url, api):
    sweep = submit(service, spec())
    events = Client(url).events(sweep.id)
    assert next(events).trials.queued == 3
    (worker := threading.Thread(target=work_off, args=(service, sweep))).start()
    *_, last = events
    worker.join()
    assert (last.state, last.progress) == ("finished", 1)
    replay = api.get(f"/v1/sweeps/{sweep.id}/events")
    assert replay.headers["content-type"].startswith("text/event-stream")
    assert replay.text.startswith("event: end\ndata: {")
    assert api.get("/v1/sweeps/x/events").status_code == 404


def test_prometheus_reads_the_counts_the_lag_and_the_requests(api, ran):
    api.get(f"/v1/sweeps/{ran()}"), api.get("/whatever-was-typed")
    families = text_string_to_metric_families(text := api.get("/metrics").text)
    values = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert values["cltheory_trials", "finished"] == values["cltheory_mlflow_backlog",] == 3
    assert (values["cltheory_up", "sql"], values["cltheory_up", "mlflow"]) == (1, 0)
    assert values["cltheory_http_request_seconds_count", "GET", "get_sweep", "200"] == 1
    assert "whatever" not in text
    assert api.get("/readyz").json()["mlflow_lag_seconds"] >= values["cltheory_mlflow_lag_seconds",]


def test_lists_that_are_worked_out_whole_are_paged_too(api, ran):
    sweep = ran({"d": [4, 8]})
    for path in (f"/v1/trials/{sweep}-0/metrics", f"/v1/sweeps/{sweep}/claims"):
        first = api.get(path, params={"limit": 3}).json()
        rest = api.get(path, params={"cursor": first["next"]}).json()
        assert (len(first["items"]), rest["next"]) == (3, None)
        assert first["items"] + rest["items"] == api.get(path).json()["items"]


def test_without_the_storage_a_sweep_can_be_ended_and_a_download_says_why_not(
    service, api, post, ran
):
    done, waiting = ran(seeds=1), submit(service, spec({"d": 8})).id
    service.state.storage.remove("")
    download = api.get(f"/v1/trials/{done}-0/artifacts/trial.json")
    assert (download.status_code, api.get("/readyz").status_code) == (503, 503)
    assert post(waiting, "cancel").json()["state"] == "cancelled"
    assert api.delete(f"/v1/sweeps/{waiting}").status_code == 204
