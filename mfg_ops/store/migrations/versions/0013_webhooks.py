"""Webhook requests, retired and merged units, and the state that undoing an operator action restores."""

from alembic import op

revision = "0013"
down_revision = "0012"

STATEMENTS = """
-- Unlike a sequence value, a UUID is not reused by another plant or after a restore.
ALTER TABLE alerts ADD uuid uuid NOT NULL DEFAULT gen_random_uuid();
ALTER TABLE notifications
    ADD event_id  uuid NOT NULL DEFAULT gen_random_uuid(),
    ADD is_silent boolean NOT NULL DEFAULT false;  -- a resolution that only webhook channels receive

CREATE OR REPLACE VIEW alert_history AS
SELECT notifications.id, created_at AS at, "group", unit, kind, reason AS event, notifications.severity, NULL AS by,
       notifications.text
FROM notifications JOIN alerts ON alerts.id = alert_id WHERE NOT is_silent
UNION ALL
SELECT id, created_at, "group", unit, NULL, action, NULL, actor,
       concat_ws(' ', 'Until ' || silenced_until::date || '.', reason)
FROM operator_actions;

CREATE TABLE webhook_cursors (
    channel_id           text PRIMARY KEY,
    last_notification_id bigint NOT NULL  -- the notifications up to this id have been routed
);

CREATE TABLE webhook_requests (
    id              bigint GENERATED ALWAYS AS IDENTITY,  -- the order of delivery
    channel_id      text,
    notification_id bigint REFERENCES notifications,
    event_type      text NOT NULL,
    severity        text NOT NULL,
    body            text NOT NULL,
    PRIMARY KEY (channel_id, notification_id)
);

ALTER TABLE replacements ADD open_alert_ids bigint[] NOT NULL DEFAULT '{}';  -- when an operator recorded it

CREATE TABLE retired_units (
    "group"        text,
    unit           text COLLATE "C",
    merged_into    text COLLATE "C",  -- the unit's new name, or NULL if it is out of service
    retired_at     timestamptz NOT NULL,
    actor          text NOT NULL,
    reason         text NOT NULL,
    open_alert_ids bigint[] NOT NULL,  -- when it was retired
    PRIMARY KEY ("group", unit)
);

-- The current name of each merged unit, after any number of renames.
CREATE VIEW merged_units AS
WITH RECURSIVE renames AS (
    SELECT "group", unit AS old_unit, merged_into AS new_unit, retired_at AS merged_at
    FROM retired_units WHERE merged_into IS NOT NULL
    UNION
    SELECT renames."group", old_unit, merged_into, merged_at
    FROM renames JOIN retired_units ON (retired_units."group", unit) = (renames."group", new_unit)
    WHERE merged_into IS NOT NULL
)
SELECT * FROM renames WHERE NOT EXISTS (
    SELECT FROM retired_units WHERE ("group", unit) = (renames."group", new_unit) AND merged_into IS NOT NULL
);
"""


def upgrade() -> None:
    op.execute(STATEMENTS)
