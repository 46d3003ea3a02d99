#!/bin/sh
# PostgreSQL with a database and a role each for the API and MLflow, and a role for the drivers.
# Its superuser has no password, and can sign in only from inside this container.
set -eu

offline() { # FOLDER, with a statement on each line of the input
  postgres --single -D "$1" -c exit_on_error=on -c log_min_error_statement=panic postgres >/dev/null
}

if [ ! -d "$PGDATA" ]; then
  new="$PGDATA.new" # So that a start that is cut short leaves nothing half made.
  rm -rf "$new"
  initdb --pgdata="$new" --encoding=UTF8 --locale=C.UTF-8 --data-checksums --auth=reject \
    --no-instructions
  for name in cltheory mlflow; do
    printf '%s\n' "CREATE ROLE $name LOGIN" "CREATE DATABASE $name OWNER $name"
  done | offline "$new"
  mv "$new" "$PGDATA"
fi

cat >"$PGDATA/pg_hba.conf" <<END
local all      postgres             peer
local sameuser all                  scram-sha-256
host  sameuser all              all scram-sha-256
local cltheory cltheory_drivers     scram-sha-256
host  cltheory cltheory_drivers all scram-sha-256
END
# At every start, so that deleting a secret is all it takes to change it.
offline "$PGDATA" <<END
DO 'BEGIN IF to_regrole(''cltheory_drivers'') IS NULL THEN CREATE ROLE cltheory_drivers LOGIN; END IF; END'
REVOKE TEMPORARY ON DATABASE cltheory FROM PUBLIC
ALTER ROLE cltheory_drivers PASSWORD '$(cat /secrets/drivers/database-password)'
ALTER ROLE cltheory PASSWORD '$(cat /secrets/api/database-password)'
ALTER ROLE mlflow PASSWORD '$(cat /secrets/mlflow/database-password)'
END
exec postgres -c listen_addresses='*'
