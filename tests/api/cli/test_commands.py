"""The commands that talk to a service."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from cltheory_api import connection
from cltheory_api.cli import exits
from cltheory_api.cli.main import app
from cltheory_api.cli.run import _conclude
from cltheory_service.store import sweeps
from tests.doubles import next_job, spec, work_off
from tests.stack.service import CLTHEORY

NAME, NOTES = "[red]x[/] :smile: $5", "\x1b]0;title\x07 \u202eturned"


@pytest.fixture
def command(url, tmp_path, monkeypatch):
    monkeypatch.setenv("CLTHEORY_URL", url)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(exits, "_SIGNALS", ())  # They belong to pytest.

    def run(line, status=0, **options):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in line else result.output

    return run


def test_the_commands_cover_every_route_for_people_and_for_scripts(
    command, api, service, npz, images, folder, monkeypatch
):
    called, send = set(), connection.Connection.stream

    def watched(self, method, path, *rest, **options):
        called.add((method.lower(), path))
        return send(self, method, path, *rest, **options)

    monkeypatch.setattr(connection.Connection, "stream", watched)
    document = json.dumps(spec({"d": [4, 8, 16, 32]}, seeds=2, name=NAME))
    assert "8 in 4 packs" in command("submit - --dry-run", input=document)
    sweep = command("submit - --json", input=document)["id"]
    work_off(service, sweeps.get(service.db, sweep))
    trial, claim = f"{sweep}-0", {"name": "mine", "metric": "norm_cv", "value": {"at_most": 1}}
    Path("claims.json").write_text(json.dumps({"claims": [claim]}))
    for line, words in {
        "status": NAME,
        f"wait {sweep}": "8 finished",
        f"trials {sweep}": "d=32 seed=1",
        f"trial {trial}": "weights.safetensors",
        f"metrics {trial} -m norm_cv": "norm_cv",
        f"artifact {trial} trial.json": f"{trial}-trial.json",
        f"figures {trial}": f"{trial}.png",
        f"results {sweep} -w d=4 -m norm_cv": "control.norm_cv",
        f"export {sweep} -o out.csv": "out.csv",
        f"scaling {sweep} -m norm_cv --by d --predict 64 --floor --plot s.png": "local slopes in d",
        "relation -m alignment --against norm_cv": "Spearman",
        f"claims {sweep}": "thin_shell",
        f"claims {sweep} --full --claim uniformity": "uniformity_gap",
        f"claims {sweep} --file claims.json": "stated after the data",
        f"compare {sweep} -m 1/norm_cv --between d --baseline 4 --plot c.tex": "difference [95%]",
        f"results {sweep} -m d*norm_cv": "control.d*norm_cv",
        f"settle {sweep} --budget 10m --dry-run": "Nothing has run",
        f"report {sweep}": f"{sweep}.html",
        f"bundle {sweep}": f"{sweep}.zip",
        f"import {sweep}.zip": "from a bundle",
        f"analyse {sweep} gaussianity": "nothing to do",
        f"analyze {sweep} -a gaussianity --replace --wait": "nothing to do",
        f"cancel {sweep}": "finished",
        f"cancel {trial}": "finished at step 4",
        f"retry {sweep} --wait": "8 finished",
        f"events {sweep}": "8/8 trials, finished",
        f"best {sweep} -m anderson_mean --goal minimize": "anderson_mean [95%]",
        f"extend {sweep} --add d=2,3 --seeds 3 --dry-run": "10 in 6 packs",
        f"extend {sweep} --seeds 3": "4 queued",
        f"pause {sweep}": "paused",
        f"resume {sweep}": "waiting",
        "schema": "early_terminate",
        f"upload tints {npz(**images)}": "3x8x8",
        f"register tints {folder}": "3x8x8",
        "datasets": "tints",
        "nodes": "ready",
        "catalog": "ntxent",
        "health": "sql",
    }.items():
        assert words in command(line), line
        assert command(f"{line} --json"), line
    assert "cancel it before" in command(f"delete {sweep} --yes", status=1)
    command(f"cancel {sweep}")
    command(f"delete {sweep}", status=1, input="n\n")
    assert command(f"delete {sweep} -y --json") == {"deleted": sweep}
    assert command("delete-dataset tints -y --json") == {"deleted": "tints"}
    names = {"sweep_id": sweep, "trial_id": trial}
    for route, methods in api.get("/openapi.json").json()["paths"].items():
        path = route.format(**names, name="tints" if "datasets" in route else "trial.json")
        others = ("/healthz", "/metrics", "/v1/pools/{name}")  # test_slurm.py has the last.
        assert route in others or {(method, path) for method in methods} <= called


def test_users_text_cannot_command_the_terminal(command):
    sweep = command("submit - --json", input=json.dumps(spec(name=NAME, notes=NOTES)))
    shown = command(f"status {sweep['id']}")
    assert (sweep["notes"], NAME in shown) == (NOTES, True)
    assert r"\x1b]0;title\x07 \u202eturned" in shown


def test_the_exit_status_tells_bad_input_from_failure(command):
    assert "did you mean norm_cv?" in command("scaling -m normcv --by d", status=2)
    assert "NAME=VALUE" in command("results -w d", status=2)
    assert "names no analyser" in command("analyse x --set samples=64", status=2)
    assert "no sweep 'x'" in command("claims x", status=1)
    assert "absent.yaml: No such file" in command("submit absent.yaml", status=1)
    sweep = command("submit - --json", input=json.dumps(spec()))["id"]
    assert "still queued" in command(f"wait {sweep} --timeout 0", status=1)
    command(f"cancel {sweep}")
    assert "3 cancelled" in command(f"wait {sweep}", status=1)


@pytest.mark.parametrize("spelling", ["analyse", "analyze"])
def test_analyse_refuses_what_suits_neither_a_file_nor_a_sweep(command, spelling):
    Path("z.npy").touch()
    for line, words in {
        "absent.npy": "absent.npy: is neither a file nor a sweep's id",
        "absent": "absent: is no file; as for a sweep, there is no sweep 'absent'",
        "s0123456789 --seed 0": "--seed: is for a file",
        "s0123456789 --no-header": "--no-header: is for a file",
        "z.npy --wait": "--wait: is for a sweep",
    }.items():
        assert words in command(f"{spelling} {line}", status=2), line
    assert all(use in command(f"{spelling} --help") for use in ("For a sweep", "For a file"))


def test_help_gives_flags_no_type_and_only_near_misses_are_suggested(command):
    assert not any("bool" in command(f"{line} --help") for line in ("", "settle", "token create"))
    assert "did you mean status?" in command("stauts", status=2)
    assert "trial" not in command("train", status=2)


def test_a_null_is_printed_as_a_spec_writes_it(command, ran):
    sweep = ran({"micro_batch": [None, 4]}, seeds=1)
    for line in (f"trials {sweep}", f"trial {sweep}-0", f"best {sweep} -m norm_cv --goal minimize"):
        assert ("null" in (shown := command(line)), "None" in shown) == (True, False), line
    assert "None" not in command("submit - --dry-run", input=json.dumps(spec()))
    assert ">None<" not in Path(command(f"report {sweep} --json")["file"]).read_text()


def test_status_says_when_no_trial_has_a_result(command, ran):
    lost, partly = (ran({"temperature": t}, seeds=1) for t in (1e-45, [1e-45, 0.5]))
    assert "finished (100%), but every trial diverged" in command(f"status {lost}")
    assert "every trial" not in command(f"status {partly}")
    assert command("status").count("finished, but every trial diverged") == 1


def test_a_failed_analysis_of_a_copied_trial_fails_the_command(command, service, ran):
    ran(seeds=1, analysers=[])
    document = json.dumps(spec(seeds=1))
    sweep = service.submit(document.encode(), "key")
    next_job(service, sweep)  # The copy is made, and its analysis is queued.
    service.state.storage.save(f"trials/{sweep.id}-0/1/weights.safetensors", b"torn")
    work_off(service, sweep)
    assert "1 failed" in command("submit - --wait --idempotency-key key", status=1, input=document)
    assert not _conclude(service.state, sweep.id, b"", full=False)


@pytest.mark.parametrize("line", ["status", "analyze {}"])
def test_a_client_command_imports_nothing_heavy(url, ran, line):
    words = line.format(ran(seeds=1)).split()
    process = subprocess.run(
        [sys.executable, "-X", "importtime", CLTHEORY, *words],
        env=os.environ | {"CLTHEORY_URL": url},
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    heavy = {"torch", "ray", "mlflow", "numpy", "pandas", "scipy", "sqlalchemy", "fastapi"}
    assert ("httpx" in imported, imported & heavy) == (True, set())


@pytest.mark.contract
def test_tokens_are_made_and_revoked_while_the_service_is_up(command, home, backend, monkeypatch):
    for name, value in {"home": home, **backend}.items():
        monkeypatch.setenv(f"CLTHEORY_{name.upper()}", str(value))
    secret = command("token create laptop --user ada --json")["token"]
    assert "set CLTHEORY_TOKEN" in command("status", status=1)
    monkeypatch.setenv("CLTHEORY_TOKEN", secret)
    assert command("submit - --json", input=json.dumps(spec()))["owner"] == "ada"
    assert "there is a token named laptop" in command("token create laptop", status=1)
    assert "not allowed" in command("token create local", status=2)
    assert ("ada" in (listing := command("token list")), secret in listing) == (True, False)
    command("token revoke laptop")
    assert "revoked" in command("status", status=1)
    assert not any(secret.encode() in f.read_bytes() for f in home.rglob("*") if f.is_file())


def test_a_newcomers_slips_are_answered_with_what_was_meant(command, ran, npz, images):
    sweep = ran(seeds=1, analysers=[], name="study")
    assert f"has the id {sweep}" in command("wait study", status=1)
    assert "linear_r2" in command("scaling -m r2 --by d", status=2)
    assert "not a metric; use one of collapsed" in command("scaling -m spectrum --by d", 2)
    slip, pair = (json.dumps(one) for one in (spec({"temp": 1}), spec(seeds=2)))
    assert "did you mean temperature" in command("submit - --dry-run", 2, input=slip)
    assert "two seeds" in command("submit - --dry-run", input=pair)
    labelled, bare = npz(**images), npz(x_train=images["x_train"], x_test=images["x_test"])
    replaced = ["replaces" in command(f"upload tints {f}") for f in (labelled, labelled, bare)]
    assert replaced == [False, False, True]
