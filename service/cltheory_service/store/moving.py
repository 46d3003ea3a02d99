"""Copying all that one database holds into another, which may have sweeps of its own."""

import contextlib
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Table as SqlTable
from sqlalchemy import func, insert, select, text
from sqlalchemy.orm import Session

from cltheory_core.problems import some
from cltheory_service.errors import Conflict
from cltheory_service.store.database import Database
from cltheory_service.store.dialects import allow_pauses
from cltheory_service.store.tables import ContentRow, SweepRow, Table, TokenRow, UploadRow

_ROWS_AT_ONCE = 5000
_REFERENCES = {"trials": {"mirrored_until": "measurements"}, "passes": {"token": "tokens"}}
"""By table: each column that holds another row's number, and that row's table."""


class Uncommitted(Database):
    """A database as one open transaction sees it, for reading."""

    def __init__(self, db: Database, session: Session) -> None:
        vars(self).update(vars(db))
        self._session = session

    @contextlib.contextmanager
    def read(self) -> Iterator[Session]:
        yield self._session


def check_no_clash(source: Database, target: Database) -> None:
    with source.read() as old, target.read() as new:
        if twice := {*old.scalars(select(SweepRow.id))} & {*new.scalars(select(SweepRow.id))}:
            raise Conflict(
                f"{target.name} already has the sweeps {some(sorted(twice))}, so this home was "
                "moved before; bring any later sweep with `cltheory bundle` and `cltheory import`"
            )
        names = select(UploadRow.name, UploadRow.data_hash)
        ours, theirs = dict(old.execute(names).all()), dict(new.execute(names).all())
        if taken := sorted(n for n, digest in ours.items() if theirs.get(n, digest) != digest):
            raise Conflict(
                f"{target.name} has other data under the names {some(taken)}; delete those data "
                "sets on one side, with `cltheory delete-dataset`"
            )


@contextlib.contextmanager
def copying(source: Database, target: Database) -> Iterator[Database]:
    """Gives the target with the rows in it. They are committed only if the block raises nothing.

    Each row's number follows the target's last. Tokens go only to a database that has had none.
    """
    tables = Table.metadata.sorted_tables
    with source.read() as old, target.write(exclusive=True) as new:
        allow_pauses(new)
        new.execute(text(f"LOCK TABLE {', '.join(t.name for t in tables)} IN EXCLUSIVE MODE"))
        last = {t.name: new.scalar(select(func.max(t.c.number))) or 0 for t in tables}
        left_out = {"tokens", "passes"} if last[TokenRow.__tablename__] else set()
        for table in (table for table in tables if table.name not in left_out):
            _copy(table, old, new, last)
            highest = select(func.max(table.c.number)).scalar_subquery()
            new.execute(select(func.setval(f"{table.name}_number_seq", highest)))
        yield Uncommitted(target, new)


def _copy(table: SqlTable, old: Session, new: Session, last: dict[str, int]) -> None:
    """Reads each batch back. A data set that the target has already keeps its row there."""
    query = select(table).order_by(table.c.number)
    for column in (UploadRow.name, ContentRow.data_hash):
        if column.table is table:
            query = query.where(column.not_in(new.scalars(select(column)).all()))
    keys = {*new.scalars(select(SweepRow.idempotency_key))} - {None}
    for batch in (
        old.execute(query, execution_options={"yield_per": _ROWS_AT_ONCE}).mappings().partitions()
    ):
        rows = [_renumbered(table.name, dict(row), last) for row in batch]
        for row in (row for row in rows if row.get("idempotency_key") in keys):
            row["idempotency_key"] += f"\n{row['id']}"  # Its start says whether it was imported.
        new.execute(insert(table), rows)
        stored = select(table).where(table.c.number >= rows[0]["number"]).order_by(table.c.number)
        if [*map(dict, new.execute(stored).mappings())] != rows:
            raise Conflict(f"the rows of {table.name} came back changed, so nothing was moved")


def _renumbered(table: str, row: dict[str, Any], last: dict[str, int]) -> dict[str, Any]:
    for column, owner in {"number": table, **_REFERENCES.get(table, {})}.items():
        row[column] += last[owner] if row[column] else 0
    return row
