import hashlib

import pytest

from cltheory_core.encoders.pretrained import Pretrained
from cltheory_service.cluster.resources import Node
from tests.doubles import spec, submit, work_off
from tests.hub import timm_model


def test_a_dry_run_gives_the_plan_and_stores_nothing(api):
    response = api.post("/v1/sweeps?dry_run=true", json=spec({"d": [4, 8]}))
    plan = response.json()
    assert (response.status_code, plan["trials"]["total"], plan["packs"]) == (200, 6, 2)
    assert (plan["parameters"]["d"], plan["parameters"]["temperature"]) == ([4, 8], [0.5])
    assert api.post("/v1/sweeps?dryrun=true", json=spec()).status_code == 422
    assert api.get("/v1/sweeps").json() == {"items": [], "next": None}


def test_a_sweep_is_created_from_yaml_listed_and_cancelled(api):
    form = {"content-type": "application/x-www-form-urlencoded"}  # What curl sends by default.
    created = api.post("/v1/sweeps", content="name: 2026-01-31\nparameters: {d: 8}", headers=form)
    sweep = created.json()
    assert (created.status_code, sweep["name"], sweep["state"]) == (201, "2026-01-31", "queued")
    assert api.get(created.headers["location"]).json() == sweep
    assert api.get("/v1/sweeps").json()["items"] == [sweep]
    cancelled = api.post(f"/v1/sweeps/{sweep['id']}/cancel").json()
    assert (cancelled["state"], cancelled["trials"]["cancelled"]) == ("cancelled", 3)


def test_an_idempotency_key_gives_one_sweep_and_only_for_one_spec(api):
    first, again, other = (
        api.post("/v1/sweeps", json=spec({"d": d}), headers={"Idempotency-Key": "k"})
        for d in (4, 4, 8)
    )
    assert (first.json()["id"], other.status_code) == (again.json()["id"], 409)


@pytest.mark.parametrize(
    ("document", "field", "fix"),
    [
        (spec({"temprature": 1}), "parameters.temprature", "did you mean temperature?"),
        (spec({"temperature": [0.5, 0]}), "parameters.temperature", "greater than 0"),
        (spec({"N": 1}), "parameters.N", "greater than or equal to 2"),
        (spec({"d": 2.5}), "parameters.d", "integer"),
        (spec({"d": [[4]]}), "parameters.d", "integer"),
        (spec({"augmentation_strength": 1.5}), "parameters.augmentation_strength", "equal to 1"),
        (spec({"d": []}), "parameters.d", "at least one value"),
        (spec({"d": {"mn": 1}}), "parameters.d", "min and max"),
        (spec({"seed": [1, 2]}, seeds=2), "parameters.seed", "`seeds`"),
        (spec({"encoder": "cnn"}), "parameters.encoder", "data set of images"),
        (spec({"encoder": "lineal"}), "parameters.encoder", "did you mean linear?"),
        (spec({"augmentation": "crop+flip"}), "parameters.augmentation", "gaussian_channel"),
        (spec({"dataset": "mine"}), "parameters.dataset", "uploaded first"),
        (spec({"mlp.width": 8}), "parameters.mlp.width", "remove it"),
        ({"parameters": {"dataset": "digits", "N": 2000}}, "parameters.N", "at most 1438"),
        (spec({"d": [*range(2, 400)], "N": [*range(2, 400)]}), "parameters", "fewer values"),
        (spec(seed=3), "seed", "did you mean seeds?"),
        (spec(temperature=3), "temperature", "under `parameters`"),
        (spec(lr=3), "lr", "under `parameters`"),
        (spec({"workers": 2}), "parameters.workers", "under `resources`"),
        (spec({"seeds": 2}), "parameters.seeds", "`seeds` at the top level"),
        (spec({"probe.k": 2}), "parameters.probe.k", "under `analysers`"),
        (spec({"filters": 2}), "parameters.filters", "did you mean encoder.filters"),
        (spec({"batchsize": 2}), "parameters.batchsize", "did you mean batch_size?"),
        (spec({"samples_seen": 2}), "parameters.samples_seen", "see `cltheory catalog`"),
        (spec(workers=2), "workers", "under `resources`"),
        (spec(resources={"time_limit": 2}), "resources.time_limit", "at the top level"),
        (spec(resources={"disk": 2}), "resources.disk", "use one of cpu, gpu, workers"),
        (spec(banana=2), "banana", "see `cltheory schema`"),
        (spec(analysers=["tsne"]), "analysers.tsne", "see `cltheory catalog`"),
        (spec(seeds=0), "seeds", "1 or more"),
        (spec(seeds=[1, 1]), "seeds", "different"),
        (spec(name="two\nlines"), "name", "one line"),
        (spec(method="bayesian"), "method", "grid"),
        (spec(metric={"name": "normcv"}), "metric.name", "norm_cv"),
        (spec(metric={"name": "knn_accuracy"}), "metric.name", "probe"),
        (spec(seeds=[True]), "seeds", "whole numbers"),
        (spec(analysers=["probe"]), "analysers.probe", "remove it"),
        (spec(analysers=["alinment"]), "analysers.alinment", "did you mean alignment?"),
        (spec(analysers=[{"probe": {"k": 0}}]), "analysers.probe.k", "equal to 1"),
        (spec(analysers=[{"probe": {"sample": 9}}]), "analysers.probe.sample", "samples"),
        (spec(overrides=[{"when": {"d": 5}, "set": {"N": 4}}]), "overrides[0].when", "remove"),
        (spec(overrides=[{"when": {"d": 4}, "set": {"N": 1}}]), "overrides[0].set.N", "equal to 2"),
        (spec(resources={"gpus": 1}), "resources.gpus", "did you mean gpu?"),
        (spec(resources={"cpu": 3}), "resources.cpu", "at most 2"),
        (spec(resources={"gpu": 0.5}), "resources.gpu", "set it to 0"),
    ],
)
def test_a_bad_spec_is_a_422_that_names_the_field_and_the_fix(api, document, field, fix):
    response = api.post("/v1/sweeps", json=document)
    assert (response.status_code, response.headers["content-type"]) == (
        422,
        "application/problem+json",
    )
    assert {error["field"] for error in response.json()["errors"]} == {field}
    assert fix in response.json()["errors"][0]["fix"]
    assert api.get("/v1/sweeps").json()["items"] == []


def test_every_bad_value_is_reported_at_once(api):
    errors = api.post("/v1/sweeps", json=spec({"N": 1, "temperature": 0})).json()["errors"]
    assert {error["field"] for error in errors} == {"parameters.N", "parameters.temperature"}


@pytest.mark.parametrize(("gpu", "status"), [(0.25, 201), (1, 201), (1.5, 422), (2, 422)])
def test_a_pack_takes_a_fraction_of_one_gpu(api, service, gpu, status):
    service.cluster.machines = [Node(cpu=8, gpu=2)]
    assert api.post("/v1/sweeps", json=spec(resources={"gpu": gpu})).status_code == status


def test_an_oversized_spec_is_refused_even_without_a_declared_length(api):
    assert api.post("/v1/sweeps", content=iter([b"#" * 600_000] * 2)).status_code == 413


@pytest.mark.parametrize(
    "path",
    ["/v1/sweeps/x", "/v1/sweeps/x/trials", "/v1/trials/x/metrics", "/v1/results?sweep=x", "/v2"],
)
def test_what_does_not_exist_is_a_404_problem(api, path):
    assert api.get(path).json()["status"] == 404


def test_pages_give_every_item_once(api, service):
    made = [submit(service, spec(seeds=4)).id for _ in range(3)]

    def walk(path, key, cursor=None):
        page = api.get(path, params={"limit": 2} | ({"cursor": cursor} if cursor else {})).json()
        return [item[key] for item in page["items"]] + (
            walk(path, key, page["next"]) if page["next"] else []
        )

    assert walk("/v1/sweeps", "id") == made[::-1]
    ids = [f"{sweep}-{index}" for sweep in made for index in range(4)]
    assert walk(f"/v1/sweeps/{made[1]}/trials", "id") == ids[4:8]
    assert walk("/v1/results", "trial_id") == ids


def test_a_trial_gives_its_provenance_curves_and_artefacts(api, service):
    url = f"/v1/trials/{work_off(service, submit(service, spec(seeds=[5]))).id}-0"
    trial = api.get(url).json()
    assert (trial["state"], trial["seed"], trial["config"]["d"]) == ("finished", 5, 4)
    assert {"cltheory", "torch", "python"} <= trial["provenance"]["versions"].keys()
    assert (trial["provenance"]["device"], len(trial["provenance"]["data_hash"])) == ("cpu", 64)
    for metric, steps in (("train.loss", [1, 2, 3, 4]), ("norm_cv", [0, 4])):
        assert [
            p["step"] for p in api.get(f"{url}/metrics?metric={metric}").json()["items"]
        ] == steps
    assert [a["name"] for a in trial["artifacts"]] == ["trial.json", "weights.safetensors"]
    for artifact in trial["artifacts"]:
        content = api.get(f"{url}/artifacts/{artifact['name']}").content
        assert hashlib.sha256(content).hexdigest() == artifact["sha256"]
    assert "one of trial.json" in api.get(f"{url}/artifacts/weights.pt").json()["detail"]


def test_readiness_needs_ray_but_not_mlflow(api, service):
    state = api.get("/readyz")
    assert (state.status_code, state.json()["checks"]["mlflow"] == "ok") == (200, False)
    service.cluster.machines = []
    assert (api.get("/readyz").status_code, api.get("/healthz").status_code) == (503, 200)
    assert api.post("/v1/sweeps", json=spec()).status_code == 503


NEEDED = {"waterfilling": {"objective": "gupa"}}


def test_every_option_in_the_catalog_is_accepted_at_its_default(api, hub):
    """A part that the digits' images do not suit is tried on other kinds of data."""
    hub.push(Pretrained().model, timm_model()[1])
    catalog, refused = api.get("/v1/catalog").json(), {}
    for kind in ("objective", "encoder", "dataset", "augmentation"):
        for part in catalog[f"{kind}s"]:
            options = {o["name"]: o["default"] for o in part["options"] + catalog["parameters"]}
            chosen = options | {kind: part["name"]} | NEEDED.get(part["name"], {})
            answers = (
                api.post("/v1/sweeps?dry_run=true", json={"parameters": {"dataset": data} | chosen})
                for data in (
                    "digits",
                    "gaussian_mixture",
                    "cifar10",
                    "sparse_binary",
                    "paired_gaussian",
                )
            )
            if not any((last := answer).status_code == 200 for answer in answers):
                refused[part["name"]] = last.text
    assert refused == {}
    assert "/v1/scaling" in api.get("/openapi.json").json()["paths"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:3000"}, 403),
        ({"Host": "site.example:8000"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 201),
    ],
)
def test_a_page_on_another_site_cannot_submit(api, headers, status):
    assert api.post("/v1/sweeps", json=spec(), headers=headers).status_code == status
