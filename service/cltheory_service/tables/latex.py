"""Tables in LaTeX. They need only booktabs, and are ASCII, so that any engine compiles them."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from cltheory_core.problems import shortened
from cltheory_service.tables.content import Table

_COLUMN, _MOST_LINES, _MOST_NOTES, _LONGEST_NOTE, _MOST_FLOATS = 60, 30, 6, 400, 12
_SIGNS = {
    **{sign: "\\" + sign for sign in "#%&_{}"},
    **{sign: f"${sign}$" for sign in "<>|"},
    "$": r"$\$$",  # The one for text may come from a bitmap font.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\`{}",
    '"': r"\texttt{\char34}",
    "\N{MINUS SIGN}": "$-$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{PLUS-MINUS SIGN}": r"$\pm$",
    "\N{LESS-THAN OR EQUAL TO}": r"$\leq$",
    "\N{GREATER-THAN OR EQUAL TO}": r"$\geq$",
    "\N{DEGREE SIGN}": r"$^\circ$",
    "\N{SUPERSCRIPT TWO}": "$^2$",
    "\N{MICRO SIGN}": r"$\mu$",
    "\N{EN DASH}": "--",
    "\N{EM DASH}": "---",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "\N{LATIN SMALL LETTER SHARP S}": r"\ss{}",
    "\N{LATIN SMALL LETTER O WITH STROKE}": r"\o{}",
}
_GREEK = """alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma
tau upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"""
_SIGNS |= {
    unicodedata.lookup(
        f"GREEK {'SMALL' if name.islower() else 'CAPITAL'} LETTER {name.lower().replace('mb', 'm')}"
    ): f"$\\{name}$"
    for name in _GREEK.split()
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030c\u0327", "`'^~=\"vc", strict=True))
_NUMBER = r"[-+]?\d+(?:\.\d+)?(?:e[-+]\d+)?"
_NUMBERS = re.compile(rf"{_NUMBER}(?: \[{_NUMBER}, {_NUMBER}\])?", re.ASCII)


def document(tables: Sequence[Table], notes: Sequence[str], title: str | None = None) -> str:
    """A float for each table, to `\\input`. Notes are comments, and the first few are shown too."""
    lines = [r"% It needs \usepackage{booktabs}.", *(f"% {escaped(note)}" for note in notes)]
    shown = [shortened(note, _LONGEST_NOTE) for note in notes[:_MOST_NOTES]]
    if more := len(notes) - len(shown):
        shown.append(f"The LaTeX source has {more} more notes.")
    opening = f"{title.rstrip('.')}. " if title else ""
    floats = [(table, *page) for table in tables for page in _pages(table)]
    for index, (table, body, findings) in enumerate(floats):
        caption = opening * (not index) + table.caption
        lines += _float(table, caption, body, [*findings, *shown * (not index)])
        lines += [r"\clearpage"] * ((index + 1) % _MOST_FLOATS == 0)  # Only so many can wait.
    return "\n".join(lines if floats else [*lines, "No finished trial has anything to show.", ""])


def _pages(table: Table) -> Iterator[tuple[list[str], Sequence[str]]]:
    """Lines of rows, and findings, few enough for a page: a float does not break."""
    body, findings = list[str](), list[str]()
    for name, rows in table.blocks:
        for start in range(0, len(rows), _MOST_LINES):
            part = rows[start : start + _MOST_LINES]
            if body and len(body) + len(part) + len("".join(findings)) // _COLUMN > _MOST_LINES:
                yield body, findings
                body, findings = [], []
            body.append(r"\midrule")
            span = rf"\multicolumn{{{len(table.headers)}}}{{l}}"
            body += [rf"{span}{{\emph{{{escaped(n)}}}}} \\" for n in textwrap.wrap(name, 50)]
            body += map(_row, part)
        findings += [table.findings[name]] if name in table.findings else []
    yield body, findings


def _float(table: Table, caption: str, body: Sequence[str], foot: Sequence[str]) -> list[str]:
    columns = zip(table.headers, *(row for _, rows in table.blocks for row in rows), strict=True)
    width = sum(max(map(len, column)) + 2 for column in columns)
    kind = "table*" if width > _COLUMN else "table"
    small_print = [r"\par\smallskip\footnotesize\raggedright", *map(escaped, foot), r"\par"]
    return [
        "",
        rf"\begin{{{kind}}}[tp]",
        rf"\caption{{{escaped(caption)}}}",
        r"\smallskip\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\begin{{tabular}}{{{'r' * len(table.headers)}}}",
        r"\toprule",
        _row(table.headers),
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        *(small_print if foot else ()),
        rf"\end{{{kind}}}",
        "",
    ]


def _row(cells: Sequence[str]) -> str:
    """A bracket or a star at its start would be an option of the line before."""
    line = " & ".join(map(_cell, cells))
    return "{}" * line.startswith(("[", "*")) + line + r" \\"


def _cell(text: str) -> str:
    if not _NUMBERS.fullmatch(text):
        return escaped(text)
    powers = re.sub(r"e([-+]\d+)", lambda found: rf"{{\times}}10^{{{int(found[1])}}}", text)
    return "$" + powers.replace(" [", r"\ [") + "$"


def escaped(text: str) -> str:
    """On one line, and with no command of its own. What LaTeX has no sign for reads `<U+4E2D>`."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    text = re.sub(r"(?<![\w.-])-(?=\d)", "\N{MINUS SIGN}", text)
    return "".join(
        _sign(sign)
        + "{}" * (sign == following and sign in "-',")  # Else two would make a ligature.
        for sign, following in zip(text, text[1:] + " ", strict=False)
    )


def _sign(sign: str) -> str:
    if sign in _SIGNS or " " <= sign <= "~":
        return _SIGNS.get(sign, sign)
    letter = (parts := unicodedata.normalize("NFD", sign))[0]
    if letter.isascii() and letter.isalpha() and (accent := _ACCENTS.get(parts[1:])):
        return f"\\{accent}{{{letter}}}"
    return f"$<$U+{ord(sign):04X}$>$"
