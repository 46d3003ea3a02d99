"""Running the analysers on given embeddings."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from cltheory_core.analysers.base import EXTENT, Analyser
from cltheory_core.analysers.subject import Unavailable, Unmeasurable
from cltheory_core.configuration.analysers import analysers_named, default_choices
from cltheory_core.configuration.resolve import configure
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.embeddings.answers import EmbeddingAnalysis, Figure, Section
from cltheory_core.embeddings.given import Given, Task
from cltheory_core.embeddings.read import read
from cltheory_core.embeddings.subject import GivenSubject, NeedsTrainingRows, split_rows
from cltheory_core.metrics import without_variant
from cltheory_core.problems import InvalidInput, Problem
from cltheory_core.registry import parts

_OF_A_TRIAL = EXTENT | {"inputs", "outliers", "dataset", "outlier_scale", "fallback_temperature"}


def analyze(
    source: Any,
    *,
    embeddings: str | None = None,
    views: Any = None,
    labels: Any = None,
    task: Task | None = None,
    table: Mapping[str, Any] | None = None,
    analysers: Mapping[str, Mapping[str, Any]] | None = None,
    temperature: float = 0.5,
    N: int = 128,
    seed: int = 0,
) -> EmbeddingAnalysis:
    """Measure embeddings of shape (samples, d): an array, a tensor, or a file's path.

    `views` and `labels` are arrays, paths, or names within the file, as `embeddings` is. `table`
    says how a table is written, as in `{"decimal": "comma"}`. `analysers` maps names to options.
    The losses are those of InfoNCE at this `temperature` and `N`. Raises `InvalidInput`.
    """
    chosen = _analysers(analysers)
    trial = configure({"temperature": temperature, "N": N}, seed=seed)
    others = {"views": views, "labels": labels}
    given, notes = read(source, embeddings, others, task, ReadingOptions.parse(table or {}))
    whole, split = (GivenSubject(given, trial, split=split) for split in (False, True))
    sections, left_out = [], {}
    for analyser in chosen:
        try:
            try:
                sections.append(_section(analyser, whole))
            except NeedsTrainingRows:
                sections.append(_section(analyser, split))
        except Unmeasurable as reason:
            left_out[analyser.name] = str(reason)
    if not sections:
        fix = "provide that, or choose another analyser"
        raise InvalidInput(*(Problem(f"analysers.{n}", why, fix) for n, why in left_out.items()))
    if analysers is None:
        known: Mapping[str, type[Analyser]] = parts(Analyser)
        plugged_in = [name for name, analyser in known.items() if analyser.provider]
        left_out |= dict.fromkeys(plugged_in, "a plug-in's analyser runs only where it is named")
    notes += _caveats(given, sections)
    if {"alignment", "finite_batch"} & {section.analyser for section in sections}:
        notes.append(f"Uniformity and losses are at temperature {temperature:g} and N = {N}.")
    return EmbeddingAnalysis(
        samples=len(given.z),
        d=given.z.shape[1],
        paired=given.views is not None,
        classes=given.classes,
        regression=given.regression,
        seed=seed,
        notes=notes,
        sections=sections,
        left_out=left_out,
    )


def _analysers(choices: Mapping[str, Mapping[str, Any]] | None) -> list[Analyser]:
    chosen = analysers_named(default_choices() if choices is None else choices)
    problems = [
        Problem(f"analysers.{analyser.name}.{option}", "applies only to a trial", "remove it")
        for analyser in chosen
        for option in sorted(_OF_A_TRIAL & analyser.model_dump(exclude_defaults=True).keys())
    ]
    if problems or not chosen:
        raise InvalidInput(*problems or [Problem("analysers", "is empty", "name one")])
    return chosen


def _section(analyser: Analyser, subject: GivenSubject) -> Section:
    """Raises `Unmeasurable`, or `NeedsTrainingRows`."""
    if lack := analyser.lacks(subject.config):
        raise Unavailable(lack)
    with torch.no_grad():
        findings = analyser.measure(subject).finite()
    notes = findings.noted("", analyser.name)
    return Section(
        analyser=analyser.name,
        options=analyser.model_dump(mode="json", exclude=set(_OF_A_TRIAL), exclude_none=True),
        samples=analyser.available(subject.config),
        held_out=subject.split,
        figures=[*_figures(analyser, findings.values)],
        notes=[note.text for note in notes],
        collapse=next((note.text for note in notes if note.kind == "collapsed"), None),
        charts=findings.charts,
    )


def _figures(analyser: Analyser, values: Mapping[str, float]) -> Iterator[Figure]:
    """Each value beside its null. A variant has a setting of its own, so has none."""
    metrics = {metric.name: metric for metric in analyser.metrics}
    nulls = {metric.reference for metric in analyser.metrics}
    for name in (name for name in values if name not in nulls):
        metric = metrics[without_variant(name)]
        null = values.get(metric.reference or "") if name == metric.name else None
        law = metric.law.statement if metric.law and null is not None else None
        yield Figure(
            metric=name,
            value=values[name],
            null=null,
            meaning=metric.meaning,
            null_meaning=law and law.removeprefix("its null: "),
        )


def _caveats(given: Given, sections: list[Section]) -> Iterator[str]:
    yield (
        "There is no untrained control, and an untrained network can look Gaussian too. "
        "For a control, analyse its embeddings of the same inputs."
    )
    if given.views is not None:
        yield "eta2 belongs to the inputs and their augmentation, so alignment has no bound here."
        if (given.views == given.z).all():
            yield "The second views equal the first, so their alignment says nothing."
    classes = given.labels if given.classes else None
    if classes is not None and (lone := int((np.bincount(classes) == 1).sum())):
        yield f"{lone} of the {given.classes} classes have only one sample: check the labels."
    if any(section.held_out for section in sections):
        train, held_out = split_rows(given)
        how = "a fixed random fifth" if given.train_rows is None else "x_test"
        yield (
            f"Probes and other fits use the {len(train):,} training rows, and are scored on the "
            f"{len(held_out):,} others ({how})."
        )
        seen = {hash(given.z[row].tobytes()) for row in train}
        if copies := sum(hash(given.z[row].tobytes()) in seen for row in held_out):
            yield f"{copies:,} held-out rows are copies of training rows, which flatters a probe."
