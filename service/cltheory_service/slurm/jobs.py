"""One kind of worker job, and the calls of sbatch, squeue and scancel for it."""

import hashlib
import math
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cltheory_core.problems import refusal
from cltheory_service.cluster.node_command import SECONDS_TO_LEAVE
from cltheory_service.cluster.pools import Pool
from cltheory_service.cluster.ray_node import ray_token
from cltheory_service.errors import Unavailable
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.processes.environment import without_secrets, write_secret
from cltheory_service.settings import Settings

_SECONDS_TO_ANSWER, _LEAST_MINUTES, _LEAST_IDLE_SECONDS = 30, 2, 20
# A worker needs these of Ray's variables. They hold paths, and no secret.
_RAY_TLS = re.compile("RAY_(USE_TLS|TLS_)")
# These would describe the job in which `cltheory slurm` itself runs, or hide some of its own.
_NOT_THE_JOBS = re.compile("SLURM_(?!CONF|CLUSTERS)|CUDA_VISIBLE_DEVICES|SQUEUE_|SCANCEL_")
_OURS = """
    --job-name -J --output -o --signal --array -a --wrap --nodes -N --ntasks -n --cpus-per-task -c
    --gpus -G --gpus-per-node --gpus-per-task --mem --mem-per-cpu --mem-per-gpu --time -t
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Request:
    """What each job asks of Slurm. The fields are the flags of `cltheory slurm`."""

    partition: str | None
    account: str | None
    gpus: str
    cpus: int
    memory: str | None
    time: str
    setup: Sequence[str]
    options: Sequence[str]
    idle: float

    def pool(self, most: int) -> Pool:
        """Raises `InvalidInput`."""
        if not (gpus := re.fullmatch(r"(?:[\w.-]+:)?([0-9]|[1-5][0-9]|6[0-4])", self.gpus)):
            raise refusal("--gpus", f"{self.gpus!r} is not allowed", "write it as 2, or as a100:2")
        return Pool(cpu=self.cpus, gpu=int(gpus[1]), memory_bytes=self._bytes(), most=most)

    def flags(self) -> list[str]:
        """For sbatch. Raises `InvalidInput`."""
        for option in self.options:
            if not option.startswith("-"):
                raise refusal("--sbatch", f"{option!r} is no option", "write it as --qos=long")
            name = option.partition("=")[0] if option.startswith("--") else option[:2]
            if name in ("--clusters", "--cluster", "-M"):
                raise refusal("--sbatch", f"{name} would not reach squeue", "set SLURM_CLUSTERS")
            if name in _OURS or option.startswith("--gres=gpu"):
                fix = "remove it; --gpus, --cpus, --memory and --time say what a job has"
                raise refusal("--sbatch", f"cltheory slurm decides {name}", fix)
        if self.idle < _LEAST_IDLE_SECONDS:
            raise refusal("--idle", "is too short", f"give at least {_LEAST_IDLE_SECONDS}s")
        pool = self.pool(0)
        named = {"partition": self.partition, "account": self.account, "time": self._minutes()}
        named |= {"nodes": 1, "ntasks": 1, "cpus-per-task": self.cpus}
        named["gres"] = pool.gpu and f"gpu:{self.gpus}"
        named["mem"] = pool.memory_bytes and f"{pool.memory_bytes >> 20}M"
        named["signal"] = f"B:TERM@{SECONDS_TO_LEAVE}"
        given = [f"--{name}={value}" for name, value in named.items() if value]
        return [*given, "--no-requeue", *self.options]

    def _bytes(self) -> int | None:
        if self.memory is None:
            return None
        if not (size := re.fullmatch(r"([1-9][0-9]{0,5}) ?([MGT])(I?B)?", self.memory.upper())):
            raise refusal("--memory", f"{self.memory!r} is not allowed", "write it as 32G")
        return int(size[1]) << {"M": 20, "G": 30, "T": 40}[size[2]]

    def _minutes(self) -> int:
        """Of 4h, or of any of Slurm's own forms, in which a lone number is minutes."""
        if short := re.fullmatch(r"([0-9]+\.?[0-9]*)(m|min|h|d)", self.time):
            minutes = float(short[1]) * {"h": 60, "d": 1440}.get(short[2], 1)
        elif re.fullmatch(r"([0-9]+-)?[0-9]+(:[0-9]+){0,2}", self.time):
            units = (1440, 60, 1, 1 / 60)[
                0 if "-" in self.time else 1 + (self.time.count(":") < 2) :
            ]
            parts = map(int, re.split("[-:]", self.time))
            minutes = sum(part * unit for part, unit in zip(parts, units, strict=False))
        else:
            raise refusal("--time", f"{self.time!r} is not allowed", "write it as 4h or 4:00:00")
        if minutes < _LEAST_MINUTES:
            cause = "is too short: a job stops taking trials a minute before its limit"
            raise refusal("--time", cause, f"ask for at least {_LEAST_MINUTES} minutes")
        return math.ceil(minutes)


class Job(NamedTuple):
    id: str
    pending: bool
    reason: str
    """Why it is pending, in Slurm's word."""


class Jobs:
    """Their name follows from all that they ask for, so a later command finds them again."""

    def __init__(self, request: Request, settings: Settings, head: str) -> None:
        home = Home(settings.home).made()
        self._logs, self.script = home.logs, _script(request, settings, head, home.ray_token)
        flags = request.flags()
        digest = hashlib.sha256(shlex.join([self.script, *flags]).encode()).hexdigest()
        self.name = f"cltheory-{digest[:8]}"
        output = f"{str(home.logs).replace('%', '%%')}/slurm-%j.log"
        self.command = ["sbatch", f"--job-name={self.name}", f"--output={output}", *flags]

    def check(self) -> None:
        """Raises `Unavailable`, with Slurm's reason, if it would refuse such a job."""
        _call([*self.command, "--test-only"], self.script)

    def submit(self) -> str:
        return _call([*self.command, "--parsable"], self.script).split()[-1].partition(";")[0]

    def listed(self) -> list[Job]:
        """Those that have not ended, oldest first."""
        states = "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED"
        own = f"--user={os.getuid()}", f"--name={self.name}"
        text = _call(
            ["squeue", "--noheader", "--all", *own, states, "--sort=i", "--format=%i %t %r"]
        )
        rows = (line.split(" ", 2) for line in text.splitlines() if line[:1].isdigit())
        return [Job(job, state == "PD", reason) for job, state, reason in rows]

    def cancel(self, ids: Collection[str], *, only_if_pending: bool = False) -> None:
        if ids:
            _call(["scancel", "--quiet", *["--state=PENDING"] * only_if_pending, *ids])

    def log(self, job: str) -> Path:
        return self._logs / f"slurm-{job}.log"


def _script(request: Request, settings: Settings, head: str, usual: Path) -> str:
    """Slurm keeps a job's script and variables, so they name only the file of Ray's token.

    Unless the settings say otherwise, that is the `usual` one.
    """
    file = settings.ray_token_file or (usual if usual.exists() else None)
    token = ray_token(settings.model_copy(update={"ray_token_file": file}))
    if token and any(token in text for text in (*request.setup, *request.options)):
        raise refusal("--setup", "Slurm would store Ray's token", "remove it; jobs read its file")
    if token and settings.ray_token:
        write_secret(file := settings.home / "slurm-ray-token", token)
    variables = {
        "HOME": settings.home,
        "RAY_TOKEN_FILE": file,
        "KEEP_WARM": settings.keep_warm,
        "STORAGE": settings.storage,
    }
    lines = [
        "#!/bin/bash -l",
        "set -e",
        'echo "Job $SLURM_JOB_ID is on $HOSTNAME" >&2',
        f'PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"',
    ]
    lines += [
        f"export CLTHEORY_{n}={shlex.quote(str(v))}" for n, v in variables.items() if v is not None
    ]
    join = "exec", "cltheory", "node", "join", f"--idle={request.idle:.0f}", "--", head
    return "\n".join([*lines, *request.setup, shlex.join(join), ""])


def _call(command: list[str], script: str = "") -> str:
    if not shutil.which(command[0]):
        raise Unavailable(f"{command[0]} is not on the PATH; run this on a login node of Slurm's")
    env = {
        name: value for name, value in without_secrets().items() if not _NOT_THE_JOBS.match(name)
    }
    env |= {name: value for name, value in os.environ.items() if _RAY_TLS.match(name)}
    try:
        return subprocess.run(
            command,
            input=script,
            env=env,
            capture_output=True,
            text=True,
            check=True,
            timeout=_SECONDS_TO_ANSWER,
        ).stdout
    except subprocess.TimeoutExpired:
        raise Unavailable(f"{command[0]} did not answer in {_SECONDS_TO_ANSWER} s") from None
    except subprocess.CalledProcessError as error:
        raise Unavailable(f"Slurm refused: {' '.join(error.stderr.split())}") from None
