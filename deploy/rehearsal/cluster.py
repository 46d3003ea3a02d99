"""A running compose project, as its users reach it."""

import contextlib
import itertools

import httpx

from tests.stack.service import Service, eventually


class Cluster(Service):
    def __init__(self, project, token=None):
        """The tokens are fetched as the README says."""
        self.project, api = project, project["api"]
        token = token or api.exec("cat", "/secrets/api/admin-token").stdout.strip()
        self.token, self.headers = token, {"Authorization": f"Bearer {token}"}
        self.ray_token = api.exec("cat", "/secrets/ray/token").stdout.strip()
        ports = {"API": 8000, "MLflow": 5001, "Ray": 8265}
        self.urls = {name: f"http://localhost:{port}" for name, port in ports.items()}

    def until(self, condition):
        """As `eventually`, through the 503s of an outage. A 500 is a failure."""

        def attempt():
            try:
                return condition()
            except httpx.HTTPStatusError as error:
                if error.response.status_code != 503:
                    raise

        return eventually(attempt, seconds=400, pause=1)

    def nodes(self, state="ready"):
        return [node for node in self.get("/v1/nodes")["items"] if node["state"] == state]

    def saved(self, sweep):
        """The trials that are training beyond a checkpoint, by host."""
        found = {}
        for trial in self.training(sweep):
            if trial["checkpoint_step"] and trial["step"] > trial["checkpoint_step"]:
                found[trial["provenance"]["host"]] = trial
        return found

    def busy(self, sweep, hosts):
        """Waits until `saved` has shown so many hosts. A slow machine may need more trials.

        Workers that save at the same pace may never be beyond a checkpoint at the same moment.
        """
        found = {}

        def ready():
            counts = self.get(f"/v1/sweeps/{sweep}")["trials"]
            if counts["queued"] + counts["running"] < hosts:
                self.post(sweep, "extend", parameters={"d": [next(_spare_dimensions)]})
            found.update(self.saved(sweep))
            return len(found) >= hosts and found

        return self.until(ready)

    def secrets_held_by(self, container):
        """All that its processes have in their environments, arguments and /secrets."""
        found = [container.exec("grep", "-r", "", "/secrets").stdout]
        for process in container.processes()[1:]:
            with contextlib.suppress(OSError):
                for part in ("environ", "cmdline"):
                    with open(f"/proc/{process.pid}/{part}", errors="replace") as file:  # noqa: PTH123
                        found.append(file.read())
        return "\n".join(found)


_spare_dimensions = itertools.count(8)
