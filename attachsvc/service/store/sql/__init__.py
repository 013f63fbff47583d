"""Connecting to SQLite and PostgreSQL, and what differs between the two."""
