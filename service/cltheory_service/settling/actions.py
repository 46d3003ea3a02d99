"""The trials that a remedy asks for, and what they would cost."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cltheory_core.config import TrialConfig
from cltheory_core.configuration.resolve import UserData, configure
from cltheory_core.configuration.warnings import cautions
from cltheory_core.parameter_names import referents
from cltheory_core.problems import refusal
from cltheory_core.training.footprint import footprint
from cltheory_core.training.trainer import is_continuation
from cltheory_core.training_options import LENGTHS
from cltheory_service.claims.schemas import Remedy
from cltheory_service.collecting import grouped
from cltheory_service.records import PlannedTrial, Trial
from cltheory_service.results.labels import as_chosen
from cltheory_service.spec.cells import Cells
from cltheory_service.spec.expansion import configuration_of
from cltheory_service.spec.model import Spec

LONGER, LARGER = 4, 2
_MARGIN = 1.3  # Further seeds are judged at a stricter level than the one that asked for them.
_LEAST_SECONDS = 0.01


@dataclass(frozen=True)
class Addition:
    config: TrialConfig
    trial: PlannedTrial
    seconds: float


@dataclass
class Action:
    words: str
    additions: dict[str, Addition]
    """By fingerprint."""
    looks: int = 1
    retrains: Sequence[str] = ()
    """The configurations whose series it takes over from."""


def doublings(wanted: int, had: int) -> int:
    """Of the seeds. Each counts as a look, so that the data cannot choose its own level."""
    return 1 if had > 1 and _MARGIN * wanted <= 2 * had else 2


class Actions:
    """Makes further trials from a sweep's own. `seconds` has what each of those took."""

    def __init__(
        self, spec: Spec, datasets: UserData, stored: Sequence[Trial], seconds: Mapping[str, float]
    ) -> None:
        self._spec, self._datasets, self._seconds = spec, datasets, seconds
        self._cells = Cells(spec, datasets)
        self._stored = {trial.fingerprint for trial in stored if trial.state != "cancelled"}
        self._seeds = [*dict.fromkeys([*spec.seeds, *(trial.seed for trial in stored)])]

    def for_remedy(self, remedy: Remedy, trials: Sequence[Trial]) -> Action:
        """`trials` are those that the open checks read. Raises `InvalidInput`."""
        if remedy.seeds:
            action = self._more_seeds(remedy.seeds, trials)
        elif remedy.larger:
            action = self._larger(remedy.larger, trials)
        else:
            change = _longer if remedy.longer else _annealed
            self._check_free(("steps", *LENGTHS) if remedy.longer else ("schedule",), trials[0])
            words = f"train {LONGER} times as long" if remedy.longer else "use a cosine schedule"
            made = (self._made(t, self._config(change(t.parameters), t.seed)) for t in trials)
            action = Action(words, _by_fingerprint(made), 1, [t.configuration for t in trials])
        action.additions = {k: a for k, a in action.additions.items() if k not in self._stored}
        return action

    def _check_free(self, names: Sequence[str], trial: Trial) -> None:
        """A second value of a parameter that is tied to an axis would break up its series."""
        spec = self._spec
        tied = [*self._cells.space.ties, *(name for one in spec.overrides for name in one.set)]
        for name in (*tied, *itertools.chain(*spec.together)):
            if {*referents(name, trial.parameters)} & {*names}:
                raise refusal(name, "is tied to other parameters", "change it in a new sweep")

    def _more_seeds(self, wanted: int, trials: Sequence[Trial]) -> Action:
        cells = grouped(trials, lambda trial: trial.configuration).values()
        looks = doublings(wanted, had := min(map(len, cells)))
        unused = (seed for seed in itertools.count() if seed not in self._seeds)
        seeds = [*itertools.islice(itertools.chain(self._seeds, unused), had << looks)]
        made = (self._made(t, self._config(t.parameters, s)) for s in seeds for t, *_ in cells)
        return Action(f"run {len(seeds)} seeds", _by_fingerprint(made), looks)

    def _larger(self, axis: str, trials: Sequence[Trial]) -> Action:
        """The spec's formulas and exclusions hold at the new value too."""
        self._check_free([axis], trials[0])
        conditions = (name for override in self._spec.overrides for name in override.when)
        if any(axis in referents(name, trials[0].parameters) for name in conditions):
            raise refusal(axis, "decides an override", "extend the sweep yourself")
        largest, made = max(trial.parameters[axis] for trial in trials), []
        for trial in (trial for trial in trials if trial.parameters[axis] == largest):
            ties = self._cells.space.ties
            tied = {key for name in ties for key in referents(name, trial.parameters)}
            values = {n: v for n, v in as_chosen(trial.parameters).items() if n not in tied}
            config = self._cells.of(values | {axis: LARGER * largest} | ties)
            if config is None:
                raise refusal(
                    axis, f"{LARGER * largest:g} is excluded", "extend the sweep yourself"
                )
            made.append(self._made(trial, self._config(config.parameters, trial.seed)))
            for caution in (new for new in made[-1].trial.cautions if new not in trial.cautions):
                raise refusal(f"{axis} = {LARGER * largest:g}", caution, "start another sweep")
        return Action(f"run {axis} = {LARGER * largest:g}", _by_fingerprint(iter(made)))

    def _config(self, parameters: Mapping[str, Any], seed: int) -> TrialConfig:
        return configure(parameters, seed=seed, datasets=self._datasets)

    def _made(self, model: Trial, config: TrialConfig) -> Addition:
        """Its cost is the model's, in proportion to their arithmetic."""
        before = self._config(model.parameters, model.seed)
        longer = {n for n, v in config.parameters.items() if model.parameters.get(n) != v}
        goes_on = (
            bool(model.checkpoints and longer)
            and longer <= {"steps", *LENGTHS}
            and is_continuation(before.training, config.training)
        )
        share = footprint(config).flops / footprint(before).flops - goes_on
        kept = [caution for caution in model.cautions if caution not in cautions(before)]
        trial = PlannedTrial.model_validate(
            dict(model)
            | {"seed": config.seed, "parameters": config.parameters, "reused_from": None}
            | {"fingerprint": config.fingerprint, "configuration": configuration_of(config)}
            | {"data_hash": config.data_hash, "cautions": cautions(config) + kept}
            | {"checkpoints": model.checkpoints if goes_on else []}
        )
        return Addition(config, trial, share * max(self._seconds[model.id], _LEAST_SECONDS))


def _by_fingerprint(additions: Iterator[Addition]) -> dict[str, Addition]:
    return {addition.trial.fingerprint: addition for addition in additions}


def _longer(parameters: Mapping[str, Any]) -> dict[str, Any]:
    length = next((name for name in LENGTHS if parameters[name]), "steps")
    return {**as_chosen(parameters), length: LONGER * parameters[length]}


def _annealed(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {**parameters, "schedule": "cosine"}
