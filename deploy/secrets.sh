#!/bin/sh
# Makes each secret that is missing. A volume goes only to the services that need what it holds.
# It also hands the other scripts to PostgreSQL's image, whose user may not read a checkout's files.
set -eu
umask 077

keep() { # FILE MODE CONTENT
  printf '%s\n' "$3" >"$1.partial"
  chmod "$2" "$1.partial"
  sync "$1.partial"
  mv "$1.partial" "$1"
}

ensure() { # FILE MODE
  [ -s "$1" ] || keep "$1" "$2" "$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')"
}

ensure /secrets/ray/token 600
for volume in /secrets/api /secrets/drivers /secrets/mlflow; do
  ensure "$volume/database-password" 644 # PostgreSQL reads it, as another user.
  keep "$volume/pgpass" 600 "*:*:*:*:$(cat "$volume/database-password")"
done
for script in postgres.sh archive.sh; do
  keep "/scripts/$script" 644 "$(cat "$(dirname "$0")/$script")"
done
