"""A validated spec, expanded into the trials and packs that would run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cltheory_core.analysers.base import Analyser
from cltheory_core.analysers.selection import (
    analysers_named,
    check_suitability,
    default_choices,
    metric_named,
    suited,
)
from cltheory_core.config import NUMERICS_VERSION, TrialConfig
from cltheory_core.data.user import UserDataset
from cltheory_core.naming import referents
from cltheory_core.problems import InvalidInput, Problem
from cltheory_core.resolution import UserData, cautions
from cltheory_core.training.footprint import footprint
from cltheory_service.cluster import Resources, slots
from cltheory_service.matching import is_number
from cltheory_service.spec.grid import expand
from cltheory_service.spec.model import ResourceRequest, Spec, parse
from cltheory_service.spec.packing import pack
from cltheory_service.store.records import Plan, PlannedTrial

_MUCH_MEMORY = 8 << 30


class CheckedSpec:
    """A spec that has passed every check that needs no cluster. Raises `InvalidInput`."""

    def __init__(self, document: Any, datasets: UserData) -> None:
        self._document = document
        self._spec = spec = parse(Spec, document)
        grid = expand(spec, datasets)
        self._cells, self._warnings = grid.cells, grid.warnings
        self._analysers = _choose_analysers(spec, self._cells)
        named = spec.analysers is not None
        self._warnings += check_suitability(self._analysers, self._cells, named=named)
        longest = max(cell.training.steps for cell in self._cells)
        if late := sorted({s for a in self._analysers for s in a.steps if s > longest}):
            self._warnings.append(f"no trial is analysed at step {late[0]}: none trains so long")
        if spec.metric:
            self._check_metric(spec.metric.name)
        if (most := max(footprint(cell).bytes for cell in self._cells)) > _MUCH_MEMORY:
            self._warnings.append(f"the largest trial needs roughly {most >> 30:,} GiB of memory")
        if len(spec.seeds) == 1:
            self._warnings.append("one seed gives no intervals: use 3 or more to publish a figure")

    def plan(self, nodes: Sequence[Resources]) -> Plan:
        """Raises `InvalidInput` if no node has the resources."""
        resources = _choose_resources(self._spec.resources, nodes)
        packs = pack(self._cells, self._spec.seeds, resources, slots(nodes, resources))
        trials = [
            self._planned(config, number)
            for number, members in enumerate(packs)
            for config in members
        ]
        return Plan(
            name=self._spec.name,
            spec=self._document,
            resources=resources,
            warnings=self._warnings,
            trials=trials,
        )

    def _check_metric(self, name: str) -> None:
        _, analyser = metric_named(name, "metric.name")
        running = {a.name for cell in self._cells for a in suited(self._analysers, cell)}
        if analyser and analyser not in running:
            fix = f"run the {analyser} analyser on data that suits it, or choose another metric"
            raise InvalidInput(Problem("metric.name", f"no trial measures {name}", fix))

    def _planned(self, config: TrialConfig, pack_number: int) -> PlannedTrial:
        analysers = suited(self._analysers, config)
        return PlannedTrial(
            pack=pack_number,
            seed=config.seed,
            parameters=config.parameters,
            analysers={analyser.name: analyser.model_dump(mode="json") for analyser in analysers},
            fingerprint=config.fingerprint,
            numerics_version=NUMERICS_VERSION,
            data_hash=config.data_hash,
            uses_upload=isinstance(config.dataset, UserDataset),
            cautions=cautions(config),
        )


def _choose_analysers(spec: Spec, cells: Sequence[TrialConfig]) -> list[Analyser]:
    """A sweep over a number other than d and N may be asked for its best, so gets validation."""
    swept = [name for name, values in spec.parameters.items() if len(values) > 1]
    tuned = {
        key
        for parameters in (cell.parameters for cell in cells)
        for name in swept
        for key in referents(name, parameters)
        if is_number(parameters[key])
    }
    shared = {"steps": spec.analyse_at, "validation": bool(tuned - {"d", "N"})}
    choices = default_choices() if spec.analysers is None else spec.analysers
    return analysers_named({name: shared | options for name, options in choices.items()})


def _choose_resources(request: ResourceRequest, nodes: Sequence[Resources]) -> Resources:
    most_cpus = max(node.cpu for node in nodes)
    most_gpus = max((node.gpu for node in nodes if node.cpu >= request.cpu), default=0)
    gpu = min(1, most_gpus) if request.gpu is None else request.gpu
    problems = []
    if request.cpu > most_cpus:
        cause = f"no node has {request.cpu:g} CPUs"
        problems.append(Problem("resources.cpu", cause, f"ask for at most {most_cpus:g}"))
    elif request.cpu > 1 and request.cpu % 1:
        problems.append(Problem("resources.cpu", "is above 1", "use a whole number"))
    if gpu and not most_gpus:
        cause = "no node has a GPU" + (" and that many CPUs" if any(n.gpu for n in nodes) else "")
        problems.append(Problem("resources.gpu", cause, "set it to 0, or leave it out"))
    elif gpu > 1 or 0 < gpu < 0.01:
        cause = f"a pack trains on one device, so cannot use {gpu:g} GPUs"
        problems.append(Problem("resources.gpu", cause, "use 0, 1, or a fraction from 0.01"))
    if problems:
        raise InvalidInput(*problems)
    return Resources(cpu=request.cpu, gpu=gpu)
