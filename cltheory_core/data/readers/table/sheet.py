"""A table's cells as the file has them."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from cltheory_core.data.readers.labels import USUAL_TARGETS
from cltheory_core.problems import InvalidInput, refusal, suggest

_INVISIBLE = str.maketrans("\u00a0\u202f\u2009", "   ", "\u200b\ufeff")


@dataclass
class Sheet:
    columns: dict[str, pa.Array]
    """Text without its outer spaces, or numbers. Text has "" where numbers have null."""
    lines: Sequence[int] | None = None
    """Of each row in a text file."""
    index: list[str] = field(default_factory=list)
    """The columns of which the file says, or its header suggests, that they name the rows."""
    usual_point: bool = True
    """Whether a lone 1.234 is a fraction. Between semicolons, it may as well be a thousand."""
    notes: list[str] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    """The columns that have a name and no value. They are not among the others."""
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """Of each column whose numbers the file declares to be classes."""

    def lookup(self, name: str) -> str | None:
        """The column that the user means."""
        wanted, names = _plain(name).strip().casefold(), [*self.columns, *self.empty]
        alike = [own for own in names if own.casefold() == wanted]
        candidates = name, *(alike if len(alike) == 1 else ()), f"column {name}"
        return next((one for one in candidates if one in names), None)

    def find(self, option: str, name: str) -> str:
        if (found := self.lookup(name)) in self.empty and option != "drop":
            fix = f"fill it in, or leave {option} out"
            raise refusal(option, f"the column {found} is empty in every row", fix)
        if found:
            return found
        raise refusal(option, f"there is no column {name!r}", suggest(name, self.columns))

    def usual_target(self) -> str | None:
        """The one column that is named as labels usually are."""
        found = [name for name in self.columns if name.lower() in USUAL_TARGETS]
        if len(found) > 1:
            raise refusal("target", f"could be {' or '.join(found)}", "name one of them")
        return found[0] if found else None

    def place(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def refuse(self, column: str, row: int, cause: str, fix: str) -> InvalidInput:
        """`cause` follows the cell's place and value."""
        value = self.columns[column][row].as_py()
        held = "nothing" if value in (None, "") else repr(value)
        return refusal(column, f"{self.place(row)} holds {held}{cause}", fix)


def holds_text(cells: pa.Array) -> bool:
    return bool(cells.type == pa.large_string())


def tidied(text: pa.Array) -> pa.Array:
    """Less the differences that nobody can see."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        distinct = text.dictionary_encode()
        plain = [_plain(value) for value in distinct.dictionary.to_pylist()]
        text = pa.array(plain, text.type).take(distinct.indices)
    return pc.utf8_trim_whitespace(text)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(_INVISIBLE)


def column_names(header: Sequence[str]) -> list[str]:
    names = [" ".join(_plain(name).split()) or f"column {at}" for at, name in enumerate(header, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise refusal(name, f"is the name of {count} columns", "give each a name of its own")
    return names
