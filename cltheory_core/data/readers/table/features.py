"""From a clean table to vectors and their labels."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cltheory_core.data.arrays import Array, Arrays
from cltheory_core.data.readers.array_names import held_out_rows
from cltheory_core.data.readers.conversion import as_samples
from cltheory_core.data.readers.labels import (
    NEGATIVE_MARKS,
    USUAL_TARGETS,
    Labels,
    as_targets,
    numbered,
)
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.data.readers.table.cleaning import Table, clean
from cltheory_core.data.readers.table.sheet import Sheet
from cltheory_core.problems import check_size, refusal, some

_MOST_CATEGORIES, _MOST_DOUBTFUL_CLASSES = 100, 20
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_QUANTITY = re.compile(
    r"\W{0,3}\d[\d\s.,:/T+-]*(\W{0,2}|[\s\W]\D{1,4}|[a-zµ°]{1,3}|Z| [a-z]+s)"
    rf"|\d\d?\W+{_MONTH}(\W+\d+)*|{_MONTH}(\W+\d+){{2,}}"
)
"""Such as 12%, $5, 3.5 mm, 6 months, 2024-01-31 and 31-Jan-24."""


def to_arrays(sheet: Sheet, options: ReadingOptions, max_bytes: int | None) -> Arrays:
    """Numbers stay as they are, and each category becomes a column of 0 and 1."""
    if options.image_size:
        fix = "remove it; for rows of pixels, set image_shape, as in 28x28"
        raise refusal("image_size", "does not apply to a table without images", fix)
    table = clean(sheet, options)
    notes, features = list(table.notes), {}
    split = split_of(
        {n: c for n, c in table.columns.items() if n not in {table.target, *table.categorical}},
        options,
    )
    for name, column in table.columns.items():
        if name not in (table.target, split.column):
            as_is = column.dtype != object and name not in table.categorical
            features[name] = (column, []) if as_is else _categories(table, name, _MOST_CATEGORIES)
    if not features:
        raise refusal("target", f"{table.target} is the only column", "add the samples' features")
    count = len(next(iter(table.columns.values())))
    width = sum(len(kinds) or 1 for _, kinds in features.values())
    check_size("as numbers has", 4 * count * width, max_bytes, "use fewer rows or categories")
    x, at = np.zeros((count, width), np.float32), 0
    for name, (column, kinds) in features.items():
        if kinds:
            x[np.arange(count), at + column] = 1
            notes.append(f"The column {name} became one column for each of {some(kinds, 10)}.")
        else:
            x[:, at] = column
        at += len(kinds) or 1
    if width > len(features):
        names = [f"{n}={k}" if k else n for n, (_, ks) in features.items() for k in ks or [""]]
        notes.append(f"A network takes {width:,} numbers, in the order {some(names, 30)}.")
    if options.image_shape:
        for name in (name for name, (_, kinds) in features.items() if kinds):
            raise refusal(
                name, "holds categories, so is no pixel", f"set target={name} or drop={name}"
            )
        x = as_samples("file", x, options.image_shape)
    labels = labels_of(sheet, table, options)
    notes += [f"The inputs are {some(list(features), 12)}.", *labels.notes]
    return split.of(x, labels.y).described(notes, labels.class_names)


class Split(NamedTuple):
    """The split that a table's own column gives, if it has one."""

    column: str | None = None
    used: Array | slice = slice(None)
    held_out: Array | None = None
    notes: tuple[str, ...] = ()

    def of(self, x: Array, y: Array | None) -> Arrays:
        arrays = Arrays.split(x[self.used], None if y is None else y[self.used], self.held_out)
        return replace(arrays, notes=(*self.notes, *arrays.notes))


def split_of(columns: Mapping[str, Array], options: ReadingOptions) -> Split:
    found = {n: rows for n, c in columns.items() if (rows := held_out_rows(c, options.held_out))}
    if len(found) > 1:
        raise refusal("file", f"the columns {some([*found])} each give a split", "drop all but one")
    for name, (used, held_out, chosen) in found.items():
        rest = f" The {(~used).sum():,} rows of the third split were left out." * (not used.all())
        return Split(
            name, used, held_out[used], (f"The rows whose {name} is {chosen} are held out.{rest}",)
        )
    if options.held_out:
        raise refusal("held_out", "no column names each row's split", "remove it")
    return Split()


def labels_of(sheet: Sheet, table: Table, options: ReadingOptions) -> Labels:
    task, mark = options.task, options.unlabelled
    if (name := table.target) is None:
        for option in (option for option in ("task", "unlabelled") if getattr(options, option)):
            raise refusal(option, "needs a target", "name the column to predict, as in target=NAME")
        note = "It is unlabelled. To predict a column, set target=NAME."
        for usual in (one for one in table.columns if one.lower() in USUAL_TARGETS):
            note = f"It is unlabelled, and {usual} is an input. To predict it, set target={usual}."
        return Labels(None, [], [note])
    column, declared = table.columns[name], sheet.class_names.get(name, [])
    gaps = column == "" if column.dtype == object else np.isnan(column)
    told = task or ("classification" if name in table.categorical or declared or mark else None)
    if (told or _task(name, column[~gaps])) == "regression":
        if column.dtype == object:
            cause = f"holds text such as {column[0]!r}, so is no number to predict"
            raise refusal(name, cause, "write plain numbers, or set task=classification")
        if gaps.any():
            fix = "fill in or remove such rows, since only a class may be left out"
            raise sheet.refuse(name, int(gaps.argmax()), ", and so lacks a value", fix)
        other = "" if task or column.dtype.kind == "f" else " For classes, set task=classification."
        return Labels(
            as_targets(name, column, mark).y, [], [f"The target {name} is a number.{other}"]
        )
    places, kinds = _categories(table, name, len(column))
    if declared:
        words = {"-1": ""} | {str(number): word for number, word in enumerate(declared)}
        kinds = [words.get(kind, kind) for kind in kinds]
    y, classes, notes = numbered(
        name, places, kinds, mark, confirmed=bool(declared) or name in table.categorical
    )
    if y is None:
        return Labels(None, [], notes)
    other = "" if told or column.dtype == object else " For a number, set task=regression."
    notes = [f"The target {name} has {len(classes):,} classes.{other}", *notes]
    return Labels(y, classes, notes)


def _task(name: str, column: Array) -> str:
    """Whole numbers are classes if they look like codes, and a quantity if they look like one."""
    if column.dtype == object or (column % 1).any() or np.abs(column).max() >= 1 << 53:
        return "classification" if column.dtype == object else "regression"
    values, counts = np.unique(column.astype(np.int64), return_counts=True)
    if len(values) > 2 and str(values[0]) in NEGATIVE_MARKS and values[1] >= 0:
        values, counts = values[1:], counts[1:]
    from_the_start = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    many = len(values) > _MOST_DOUBTFUL_CLASSES
    balanced = counts.min() > 1 and counts.max() <= 10 * counts.min()
    if len(values) <= 2 or (from_the_start and balanced):
        return "classification"
    if many and counts.min() == 1:
        return "regression"
    cause = (
        f"its {len(values)} whole numbers, {values[0]} to {values[-1]}, may be classes or amounts"
    )
    raise refusal(name, cause, "set task=classification or task=regression")


def _categories(table: Table, name: str, most: int) -> tuple[Array, list[str]]:
    """Each row's category, numbered in sorted order, and their names."""
    values, numbers = np.unique(table.columns[name], return_inverse=True)
    kinds = [str(value) for value in values]
    if values.dtype.kind == "f" and name == table.target:  # Its gaps have made fractions of it.
        kinds = ["" if kind == "nan" else kind.removesuffix(".0") for kind in kinds]
    if values.dtype == object and name not in table.categorical:
        most = min(most, max(len(numbers) // 2, 10))
        _check_are_categories(name, kinds, most)
    return numbers.astype(np.int64), kinds


def _check_are_categories(name: str, kinds: list[str], most: int) -> None:
    otherwise = f"set drop={name}, or categorical={name} if they are categories"
    if 2 * len(quantities := [kind for kind in kinds if _QUANTITY.fullmatch(kind)]) > len(kinds):
        cause = f"holds dates, or numbers with units, such as {quantities[0]!r}"
        raise refusal(name, cause, f"write plain numbers, or {otherwise}")
    if len(kinds) > most:
        raise refusal(
            name, f"holds {len(kinds):,} different texts, such as {kinds[0]!r}", otherwise
        )
    spellings = defaultdict(list)
    for kind in kinds:
        spellings[
            " ".join(unicodedata.normalize("NFKC", kind).casefold().rstrip(".").split())
        ].append(kind)
    for first, *others in spellings.values():
        if others:
            fix = f"spell them alike, or set categorical={name} if they do differ"
            raise refusal(name, f"holds both {first!r} and {others[0]!r}", fix)
