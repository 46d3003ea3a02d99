"""Tables beside the images that give their classes, as in Tiny ImageNet or a metadata.csv."""

from __future__ import annotations

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator

from cltheory_core.data.readers.options import NO_OPTIONS, ReadingOptions
from cltheory_core.data.readers.table.delimited import read_sheet
from cltheory_core.data.readers.table.sheet import Sheet
from cltheory_core.problems import InvalidInput, refusal, some

_TABLE = re.compile(r"\.(csv|tsv|txt)$", re.IGNORECASE)
_GUESSES = re.compile(r"submission|predict", re.IGNORECASE)
_EXTENSION = re.compile(r"\.[a-z]{3,4}$", re.IGNORECASE)
_WHOLE = re.compile(r"^(-?\d+)\.0$")  # As pandas writes a column with gaps.
_MOST_TABLES, _MOST_BYTES = 20, 1 << 28
_SPLITS = ("train", "val", "test")


class Annotations:
    """The tables nearest the root are read, since some data sets have one for each image."""

    def __init__(
        self, others: Iterable[str], images: Collection[str], content: Callable[[str], bytes]
    ) -> None:
        tables = [p for p in others if _TABLE.search(p) and not _GUESSES.search(p.split("/")[-1])]
        self._paths = sorted(tables, key=lambda path: path.count("/"))[:_MOST_TABLES]
        self._images, self._content = images, content
        self.used: dict[str, str] = {}
        """The column of classes, of each table that gave some."""
        self.unused: list[str] = []
        """The tables that name the images, and whose column of classes is not known."""

    def classes_of(
        self, files: Collection[str], target: str | None, known: Collection[str] = ()
    ) -> dict[str, str]:
        """Of those files that a table lists. With `known` classes, their column needs no name."""
        found: dict[str, str] = {}
        for path, sheet in self._sheets.items():
            # Both splits may have a 1.png, so a table that is named for a split lists only that.
            own = _splits_in(path)
            scope = [file for file in self._images if own <= _splits_in(file)] if own else []
            listed = _listed(sheet, scope or self._images)
            if not (rows := {row: file for row, file in listed.items() if file in files}):
                continue
            if (column := _classes_column(sheet, target, known, rows)) is None:
                self.unused.append(path)
                continue
            self.used[path], cells = (
                column,
                [_WHOLE.sub(r"\1", c) for c in sheet.columns[column].to_pylist()],
            )
            for row, file in rows.items():
                label = cells[row].split()[0] if _first_word(cells[row], known) else cells[row]
                if found.setdefault(file, label) != label:
                    cause = f"is of the class {found[file]!r}, and {path} also says {label!r}"
                    raise refusal(file, cause, "give each image one class, or remove the table")
        return found

    def notes(self) -> Iterator[str]:
        for path, column in self.used.items():
            others = [name for name in self._sheets[path].columns if name != column]
            yield f"Classes are from {path}, in {column}. Its other columns: {some(others, 10)}."

    @functools.cached_property
    def _sheets(self) -> dict[str, Sheet]:
        sheets = {}
        for path in self._paths:
            with contextlib.suppress(InvalidInput, UnicodeError):  # A README, say.
                sheets[path] = sheet = read_sheet(
                    content := self._content(path), _MOST_BYTES, NO_OPTIONS
                )
                if len(sheet.columns) == 1:
                    sheets[path] = read_sheet(
                        content, _MOST_BYTES, ReadingOptions(delimiter="space")
                    )
        return sheets


def _splits_in(path: str) -> set[str]:
    return {split for split in _SPLITS if re.search(f"(?<![a-z]){split}", path.lower())}


def _listed(sheet: Sheet, images: Collection[str]) -> dict[int, str]:
    """The image of each row, by the column that names most. Names with an extension come first."""
    for spell in (str, functools.partial(_EXTENSION.sub, "")):
        counts = Counter(name for file in images for name in _endings(spell(file)))
        by_name = {n: file for file in images for n in _endings(spell(file)) if counts[n] == 1}
        best: dict[int, str] = {}
        for cells in sheet.columns.values():
            names = (cell.replace("\\", "/").removeprefix("./") for cell in cells.to_pylist())
            rows = {row: by_name[name] for row, name in enumerate(names) if name in by_name}
            best = max(best, rows, key=lambda found: len({*found.values()}))
        if 2 * len({*best.values()}) > min(len(images), len(next(iter(sheet.columns.values())))):
            return best
    return {}


def _endings(path: str) -> Iterator[str]:
    parts = path.split("/")
    return ("/".join(parts[start:]) for start in range(len(parts)))


def _classes_column(
    sheet: Sheet, target: str | None, known: Collection[str], rows: Collection[int]
) -> str | None:
    if named := sheet.lookup(target) if target else sheet.usual_target():
        return named if named in sheet.columns else None
    if [*sheet.columns] == ["column 1", "column 2"] and not (
        known or target
    ):  # A list, as Caffe's.
        labels = sheet.columns["column 2"].to_pylist()
        return "column 2" if all(label.isdecimal() for label in labels) else None
    fitting = [
        name
        for name, cells in sheet.columns.items()
        if all(c in known or _first_word(c, known) for c in cells.take([*rows]).to_pylist())
    ]
    return fitting[0] if len(fitting) == 1 else None


def _first_word(cell: str, known: Collection[str]) -> bool:
    """Whether just that is a class: ImageNet's table has a box after each."""
    return cell not in known and bool(cell) and cell.split()[0] in known
