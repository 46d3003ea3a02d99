"""Which row of one file belongs to each row of another, where both name their rows."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cltheory_core.problems import InvalidInput, refusal

_NO_NAME = re.compile(r"column \d+|Unnamed: \d+|__index_level_\d+__")


class Key(NamedTuple):
    """A column or an array that names a file's rows."""

    file: str
    name: str
    values: Sequence[str]
    dropped: bool = False

    def __str__(self) -> str:
        return f"{self.name} in {self.file}"

    @property
    def is_number(self) -> bool:
        return all(value.removeprefix("-").isdecimal() for value in self.values)

    @property
    def only_counts(self) -> bool:
        """Any table may be numbered anew, so such a key says nothing of what its rows are."""
        start = int(self.values[0] == "1")
        return all(value == str(row) for row, value in enumerate(self.values, start))


def _by_value(key: Key) -> Key:
    """007 and 7 are one number."""
    return key._replace(values=[v.lstrip("0") or "0" for v in key.values]) if key.is_number else key


def is_named(column: str) -> bool:
    return not _NO_NAME.fullmatch(column)


def paired_rows(
    role: str, ours: Iterable[Key], theirs: Sequence[Key]
) -> tuple[list[int], Key] | None:
    """For each of our rows its partner, and the key that tells. None pairs them by their place."""
    joins, doubts = list[tuple[list[int], Key]](), list[InvalidInput]()
    for own, other in itertools.product(map(_by_value, ours), map(_by_value, theirs)):
        numbers = own.is_number and other.is_number
        alike = own.name.casefold() == other.name.casefold() and is_named(own.name)
        counting = own.only_counts and other.only_counts
        excused = own.dropped or other.dropped
        rows = {value: row for row, value in enumerate(other.values)}
        lost = [value for value in own.values if value not in rows]
        in_one_order = f"set drop={other.name} if the rows are in one order"
        if counting and (excused or not alike or own.values == other.values):
            continue
        if own.values == other.values:
            if 2 * len(rows) > len(other.values):
                joins.append((list(range(len(own.values))), other))
        elif numbers and not alike:
            if not (lost or excused):
                cause = f"{own} and {other} have the same numbers in another order"
                fix = f"give both one name to pair the rows by it, or {in_one_order}"
                doubts.append(refusal(role, cause, fix))
        elif not lost and len(rows) == len(other.values):
            joins.append(([rows[value] for value in own.values], other))
        elif not lost:
            cause = f"{other} repeats its values, so cannot tell the rows of {own.file}"
            doubts.append(refusal(role, cause, "sort their rows alike, or keep one row for each"))
        elif len(lost) < len(own.values) and (alike or not numbers):
            cause = f"{other} lacks {len(lost):,} values of {own}, such as {lost[0]!r}"
            doubts.append(refusal(role, cause, in_one_order if counting else "add their rows"))
        elif not excused and (alike or not (own.is_number or other.is_number)):
            cause = f"{own} and {other} share no value: {lost[0]!r} and {other.values[0]!r}"
            doubts.append(refusal(role, cause, f"write them alike, or {in_one_order}"))
    for rows_by_other, other in joins[1:]:
        if rows_by_other != joins[0][0]:
            cause = f"{joins[0][1]} and {other} pair the rows differently"
            raise refusal(role, cause, "remove the one that does not name the samples")
    if doubts and not joins:
        raise doubts[0]
    return joins[0] if joins else None
