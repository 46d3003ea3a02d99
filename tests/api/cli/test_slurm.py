"""What `cltheory slurm` asks for. `make rehearse-slurm` runs it against Slurm itself."""

import dataclasses
import shlex
import subprocess

import pytest
from typer.testing import CliRunner

from cltheory_api.cli import exits
from cltheory_api.cli.main import app


@pytest.fixture
def service(service, request):
    return dataclasses.replace(service, ray_head=getattr(request, "param", "login:6379"))


@pytest.fixture
def slurm(url, home, monkeypatch):
    monkeypatch.setattr(exits, "_SIGNALS", ())  # They belong to pytest.
    env = {
        "CLTHEORY_URL": url,
        "CLTHEORY_HOME": str(home),
        "CLTHEORY_RAY_TOKEN": "hush",
        "PATH": "",
    }

    def run(line, status=0):
        done = CliRunner().invoke(
            app, ["slurm", *shlex.split(line)], env=env, catch_exceptions=False
        )
        assert done.exit_code == status, done.output
        return done.output

    return run


def test_a_job_asks_for_what_was_given_and_reads_the_token_from_a_private_file(slurm, home):
    flags = "-p 'gpu; x' -A lab --gpus a100:2 --cpus 8 --mem 32G --sbatch=--qos=long --dry-run"
    printed = slurm(f"{flags} --setup 'cat \"$CLTHEORY_RAY_TOKEN_FILE\"' --setup exit")
    command, script = printed.split(" <<'END'\n")
    asked = "--account=lab --gres=gpu:a100:2 --cpus-per-task=8 --mem=32768M --time=240 --qos=long"
    assert {"--partition=gpu; x", *asked.split()} <= {*shlex.split(command)}
    assert "exec cltheory node join --idle=300 -- login:6379" in script
    assert subprocess.check_output(["bash"], input=script, text=True) == "hush\n"
    assert ("hush" in printed, (home / "slurm-ray-token").stat().st_mode & 0o77) == (False, 0)


@pytest.mark.parametrize(
    ("written", "minutes"),
    [("90", 90), ("90:30", 91), ("1:30:00", 90), ("1-2", 1560), ("1-2:30", 1590), ("1.5h", 90)],
)
def test_a_time_means_what_it_does_to_slurm(slurm, written, minutes):
    assert f" --time={minutes} " in slurm(f"--time {written} --dry-run")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--time 1", "at least 2 minutes"),
        ("--time soon", "4:00:00"),
        ("--idle 5", "at least 20s"),
        ("--gpus a100", "a100:2"),
        ("--memory 32", "32G"),
        ("--sbatch=qos", "--qos=long"),
        ("--sbatch=--nodes=2", "remove it"),
        ("--sbatch=--gres=gpu:1", "--gpus"),
        ("--setup 'export CLTHEORY_RAY_TOKEN=hush'", "Slurm would store"),
    ],
)
def test_bad_flags_are_refused_with_the_fix(slurm, flags, words):
    assert words in slurm(flags, status=2)


def test_a_machine_without_slurm_is_told_so(slurm):
    assert "sbatch is not on the PATH" in slurm("", status=1)


@pytest.mark.parametrize("service", [None], indirect=True)
def test_an_embedded_ray_says_how_to_let_workers_join(slurm):
    assert "CLTHEORY_RAY_HEAD=HOST:PORT" in slurm("", status=1)
