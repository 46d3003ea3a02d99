"""What `cltheory node drivers` may do in PostgreSQL: record the progress of open sweeps.

Whoever has Ray's token can run code as a driver. So the role reads no token, cannot change what a
trial is, and cannot change or reopen a sweep that has ended.
"""

from sqlalchemy import text

from cltheory_service.errors import Unavailable
from cltheory_service.store.database import Database
from cltheory_service.store.tables import HIDDEN

_PROGRESS = (
    "pack, analysers, reused_from, state, attempt, failures, evictions, checkpoints, step, "
    "seconds, error, notes, incomplete, provenance, started_at, ended_at, revision, mirror_due, "
    "due_since, run_generation, mlflow_run_id, mirrored_until"
)
_OPEN = "EXISTS (SELECT FROM sweeps s WHERE s.id = sweep_id AND s.ended_at IS NULL)"
_OF_OPEN = f"EXISTS (SELECT FROM trials t WHERE t.id = trial_id AND {_OPEN})"
_WRITES = {
    "sweeps": (
        "UPDATE (state, ended_at, report_due, slots, waiting, epoch, warnings, unproposed)",
        "ended_at IS NULL",
    ),
    "trials": (f"UPDATE ({_PROGRESS})", _OPEN),
    "analyses": ("UPDATE (state, error, failures, seconds)", _OPEN),
    "measurements": ("INSERT, DELETE, UPDATE (held_out)", _OF_OPEN),
    "artifacts": ("INSERT", _OF_OPEN),
}
"""By table: the rights beyond reading, and the rows for which they hold."""


def confine_drivers(db: Database) -> None:
    """Set the rights of the role that is named as the service's, with `_drivers` after it."""
    if not db.is_server:
        raise Unavailable("CLTHEORY_DRIVERS_HOME needs PostgreSQL; set CLTHEORY_DATABASE_URL")
    with db.write(exclusive=True) as session:
        name = f"{session.scalar(text('SELECT current_user'))}_drivers"
        if not session.scalar(text("SELECT true FROM pg_roles WHERE rolname = :n"), {"n": name}):
            raise Unavailable(f"the database {db.name} has no role {name} for the drivers; make it")
        role = db.engine.dialect.identifier_preparer.quote(name)
        statements = [f"GRANT SELECT ON alembic_version TO {role}"]
        for table, (rights, rows) in _WRITES.items():
            statements += [
                f"REVOKE ALL ON {table} FROM {role}",
                f"GRANT SELECT, {rights} ON {table} TO {role}",
                f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY",
            ]
            if "INSERT" in rights:
                statements.append(f"GRANT USAGE ON {table}_number_seq TO {role}")
            limit = f"AS RESTRICTIVE FOR {{}} TO {role}".format
            after = f"state <> '{HIDDEN}'" if table == "sweeps" else "true"  # Or it is deleted.
            policies = {
                "everybody": "USING (true)",
                "drivers_update": f"{limit('UPDATE')} USING ({rows}) WITH CHECK ({after})",
                "drivers_delete": f"{limit('DELETE')} USING ({rows})",
                "drivers_insert": f"{limit('INSERT')} WITH CHECK ({rows})",
            }
            for policy, terms in policies.items():
                statements.append(f"DROP POLICY IF EXISTS {policy} ON {table}")
                statements.append(f"CREATE POLICY {policy} ON {table} {terms}")
        for statement in statements:
            session.execute(text(statement))
