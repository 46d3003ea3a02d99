"""Answers as HTML, for Jupyter."""

import base64
import html
from collections.abc import Iterable, Sequence

from cltheory_service.claims.schemas import Verdict
from cltheory_service.results.labels import printable
from cltheory_service.scaling.schemas import Comparison, Ranking, Relation, Scaling
from cltheory_service.scaling.wording import AS_TYPED, footnotes
from cltheory_service.tables.content import Table, check_table, tables, verdict_table

_LEFT = ' style="text-align:left"'


def answer_html(answer: Scaling | Comparison | Relation | Ranking) -> str:
    found = [*map(_table, tables(answer, AS_TYPED))]
    if isinstance(answer, Ranking):
        return _whole(found, [f"Note: {note}." for note in answer.notes])
    return _whole([_figure(answer), *found] if found else [], footnotes(answer))


def verdict_html(verdict: Verdict) -> str:
    return _whole([_table(verdict_table([verdict])), _table(check_table(verdict))])


def verdicts_html(verdicts: Sequence[Verdict]) -> str:
    return _whole([_table(verdict_table(verdicts))] if verdicts else [])


def _figure(answer: Scaling | Comparison | Relation) -> str:
    """Without its small print, which follows as text."""
    from cltheory_service.figures import comparison, relation, scaling  # matplotlib is slow.

    if isinstance(answer, Scaling):
        png = scaling.draw(answer, "png", small_print=False)
    elif isinstance(answer, Comparison):
        png = comparison.draw(answer, "png", small_print=False)
    else:
        png = relation.draw(answer, "png", small_print=False)
    width = int.from_bytes(png[16:20]) * 2 // 3  # Its header has the width, at 150 dots an inch.
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img src="{source}" width="{width}" alt="{_text(answer.metric)}">'


def _whole(parts: Sequence[str], notes: Iterable[str] = ()) -> str:
    """The classes keep MathJax from reading a user's dollar signs."""
    small_print = "<br>".join(map(_text, notes))
    body = "".join(parts) or "<p>There is nothing to show.</p>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}<small>{small_print}</small></div>'


def _table(table: Table) -> str:
    lines = []
    for name, rows in table.blocks:
        if name:
            lines.append(f'<tr><th colspan="{len(table.headers)}"{_LEFT}>{_text(name)}</th></tr>')
        lines += (_row("td", row) for row in rows)
    grid = (
        f"<table><thead>{_row('th', table.headers)}</thead><tbody>{''.join(lines)}</tbody></table>"
    )
    findings = "".join(f"<p>{_text(finding)}</p>" for finding in table.findings.values())
    return f"<p>{_text(table.caption)}</p>{grid}{findings}"


def _row(tag: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(f'<{tag}{_LEFT}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"


def _text(text: str) -> str:
    return html.escape(printable(text))
