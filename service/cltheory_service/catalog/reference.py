"""The catalog as Markdown."""

import json
from collections.abc import Iterable, Iterator, Sequence

from cltheory_core.analysers.base import Analyser
from cltheory_service.catalog.build import catalog, options_of
from cltheory_service.catalog.schemas import ClaimEntry, ObjectiveEntry, OptionEntry, PartEntry

_INTRODUCTION = """\
This page lists everything that a [spec](specs.md) can name: the parameters of a trial, the built-in
[parts](glossary.md#part) with their options, the claims and the metrics. Choose a part by its name,
as in `objective: moco`, and set or sweep an option by the name in its table, as in
`moco.queue: [1024, 4096]`.

Throughout, d is the dimension of the embedding, N is the batch size, z is the embedding of one
view, and u = z/|z|. v is u for a second view of the same sample, and sd is a standard deviation. A
*context* is the distribution of a sample's views, as in [contexture theory](contextures.md). The
[glossary](glossary.md) defines the other terms.

`cltheory catalog` and `GET /v1/catalog` give the same information for a running service, including
its plug-ins. `make reference` generates this page from the source, so do not edit it by hand."""
_OPENINGS = {
    "Objectives": "An objective is the loss that a trial minimises. Choose one with `objective`.",
    "Encoders": "An encoder is the network that a trial trains. Choose one with `encoder`.",
    "Data sets": "Choose a data set with `dataset`. To use your own, see [Data](data.md).",
    "Augmentations": """\
An augmentation makes a view of a sample. Choose one with `augmentation`, or chain several with `+`,
as in `crop+flip`. The *strength* below is the trial's `augmentation_strength`.""",
    "Analysers": """\
An analyser measures a network before and after training, and reports [metrics](#metrics). Set its
options under its name in the spec's `analysers`. Every analyser has these options:""",
    "Claims": """\
A claim is a statement from the theory that cltheory [tests on a sweep's results](claims.md). Its
conditions say which trials it applies to, and its options set its tolerances.""",
    "Metrics": """\
*Layer* says whether a metric is measured on the embedding, or on the features before the projector.
*Goal* says which direction is better, and *theory* is the predicted value or trend. A metric named
`null_NAME` is the value of `NAME` under a [reference distribution](glossary.md#null). Metrics named
`train.NAME` come from the training loop. L_N is the InfoNCE loss on a batch of N pairs.""",
}


def reference() -> str:
    return "\n\n".join(_blocks()) + "\n"


def _blocks() -> Iterator[str]:
    entries = catalog()
    yield from ("# Catalog", _INTRODUCTION)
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
        yield from (f"## {heading}", _OPENINGS[heading])
        if shared := options_of(Analyser) if members is entries.analysers else []:
            yield _options(shared)
        for part in members:
            yield "### An uploaded data set" if part is entries.uploads else f"### `{part.name}`"
            yield part.meaning
            if part.package:
                yield f"From the plug-in `{part.package}`."
            if isinstance(part, ObjectiveEntry):
                yield f"`d` is {part.d}. `N` is {part.N}."
            if isinstance(part, ClaimEntry):
                yield f"Conditions: {part.conditions} Source: {part.source}."
            if own := [option for option in part.options if option not in shared]:
                yield _options(own)
    yield from ("## Metrics", _OPENINGS["Metrics"])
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
