"""Sweeps of pretrained encoders, as their hub changes."""

import pytest

from cltheory_service.runtime.processes.environment import (
    private_environment,
    quiet_ray_environment,
)
from cltheory_service.store import sweeps
from tests.doubles import submit, work_off
from tests.hub import as_a_new_machine, timm_model

TRIAL = {"dataset": "digits", "encoder": "pretrained", "pretrained.model": "lab/tiny"}
TRIAL |= {"d": 4, "N": 16, "steps": 2}


def spec(parameters=(), analysers=("gaussianity",)):
    chosen = [{name: {"samples": 64}} for name in analysers]
    return {"parameters": TRIAL | dict(parameters), "seeds": 1, "analysers": chosen}


@pytest.fixture
def restart(hub, monkeypatch, tmp_path_factory):
    return lambda: as_a_new_machine(monkeypatch, tmp_path_factory.mktemp("models"), hub.url)


def test_an_unknown_model_is_a_422_at_its_field(api, hub):
    answer = api.post("/v1/sweeps", json=spec())
    assert answer.status_code == 422
    assert "parameters.pretrained.model" in answer.text


def test_workers_and_later_analyses_keep_to_the_planned_weights(api, service, hub, restart, rows):
    hub.push("lab/tiny", timm_model()[1])
    whole = work_off(service, submit(service, spec(analysers=["gaussianity", "alignment"])))
    late = submit(service, spec() | {"reuse": False})
    hub.push("lab/tiny", timm_model(seed=1)[1])
    restart()
    work_off(service, late)
    request = {"analysers": [{"alignment": {"samples": 64}}]}
    api.post(f"/v1/sweeps/{late.id}/analyse", json=request).raise_for_status()
    work_off(service, sweeps.get(service.db, late.id))
    (first,), (second,) = rows(f"sweep={whole.id}"), rows(f"sweep={late.id}")
    compared = ("norm_cv", "uniformity_gap", "control.uniformity_gap", "pretrained.revision")
    assert [second[name] for name in compared] == [first[name] for name in compared]
    assert "timm" in api.get(f"/v1/trials/{first['trial_id']}").json()["provenance"]["versions"]


def test_series_follow_the_content_and_not_the_commit(service, hub, restart, series):
    files = timm_model()[1]
    for d, version in {4: files, 5: files | {"README.md": b""}, 6: timm_model(seed=1)[1]}.items():
        hub.push("lab/tiny", version)
        restart()
        work_off(service, submit(service, spec({"d": d})))
    found = [[point["d"] for point in one["points"]] for one in series("metric=norm_cv&by=d")]
    assert found == [[4, 5], [6]]


def test_rays_processes_get_the_hubs_settings_and_mlflow_gets_no_token(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    given = {"HOME": "/home/ada", "HF_HOME": "~/hub", "HF_HUB_CACHE": "models", "HF_TOKEN": "t"}
    for variable in (given | {"HF_HUB_DISABLE_TELEMETRY": "0"}).items():
        monkeypatch.setenv(*variable)
    expected = {"HF_HOME": "/home/ada/hub", "HF_HUB_CACHE": str(tmp_path / "models")}
    expected |= {"HF_TOKEN": "t", "HF_HUB_DISABLE_TELEMETRY": "1", "HOME": str(tmp_path)}
    assert expected.items() <= quiet_ray_environment(tmp_path).items()
    assert "HF_TOKEN" not in private_environment(tmp_path)
