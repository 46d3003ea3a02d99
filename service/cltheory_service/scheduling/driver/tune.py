"""The dispatcher in the three shapes that Tune wants. Tune pickles them, so they hold no state."""

import contextlib
import re
import tempfile
from pathlib import Path
from typing import Any, ClassVar

import ray
from ray import PlacementGroupID, tune
from ray.core.generated.gcs_pb2 import ActorTableData  # type: ignore[attr-defined]
from ray.tune import Callback
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cltheory_service.cluster.node_list import Census
from cltheory_service.runtime.processes.watchdog import SECONDS_UNTIL_HUNG, expect_again_within
from cltheory_service.scheduling.driver.dispatcher import Dispatcher
from cltheory_workers import idleness
from cltheory_workers.messages import PackReport
from cltheory_workers.team import leader_name
from cltheory_workers.trainable import PackTrainable

_SECONDS_OF_WAITING = 0.5
_WATCH: Any = ray.remote(num_cpus=0, max_retries=0)(idleness.is_idle)


def fit(dispatcher: Dispatcher, census: Census | None) -> None:
    """Until the dispatcher has nothing more to hand out. A process may call this only once."""
    Dispatched.dispatcher, Dispatched.census, sweep = dispatcher, census, dispatcher.sweep
    if census:
        dispatcher.leaving = lambda: census.ids("leaving")
    # The dashboard names actors, tasks and processes after the class.
    name = re.sub(r"[^A-Za-z0-9]+", "_", f"{sweep.name[:40]}_{sweep.id}").strip("_")
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as scratch:
        tune.Tuner(
            type(name, (PackTrainable,), {}),
            tune_config=tune.TuneConfig(
                search_alg=QueuedPacks(),
                scheduler=Reports(),  # type: ignore[no-untyped-call]
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["label"],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=name,
                storage_path=scratch,
                callbacks=[Workers()],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()


class Dispatched:
    dispatcher: ClassVar[Dispatcher]
    """The one of this process."""
    census: ClassVar[Census | None] = None

    def admitted(self) -> str | None:
        """The ids of the nodes on which a pack may start, between commas. None means any."""
        return ",".join(self.census.ids("ready")) if self.census else None


class QueuedPacks(Searcher, Dispatched):
    def suggest(self, trial_id: str) -> Any:
        if (nodes := self.admitted()) != "" and (job := self.dispatcher.hand_out(trial_id)):
            place = self.dispatcher.sweep.resources.model_dump() | {"nodes": nodes}
            return {"job": job.model_dump_json(), "label": job.label, **place}
        return Searcher.FINISHED if self.dispatcher.finished else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The dispatcher knows already."""


class Reports(FIFOScheduler, Dispatched):
    def on_trial_result(
        self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]
    ) -> str:
        report = PackReport.model_validate_json(result["report"])
        return self.CONTINUE if self.dispatcher.heard(trial.trial_id, report) else self.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> TuneTrial | None:
        """Tune calls this in each round of its loop."""
        expect_again_within(SECONDS_UNTIL_HUNG)
        self.dispatcher.review()
        self._withdraw_misplaced(tune_controller._tune_controller)
        waiting = super().choose_trial_to_run(tune_controller)
        settled = waiting is None and self.dispatcher.is_full
        _wait_longer(tune_controller._tune_controller._actor_manager, settled)
        if settled:
            # Tune keeps an idle actor for reuse, in a slot that now belongs to another sweep.
            # It has no public way to let go of it.
            tune_controller._tune_controller._cleanup_cached_actors(force_all=True)
        return waiting

    def _withdraw_misplaced(self, controller: Any) -> None:
        """A pack that waits for nodes which have left would wait for ever. It goes out again."""
        if (nodes := self.admitted()) is None:
            return
        for trial in [*controller.get_live_trials()]:
            if trial.status == TuneTrial.PENDING and trial.config["nodes"] != nodes:
                controller.stop_trial(trial)
                self.dispatcher.withdraw(trial.trial_id)


def _wait_longer(actors: Any, settled: bool) -> None:
    """Tune goes round ten times a second with no news, which takes a core from training."""
    seconds = _SECONDS_OF_WAITING if settled else None
    actors.next = lambda timeout: type(actors).next(actors, seconds or timeout)


class Workers(Callback, Dispatched):
    def on_trial_start(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        self.dispatcher.started(trial.trial_id, _Actor(trial.temporary_state.ray_actor))

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        # Tune has written the reason locally, but not yet where `get_error` looks for it.
        reason = Path(trial.error_file).read_text() if trial.error_file else "Ray gave no reason"
        self.dispatcher.died(trial.trial_id, reason)


class _Actor:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._watch: Any = None

    def wind_up(self) -> None:
        self._handle.wind_up.remote()

    def is_idle(self) -> bool | None:
        if self._watch is None:
            actor = ray._private.state.actors(own := self._handle._actor_id.hex())
            with contextlib.suppress(ValueError):  # It has no team.
                leader = ray._private.state.actors(ray.get_actor(leader_name(own))._actor_id.hex())
                actor = leader if leader["Pid"] else actor
            beside = NodeAffinitySchedulingStrategy(actor["Address"]["NodeID"], soft=False)
            self._watch = _WATCH.options(scheduling_strategy=beside).remote(actor["Pid"])
        if not ray.wait([self._watch], timeout=0)[0]:
            return None
        watch, self._watch = self._watch, None
        try:
            return bool(ray.get(watch))
        except ray.exceptions.RayError:
            return False

    def nodes(self) -> set[str]:
        tables, own = ray._private.state.state, self._handle._actor_id
        row = tables._connect_and_get_accessor().get_actor_info(own)
        group = PlacementGroupID(ActorTableData.FromString(row).placement_group_id)
        return {*tables.placement_group_table(group).get("bundles_to_node_id", {}).values()}

    def kill(self) -> None:
        ray.kill(self._handle)
