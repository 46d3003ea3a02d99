"""The tables as a migration finds them, whatever the code has made of them since."""

from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa
from alembic import context, op


class Store:
    def __init__(self) -> None:
        self.execute, metadata = op.get_bind().execute, sa.MetaData()
        metadata.reflect(op.get_bind())
        self.tables, self.storage = metadata.tables, context.config.attributes["storage"]

    def rows(self, name: str, **equal: Any) -> Iterator[dict[str, Any]]:
        table, last = self.tables[name], 0
        query = sa.select(table).filter_by(**equal).order_by(table.c.number).limit(1000)
        while batch := self.execute(query.where(table.c.number > last)).mappings().all():
            yield from map(dict, batch)
            last = batch[-1]["number"]

    def change(self, name: str, row: Mapping[str, Any], /, **values: Any) -> None:
        self.execute(sa.update(self.tables[name]).filter_by(number=row["number"]), values)
