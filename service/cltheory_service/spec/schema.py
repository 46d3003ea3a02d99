"""The spec's JSON Schema, for editors. It describes a clean spec: the service accepts more."""

from typing import Any

from cltheory_core.configuration.resolve import parameter_types
from cltheory_core.parameter_names import ALIASES, PART_PARAMETERS
from cltheory_service.catalog.build import catalog
from cltheory_service.spec.model import Choice, Spec
from cltheory_service.spec.ranges import Range
from cltheory_service.spec.wandb import IGNORED

_JSON_TYPES = {int: "integer", float: "number", bool: "boolean", str: "string"}


def spec_schema() -> dict[str, Any]:
    schema = Spec.model_json_schema()
    schema["$defs"] |= {model.__name__: model.model_json_schema() for model in (Choice, Range)}
    fields = schema["properties"]
    fields["description"] = fields["notes"] | {"description": "W&B's name for notes."}
    fields |= {name: {"description": "W&B's. Ignored, with a warning."} for name in IGNORED}
    fields["parameters"] = {
        "description": "Each is a value, a list to sweep, a range, or a formula such as 4 * d.",
        "type": "object",
        "properties": _parameters() | {"seed": {"description": "W&B's way to give `seeds`."}},
        # An uploaded data set's options, and a part's options nested as in W&B.
        "patternProperties": {r"\.standardise$": {}},
        "additionalProperties": {"type": "object", "required": ["parameters"]},
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _parameters() -> dict[str, Any]:
    entries, types = catalog(), parameter_types()
    meanings = {option.name: option.meaning for option in entries.parameters}
    examples = {}
    for kind in PART_PARAMETERS:
        own = getattr(entries, f"{kind}s")
        meanings |= {option.name: option.meaning for part in own for option in part.options}
        examples[kind] = {"examples": [part.name for part in own]}
    found = {}
    for name, annotation in types.items():
        value = {"type": _JSON_TYPES[annotation]} if annotation in _JSON_TYPES else {}
        forms = [
            value,
            {"type": "array", "items": value, "minItems": 1},
            {"$ref": "#/$defs/Choice"},
        ]
        if annotation in (int, float):
            forms += [{"$ref": "#/$defs/Range"}, {"type": "string"}]
        if name in PART_PARAMETERS:
            forms.append({"type": "object", "required": ["parameters"]})
        described = {"description": meanings[name]} if name in meanings else {}
        found[name] = {**described, **examples.get(name, {}), "anyOf": forms}
    return found | {alias: found[name] for alias, name in ALIASES.items()}
