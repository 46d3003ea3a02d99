"""A scaling or a comparison as a file."""

from typing import Literal, TypeAlias

from cltheory_service.figures import heatmap as heatmaps
from cltheory_service.figures import scaling
from cltheory_service.scaling.schemas import Comparison, Scaling

FileFormat: TypeAlias = Literal["png", "svg", "pdf", "tex", "csv"]


def render(
    answer: Scaling | Comparison,
    file_format: FileFormat,
    title: str | None = None,
    *,
    heatmap: bool = False,
) -> bytes:
    assert isinstance(answer, Scaling)
    assert file_format in ("png", "svg")
    return (heatmaps.draw if heatmap else scaling.draw)(answer, file_format, title)
