"""Alembic's entry point: migrate inside the caller's transaction."""

from alembic import context

context.configure(connection=context.config.attributes["bind"], transactional_ddl=True)
context.run_migrations()
