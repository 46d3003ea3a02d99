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
        self._winding_up = False
        gpu_ids = [str(gpu) for gpu in ray.get_gpu_ids()]
        self._reports = run_pack(job, gpu_ids, lambda: self._winding_up)

    def wind_up(self) -> None:
        """The next report saves the unfinished trials, and gives them back."""
        self._winding_up = True

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        """Never `done`: Tune would not show that report to the scheduler, which ends the pack."""
        return {"report": next(self._reports, PackReport(updates=[])).model_dump_json()}
