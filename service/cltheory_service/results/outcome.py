"""A row of the table from which every answer is worked out. It needs neither SQL nor torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cltheory_core.metrics import Layer
from cltheory_core.parameter_names import referents
from cltheory_service.records import Sweep, Trial
from cltheory_service.results.labels import swept_names

CONTROL = "control."
"""Before a metric's name, it names the untrained network's value."""
IMPORT = "import"
"""The setting that keeps an imported sweep's series apart from those of other sweeps."""
OWN_COLUMNS = frozenset(
    {"trial_id", "sweep_id", "state", "seed", "data_hash", "numerics_version", "fingerprint"}
    | {"reused_from", "sweep_name", "sweep_notes", "sweep", IMPORT}
)
"""The names that rows and queries use themselves, which no parameter or metric may take."""


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    sweep: Sweep
    values: dict[str, float]
    control: dict[str, float]
    context: dict[str, Any] = field(default_factory=dict)
    """What a value that was worked out from several trials also depends on."""
    notes: tuple[str, ...] = ()
    """What a reader should know of how it was chosen."""
    layer: Layer | None = None
    """The one that all its values are from, if one was selected."""
    collapsed: bool = False
    """Whether its embedding has collapsed at the selected step."""
    converged: bool | None = None
    """None where that was not measured, as for a trial that takes no steps."""
    step: int | None = None
    """The one that its values are from."""
    ties: tuple[float, ...] = ()
    """If it was chosen as the best of a parameter: the other values that may be as good."""
    profile: Mapping[float, Mapping[int, float]] = field(default_factory=dict)
    """And for each value of that parameter, each seed's score. Lower is better."""
    origin: Mapping[str, str] = field(default_factory=dict)
    """`IMPORT` and its sweep's id, if that was imported and is read beside other sweeps."""

    def measured(self, trained: bool) -> dict[str, float]:
        """Its values after training, or its control's."""
        return self.values if trained else self.control

    @property
    def on_stored_data(self) -> bool:
        """Whether it trained on finitely many samples, and not on a law."""
        from cltheory_core.data.stored import StoredDataset
        from cltheory_core.data.user import content_name
        from cltheory_core.registry import parts

        name = self.trial.parameters["dataset"]
        if self.trial.uses_upload:
            return bool(content_name(self.trial.parameters) == name)
        return name in parts(StoredDataset)

    def as_row(self) -> dict[str, Any]:
        trial = self.trial
        # Each parameter under its canonical name, and also as its spec spelled it.
        as_written = {
            name: trial.parameters[meant[0]]
            for name in self.sweep.spec.get("parameters", {}) | self.sweep.definition["parameters"]
            if (meant := referents(name, trial.parameters))
        }
        own: dict[str, Any] = {}
        if not self.sweep.imported:
            steps = trial.step if self.step is None else min(self.step, trial.step)
            own["samples_seen"] = trial.parameters["N"] * steps
        return {
            "trial_id": trial.id,
            "sweep_id": trial.sweep_id,
            "state": trial.state,
            "seed": trial.seed,
            **trial.parameters,
            **as_written,
            **own,
            **{metric: float(value) for metric, value in self.values.items()},
            **{CONTROL + metric: float(value) for metric, value in self.control.items()},
            **trial.analyser_options,
            "data_hash": trial.data_hash,
            "numerics_version": trial.numerics_version,
            "fingerprint": trial.fingerprint,
            **({"reused_from": trial.reused_from} if trial.reused_from else {}),
            "sweep_name": self.sweep.name,
            **({"sweep_notes": self.sweep.notes} if self.sweep.notes else {}),
        }


def swept_in(outcomes: Sequence[Outcome]) -> list[str]:
    """The parameters that their specs sweep. Labels prefer these to what follows from them."""
    kinds = {(o.sweep.id, *o.trial.parameters): o for o in outcomes}.values()
    return sorted({n for o in kinds for n in swept_names(o.sweep.definition, o.trial.parameters)})
