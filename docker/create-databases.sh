#!/bin/sh
# Creates each database and a role of the same name, and revokes the access of all other roles.
# The Postgres image runs this script once, on an empty volume.
set -e
for name in airflow mlflow source store; do
    psql --username postgres --quiet --set ON_ERROR_STOP=1 <<SQL
\getenv password $(echo "$name" | tr '[:lower:]' '[:upper:]')_DB_PASSWORD
CREATE ROLE $name LOGIN PASSWORD :'password';
CREATE DATABASE $name OWNER $name;
REVOKE ALL ON DATABASE $name FROM PUBLIC;
SQL
done
