"""Trials gain the options that the papers' protocols take, at the values with which they ran."""

from cltheory_service.store.migrations.later_options import (
    analysers_of_0010,
    definition_of_0010,
    trial_of_0010,
)
from cltheory_service.store.migrations.rows import Store

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    store = Store()
    for sweep in store.rows("sweeps"):
        if "columns" not in sweep["definition"]:  # An imported table has only its own.
            store.change("sweeps", sweep, definition=definition_of_0010(sweep["definition"]))
            for trial in store.rows("trials", sweep_id=sweep["id"]):
                store.change("trials", trial, **trial_of_0010(trial))
    for analysis in store.rows("analyses"):
        store.change("analyses", analysis, analysers=analysers_of_0010(analysis["analysers"]))
