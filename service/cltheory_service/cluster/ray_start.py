"""`ray start`, with the node's fork servers. `RayNode` sets its environment."""

import os

from ray.scripts import scripts

from cltheory_service.cluster.warmth import keep_warm

if __name__ == "__main__":
    if os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
        raise SystemExit("use `cltheory node`: with its defaults, Ray calls outside addresses")
    keep_warm()
    scripts.main()
