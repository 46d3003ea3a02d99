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
    samples: int
    d: int
    paired: bool
    """Whether there were second views."""
    classes: int | None
    regression: bool
    seed: int
    notes: list[str]
    """How the input was read, and what does not apply to it."""
    sections: list[Section]
    left_out: dict[str, str]
    """Why each other analyser did not run."""

    @property
    def description(self) -> str:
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
        """How the embeddings have collapsed, if they were found to have."""
        return next((section.collapse for section in self.sections if section.collapse), None)
