"""The artefact that holds all that one round found out about a trial."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

from cltheory_core.charts import Chart
from cltheory_workers.messages import TrialJob, TrialUpdate


def record_file(
    trial: TrialJob,
    analysers: Mapping[str, Any],
    outcome: TrialUpdate,
    charts: Mapping[str, Sequence[Chart]],
) -> bytes:
    """`outcome` has all of its measurements, and `charts` is by analyser."""
    record = {
        **trial.model_dump(include={"id", "seed", "parameters", "fingerprint"}),
        "analysers": analysers,
        **outcome.model_dump(include={"state", "error", "provenance"}),
        "notes": [note.text for note in outcome.notes],
        "measurements": [
            {name: value for name, value in dataclasses.asdict(m).items() if value is not None}
            for m in outcome.measurements
        ],
        "charts": {name: [chart.model_dump() for chart in own] for name, own in charts.items()},
    }
    return json.dumps(record, indent=1).encode()
