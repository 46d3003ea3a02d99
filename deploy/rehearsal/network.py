"""Machines and containers as network namespaces. None has a default route, or forwards packets."""

import itertools
import subprocess

_numbers = itertools.count(1)


class Namespace:
    """A new one, or with `own` that of this process."""

    def __init__(self, *, own=False):
        self.name = None if own else f"n{next(_numbers)}"
        self.enter = [] if own else ["nsenter", f"--net=/run/netns/{self.name}"]
        if not own:
            subprocess.run(["ip", "netns", "add", self.name], check=True)
        self.ip("link set lo up")

    def ip(self, command):
        subprocess.run([*self.enter, "ip", *command.split()], check=True)


class Bridge:
    """A network within a machine, with addresses from the range that is kept for documentation."""

    def __init__(self, machine):
        self._machine, number = machine, next(_subnets)
        self._name = f"bridge{number}"
        self._addresses = (f"198.51.100.{16 * number + host}" for host in range(1, 15))
        self.gateway = next(self._addresses)
        machine.ip(f"link add {self._name} type bridge")
        machine.ip(f"address add {self.gateway}/28 dev {self._name}")
        machine.ip(f"link set {self._name} up")

    def attach(self, namespace):
        """Gives its address."""
        address, number = next(self._addresses), next(_numbers)
        self._machine.ip(f"link add port{number} type veth peer eth{number} netns {namespace.name}")
        self._machine.ip(f"link set port{number} master {self._name} up")
        namespace.ip(f"address add {address}/28 dev eth{number}")
        namespace.ip(f"link set eth{number} up")
        return address


_subnets = itertools.count()


def isolate():
    """This process's namespace, once it is known to be a new one with no way out."""
    links = subprocess.run(["ip", "-brief", "address"], check=True, capture_output=True, text=True)
    if any(line.split()[2:] for line in links.stdout.splitlines()):
        raise RuntimeError("the rehearsal needs namespaces of its own: run `make rehearse` as root")
    subprocess.run(["mount", "--mkdir", "-t", "tmpfs", "tmpfs", "/run/netns"], check=True)
    return Namespace(own=True)
