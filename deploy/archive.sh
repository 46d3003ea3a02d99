#!/bin/sh
# `backup` saves both databases, the storage folder and MLflow's artefacts in a new folder under
# /backups. `restore NAME` fills a new cluster from one. No secret is saved.
set -eu
umask 077

refuse() {
  echo "error: $1" >&2
  exit 1
}

as() { # DATABASE PROGRAM ARGUMENT...
  name=$1
  shift
  [ "$name" = cltheory ] && volume=api || volume=mlflow
  PGHOST=postgres PGUSER=$name PGDATABASE=$name \
    PGPASSWORD=$(cat "/secrets/$volume/database-password") "$@"
}

ask() { # DATABASE QUERY
  as "$1" psql --no-psqlrc --tuples-only --no-align --command="$2"
}

# While this session holds BACKUP_LOCK, the service leaves MLflow as it is and removes no stored
# result, so both agree with the snapshot. Sweeps go on.
backup() {
  target=/backups/$(date -u +%Y-%m-%dT%H%M%SZ)
  mkdir "$target.partial"
  trap 'rm -rf "$target.partial"' EXIT
  cd "$target.partial"
  as cltheory psql --no-psqlrc --quiet --set=ON_ERROR_STOP=1 --output=/dev/null <<END
SELECT pg_advisory_lock($((0x636C7403)));
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT pg_export_snapshot() AS snapshot \gset
\setenv SNAPSHOT :snapshot
\! sh $0 save
COMMIT;
END
  [ -s SHA256SUMS ] || refuse "the backup failed, and nothing of it was kept"
  chown -R --reference=/backups .
  sync
  mv "$target.partial" "$target"
  basename "$target"
}

# Checkpoints are soon replaced, so the storage comes first, and in it they do, by their name.
save() {
  for folder in storage mlflow; do
    # tar gives 1 for a file that went away meanwhile.
    tar --create --numeric-owner --sort=name --exclude=./probes --exclude='.*.partial' \
      --warning=no-file-removed --warning=no-file-changed \
      --file="$folder.tar" --directory="/data/$folder" . || [ $? = 1 ]
  done
  as cltheory pg_dump --format=custom --snapshot="$SNAPSHOT" --file=cltheory.dump
  as mlflow pg_dump --format=custom --file=mlflow.dump
  sha256sum ./*.dump ./*.tar >sums
  mv sums SHA256SUMS
}

restore() { # NAME
  cd "/backups/$(basename "$1")" 2>/dev/null || refuse "there is no backup $1; there are: $(ls /backups)"
  sha256sum --check --quiet SHA256SUMS || refuse "the backup $1 is damaged"
  for database in cltheory mlflow; do
    tables=$(ask "$database" "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'")
    [ "$tables" = 0 ] || refuse "the database $database is not empty; restore into new volumes"
  done
  for folder in storage mlflow; do
    tar --extract --numeric-owner --file="$folder.tar" --directory="/data/$folder"
  done
  for database in mlflow cltheory; do
    as "$database" pg_restore --single-transaction --no-owner --dbname="$database" "$database.dump"
  done
  echo "Restored $1. Run: docker compose up -d"
}

case "${1-} $#" in
"backup 1") backup ;;
"save 1") save ;;
"restore 2") restore "$2" ;;
*) refuse "use: docker compose run --rm archive backup, or ... archive restore NAME" ;;
esac
