"""Cheap stand-ins for the event loop's selector and for SQLAlchemy's execution of statements.

Neither changes what the service decides, or the SQL that SQLite runs.
"""
