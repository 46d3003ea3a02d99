"""Real servers on loopback: PostgreSQL, and SeaweedFS for S3. Outside CI, a missing one skips."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from cltheory_service.runtime.processes import ports
from cltheory_workers.storage import StorageError, open_storage
from tests.stack.service import eventually


def _missing(program):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def _free_ports(count):
    with contextlib.ExitStack() as held:
        return [held.enter_context(ports.listen(0)).getsockname()[1] for _ in range(count)]


def postgresql_programs():
    """Debian keeps them off the PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return Path(found[-1] or _missing("PostgreSQL")).parent


class _Server:
    def __init__(self):
        self.folder, self._process = Path(tempfile.mkdtemp(prefix="clt-server-")), None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self._process = self._launch(stdout=log, stderr=log, cwd=self.folder)
        eventually(lambda: self._process.poll() is not None or self._answers())
        assert self._process.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        self._process.send_signal(self._STOP)
        self._process.wait()

    @contextlib.contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()


class PostgreSQL(_Server):
    """With defaults that would spoil the results of a client that relied on the usual ones."""

    _STOP = signal.SIGINT

    def __init__(self):
        self._programs = postgresql_programs()
        super().__init__()
        (self._port,), self._user = _free_ports(1), "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        initdb = [self._programs / "initdb", "-D", "data", "-U", "lab", "-A", "trust", "-E", "UTF8"]
        options = {"cwd": self.folder, "user": self._user, "capture_output": True}
        subprocess.run([*initdb, "--no-sync", "--no-locale"], check=True, **options)

    def new_database(self, like="template1"):
        """The URL of an empty one, or of a copy of the one at the URL `like`."""
        name, template = f"lab_{secrets.token_hex(4)}", like.rpartition("/")[2]
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://lab:hush@127.0.0.1:{self._port}/{database}"

    def _launch(self, **options):
        settings = {"port": self._port, "listen_addresses": "127.0.0.1", "fsync": "off"}
        settings |= {"unix_socket_directories": "", "timezone": "Asia/Kathmandu"}
        settings |= {"extra_float_digits": -5}
        flags = (f"--{name}={value}" for name, value in settings.items())
        command = [self._programs / "postgres", "-D", "data", *flags]
        return subprocess.Popen(command, user=self._user, **options)

    def _answers(self):
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres")):
            return True
        return False


class S3(_Server):
    """One bucket, which asks for the keys in `credentials`."""

    _STOP = signal.SIGKILL

    def __init__(self, host="127.0.0.1"):
        self._program = shutil.which("weed") or _missing("SeaweedFS")
        super().__init__()
        parts = [f"{p}.port{g}" for p in ("master", "volume", "filer", "s3") for g in ("", ".grpc")]
        self._host, self._ports = host, dict(zip(parts, _free_ports(len(parts)), strict=True))
        self.endpoint, secret = f"http://{host}:{self._ports['s3.port']}", secrets.token_hex(16)
        self.credentials = {"AWS_ACCESS_KEY_ID": "lab", "AWS_SECRET_ACCESS_KEY": secret}
        keys = [{"accessKey": "lab", "secretKey": secret}]
        identity = {
            "name": "lab",
            "credentials": keys,
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def new_uri(self):
        return f"s3://lab/runs/{secrets.token_hex(4)}?endpoint={self.endpoint}"

    def _launch(self, **options):
        flags = {"dir": ".", "ip": self._host, "ip.bind": self._host, "s3.config": "s3.json"}
        flags |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 64, "volume.max": 20}
        flags |= {"master.peers": "none"}  # Or it waits for its election.
        flags |= {"s3.port.iceberg": 0, **self._ports}
        command = [self._program, "server", "-s3", *(f"-{k}={v}" for k, v in flags.items())]
        return subprocess.Popen(command, **options)

    def _answers(self):
        with pytest.MonkeyPatch.context() as patch:
            for variable in self.credentials.items():
                patch.setenv(*variable)
            storage = open_storage(self.new_uri())
        with contextlib.suppress(Exception):
            storage._hasty.create_bucket(Bucket="lab")
        with contextlib.suppress(StorageError):
            storage.check()
            return True
        return False
