"""One replica of a compose service: its own files, processes, host name and user."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil

_SYSTEM = ("/usr", "/sys", "/etc/ssl", "/etc/alternatives", "/etc/ld.so.cache", "/etc/os-release")
_LINKS = ("bin", "sbin", "lib", "lib64")


class Container:
    """`mounts` maps each place to its source here, and to whether it is read-only."""

    def __init__(self, name, service, image, namespace, root, mounts):
        self.name, self.service, self.namespace, self.root = name, service, namespace, root
        self._image, self.log = image, root.with_suffix(".log")
        shared = {place: (place, True) for place in _SYSTEM}
        self._mounts = shared | {p: (s, True) for p, s in image.mounts.items()} | mounts
        user = service.get("user", image.user)
        self.uid = int(({"root": 0} | image.users).get(user, user))
        self.addresses, self.process, self.wanted = {}, None, False
        self._lay_out()

    def _lay_out(self):
        parents = [str(Path(place).parent) for place in self._mounts]
        for folder in ("/etc", "/tmp", *parents, *self._image.folders):
            (self.root / folder[1:]).mkdir(parents=True, exist_ok=True)
        for folder, owner in self._image.folders.items():
            os.chown(self.root / folder[1:], owner, owner)
        (self.root / "tmp").chmod(0o1777)
        for name in _LINKS:
            (self.root / name).symlink_to(f"usr/{name}")
        users = ({"root": 0} | self._image.users).items()
        self.write("/etc/passwd", *(f"{n}:x:{i}:{i}::/home/{n}:/bin/sh" for n, i in users))
        self.write("/etc/group", *(f"{n}:x:{i}:" for n, i in users))
        self.write("/etc/nsswitch.conf", "hosts: files")

    def write(self, place, *lines):
        (self.root / place[1:]).write_text("".join(f"{line}\n" for line in lines))

    def start(self, stdin=subprocess.DEVNULL):
        sandbox = ["bwrap", "--bind", self.root, "/", "--proc", "/proc", "--dev", "/dev"]
        shm = self.service.get("shm_size", 64 << 20)
        sandbox += ["--perms", "1777", "--size", shm, "--tmpfs", "/dev/shm"]
        for place, (source, read_only) in self._mounts.items():
            sandbox += ["--ro-bind" if read_only else "--bind", source, place]
        sandbox += ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", self.name]
        command = [*(self.service.get("entrypoint") or ()), *(self.service.get("command") or ())]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                list(map(str, [*self.namespace.enter, *sandbox, *self._as_user(command)])),
                stdin=stdin,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        self.wanted = True

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def processes(self):
        """Its init, its command, and then the rest."""
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self.process.pid).children(recursive=True) if self.running else []
        return []

    def exec(self, *command, check=True):
        inside = ["nsenter", f"--target={self.processes()[0].pid}", "-m", "-u", "-i", "-n", "-p"]
        return subprocess.run(
            [*inside, "--root", *self._as_user(command)],
            check=check,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def is_healthy(self):
        kind, *command = self.service["healthcheck"]["test"]
        assert kind == "CMD"
        return len(self.processes()) > 1 and self.exec(*command, check=False).returncode == 0

    def stop(self):
        """As Docker does, but a service that ignores its signal is a failure."""
        self.wanted = False
        if len(processes := self.processes()) > 1:
            processes[1].send_signal(signal.Signals[self.service.get("stop_signal", "SIGTERM")])
            self.process.wait(120)

    def crash(self):
        """All of its processes die at once. Its restart policy still holds."""
        process = self.process
        for init in self.processes()[:1]:
            init.kill()
        process.wait()

    def remove(self):
        self.wanted = False
        if self.process:
            self.crash()
        shutil.rmtree(self.root)

    def _as_user(self, command):
        env = self._image.env | self.service.get("environment", {})
        drop = [f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups", "--no-new-privs"]
        clean = ["-i", f"--chdir={self._image.workdir}", *(f"{k}={v}" for k, v in env.items())]
        return ["/usr/bin/setpriv", *drop, "/usr/bin/env", *clean, *command]
