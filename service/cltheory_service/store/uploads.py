"""The names of users' data sets."""

from sqlalchemy import select

from cltheory_service.records import Upload
from cltheory_service.store.database import Database
from cltheory_service.store.tables import UploadRow


def put(db: Database, upload: Upload) -> bool:
    """Point the name at this content. True if the name is new."""
    with db.write(exclusive=True) as session:
        number = session.scalar(select(UploadRow.number).where(UploadRow.name == upload.name))
        session.merge(UploadRow(number=number, **upload.model_dump()))
        return number is None


def by_name(db: Database) -> dict[str, Upload]:
    found = db.records(Upload, select(UploadRow).order_by(UploadRow.name))
    return {upload.name: upload for upload in found}
