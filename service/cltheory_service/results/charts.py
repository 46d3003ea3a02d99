"""The charts that a trial's analysers left in its artefacts."""

import json
from collections import defaultdict

from cltheory_core.charts import Chart
from cltheory_core.configuration.analysers import metric_named
from cltheory_service.errors import NotFound
from cltheory_service.store import analyses, trials
from cltheory_service.store.database import Database
from cltheory_workers.messages import record_name
from cltheory_workers.storage import Storage


def stored_charts(db: Database, storage: Storage, trial_id: str) -> list[Chart]:
    return [chart for own in charts_by_analyser(db, storage, trial_id).values() for chart in own]


def charts_by_analyser(db: Database, storage: Storage, trial_id: str) -> dict[str, list[Chart]]:
    """A later analysis's take the place of earlier ones. Raises `NotFound` if a file is lost."""
    keys = {artifact.name: artifact.key for artifact in trials.artifacts(db, trial_id)}
    found: dict[tuple[str, int], list[Chart]] = {}
    finished = [one for one in analyses.of_trial(db, trial_id) if one.state == "finished"]
    for number, replaced in [(0, []), *((one.round, one.replaced_metrics) for one in finished)]:
        if (key := keys.get(record_name(number))) is None:
            continue
        try:
            record = json.loads(storage.content(key))
        except (OSError, ValueError):
            raise NotFound(f"{key} is missing from the storage, or damaged") from None
        outdated = {metric_named(metric)[1] for metric in replaced}
        fresh = defaultdict(list)
        for analyser, charts in record.get("charts", {}).items():
            for chart in map(Chart.model_validate, charts):
                fresh[analyser, chart.step].append(chart)
        found = {at: charts for at, charts in found.items() if at[0] not in outdated} | fresh
    by_analyser: dict[str, list[Chart]] = defaultdict(list)
    for (analyser, _), charts in found.items():
        by_analyser[analyser] += charts
    return by_analyser
