"""The process that holds the embedded Ray cluster. `EmbeddedRay` sets its environment."""

import json
import os
import time
from pathlib import Path

import ray
from ray.job_config import JobConfig

from cltheory_service.cluster.warmth import keep_warm
from cltheory_service.runtime.processes.ports import LOOPBACK

OBJECT_STORE_BYTES = 256 << 20  # Only small messages pass through it.


def main() -> None:
    if os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
        raise SystemExit("use `cltheory serve`: with its defaults, Ray calls outside addresses")
    scratch = Path.cwd()
    keep_warm()
    # Unlike `ray start`, this finds a free port for everything, the dashboard included.
    context = ray.init(
        address="local",
        include_dashboard=True,
        dashboard_host=LOOPBACK,
        object_store_memory=OBJECT_STORE_BYTES,
        log_to_driver=False,
        job_config=JobConfig(metadata={"job_name": "cltheory (holds the cluster)"}),
        _node_ip_address=LOOPBACK,
        _temp_dir=str(scratch / "r"),  # Ray lets everybody write there. Its parent stays private.
        **json.loads((scratch / "resources.json").read_text()),
    )
    addresses = {
        "cluster": ray.get_runtime_context().gcs_address,
        "dashboard": f"http://{context.dashboard_url}",
    }
    partial = scratch / "addresses.partial"
    partial.write_text(json.dumps(addresses))
    partial.rename(scratch / "addresses.json")
    while any(node["Alive"] for node in ray.nodes()):
        time.sleep(2)
    raise SystemExit("Ray's only node has died")


if __name__ == "__main__":
    main()
