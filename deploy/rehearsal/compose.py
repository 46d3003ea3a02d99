"""What `docker compose` would do with the project's files, without a Docker engine."""

import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

from deploy.rehearsal.container import Container
from deploy.rehearsal.images import ROOT
from deploy.rehearsal.network import Bridge, Namespace
from tests.stack.service import eventually

_ACTED_ON = {"image", "entrypoint", "command", "environment", "user", "volumes", "shm_size"}
_ACTED_ON |= {"networks", "network_mode", "ports", "depends_on", "healthcheck", "restart"}
_ACTED_ON |= {"stop_signal", "deploy", "profiles", "init", "cap_drop", "security_opt"}
_PASSED_OVER = {"build", "pull_policy", "logging", "container_name", "stop_grace_period"}


def config(*files, **variables):
    """The files as Docker's own program merges, fills in and validates them."""
    program = ["docker-compose", "--env-file", os.devnull, "--profile", "*"]
    done = subprocess.run(
        [*program, *(f"--file={file}" for file in files), "config", "--format=json"],
        env={"PATH": os.environ["PATH"], **variables},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    if done.returncode or done.stderr:
        raise ValueError(done.stderr)
    return json.loads(done.stdout)


class Project:
    def __init__(self, model, machine, images, folder):
        self.services, self._name = model["services"], model["name"]
        self._machine, self._images, self.folder = machine, images, folder
        for service in self.services.values():
            assert service.keys() <= _ACTED_ON | _PASSED_OVER, "the rehearsal would ignore it"
        self._bridges = {name: Bridge(machine) for name in model.get("networks", ())}
        self.replicas, self._forwarders = {name: [] for name in self.services}, []
        self._down = threading.Event()
        self._restarter = threading.Thread(target=self._restart_the_dead, daemon=True)
        self._restarter.start()

    def __getitem__(self, name):
        return self.replicas[name][0]

    @property
    def containers(self):
        return [container for own in self.replicas.values() for container in own]

    def up(self):
        """As `up --wait`."""
        names = [name for name, service in self.services.items() if "profiles" not in service]
        for name in names:
            while len(self.replicas[name]) < self.services[name].get("deploy", {}).get(
                "replicas", 1
            ):
                self.create(name)
        for name in sorted(names, key=self._depth):
            self._start(name)
        self.wait()

    def wait(self):
        for container in self.containers:
            if container.wanted and "healthcheck" in container.service:
                eventually(container.is_healthy, seconds=400, pause=2)

    def run(self, name, *command, stdin=subprocess.DEVNULL):
        """As `run --rm`. Gives the exit status and the output."""
        self._start_dependencies(name)
        command = command or self.services[name]["command"]
        container = self.create(name, command=command, restart="no", ports=[])
        container.log.unlink(missing_ok=True)
        container.start(stdin)
        status = container.process.wait(300)
        self.remove(container)
        return status, container.log.read_text().strip()

    def create(self, name, mounts=(), **changes):
        service = self.services[name] | changes
        image = self._images[service["image"].partition(":")[0]]
        label = f"{self._name}-{name}-{len(self.replicas[name]) + 1}"
        namespace = self._machine if service.get("network_mode") == "host" else Namespace()
        mounts = dict(self._mount(v, image) for v in service.get("volumes", ())) | dict(mounts)
        container = Container(label, service, image, namespace, self.folder / label, mounts)
        for network in service.get("networks", ()):
            container.addresses[network] = self._bridges[network].attach(namespace)
        for port in service.get("ports", ()):
            self._publish(port, next(iter(container.addresses.values())))
        self.replicas[name].append(container)
        for each in self.containers:
            each.write("/etc/hosts", "127.0.0.1 localhost", *self._neighbours(each))
        return container

    def remove(self, container):
        container.remove()
        for own in self.replicas.values():
            own[:] = [other for other in own if other is not container]

    def down(self):
        """As `down --volumes`, and at once."""
        self._down.set()
        self._restarter.join()
        for container in self.containers:
            self.remove(container)
        for forwarder in self._forwarders:
            forwarder.kill()
            forwarder.wait()
        shutil.rmtree(self.folder / "volumes", ignore_errors=True)

    def _depth(self, name):
        return 1 + max(map(self._depth, self.services[name].get("depends_on", ())), default=0)

    def _start(self, name):
        if not self.replicas[name]:
            self.create(name)
        if idle := [container for container in self.replicas[name] if not container.wanted]:
            self._start_dependencies(name)
            for container in idle:
                container.start()

    def _start_dependencies(self, name):
        for other, how in self.services[name].get("depends_on", {}).items():
            self._start(other)
            if how["condition"] == "service_healthy":
                eventually(self[other].is_healthy, pause=1)
            elif how["condition"] == "service_completed_successfully":
                assert self[other].process.wait(60) == 0, self[other].log.read_text()

    def _restart_the_dead(self):
        while not self._down.wait(1):
            for container in self.containers:
                policy = container.service.get("restart", "no")
                if policy != "no" and container.wanted and not container.running:
                    container.start()

    def _mount(self, volume, image):
        source, place = Path(volume["source"]), volume["target"]
        if volume["type"] == "volume":
            (source := self.folder / "volumes" / source).mkdir(parents=True, exist_ok=True)
            if place in image.folders and not any(source.iterdir()):
                os.chown(source, image.folders[place], image.folders[place])
        return place, (source, volume.get("read_only", False))

    def _publish(self, port, address):
        outside = f"TCP-LISTEN:{port['published']},bind={port.get('host_ip', '0.0.0.0')}"
        command = [
            "socat",
            f"{outside},fork,reuseaddr,nodelay",
            f"TCP:{address}:{port['target']},nodelay",
        ]
        forwarder = subprocess.Popen([*self._machine.enter, *command], stderr=subprocess.DEVNULL)
        self._forwarders.append(forwarder)

    def _neighbours(self, container):
        """A service's name is known only on the networks that it is on."""
        if not container.addresses:
            yield f"127.0.1.1 {container.name}"
        for name, own in self.replicas.items():
            for other in own:
                if shared := [n for n in container.addresses if n in other.addresses]:
                    yield f"{other.addresses[shared[0]]} {other.name} {name}"
