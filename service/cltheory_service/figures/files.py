"""A scaling or a comparison as a file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from cltheory_core.problems import refusal
from cltheory_service.scaling.schemas import Comparison, Scaling
from cltheory_service.scaling.wording import Wording, footnotes

FileFormat: TypeAlias = Literal["png", "svg", "pdf", "tex", "csv"]


def render(
    answer: Scaling | Comparison,
    file_format: FileFormat,
    title: str | None = None,
    *,
    heatmap: bool = False,
    names: Mapping[str, str] | None = None,
) -> bytes:
    """The same answer gives the same bytes. A heat map's tables are those of its answer.

    Raises `InvalidInput`.
    """
    if heatmap and (isinstance(answer, Comparison) or len(answer.by) != 2):
        raise refusal("view", "a heat map needs two axes", "ask for a scaling by d and N")
    words = Wording(paper=file_format in ("pdf", "tex"), names=names or {})
    if file_format == "csv":
        from cltheory_service.tables.plotted import spreadsheet

        return spreadsheet(answer).encode()
    if file_format == "tex":
        from cltheory_service.tables import content, latex

        return latex.document(content.tables(answer, words), footnotes(answer), title).encode()
    from cltheory_service.figures import comparison, scaling
    from cltheory_service.figures import heatmap as heatmaps

    if isinstance(answer, Comparison):
        return comparison.draw(answer, file_format, title, words)
    return (heatmaps.draw if heatmap else scaling.draw)(answer, file_format, title, words)


def save(
    answer: Scaling | Comparison,
    file: str | os.PathLike[str],
    title: str | None,
    *,
    heatmap: bool = False,
    names: Mapping[str, str] | None,
) -> Path:
    path, formats = Path(file).expanduser(), {f".{one}": one for one in get_args(FileFormat)}
    if (file_format := formats.get(path.suffix.lower())) is None:
        raise refusal("file", f"{path.name!r} names no format", f"end it in {', '.join(formats)}")
    content = render(answer, file_format, title, heatmap=heatmap, names=names)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path
