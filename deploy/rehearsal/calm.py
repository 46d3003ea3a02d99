"""What a trial would have measured if nothing had disturbed it."""

import torch

from cltheory_core import configure, train


def assert_equals_a_calm_run(service, trial):
    torch.set_num_threads(trial["provenance"]["threads"])  # On some CPUs, rounding depends on it.
    plain = {name: value for name, value in trial["config"].items() if "paced" not in name}
    config = configure(plain | {"objective": "infonce"}, seed=trial["seed"])
    (calm,) = train([config], analysers=trial["analysers"])
    points = service.get(f"/v1/trials/{trial['id']}/metrics")["items"]
    assert sorted((p["metric"], p["step"], p["value"]) for p in points) == sorted(
        (m.metric, m.step, m.value) for m in calm.measurements
    )
