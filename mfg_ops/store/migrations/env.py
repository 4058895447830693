from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="mfg_ops")
context.run_migrations()
