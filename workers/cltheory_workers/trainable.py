"""The pack as Ray Tune sees it."""

from __future__ import annotations

from typing import Any

import ray
from ray import tune

from cltheory_workers.messages import PackJob, PackReport


class PackTrainable(tune.Trainable):
    """One Tune trial is one pack, and one Tune iteration is one report.

    Jobs and reports travel as JSON text, because Tune flattens and rewrites nested results.
    """

    def setup(self, config: dict[str, Any]) -> None:
        from cltheory_workers.pack import run_pack  # Imports torch, which the driver never needs.

        job = PackJob.model_validate_json(config["job"])
        print(f"{'Analysing' if job.round else 'Training'} {job.label}", flush=True)
        self._reports = run_pack(job, [str(gpu) for gpu in ray.get_gpu_ids()])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        report = next(self._reports, PackReport(updates=[]))
        done = all(update.state != "running" for update in report.updates)
        return {"report": report.model_dump_json(), "done": done}
