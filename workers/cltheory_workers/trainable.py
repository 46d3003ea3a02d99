"""The pack as Ray Tune sees it."""

from typing import Any

import ray
from ray import tune

from cltheory_workers.messages import PackJob, PackReport
from cltheory_workers.startup import prepare_worker
from cltheory_workers.team import run_team


class _OnNodes(tune.PlacementGroupFactory):
    """A request that only these nodes may meet, or with None any node.

    They are no part of its identity, so an idle actor is still reused after others come and go.
    """

    def __init__(self, cpu: float, gpu: float, workers: int, nodes: str | None) -> None:
        # An empty first bundle is for the actor of a team, which does no work itself.
        super().__init__([{}] * (workers > 1) + [{"CPU": cpu, "GPU": gpu}] * workers)
        self._selector = [{"ray.io/node-id": f"in({nodes})"}] * workers if nodes else None

    def to_placement_group(self) -> Any:
        return ray.util.placement_group(self.bundles, bundle_label_selector=self._selector)


class PackTrainable(tune.Trainable):
    """One Tune trial is one pack, and one Tune iteration is one report.

    Jobs and reports travel as JSON text, because Tune flattens and rewrites nested results.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return _OnNodes(config["cpu"], config["gpu"], config["workers"], config["nodes"])

    def setup(self, config: dict[str, Any]) -> None:
        job, self._winding_up = PackJob.model_validate_json(config["job"]), False
        print(f"{'Analysing' if job.round else 'Training'} {job.label}", flush=True)
        if config["workers"] > 1:
            self._reports = run_team(job, config["cpu"], config["gpu"], lambda: self._winding_up)
            return
        prepare_worker()
        from cltheory_workers.pack import run_pack  # Imports torch, which the driver never needs.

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
