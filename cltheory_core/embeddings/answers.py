"""What was found in given embeddings. These shapes are public: only add to them."""

from pydantic import BaseModel, ConfigDict

from cltheory_core.charts import Chart


class _Answer(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Figure(_Answer):
    metric: str
    value: float
    null: float | None
    """The value if the theory held exactly, at the same size. For a probe, a blind guess's."""
    meaning: str
    null_meaning: str | None


class Section(_Answer):
    """One analyser's findings."""

    analyser: str
    options: dict[str, object]
    samples: int
    """How many rows it scored."""
    held_out: bool
    """Whether it fitted something on the training rows, and so scored only the others."""
    figures: list[Figure]
    notes: list[str]
    charts: list[Chart]
    collapse: str | None = None
    """The one of its notes that says how the embeddings have collapsed."""

    @property
    def scope(self) -> str:
        return f"{self.samples:,} {'held-out ' if self.held_out else ''}rows"


class EmbeddingAnalysis(_Answer):
    """The measurements of a set of embeddings. `analyze` returns one.

    Attributes:
        samples: The number of embeddings.
        d: Their dimension.
        paired: Whether each sample had a second view.
        classes: The number of classes, or None if the samples have no classes.
        regression: Whether the labels were numbers to predict.
        seed: The seed of the analysers' random draws.
        notes: How the input was read, and what cannot be concluded from it.
        sections: An entry for each analyser that ran. Each has the `analyser`'s name, its `notes`,
            its `charts`, and its `figures`, which each have a `metric`, a `value` and a `null`.
        left_out: For each analyser that did not run, the reason.

    Example:
        >>> import numpy as np
        >>> from cltheory import analyze
        >>> z = np.random.default_rng(0).normal(size=(512, 8))
        >>> analysis = analyze(z, analysers={"spectrum": {}})
        >>> analysis.description
        '512 embeddings of dimension 8, with no second views and no labels'
        >>> analysis.metrics["collapsed"]
        0.0
    """

    samples: int
    d: int
    paired: bool
    classes: int | None
    regression: bool
    seed: int
    notes: list[str]
    sections: list[Section]
    left_out: dict[str, str]

    @property
    def description(self) -> str:
        """The input in words: its size, its dimension, and whether it has views and labels."""
        labels = "a real target" if self.regression else "no labels"
        labels = f"{self.classes} classes" if self.classes else labels
        views = "second views" if self.paired else "no second views"
        return f"{self.samples:,} embeddings of dimension {self.d}, with {views} and {labels}"

    @property
    def metrics(self) -> dict[str, float]:
        """Each value by its metric's name, and each null as `null_NAME`."""
        figures = [figure for section in self.sections for figure in section.figures]
        nulls = {f"null_{one.metric}": one.null for one in figures if one.null is not None}
        return {one.metric: one.value for one in figures} | nulls

    @property
    def collapse(self) -> str | None:
        """A description of how the embeddings have collapsed, or None if no collapse was found."""
        return next((section.collapse for section in self.sections if section.collapse), None)
