"""The names by which a spec or a query may refer to a part's option."""

from collections.abc import Iterable, Mapping
from typing import Any

from cltheory_core.problems import refusal

PART_PARAMETERS = ("objective", "encoder", "dataset", "augmentation")
AXES = ("objective", "temperature", "augmentation_strength", "d", "N")
ALIASES = {"batch_size": "N", "dim": "d", "lr": "learning_rate", "optimizer": "optimiser"}


def own_names(parameters: Iterable[tuple[str, Any]], place: str = "") -> dict[str, Any]:
    """With each alias replaced. Raises `InvalidInput`, with `place` before the name at fault."""
    renamed: dict[str, Any] = {}
    for written, value in parameters:
        if (name := ALIASES.get(written, written)) in renamed:
            raise refusal(place + written, f"sets {name} again", "give it once")
        renamed[name] = value
    return renamed


def canonical_name(kind: str, part: str, option: str) -> str:
    """The one name under which an option is stored: `temperature`, `dataset.dim`, `mlp.width`."""
    if kind == "objective" and option in AXES:
        return option
    return f"{kind if kind == 'dataset' else part}.{option}"


def spellings(kind: str, part: str, option: str) -> list[str]:
    """Every name that sets this option. Where several are given, the first wins."""
    names = [f"{part}.{option}", f"{kind}.{option}", canonical_name(kind, part, option)]
    return list(dict.fromkeys(names))


def referents(name: str, parameters: Mapping[str, object]) -> list[str]:
    """The keys of a trial's canonical `parameters` that `name` refers to, however it is spelled."""
    if name in parameters or (name := ALIASES.get(name, name)) in parameters:
        return [name]
    owner, _, option = name.rpartition(".")
    candidates = [
        canonical_name(kind, part, option)
        for kind in PART_PARAMETERS
        for part in str(parameters.get(kind, "")).split("+")
        if owner in (kind, part)
    ]
    return [candidate for candidate in candidates if candidate in parameters]
