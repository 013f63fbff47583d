"""Decisions about volumes: which one a claim gets, and whether one may be formatted."""
