"""One pack on several of Ray's workers, which torch.distributed joins.

The pack's own actor only starts them and passes the first one's reports on. So it is never stuck
in a collective when one of them dies, and each team ends whole.
"""

import contextlib
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray.experimental import internal_kv
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from cltheory_workers.messages import PackJob, PackReport
from cltheory_workers.startup import prepare_worker


def leader_name(actor_id: str) -> str:
    """By which Ray knows the first worker of this actor's team."""
    return f"leader of {actor_id}"


def run_team(
    job: PackJob, cpu: float, gpu: float, winding_up: Callable[[], bool]
) -> Iterator[PackReport]:
    """As `run_pack`, in this actor's placement group. A worker's death raises Ray's error."""
    group: Any = ray.util.get_current_placement_group()
    meeting = f"cltheory/{uuid.uuid4().hex}/"
    name = leader_name(str(ray.get_runtime_context().get_actor_id()))
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(internal_kv._internal_kv_del, meeting, del_by_prefix=True)
        workers, actor = list[Any](), ray.remote(TeamWorker)
        for rank in range(job.workers):
            placed = actor.options(
                name=None if rank else name,
                num_cpus=cpu,
                num_gpus=gpu,
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank),
            )
            workers.append(placed.remote(job.model_dump_json(), meeting, rank))
            cleanup.callback(ray.kill, workers[-1])
        others = [worker.report.remote() for worker in workers[1:]]
        while True:
            own = workers[0].report.remote(winding_up())
            while (text := ray.get(done := ray.wait([*others, own])[0][0])) is None:
                others.remove(done)  # It has taken its last step.
            report = PackReport.model_validate_json(text)
            if not any(news.state == "running" for news in report.updates):
                break
            yield report
    yield report


class TeamWorker:
    def __init__(self, job: str, meeting: str, rank: int) -> None:
        prepare_worker()
        from cltheory_workers.pack import run_pack  # These import torch.
        from cltheory_workers.rendezvous import join

        pack, self._winding_up = PackJob.model_validate_json(job), False
        print(f"Worker {rank + 1} of {pack.workers} for {pack.label}", flush=True)
        self._reports = run_pack(
            pack,
            [str(gpu) for gpu in ray.get_gpu_ids()],
            lambda: self._winding_up,
            join=lambda device: join(meeting, rank, pack.workers, device),
        )

    def report(self, winding_up: bool = False) -> str | None:
        self._winding_up = winding_up
        report = next(self._reports, None)
        return report.model_dump_json() if report else None
