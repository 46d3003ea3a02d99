"""What the client's methods take, and how that becomes a path, a query, a body or a file."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote

from cltheory_api.schemas import SweepOut, TrialOut
from cltheory_core.problems import InvalidInput, Problem

File: TypeAlias = str | os.PathLike[str]
Spec: TypeAlias = Mapping[str, Any] | File | bytes
SweepRef: TypeAlias = SweepOut | str
Sweeps: TypeAlias = SweepRef | Sequence[SweepRef] | None
Ends: TypeAlias = tuple[float | None, float | None]
TrialRef: TypeAlias = TrialOut | str


def _id(thing: SweepRef | TrialRef) -> str:
    return thing if isinstance(thing, str) else thing.id


def route(*steps: SweepRef | TrialRef) -> str:
    """Each step stays one step of the path, whatever it holds."""
    names = [_id(step) for step in steps]
    if odd := [name for name in names if not name.strip(".") or "/" in name]:
        raise InvalidInput(Problem(names[0], f"{odd[0]!r} is no id or name", "give a whole one"))
    return "/v1/" + "/".join(quote(name, safe="") for name in names)


def selection_query(sweep: Sweeps, filters: Mapping[str, Any], **options: Any) -> dict[str, Any]:
    if clash := sorted(filters.keys() & {"format", "cursor", "view"}):
        raise InvalidInput(Problem(clash[0], "is no filter", "remove it"))
    sweeps = [sweep] if isinstance(sweep, str | SweepOut) else sweep
    return {**filters, **options, "sweep": None if sweeps is None else [*map(_id, sweeps)]}


def written_place(place: Any) -> str:
    named = isinstance(place, Mapping)
    return ",".join(f"{axis}:{value}" for axis, value in place.items()) if named else str(place)


def request_body(spec: Spec) -> bytes:
    def plain(value: Any) -> Any:
        """NumPy's arrays and numbers, and ranges, as lists and numbers."""
        if isinstance(value, Mapping):
            return dict(value)
        return value.tolist() if hasattr(value, "tolist") else list(value)

    if isinstance(spec, Mapping):
        return json.dumps(spec, default=plain).encode()
    return spec if isinstance(spec, bytes) else Path(spec).expanduser().read_bytes()


def format_of(file: File, *formats: str) -> str:
    if (suffix := Path(file).suffix.lower().lstrip(".")) not in formats:
        endings = ", ".join(f".{one}" for one in formats)
        raise InvalidInput(Problem(str(file), "has no known format", f"end it in one of {endings}"))
    return suffix


def save(file: File, content: bytes | Iterable[bytes]) -> Path:
    """A download that breaks off leaves the file as it was."""
    path = Path(file).expanduser()
    with tempfile.TemporaryFile() as whole:
        whole.writelines([content] if isinstance(content, bytes) else content)
        whole.seek(0)
        with path.open("wb") as target:
            shutil.copyfileobj(whole, target)
    return path
