"""The catalog as Markdown."""

import json
from collections.abc import Iterable, Iterator, Sequence

from cltheory_service.catalog.build import catalog
from cltheory_service.catalog.schemas import ClaimEntry, ObjectiveEntry, OptionEntry, PartEntry


def reference() -> str:
    return "\n\n".join(_blocks()) + "\n"


def _blocks() -> Iterator[str]:
    entries = catalog()
    yield "# Catalog"
    yield "`make reference` generates this page from the registry. `GET /v1/catalog` has the same."
    yield from ("## Parameters of every trial", _options(entries.parameters))
    sections: dict[str, Sequence[PartEntry]] = {
        "Objectives": entries.objectives,
        "Encoders": entries.encoders,
        "Data sets": [*entries.datasets, entries.uploads],
        "Augmentations": entries.augmentations,
        "Analysers": entries.analysers,
        "Claims": entries.claims,
    }
    for heading, members in sections.items():
        yield f"## {heading}"
        for part in members:
            yield "### An uploaded data set" if part is entries.uploads else f"### `{part.name}`"
            yield part.meaning
            if part.package:
                yield f"From the plug-in `{part.package}`."
            if isinstance(part, ObjectiveEntry):
                yield f"`d` is {part.d}. `N` is {part.N}."
            if isinstance(part, ClaimEntry):
                yield f"Conditions: {part.conditions} Source: {part.source}."
            if part.options:
                yield _options(part.options)
    yield "## Metrics"
    yield _table(
        ("metric", "analyser", "layer", "range", "goal", "meaning", "theory"),
        (
            (f"`{m.name}`", m.analyser, m.layer, _bounds(*m.range), m.goal, m.meaning, m.theory)
            for m in entries.metrics
        ),
    )


def _bounds(low: float | None, high: float | None) -> str:
    ends = ((">=", low), ("<=", high))
    return ", ".join(f"{sign} {end:.3g}" for sign, end in ends if end is not None)


def _options(options: Iterable[OptionEntry]) -> str:
    rows = ((f"`{o.name}`", json.dumps(o.default), o.range, o.meaning) for o in options)
    return _table(("option", "default", "range", "meaning"), rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str | None]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    cells = ([(cell or "").replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
