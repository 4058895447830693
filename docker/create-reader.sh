#!/bin/sh
# Creates the store's read-only role, or updates its password. mfg-ops grants it the documented relations.
# The Postgres image runs this script on an empty volume. docs/store.md shows how to run it on an existing one.
set -e
psql --username postgres --quiet --set ON_ERROR_STOP=1 <<'SQL'
\getenv password READER_DB_PASSWORD
\set role mfg_ops_reader_store
SELECT format('CREATE ROLE %I', :'role') WHERE to_regrole(:'role') IS NULL \gexec
ALTER ROLE :role LOGIN CONNECTION LIMIT 20 PASSWORD :'password';
ALTER ROLE :role SET statement_timeout = '5min';
ALTER ROLE :role SET idle_in_transaction_session_timeout = '5min';
GRANT CONNECT ON DATABASE store TO :role;
REVOKE ALL ON DATABASE postgres, template1 FROM PUBLIC;
SQL
