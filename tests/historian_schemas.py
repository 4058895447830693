"""SQL that writes the table `truth(unit, name, at, value)` in the documented schema of each historian.

Each script also adds rows that a reader must ignore: bad quality, status words and another sensor's readings.
"""

MILLISECONDS = "(extract(epoch FROM at) * 1000)::bigint"

IGNITION = f"""
CREATE TABLE sqlth_scinfo (id int PRIMARY KEY, scname varchar(255), drvid int);
INSERT INTO sqlth_scinfo VALUES (1, 'default', 1), (2, 'default', 2);
CREATE TABLE sqlth_te (id serial PRIMARY KEY, tagpath varchar(255), scid int, datatype int, querymode int,
                       created bigint, retired bigint);
INSERT INTO sqlth_te (tagpath, scid, retired)
SELECT DISTINCT 'b1/' || unit || '/' || name, 1, retired FROM truth, (VALUES (1), (NULL)) AS ids(retired);
CREATE TABLE sqlth_partitions (pname varchar(255), drvid int, start_time bigint, end_time bigint, blocksize int,
                               flags int);
CREATE FUNCTION add_partition(table_name text, month date, block_size int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    EXECUTE format('CREATE TABLE %I (tagid int, intvalue bigint, floatvalue float8, stringvalue varchar(255),
        datevalue timestamp, dataintegrity int, t_stamp bigint, PRIMARY KEY (tagid, t_stamp))', table_name);
    INSERT INTO sqlth_partitions VALUES (table_name, 1, extract(epoch FROM month) * 1000, NULL, block_size, 0);
    EXECUTE format($insert$
        INSERT INTO %I (tagid, floatvalue, intvalue, dataintegrity, t_stamp)
        SELECT id, CASE WHEN name = 'dp' THEN value + error END, CASE WHEN name = 'fan' THEN value + error END,
               quality, {MILLISECONDS} + error
        FROM truth, sqlth_te, (VALUES (192, %s), (0, 5000)) AS qualities(quality, error)
        WHERE tagpath = 'b1/' || unit || '/' || name AND (retired IS NULL) = (extract(day FROM at) > 15)
          AND date_trunc('month', at) = %L$insert$, table_name, block_size, month);
END $$;
SELECT add_partition(to_char(month, '"sqlt_data_1_"YYYY_MM'), month, 0),
       add_partition(to_char(month, '"sqlt_data_1_60_"YYYY_MM'), month, 60)
FROM (SELECT DISTINCT date_trunc('month', at)::date AS month FROM truth) AS months;
INSERT INTO sqlth_partitions VALUES ('sqlt_data_1_2001_01', 1, 0, 0, 0, 0);
"""

THINGSBOARD = f"""
CREATE TABLE device (id uuid PRIMARY KEY, tenant_id uuid, name varchar(255));
INSERT INTO device SELECT DISTINCT md5(unit)::uuid, md5('tenant')::uuid, unit FROM truth;
CREATE TABLE key_dictionary (key varchar(255) PRIMARY KEY, key_id serial UNIQUE);
INSERT INTO key_dictionary (key) VALUES ('dp'), ('fan'), ('unused_dp');
CREATE TABLE device_credentials (id uuid PRIMARY KEY, credentials_value varchar);
CREATE TABLE ts_kv (entity_id uuid, key int, ts bigint, bool_v boolean, str_v varchar, long_v bigint, dbl_v float8,
                    json_v json, PRIMARY KEY (entity_id, key, ts)) PARTITION BY RANGE (ts);
CREATE TABLE ts_kv_indefinite PARTITION OF ts_kv DEFAULT;
INSERT INTO ts_kv (entity_id, key, ts, dbl_v, long_v)
SELECT md5(unit)::uuid, key_id, {MILLISECONDS}, CASE WHEN name = 'dp' THEN value END,
       CASE WHEN name = 'fan' THEN value END
FROM truth JOIN key_dictionary ON key = name;
UPDATE ts_kv SET str_v = dbl_v, dbl_v = NULL WHERE ts % 7 = 0;
INSERT INTO ts_kv (entity_id, key, ts, str_v) SELECT entity_id, key, ts + 1, 'error' FROM ts_kv;
"""

HOME_ASSISTANT = """
CREATE TABLE states_meta (metadata_id serial PRIMARY KEY, entity_id varchar(255));
INSERT INTO states_meta (entity_id) SELECT DISTINCT 'sensor.' || unit || '_' || name FROM truth UNION SELECT 'sun.sun';
CREATE TABLE states (state_id bigserial PRIMARY KEY, state varchar(255), last_updated_ts float8, metadata_id bigint);
INSERT INTO states (state, last_updated_ts, metadata_id)
SELECT state, extract(epoch FROM at) + delay, metadata_id
FROM truth, states_meta, LATERAL (VALUES (value::text, 0), ('unavailable', 0.5)) AS updates(state, delay)
WHERE entity_id IN ('sensor.' || unit || '_' || name, 'sun.sun');
"""

_TELEGRAF_ROWS = """
CREATE TEMP TABLE metrics AS
SELECT at AT TIME ZONE 'UTC' AS time, 'gateway' AS host, unit AS ahu, hashtext(unit)::bigint AS tag_id,
       max(value) FILTER (WHERE name = 'dp') AS dp, max(value) FILTER (WHERE name = 'fan')::bigint AS fan,
       md5(at::text) AS status
FROM truth GROUP BY at, unit;
"""
TELEGRAF_COLUMNS = f"""{_TELEGRAF_ROWS}
CREATE TABLE modbus AS SELECT time, host, ahu, dp, fan, status FROM metrics;
COMMENT ON COLUMN modbus.host IS 'tag';
COMMENT ON COLUMN modbus.ahu IS 'tag';
"""
TELEGRAF_TAG_TABLE = f"""{_TELEGRAF_ROWS}
CREATE TABLE modbus AS SELECT time, tag_id, dp, fan, status FROM metrics;
CREATE TABLE modbus_tag AS SELECT DISTINCT tag_id, host, ahu FROM metrics;
"""
TELEGRAF_JSONB = f"""{_TELEGRAF_ROWS}
CREATE TABLE modbus AS SELECT time, jsonb_build_object('host', host, 'ahu', ahu) AS tags,
       jsonb_build_object('dp', dp, 'fan', fan, 'status', 'running') AS fields FROM metrics;
"""
