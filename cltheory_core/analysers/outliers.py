"""Analysers that hold a trial's data against outliers: unseen classes, or a second data set."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from pydantic import Field, PrivateAttr

from cltheory_core.analysers.base import Analyser
from cltheory_core.analysers.subject import Subject
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Dataset, Samples, Split
from cltheory_core.data.synthetic import SyntheticDataset
from cltheory_core.data.user import Content, LazyArrays, UserDataset
from cltheory_core.problems import InvalidInput, Problem, suggest
from cltheory_core.registry import parts
from cltheory_core.streams import stream

ByDigest: TypeAlias = Callable[[str], Content | LazyArrays]
_CHUNK = 64
_UNSEEN: dict[Split, Split] = {"validation": "unseen_validation", "test": "unseen_test"}


class AgainstOutliers(Analyser):
    outliers: str = Field("", pattern=r"^([\w-]+(@[0-9a-f]{64})?)?$")
    """A second data set, whose held-out samples are the outliers. Left out: the trial's
    `unseen_classes`, if it has any. An upload is stored as NAME@HASH, which fixes its content."""
    _upload: UserDataset | None = PrivateAttr(None)

    def lacks(self, config: TrialConfig) -> str | None:
        shape = config.dataset.info.shape
        if (second := self._second(config)) and second.info.shape != shape:
            return f"outliers of shape {shape}, and those of {second.label} are {second.info.shape}"
        return super().lacks(config)

    def outlier_chunks(self, subject: Subject) -> Iterator[Samples] | None:
        """Clean samples, or None if the trial has no outliers."""
        if second := self._second(subject.config):
            generator = stream(subject.config.seed, "outliers", subject.device)
            source = subject.once(("outliers", self.outliers), lambda: second.open(subject.device))
            return source.chunks(subject.scored, self.samples, _CHUNK, generator)
        if subject.config.training.unseen_classes:
            return subject.chunks(_UNSEEN.get(subject.scored, "unseen"), self.samples, views=0)
        return None

    def _second(self, config: TrialConfig) -> Dataset | None:
        if self._upload or not self.outliers:
            return self._upload
        known: Mapping[str, type[Dataset]] = parts(Dataset)
        if (part := known.get(self.outliers)) is None:
            raise _unknown(self, known)
        if issubclass(part, SyntheticDataset):
            return part(dim=config.dataset.info.shape[0])
        return part()


def with_uploads(
    analysers: Sequence[Analyser],
    by_name: Mapping[str, Content | LazyArrays],
    by_digest: ByDigest | None = None,
) -> list[Analyser]:
    """The same analysers, each holding the upload that it names, and naming its content.

    Raises `InvalidInput`.
    """

    def bound(analyser: AgainstOutliers) -> Analyser:
        name, _, digest = analyser.outliers.partition("@")
        content = by_name.get(name)
        if digest and (content is None or content.info.digest != digest):
            content = by_digest(digest) if by_digest else None
        if content is None:
            if digest or name not in parts(Dataset):
                raise _unknown(analyser, {**parts(Dataset), **by_name})
            return analyser
        pinned = analyser.model_copy(update={"outliers": f"{name}@{content.info.digest}"})
        pinned._upload = UserDataset().holding(name, content)
        return pinned

    return [bound(a) if isinstance(a, AgainstOutliers) and a.outliers else a for a in analysers]


def _unknown(analyser: AgainstOutliers, known: Mapping[str, object]) -> InvalidInput:
    fix = suggest(analyser.outliers.partition("@")[0], known)
    field = f"analysers.{analyser.name}.outliers"
    return InvalidInput(Problem(field, f"{analyser.outliers!r} is unknown", fix))
