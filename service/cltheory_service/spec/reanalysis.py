"""From a request to analyse a sweep's stored weights, to the analyses that are missing."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cltheory_core.analysers.base import Analyser, deciding
from cltheory_core.analysers.second_dataset import warnings_of_second_data, with_uploads
from cltheory_core.configuration.analysers import (
    analysers_named,
    check_suitability,
    default_choices,
    suited,
)
from cltheory_core.configuration.resolve import configure
from cltheory_core.data.user import content_name
from cltheory_core.plugins.package import PACKAGE
from cltheory_core.problems import refusal
from cltheory_core.registry import parts
from cltheory_service.datasets.uploads import Datasets
from cltheory_service.errors import Conflict
from cltheory_service.records import PlannedAnalysis, Trial
from cltheory_service.spec.model import AnalysisRequest
from cltheory_service.spec.packing import Need, need_of

_PER_PACK = 8


def plan_analyses(
    request: AnalysisRequest,
    finished: Sequence[Trial],
    datasets: Datasets,
    check_fits: Callable[[Need], None],
) -> list[PlannedAnalysis]:
    """Raises `InvalidInput`, or `Conflict` if it would change values and may not replace them."""
    for analyser in analysers_named(request.analysers or {}):
        if analyser.provider:
            analyser.provider.check_unchanged()
        if analyser.steps:
            cause, fix = "only the last step's weights are stored", "set it in a new sweep's spec"
            raise refusal(f"analysers.{analyser.name}.steps", cause, fix)
    by_hash, by_name = functools.cache(datasets.by_hash), datasets.for_specs()
    planned, packs, unsuited = [], dict[str, list[int]](), []
    for index, trial in enumerate(finished):
        name = content_name(trial.parameters)
        data = {name: by_hash(trial.data_hash)} if trial.uses_upload else {}
        config = configure(trial.parameters, datasets=data)
        choices = default_choices([config]) if request.analysers is None else request.analysers
        # An option that the request leaves out stays as the trial had it.
        wanted = analysers_named({n: _inherited(trial, n) | o for n, o in choices.items()})
        wanted = with_uploads([analyser.as_installed() for analyser in wanted], by_name, by_hash)
        unsuited.append({a.name: (a, config) for a in wanted if a.lacks(config)})
        todo, replaced = _missing(trial, suited(wanted, config), request.replace)
        if todo:
            running = [analyser for analyser in wanted if analyser.name in todo]
            check_fits(need_of(running, config, members=0))
            alike = packs.setdefault(json.dumps([trial.pack, todo]), [])
            alike.append(index)
            first = alike[(len(alike) - 1) // _PER_PACK * _PER_PACK]
            planned.append(
                PlannedAnalysis(
                    trial_id=trial.id,
                    pack=first,
                    analysers=todo,
                    replaced_metrics=replaced,
                    cautions=warnings_of_second_data(running, config),
                )
            )
    for name, (analyser, config) in unsuited[0].items():
        if all(name in others for others in unsuited):
            check_suitability([analyser], [config], named=request.analysers is not None)
    return planned


def _inherited(trial: Trial, name: str) -> dict[str, Any]:
    """A plug-in may since have been upgraded, which counts as a change of its options."""
    known: Mapping[str, type[Analyser]] = parts(Analyser)
    fields = known[name].model_fields.keys() - {PACKAGE}
    return {key: value for key, value in trial.analysers.get(name, {}).items() if key in fields}


def _missing(
    trial: Trial, wanted: Sequence[Analyser], may_replace: bool
) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """The analysers to run with their options, and the metrics whose values they replace."""
    todo, replaced = {}, []
    for analyser in wanted:
        name, options = analyser.name, analyser.model_dump(mode="json")
        if (stored := trial.analysers.get(name)) is not None:
            if changed := _changed(name, stored, options):
                if not may_replace:
                    raise Conflict(
                        f"{trial.id} was analysed with {changed}, and its values would change; "
                        "to allow that, ask to replace them (`--replace`, or `replace: true`)"
                    )
                options["steps"] = []
                replaced += [metric.name for metric in analyser.metrics]
            else:
                options["validation"] |= stored["validation"]
                options["steps"] = stored["steps"]
        if options != trial.sound_analysers.get(name):
            todo[name] = options
    return todo, replaced


def _changed(name: str, stored: Mapping[str, Any], options: Mapping[str, Any]) -> str:
    before, after = deciding(stored), deciding(options)
    return ", ".join(
        f"{name}.{key} = {before[key]!r}" if key in before else f"no {name}.{key}"
        for key in before | after
        if before.get(key) != after.get(key)
    )
