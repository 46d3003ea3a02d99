"""Running the analysers, unchanged, on given embeddings that take the place of a network."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cltheory_core.analysers.base import EXTENT, Analyser
from cltheory_core.analysers.subject import Inputs, Subject, Unavailable, Unmeasurable
from cltheory_core.config import TrialConfig
from cltheory_core.configuration.analysers import analysers_named, default_choices
from cltheory_core.configuration.resolve import configure
from cltheory_core.data.arrays import Array, Arrays
from cltheory_core.data.base import DataInfo, Samples, Split
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.data.splitting import NO_LABEL
from cltheory_core.data.stored import StoredDataset
from cltheory_core.embeddings.answers import EmbeddingAnalysis, Figure, Section
from cltheory_core.embeddings.given import Given, Task
from cltheory_core.embeddings.read import read
from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.metrics import without_variant
from cltheory_core.problems import InvalidInput, Problem
from cltheory_core.registry import parts
from cltheory_core.streams import permutation, stream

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
    """Run cltheory's analysers on embeddings that you computed elsewhere.

    Nothing is trained, and no service is needed. docs/analyze.md describes the formats.

    Args:
        source: The embeddings, as an array or a tensor of shape (samples, d), or the path of an
            .npy, .npz, .safetensors, CSV or Parquet file.
        embeddings: The name of the file's array that holds the embeddings, or a pattern for its
            columns, such as `"e*"`.
        views: The embeddings of a second view of each sample: an array, a path, or a name within
            the file. Alignment needs them.
        labels: Each sample's class or number to predict, given in the same way. Probes need them.
        task: `classification` or `regression`. By default, text and whole numbers are classes.
        table: How to read the file, as in `{"decimal": "comma"}`.
        analysers: The analysers to run, as a mapping from each name to its options. By default, all
            the built-in analysers that suit the input run.
        temperature: The temperature at which uniformity and the InfoNCE losses are measured.
        N: The batch size at which the InfoNCE losses are measured.
        seed: The seed of the analysers' random draws.

    Returns:
        Each analyser's values, with their nulls, notes and charts.

    Raises:
        InvalidInput: If the input cannot be read or is ambiguous, an option is invalid, or none of
            the analysers can measure the input.

    Example:
        >>> import numpy as np
        >>> from cltheory import analyze
        >>> z = np.random.default_rng(0).normal(size=(512, 8))
        >>> round(analyze(z, analysers={"spectrum": {}}).metrics["rankme"])
        8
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
    if classes is not None and (
        lone := int((np.bincount(classes[classes != NO_LABEL]) == 1).sum())
    ):
        yield f"{lone} of the {given.classes} classes have only one sample: check the labels."
    if any(section.held_out for section in sections):
        train, held_out = _split_rows(given)
        yield (
            f"Probes and other fits use the {len(train):,} training rows, and are scored on the "
            f"{len(held_out):,} held-out ones."
        )
        yield from given.division.notes


class NeedsTrainingRows(Exception):
    """An analyser that was scoring every row has asked for others to fit on."""


class GivenSubject(Subject):
    """The rows are both features and embedding.

    Unless `split`, every row is scored and none is for training: what is fitted on a row is never
    scored on it.
    """

    def __init__(self, given: Given, trial: TrialConfig, *, split: bool) -> None:
        """`trial` gives the objective, N and the seed."""
        train, held_out = _split_rows(given)
        self._given, self.normalised, self.split = given, given.normalised, split
        self._rows = {"train": train, "held_out": held_out if split else np.arange(len(given.z))}
        training = trial.training.model_copy(update={"d": given.z.shape[1]})
        rows = _Rows.of(given, *self._rows.values())
        config = TrialConfig(rows, (), _Identity(), trial.objective, training, trial.seed)
        super().__init__(config, "held_out", torch.device("cpu"))

    def embeddings(self, count: int, inputs: Inputs, split: Split | None = None) -> Tensor:
        return torch.from_numpy(self._given.z[self._chosen(split or self.scored, count)])

    def labelled_embeddings(self, split: Split, count: int) -> Samples:
        return self.features(split, count, "clean")

    def features(self, split: Split, count: int, inputs: Inputs) -> Samples:
        rows, labels = self._chosen(split, count, labelled=True), self._given.labels
        y = None if labels is None else torch.from_numpy(labels[rows])
        return Samples(torch.from_numpy(self._given.z[rows]), y)

    def embedded_pairs(self, count: int, split: Split | None = None) -> Tensor:
        if self._given.views is None:
            raise Unavailable("a second view of each sample")
        rows = self._chosen(split or self.scored, count)
        return torch.from_numpy(np.stack([self._given.z[rows], self._given.views[rows]], axis=1))

    def _chosen(self, split: Split, count: int, *, labelled: bool = False) -> Array:
        if split == "train" and not self.split:
            raise NeedsTrainingRows
        if split not in self._rows:
            raise Unavailable(f"the {split} split of a trial's data")
        rows, generator = self._rows[split], stream(self.config.seed, "held_out", self.device)
        if labelled and self._given.classes and self._given.labels is not None:
            rows = rows[self._given.labels[rows] != NO_LABEL]
        if not len(rows):
            raise Unavailable("training rows that are no copies of held-out ones")
        chosen: Array = rows[permutation(generator, len(rows))[:count].numpy()]
        return chosen


def _split_rows(given: Given) -> tuple[Array, Array]:
    """The training rows and the held-out ones."""
    return np.flatnonzero(given.division.train), np.flatnonzero(given.division.held_out)


class _Rows(StoredDataset):
    """The embeddings as a data set, by whose sizes an analyser judges whether it suits them."""

    name = "embeddings"
    _given: Given
    _splits: tuple[Array, ...]

    @classmethod
    def of(cls, given: Given, *splits: Array) -> _Rows:
        rows = cls(standardise=False)
        rows._given, rows._splits = given, splits
        return rows

    @property
    def whole(self) -> DataInfo:
        """Without the copy and the hash that `arrays` would take."""
        given, (train, held_out) = self._given, map(len, self._splits)
        info = DataInfo(
            given.z.shape[1:], given.classes, train, held_out, regression=given.regression
        )
        classes = (
            given.labels[self._splits[0]] if given.classes and given.labels is not None else None
        )
        return (
            info if classes is None else replace(info, unlabelled=int((classes == NO_LABEL).sum()))
        )

    def arrays(self) -> Arrays:
        z, y, (train, held_out) = self._given.z, self._given.labels, self._splits
        return Arrays(z[train], z[held_out], *(() if y is None else (y[train], y[held_out])))


class _Identity(Encoder):
    name = "identity"

    def build(self, shape: tuple[int, ...], d: int) -> Network:
        return Network(nn.Identity(), nn.Identity())

    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        return shape[0]
