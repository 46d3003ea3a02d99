"""Reading a spec's bytes as JSON or YAML 1.2, whichever they are."""

import functools
import json
import math
import reprlib
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from cltheory_core.problems import InvalidInput, refusal
from cltheory_core.text import encoding_of
from cltheory_service.errors import TooLarge

MAX_SPEC_BYTES = 1 << 20
_MAX_DEPTH = 20
_MAX_VALUES = 200_000
_CHARACTERS_PER_VALUE = 64  # Long text counts as several, since each alias copies it.
_CURL_HINT = "if you send a file with curl, use --data-binary @FILE, since -d drops its line breaks"


def read_document(content: bytes) -> Any:
    """Plain JSON values. Raises `InvalidInput` with the line at fault, or `TooLarge`."""
    if len(content) > MAX_SPEC_BYTES:
        raise TooLarge(f"a spec may have at most {MAX_SPEC_BYTES:,} bytes")
    try:
        text = content.decode(encoding_of(content))
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise _refuse(f"line {line} is not UTF-8 text", "save the file as UTF-8") from None
    if text.count(",") > _MAX_VALUES:  # Parsing that much YAML would take many seconds.
        raise _too_many_values()
    try:
        try:
            document = json.loads(text, object_pairs_hook=_without_duplicates)
        except ValueError:  # YAML reads nearly all JSON too, and its errors name the line.
            document = _read_yaml(text)
    except RecursionError:
        raise _refuse(f"nests deeper than {_MAX_DEPTH} levels", "flatten it") from None
    if document is None:
        raise _refuse("is empty", _CURL_HINT)
    return _Plain().copy(document, "", 0)


def _refuse(cause: str, fix: str, field: str = "spec") -> InvalidInput:
    return refusal(field, cause, fix)


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("duplicate key")
    return mapping


def _read_yaml(text: str) -> Any:
    try:
        yaml = YAML(typ="safe", pure=True)
        if (root := yaml.compose(text)) is None:
            return None
        _check_expansion(root)
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = f"line {mark.line + 1}: {error.problem}"
        tab = "\\t" in str(error.problem)
        fix = "correct it there" + ("" if "\n" in text else f" ({_CURL_HINT})")
        raise _refuse(cause, "use spaces, not tabs" if tab else fix) from None
    except (RecursionError, InvalidInput):
        raise
    except Exception as error:  # The parser also lets built-in errors of many kinds through.
        cause = " ".join(str(error).split())
        raise _refuse(f"is neither JSON nor YAML ({cause})", "send the spec as text") from None


def _check_expansion(root: Node) -> None:
    """Before anything is built: building merges (`<<`) alone can take exponential time."""

    @functools.cache
    def size(node: Node) -> int:
        if isinstance(node, MappingNode):
            _check_keys(node)
            return 1 + sum(size(key) + size(value) for key, value in node.value)
        if isinstance(node, SequenceNode):
            return 1 + sum(map(size, node.value))
        return 1 + len(node.value) // _CHARACTERS_PER_VALUE

    if size(root) > _MAX_VALUES:
        raise _too_many_values()


def _check_keys(mapping: MappingNode) -> None:
    """The library's own check passes over a mapping that has a merge."""
    seen = set()
    for key in (key for key, _ in mapping.value if isinstance(key, ScalarNode)):
        if key.value in seen:
            cause = f"line {key.start_mark.line + 1}: found duplicate key {reprlib.repr(key.value)}"
            raise _refuse(cause, "give it once")
        seen.add(key.value)


def _too_many_values() -> InvalidInput:
    return _refuse(f"expands to over {_MAX_VALUES:,} values", "use fewer values or aliases")


class _Plain:
    """Copies a document with its aliases expanded, within limits."""

    def __init__(self) -> None:
        self._values = 0

    def copy(self, value: Any, path: str, depth: int) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES:
            raise _too_many_values()
        if depth > _MAX_DEPTH:
            raise _refuse(f"nests deeper than {_MAX_DEPTH} levels", "flatten it")
        if isinstance(value, dict):
            keys = {key: str(self.copy(key, path, depth)) for key in value}
            return {
                name: self.copy(value[key], f"{path}.{name}".lstrip("."), depth + 1)
                for key, name in keys.items()
            }
        if isinstance(value, list):
            return [self.copy(item, path, depth + 1) for item in value]
        if value == math.inf:
            return "inf"  # JSON has none. An option that takes it reads this, and the rest refuse.
        if isinstance(value, float) and not math.isfinite(value):
            raise _refuse(f"{value} is not allowed", "use a finite number", path or "spec")
        if isinstance(value, int) and abs(value) >= 1 << 63:
            raise _refuse("is too large a whole number", "use a smaller one", path or "spec")
        if value is None or isinstance(value, bool | int | float):
            return value
        # What YAML took for a date stays text. A lone surrogate could be neither stored nor sent.
        return str(value).encode(errors="replace").decode()
