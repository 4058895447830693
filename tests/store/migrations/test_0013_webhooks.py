"""The delivery, after the upgrade, of the outbox rows that release 0.1.0 stored."""

import hashlib
from datetime import UTC, datetime
from importlib import import_module

from harness import get_received_alerts
from webhook_server import EventServer, create_channel

from mfg_ops.alerts.delivery import deliver_notifications
from mfg_ops.store.migrate import open_store

# The alert of F1 was delivered, and that of F2 is pending. F3 has a pending resolution, and F4 a pending escalation.
REVISION_0001_ROWS = """
CREATE TABLE alembic_version AS SELECT '0001'::varchar(32) AS version_num;
INSERT INTO alerts ("group", unit, kind, severity, worst, text, causes, since, resolved_at)
SELECT 'air', unit, 'filter_life', severity, severity, 'Text.', '{}', now(), resolved_at FROM (VALUES
    ('F1', 'warning', NULL), ('F2', 'warning', NULL), ('F3', 'warning', now()), ('F4', 'critical', NULL)
) AS stored(unit, severity, resolved_at);
INSERT INTO notices (alert_id, at, reason, severity, text) VALUES
    (1, now(), 'raised', 'warning', 'Text.'), (2, now(), 'raised', 'warning', 'Text.'),
    (3, now(), 'raised', 'warning', 'Text.'), (4, now(), 'raised', 'warning', 'Text.'),
    (3, now(), 'resolved', 'warning', 'Text.'), (4, now(), 'escalated', 'critical', 'Text.');
"""


def test_pending_notifications_are_delivered_once_after_the_upgrade(plant_harness, webhook):
    initial_migration = import_module("mfg_ops.store.migrations.versions.0001_tables")
    plant_harness.query_store("CREATE SCHEMA mfg_ops; CREATE SCHEMA mfg_ops_rows")
    plant_harness.query_store(initial_migration.TABLES + REVISION_0001_ROWS)
    url_digest = hashlib.sha256(webhook.url.encode()).hexdigest()[:16]
    plant_harness.query_store("INSERT INTO deliveries SELECT unnest(ARRAY[1, 3, 4]), %s", url_digest)

    with EventServer() as server, open_store(plant_harness.services.get_url("store")) as store:
        channels = [create_channel(webhook.url), create_channel(server.entry)]
        for _ in range(2):
            deliver_notifications(store, channels, datetime.now(UTC))
    assert get_received_alerts(webhook) == ["CRITICAL F4", "WARNING F2", "RESOLVED F3"]
    assert server.list_events() == ["raised F1 warning", "raised F2 warning", "raised F4 critical"]
    assert len({message["id"] for message in server.messages}) == 3
