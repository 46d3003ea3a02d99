"""The report on embeddings that a user brought."""

from cltheory_core.embeddings.answers import EmbeddingAnalysis, Section
from cltheory_service.figures import charts
from cltheory_service.reports.rendering import embedded, render


def embeddings_report(analysis: EmbeddingAnalysis, name: str) -> bytes:
    """One file, which loads nothing and runs no script."""

    def source(section: Section) -> str:
        return embedded(charts.draw(section.charts, 0, "svg", alone=True))

    page = render("embeddings.html", analysis=analysis, name=name, source=source)
    return page.encode(errors="backslashreplace")  # A file's name need not be Unicode.
