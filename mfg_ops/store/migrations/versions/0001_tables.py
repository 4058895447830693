"""The store's tables."""

from alembic import op

revision = "0001"
down_revision = None

TABLES = """
CREATE TABLE runs (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    dag         text NOT NULL,
    key         text NOT NULL,  -- a retry comes with the same key
    as_of       timestamptz NOT NULL,
    state       text NOT NULL DEFAULT 'running',
    started_at  timestamptz NOT NULL DEFAULT now(),
    finished_at timestamptz,
    whole       boolean NOT NULL,
    UNIQUE (dag, key)
);

CREATE TABLE run_steps (
    run_id   bigint REFERENCES runs,
    step     text,
    position integer NOT NULL,
    state    text NOT NULL DEFAULT 'waiting',
    seconds  double precision,
    message  text NOT NULL DEFAULT '',
    figures  jsonb NOT NULL DEFAULT '{}',
    PRIMARY KEY (run_id, step)
);
CREATE INDEX ON run_steps (step, run_id);

-- One for each pull that changed a table.
CREATE TABLE snapshots (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    table_name text NOT NULL,
    as_of      timestamptz NOT NULL,
    columns    json NOT NULL,  -- name to SQL type, in the source's order
    key        text[] NOT NULL,
    rows       bigint NOT NULL,
    layout     bigint NOT NULL  -- its rows are those of mfg_ops_rows.layout_N with added_in <= id < removed_in
);
CREATE INDEX ON snapshots (table_name, id);

CREATE TABLE fills (
    table_name  text COLLATE "C",
    key         text COLLATE "C",
    "column"    text COLLATE "C",
    snapshot_id bigint NOT NULL,
    value       text,  -- NULL where a sentinel was emptied and not filled
    lower       double precision,
    upper       double precision,
    probability double precision,
    PRIMARY KEY (table_name, key, "column")
);

CREATE VIEW filled_cells AS
SELECT table_name, key, "column", value, lower, upper, probability FROM fills WHERE value IS NOT NULL;

CREATE TABLE filled_tables (
    table_name  text PRIMARY KEY,
    fingerprint text NOT NULL,
    settings    text NOT NULL,
    snapshot_id bigint NOT NULL,
    whole_id    bigint NOT NULL,
    cells       bigint NOT NULL,
    columns     jsonb NOT NULL,
    by_time     json NOT NULL,
    reported    boolean NOT NULL  -- to MLflow
);

CREATE TABLE fill_charts (
    table_name text,
    title      text,
    svg        bytea NOT NULL,
    PRIMARY KEY (table_name, title)
);

CREATE TABLE sides (
    model   text,
    scheme  text,  -- the settings under which the rows were divided
    key     text COLLATE "C",
    sealed  boolean NOT NULL,
    twin    bigint NOT NULL,  -- a hash of the features
    "group" text,
    since   bigint NOT NULL,  -- the snapshot in which it first had a label
    PRIMARY KEY (model, scheme, key)
);

CREATE TABLE training_sets (
    model       text,
    fingerprint text,  -- also a tag of the model version
    snapshot_id bigint NOT NULL REFERENCES snapshots,
    columns     text[] NOT NULL,
    keys        text[] NOT NULL,  -- of the real rows
    sampler     text,
    used        boolean NOT NULL,  -- false if the synthetic rows are only the best of those that lost
    synthetic   json NOT NULL,
    PRIMARY KEY (model, fingerprint)
);

CREATE FUNCTION training_rows(text, text) RETURNS TABLE (place bigint, origin text, used boolean, cells jsonb)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    own  mfg_ops.training_sets;
    shot mfg_ops.snapshots;
BEGIN
    SELECT * INTO own FROM mfg_ops.training_sets WHERE model = $1 AND fingerprint = $2;
    IF NOT FOUND THEN RETURN; END IF;
    SELECT * INTO shot FROM mfg_ops.snapshots WHERE id = own.snapshot_id;
    RETURN QUERY EXECUTE format(
        $q$SELECT place, 'real', true, (SELECT to_jsonb(named.*) FROM (SELECT %s) AS named)
           FROM unnest($1) WITH ORDINALITY AS listed(key, place) JOIN mfg_ops_rows.layout_%s USING (key)
           WHERE added_in <= $2 AND (removed_in > $2 OR removed_in IS NULL) ORDER BY place$q$,
        (SELECT string_agg(format('c%s AS %I', n - 1, name), ', ')
         FROM json_object_keys(shot.columns) WITH ORDINALITY AS listed(name, n)),
        shot.layout
    ) USING own.keys, shot.id;
    RETURN QUERY SELECT cardinality(own.keys) + n, made->>'origin', own.used, (made->'cells')::jsonb
                 FROM json_array_elements(own.synthetic) WITH ORDINALITY AS listed(made, n);
END $$;

CREATE TABLE reading_days (
    "group"    text,
    unit       text COLLATE "C",
    day        date,  -- in UTC
    checksum   text,  -- of the source's rows when they were pulled
    n          integer NOT NULL,
    last       timestamptz NOT NULL,
    times      timestamptz[] NOT NULL,
    columns    text[] NOT NULL,
    series     double precision[] NOT NULL,  -- columns x times, with NaN for gaps
    PRIMARY KEY ("group", unit, day)
);
CREATE INDEX ON reading_days ("group", day);

CREATE TABLE reading_pulls (
    "group"    text PRIMARY KEY,
    setup      text NOT NULL,
    as_of      timestamptz NOT NULL,
    first      timestamptz,
    readings   bigint NOT NULL,
    sweeps     integer NOT NULL
);

CREATE TABLE replacements (
    "group"    text,
    unit       text COLLATE "C",
    at         timestamptz,
    pulled     boolean,  -- from the source's log, and not recorded by hand
    PRIMARY KEY ("group", unit, at, pulled)
);

CREATE TABLE origins (
    model       text,
    fingerprint text,
    origin      json NOT NULL,
    PRIMARY KEY (model, fingerprint)
);

-- The latest of each version.
CREATE TABLE reviews (
    model      text,
    version    integer,
    champion   integer,
    as_of      timestamptz NOT NULL,
    key        text NOT NULL,
    verdict    text NOT NULL,
    blocked    boolean NOT NULL,
    was_better boolean NOT NULL,
    trained_at timestamptz NOT NULL,
    score      double precision NOT NULL,
    card       json,  -- NULL once the version is deleted
    PRIMARY KEY (model, version)
);

CREATE TABLE decisions (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    model    text NOT NULL,
    at       timestamptz NOT NULL DEFAULT now(),
    action   text NOT NULL,
    version  integer,
    previous integer,
    by       text NOT NULL,
    reason   text NOT NULL,
    done     boolean NOT NULL DEFAULT false
);

-- These two follow MLflow's aliases.
CREATE TABLE champions (
    model       text PRIMARY KEY,
    version     integer NOT NULL,
    fingerprint text NOT NULL,
    archive     bytea NOT NULL
);

CREATE TABLE challengers (
    model   text PRIMARY KEY,
    version integer
);

CREATE TABLE predictions (
    model       text COLLATE "C",
    key         text COLLATE "C",
    snapshot_id bigint,
    version     integer NOT NULL,
    prediction  text NOT NULL,
    probability double precision NOT NULL,  -- of the prediction
    blind       boolean NOT NULL,  -- the row had no label when the version was trained
    PRIMARY KEY (model, key, snapshot_id)
);

CREATE VIEW latest_predictions AS
SELECT DISTINCT ON (model, predictions.key) model, predictions.key, prediction, probability, version, as_of
FROM predictions JOIN snapshots ON snapshots.id = snapshot_id ORDER BY model, predictions.key, snapshot_id DESC;

CREATE TABLE checkups (
    model       text,
    snapshot_id bigint,
    version     integer NOT NULL,
    as_of       timestamptz NOT NULL,
    live_rows   integer NOT NULL,
    live_f1     double precision,
    drift       jsonb NOT NULL,
    PRIMARY KEY (model, snapshot_id)
);

CREATE TABLE forecasts (
    "group"       text,
    as_of         timestamptz,
    unit          text,
    state         text NOT NULL,
    rul_days      double precision,
    lower_days    double precision,
    upper_days    double precision,
    at_least      boolean NOT NULL,
    replace_by    date,
    chance_due    double precision,
    unseen        double precision,
    age_days      double precision,
    replacements  integer NOT NULL,
    reading       double precision,
    read_at       timestamptz,
    at_limit      boolean NOT NULL,
    stuck_days    double precision NOT NULL,
    note          text NOT NULL,
    model_version integer,  -- NULL for the trend
    PRIMARY KEY ("group", as_of, unit)
);
CREATE INDEX ON forecasts (unit, "group", as_of);

CREATE TABLE newest_forecasts (
    "group" text,
    unit    text,
    as_of   timestamptz NOT NULL,
    run_id  bigint NOT NULL,
    PRIMARY KEY ("group", unit)
);

CREATE TABLE alerts (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    "group"         text NOT NULL,
    unit            text NOT NULL,
    kind            text NOT NULL,
    severity        text NOT NULL,
    worst           text NOT NULL,
    text            text NOT NULL,
    causes          text[] NOT NULL,
    days_left       double precision,
    since           timestamptz NOT NULL,
    read_at         timestamptz,
    acknowledged_at timestamptz,
    resolved_at     timestamptz
);
CREATE UNIQUE INDEX ON alerts ("group", unit, kind) WHERE resolved_at IS NULL;
CREATE INDEX ON alerts (unit);

-- The outbox: what there is to tell about an alert.
CREATE TABLE notices (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    alert_id bigint NOT NULL REFERENCES alerts,
    at       timestamptz NOT NULL,
    reason   text NOT NULL,
    severity text NOT NULL,
    text     text NOT NULL
);
CREATE INDEX ON notices (alert_id, id);

CREATE TABLE responses (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    "group" text NOT NULL,
    unit    text NOT NULL,
    at      timestamptz NOT NULL,
    action  text NOT NULL,
    until   timestamptz,
    by      text NOT NULL,
    reason  text NOT NULL
);
CREATE INDEX ON responses (unit, id);

CREATE VIEW alert_history AS
SELECT notices.id, at, "group", unit, kind, reason AS event, notices.severity, NULL AS by, notices.text
FROM notices JOIN alerts ON alerts.id = alert_id
UNION ALL
SELECT id, at, "group", unit, NULL, action, NULL, by, concat_ws(' ', 'Until ' || until::date || '.', reason)
FROM responses;

CREATE TABLE deliveries (
    notice_id bigint REFERENCES notices,
    channel   text,  -- a digest of the URL, never the URL
    sent_at   timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (notice_id, channel)
);

CREATE TABLE failing_channels (
    channel text PRIMARY KEY,
    since   timestamptz NOT NULL
);
"""


def upgrade() -> None:
    op.get_bind().connection.cursor().execute(TABLES)  # past SQLAlchemy, which would read % and : as parameters
