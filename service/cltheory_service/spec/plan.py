"""A validated spec, expanded into the trials and packs that would run."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from cltheory_core.analysers.base import Analyser
from cltheory_core.analysers.second_dataset import warnings_of_second_data, with_uploads
from cltheory_core.analysers.subject import LEAST_SAMPLES
from cltheory_core.config import NUMERICS_VERSION, TrialConfig
from cltheory_core.configuration.analysers import (
    analysers_named,
    check_suitability,
    default_choices,
    suited,
)
from cltheory_core.configuration.resolve import UserData
from cltheory_core.configuration.warnings import cautions
from cltheory_core.data.base import Dataset
from cltheory_core.parameter_names import referents
from cltheory_core.problems import refusal
from cltheory_core.registry import parts
from cltheory_core.training.footprint import footprint
from cltheory_service.claims.hypotheses import part_names, plugged_in_claims, stated_claims
from cltheory_service.cluster.resources import Node, Resources, slots
from cltheory_service.collecting import distinct_values
from cltheory_service.records import Draw, Plan, PlannedTrial, Policy
from cltheory_service.results.matching import is_number, matches
from cltheory_service.results.quantity import Quantity, quantity
from cltheory_service.spec.cells import Cells
from cltheory_service.spec.expansion import Cell, configuration_of, expand
from cltheory_service.spec.metric import analysers_of, check_aim, rungs
from cltheory_service.spec.model import Spec, parse
from cltheory_service.spec.packing import check_memory, need_of, pack
from cltheory_service.spec.placement import Workload, choose_resources
from cltheory_service.spec.wandb import translate, unheeded, without_ignored

_MUCH_MEMORY = 8 << 30
_RANDOM_START = 8
"""How many configurations bayes draws at random, before it has results to learn from."""


Originals = Callable[[Sequence[PlannedTrial], str], Sequence[str | None]]


class CheckedSpec:
    """A spec that has passed every check that needs no cluster. Raises `InvalidInput`."""

    def __init__(self, document: Any, datasets: UserData) -> None:
        self._document, self._definition = without_ignored(document), translate(document)
        self.spec = spec = parse(Spec, self._definition)
        # Expanding a large grid takes seconds, so what needs no cell is checked first.
        with_uploads(analysers_named(spec.analysers or {}), datasets)
        asked = _asked(spec)
        self.cells = Cells(spec, datasets)
        self._expansion = expansion = expand(spec, self.cells)
        examples = expansion.examples
        self._analysers = with_uploads(
            _choose_analysers(spec, asked, self.cells.space.swept, examples), datasets
        )
        packages = {package for config in examples for package in config.packages}
        for package in packages | {a.provider for a in self._analysers if a.provider}:
            package.check_unchanged()
        used = {name for config in examples for name in part_names(config.parameters)}
        plugged_in_claims(used | {analyser.name for analyser in self._analysers})
        _check_each_claim_has_trials(spec, examples)
        workers = spec.resources.workers
        self._most_bytes = max(footprint(config, workers).bytes for config in examples)
        needs = (need_of(self._analysers, config, workers=workers) for config in examples)
        self._need = max(needs, key=lambda need: need.bytes)
        self._warnings = warnings = unheeded(document) + expansion.warnings
        warnings += dict.fromkeys(c for cell in expansion.cells for c in cautions(cell.config))
        warnings += warnings_of_second_data(self._analysers, examples[0])
        warnings += [
            f"dataset: {name} is an upload here, which takes the place of the built-in data set"
            for name in dict.fromkeys(config.dataset.label for config in examples)
            if name in datasets and name in parts(Dataset)
        ]
        warnings += check_suitability(self._analysers, examples, named=spec.analysers is not None)
        sizes = (config.dataset.info.held_out_size or LEAST_SAMPLES for config in examples)
        if self._analysers and (least := min(sizes)) < LEAST_SAMPLES:
            needed = f"and they need {LEAST_SAMPLES}"
            warnings.append(f"analysers: none runs on data with {least} held-out samples, {needed}")
        for field, one in asked.items():
            analysers_of(one, field, self._analysers, examples)
        warnings += check_aim(spec, self._analysers, examples)
        longest = max(config.training.steps for config in examples)
        if late := sorted({s for a in self._analysers for s in a.steps if s > longest}):
            warnings.append(f"no trial is analysed at step {late[0]}: none trains so long")
        if self._need.bytes > _MUCH_MEMORY:
            warnings.append(
                f"the largest trial needs roughly {self._need.bytes >> 30:,} GiB of memory"
            )
        warnings += _warnings_of_chunks(examples, workers)
        if len(spec.seeds) == 1:
            warnings.append("one seed gives no intervals: use 3 or more to publish a figure")
        if len(spec.seeds) == 2 and spec.method == "grid":
            warnings.append("two seeds give intervals over three times as wide as three would")

    def plan(
        self,
        nodes: Sequence[Node],
        originals: Originals | None = None,
        *,
        stored: Sequence[PlannedTrial] = (),
        chosen: Sequence[Cell] = (),
        resources: Resources | None = None,
    ) -> Plan:
        """The trials that are not yet `stored`. `chosen` are a search's further configurations.

        Raises `InvalidInput` if no node has the resources.
        """
        spec, cells = self.spec, self._cells(stored, chosen)
        configs, trials = self._new_trials(cells, stored)

        def reusable(device: str) -> Sequence[str | None]:
            return originals(trials, device) if originals and spec.reuse else [None] * len(trials)

        resources = resources or choose_resources(
            spec.resources,
            nodes,
            self._workload(),
            lambda device: reusable(device).count(None) / len(trials),
        )
        if not chosen:
            check_memory(self._need, resources, nodes)

        def packed(some: Sequence[int]) -> list[list[int]]:
            return pack(
                [configs[i] for i in some],
                [trials[i].analysers for i in some],
                resources,
                max(1, slots(nodes, resources)),
                by_configuration=spec.method == "bayes" or spec.early_terminate is not None,
            )

        order = [index for members in packed(range(len(configs))) for index in members]
        configs, trials = [configs[i] for i in order], [trials[i] for i in order]
        sources = reusable(resources.device)
        numbers, pack_bytes = dict[int, int](), 0
        for copied in (False, True):  # A copy gets a pack too, in case it has to train after all.
            kind = [i for i, source in enumerate(sources) if bool(source) == copied]
            first = len(numbers)
            for number, members in enumerate(packed(kind), first):
                numbers |= {kind[member]: number for member in members}
                config = configs[kind[members[0]]]
                needed = need_of(self._analysers, config, len(members), resources.workers).bytes
                pack_bytes = max(pack_bytes, 0 if copied else needed)
        if unproposed := max(0, len(self._expansion.cells) - len(cells)):
            pack_bytes = max(
                pack_bytes, (len(spec.seeds) - 1) * self._most_bytes + self._need.bytes
            )
        values = distinct_values(config.parameters for config in self._expansion.examples)
        # What follows from other parameters would fill trials' names with hashes.
        derived = {name for config in self._expansion.examples for name in config.filled_in}
        derived -= set(self.cells.space.swept)
        return Plan(
            name=spec.name,
            spec=self._document,
            definition=self._definition,
            resources=resources,
            policy=self._policy(),
            warnings=self._warnings,
            varying=[name for name in values if len(values[name]) > 1 and name not in derived],
            unproposed=unproposed,
            trials=[
                trial.model_copy(update={"pack": numbers[i], "reused_from": sources[i]})
                for i, trial in enumerate(trials)
            ],
            pack_bytes=pack_bytes,
        )

    def _workload(self) -> Workload:
        configs = [cell.config for cell in self._expansion.cells]
        return Workload.of(configs, len(self.spec.seeds), self._need.bytes)

    def _cells(self, stored: Sequence[PlannedTrial], chosen: Sequence[Cell]) -> list[Cell]:
        if self.spec.method != "bayes":
            return self._expansion.cells
        points = {t.draw.index: t.draw.point for t in stored if t.draw}
        drawn = [(self.cells.at(point), point) for _, point in sorted(points.items())]
        start = self._expansion.cells[len(drawn) : max(_RANDOM_START, self.spec.concurrency)]
        return [*(Cell(config, point) for config, point in drawn if config), *(chosen or start)]

    def _new_trials(
        self, cells: Sequence[Cell], stored: Sequence[PlannedTrial]
    ) -> tuple[list[TrialConfig], list[PlannedTrial]]:
        """Seed by seed, because trials of one seed share their draws."""
        known, configs, trials = {(t.configuration, t.seed) for t in stored}, [], []
        shared = [self._planned(cell, index) for index, cell in enumerate(cells)]
        for seed in self.spec.seeds:
            for cell, first in zip(cells, shared, strict=True):
                config = dataclasses.replace(cell.config, seed=seed)
                trial = first.model_copy(update={"seed": seed, "fingerprint": config.fingerprint})
                if (trial.configuration, seed) not in known:
                    configs.append(config)
                    trials.append(trial)
        return configs, trials

    def _planned(self, cell: Cell, index: int) -> PlannedTrial:
        config = cell.config
        analysers = suited(self._analysers, config)
        return PlannedTrial(
            pack=0,
            seed=config.seed,
            parameters=config.parameters,
            analysers={analyser.name: analyser.model_dump(mode="json") for analyser in analysers},
            fingerprint=config.fingerprint,
            numerics_version=NUMERICS_VERSION,
            data_hash=config.data_hash,
            uses_upload=config.dataset.uses_upload,
            cautions=cautions(config) + warnings_of_second_data(analysers, config),
            configuration=configuration_of(config),
            draw=Draw(index=index, point={**cell.point}) if self.spec.method == "bayes" else None,
            rungs=rungs(self.spec, analysers, config),
            reused_from=None,
        )

    def _policy(self) -> Policy:
        spec = self.spec
        aim = spec.metric.model_dump(include={"goal", "target"}) if spec.metric else {}
        metric = quantity(spec.metric.name) if spec.metric else None
        return Policy(
            priority=spec.priority,
            time_limit=spec.time_limit,
            metric=metric,
            reads=[*metric.metrics] if metric and metric.expression else [],
            eta=spec.early_terminate.eta if spec.early_terminate else None,
            concurrency=spec.concurrency,
            seeds=len(spec.seeds),
            **aim,
        )


def _warnings_of_chunks(configs: Sequence[TrialConfig], workers: int) -> Iterator[str]:
    chunked = [(c, c.training.N, chunk) for c in configs if (chunk := c.training.micro_batch)]
    if any(math.ceil(n / chunk) < workers for _, n, chunk in chunked):
        yield (
            "resources.workers: a batch has fewer chunks than workers, so each does it whole; "
            "lower micro_batch, or remove it"
        )
    normalised_together = {min(n, chunk) for config, n, chunk in chunked if config.has_batch_norm}
    if len(normalised_together) > len({chunk for *_, chunk in chunked}):
        yield "micro_batch: is above the smallest N, so BatchNorm's batch still changes with N"


def _asked(spec: Spec) -> dict[str, Quantity]:
    """What the spec asks about, by its place there."""
    found = {"metric.name": quantity(spec.metric.name, "metric.name")} if spec.metric else {}
    for index, claim in enumerate(stated_claims(spec.claims)):
        found[f"claims[{index}]"] = claim.reads
    return found


def _check_each_claim_has_trials(spec: Spec, configs: Sequence[TrialConfig]) -> None:
    """A claim that would get no verdict is refused before the trials are paid for."""
    settings = [config.parameters for config in configs] if spec.claims else []
    for index, claim in enumerate(spec.claims):
        rules = (claim.where or {}).items()
        own = [p for p in settings if referents(claim.by, p) and all(matches(p, *r) for r in rules)]
        if not own:
            raise refusal(f"claims[{index}]", "is about no trial", "check its `by` and `where`")
        sides = {matches(p, claim.between, [claim.baseline]) for p in own} if claim.between else ()
        if len(sides) == 1:
            cause = (
                f"{'every' if True in sides else 'no'} trial has {claim.between} {claim.baseline}"
            )
            raise refusal(f"claims[{index}].baseline", cause, "sweep it and another value")


def _choose_analysers(
    spec: Spec, asked: Mapping[str, Quantity], swept: Sequence[str], configs: Sequence[TrialConfig]
) -> list[Analyser]:
    """A sweep over a number other than d and N may be asked for its best, so gets validation."""
    tuned = {
        key
        for parameters in (config.parameters for config in configs)
        for name in swept
        for key in referents(name, parameters)
        if is_number(parameters[key])
    }
    read = [metric for one in asked.values() for metric in one.metrics]
    wanted = any(metric.endswith(":validation") for metric in read)
    shared = {"steps": spec.analyse_at, "validation": wanted or bool(tuned - {"d", "N"})}
    if (choices := spec.analysers) is None:
        choices = default_choices(configs)
        known: Mapping[str, type[Analyser]] = parts(Analyser)
        owners = filter(None, (metric.measurers[0] for metric in read))
        choices |= {name: {} for name in owners if name in known and not known[name].provider}
    chosen = analysers_named({name: shared | options for name, options in choices.items()})
    return [analyser.as_installed() for analyser in chosen]
