import json
import sys
from importlib.metadata import PackageNotFoundError, version

import pytest
from sqlalchemy import text
from typer.testing import CliRunner

from cltheory_api.cli.main import app
from cltheory_service.runtime.processes import ports
from cltheory_service.settings import Settings
from cltheory_service.stored_state import open_state
from tests.doubles import spec, submit, work_off

GIB = 1 << 30


@pytest.fixture
def doctor(home, monkeypatch):
    """What it finds amiss by subject, with these arguments and `CLTHEORY_` settings."""
    monkeypatch.setattr("cltheory_api.cli.exits._SIGNALS", ())
    monkeypatch.setattr("cltheory_service.doctor.machine.free_bytes", lambda *_: 64 * GIB)
    monkeypatch.setattr("cltheory_service.doctor.machine.OBJECT_STORE_BYTES", 0)

    def run(*arguments, **settings):
        settings = {"home": home, "gpus": 0, "cpus": 4, "mlflow_port": 0} | settings
        env = {f"CLTHEORY_{name.upper()}": str(value) for name, value in settings.items()}
        arguments = ["doctor", "--json", "--port", "0", *map(str, arguments)]
        done = CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)
        amiss = [found for found in json.loads(done.stdout) if found["state"] != "ok"]
        assert done.exit_code == any(found["state"] == "failed" for found in amiss)
        return {found["subject"]: f"{found['state']}: {found['text']}" for found in amiss}

    return run


@pytest.fixture
def closed():
    with ports.listen(0) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def files_in(folder):
    return {p: (p.stat().st_mode, p.is_file() and p.read_bytes()) for p in folder.rglob("*")}


def test_a_sound_machine_passes_and_nothing_is_changed(doctor, home, tmp_path):
    (storage := tmp_path / "shared").mkdir()
    assert (doctor(storage=storage), [*files_in(tmp_path)]) == ({}, [storage])
    with open_state(Settings(home=home)):
        home.chmod(0o755)
    before = files_in(tmp_path)
    assert (doctor(), files_in(tmp_path)) == ({}, before)


@pytest.mark.contract
def test_what_a_running_service_holds_is_a_failure_only_for_another_home(
    doctor, service, backend, tmp_path
):
    with ports.listen(0) as taken:
        port = taken.getsockname()[1]
        assert doctor("--port", port, **backend) == {}
        found = doctor("--port", port, home=tmp_path / "other", **backend)
    assert found.pop("API's port").startswith(f"failed: cannot listen on port {port}")
    assert ["another cltheory" in said for said in found.values()] == [True] * bool(backend)


@pytest.mark.contract
def test_listening_beyond_loopback_needs_a_token(doctor, home, backend, tmp_path):
    proxied = backend | {"allowed_hosts": "lab.example"}
    assert "cltheory token create" in doctor(**proxied)["access"]
    assert doctor(**proxied, first_token_file=tmp_path / "token") == {}
    with open_state(Settings(home=home, **backend)) as state:
        assert "cltheory token create" in doctor(**proxied)["access"]
        state.tokens.create("ada", "ada", admin=True)
    assert doctor(**proxied) == {}


def test_packages_that_are_missing_old_or_damaged_are_named(doctor, monkeypatch):
    def installed(name):
        if name in ("optuna", "timm"):
            raise PackageNotFoundError(name)
        return "2.11.0+cu128" if name == "torch" else version(name)

    monkeypatch.setattr("cltheory_service.doctor.packages.version", installed)
    monkeypatch.setitem(sys.modules, "torchvision", None)
    found = doctor()
    cause = "failed: optuna is not installed, torch 2.11.0+cu128 is not supported"
    assert found["versions"].startswith(f"{cause}; run: pip install 'optuna>=")
    assert "torchvision" in found["imports"]


def test_a_card_that_is_old_full_or_absent_is_named(doctor, fake_cards, monkeypatch):
    fake_cards("old")
    assert doctor(gpus="")["GPU"].startswith("failed: torch")
    fake_cards("full")
    assert doctor(gpus="")["GPU"].startswith("warning: GPU 0 (full) has only 0.0 GiB free")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert doctor(gpus=1)["GPU"].startswith("failed: CLTHEORY_GPUS is 1, and torch sees 0")


@pytest.mark.parametrize(
    ("limit", "state", "fix"), [(1, "failed", "raise the limit"), (3, "warning", "CLTHEORY_CPUS=2")]
)
def test_a_containers_limits_count(doctor, monkeypatch, limit, state, fix):
    for name in ("free_bytes", "room_within_limits"):
        monkeypatch.setattr(f"cltheory_service.doctor.machine.{name}", lambda *_: limit * GIB)
    monkeypatch.setattr("cltheory_service.doctor.machine.OBJECT_STORE_BYTES", 1 << 60)
    found = doctor()
    assert (found["memory"].startswith(state), found["memory"].endswith(fix)) == (True, True)
    assert "--shm-size" in found["shared memory"]


def test_each_setting_that_leads_nowhere_has_a_finding(doctor, tmp_path, closed):
    assert "CLTHEORY_CPUS" in doctor(cpus=0)["settings"]
    assert "set CLTHEORY_STORAGE" in doctor(ray_address=closed)["Ray"]
    (tmp_path / "file").touch()
    found = doctor(
        home=tmp_path / "file/home",
        database_url=f"postgresql://ada:secret@{closed}/lab",
        storage=tmp_path / "unmounted",
        ray_address=closed,
        mlflow_url=f"http://{closed}",
    )
    states = {subject: said.partition(":")[0] for subject, said in found.items()}
    assert states == dict.fromkeys(("home", "database", "storage", "Ray"), "failed") | {
        "MLflow": "warning"
    }
    assert "secret" not in str(found)


def test_a_foreign_storage_a_newer_database_and_a_full_disk_fail(
    doctor, service, backend, tmp_path, monkeypatch
):
    work_off(service, submit(service, spec(seeds=1, analysers=[])))
    assert "has none of the files" in doctor(**backend | {"storage": tmp_path})["storage"]
    service.db.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    monkeypatch.setattr("cltheory_service.runtime.disk.RESERVE_BYTES", 1 << 60)
    found = doctor(**backend)
    assert ("newer cltheory" in found["database"], "is full" in found["home"]) == (True, True)
