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

check_the_api_is_stopped() {
  claims=$(ask cltheory "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'cltheory'")
  [ "$claims" = 0 ] || refuse "the API is running, so the parts would not agree; run: docker compose stop api"
}

backup() {
  check_the_api_is_stopped
  target=/backups/$(date -u +%Y-%m-%dT%H%M%SZ)
  trap 'rm -rf "$target.partial"' EXIT
  mkdir "$target.partial"
  cd "$target.partial"
  for database in cltheory mlflow; do
    as "$database" pg_dump --format=custom --file="$database.dump"
  done
  for folder in storage mlflow; do
    tar --create --numeric-owner --file="$folder.tar" --directory="/data/$folder" .
  done
  check_the_api_is_stopped
  sha256sum ./*.dump ./*.tar >SHA256SUMS
  chown -R --reference=/backups .
  sync
  mv "$target.partial" "$target"
  basename "$target"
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
"restore 2") restore "$2" ;;
*) refuse "use: docker compose run --rm archive backup, or ... archive restore NAME" ;;
esac
