"""The names of users' data sets, and the contents that they have had."""

import json

from sqlalchemy import Select, Text, cast, delete, select

from cltheory_core.problems import some
from cltheory_service.errors import Conflict
from cltheory_service.records import Upload
from cltheory_service.store.database import Database
from cltheory_service.store.sweeps import IMPORTS
from cltheory_service.store.tables import AnalysisRow, ContentRow, SweepRow, TrialRow, UploadRow


def add_content(db: Database, data_hash: str, *, confirmed: bool) -> list[str]:
    """Before its file is written, so that a crash leaves no file that SQL does not know.

    Gives its warnings. One that is known keeps them, unless the user has `confirmed` its classes.
    """
    with db.write(exclusive=True) as session:
        row = session.scalar(select(ContentRow).filter_by(data_hash=data_hash))
        session.add(row := row or ContentRow(data_hash=data_hash, warnings=[]))
        row.warnings = [] if confirmed else row.warnings
        return row.warnings


def put(db: Database, upload: Upload) -> bool:
    """Point the name at this content. True if the name is new."""
    with db.write(exclusive=True) as session:
        number = session.scalar(select(UploadRow.number).where(UploadRow.name == upload.name))
        session.merge(UploadRow(number=number, **upload.model_dump(exclude={"warnings"})))
        return number is None


def by_name(db: Database) -> dict[str, Upload]:
    query = select(UploadRow.__table__, ContentRow.warnings).order_by(UploadRow.name)
    with db.read() as session:
        rows = session.execute(query.join(ContentRow, ContentRow.data_hash == UploadRow.data_hash))
        return {row.name: Upload.model_validate(row) for row in rows}


def warnings_of(db: Database, data_hash: str) -> list[str]:
    return db.scalar(select(ContentRow.warnings).filter_by(data_hash=data_hash)) or []


def remove(db: Database, upload: Upload) -> None:
    """Forget the name. Raises `Conflict` while a sweep needs it, or its last hold on a content."""
    twins = select(UploadRow.name).filter_by(data_hash=upload.data_hash)
    searches = select(SweepRow.id, SweepRow.definition).where(SweepRow.unproposed > 0)
    with db.read() as session:
        users = {
            one for one, spec in session.execute(searches) if f'"{upload.name}"' in json.dumps(spec)
        }
        if len(session.scalars(twins).all()) == 1:
            users.update(
                one for query in _users(upload.data_hash) for one in session.scalars(query)
            )
    if users:
        raise Conflict(
            f"the data set {upload.name} is needed to run or analyse {some(sorted(users))}; "
            "delete those sweeps first"
        )
    db.execute(delete(UploadRow).filter_by(name=upload.name, data_hash=upload.data_hash))


def unused(db: Database) -> list[str]:
    """The hashes of the contents that have no name, and that no sweep uses."""
    nameless = ContentRow.data_hash.not_in(select(UploadRow.data_hash))
    with db.read() as session:
        return [
            data_hash
            for data_hash in session.scalars(select(ContentRow.data_hash).where(nameless)).all()
            if not any(session.scalar(query.limit(1)) for query in _users(data_hash))
        ]


def forget(db: Database, data_hash: str) -> None:
    """Once its files are gone."""
    db.execute(delete(ContentRow).filter_by(data_hash=data_hash))


def _users(data_hash: str) -> list[Select[str]]:
    """Of the sweeps that train on it, and of those with an analyser that names it as NAME@HASH.

    An imported sweep runs nothing, so it needs no data.
    """
    uses = [(TrialRow.sweep_id, TrialRow.data_hash == data_hash)] + [
        (t.sweep_id, cast(t.analysers, Text).contains(f"@{data_hash}"))
        for t in (TrialRow, AnalysisRow)
    ]
    return [select(whose).where(use, whose.not_in(IMPORTS)).distinct() for whose, use in uses]
