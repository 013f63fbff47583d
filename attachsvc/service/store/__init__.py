"""The only SQL: what was asked for, and what EC2 cannot tell.

`Store` runs a function in one transaction on its own threads. The other modules hold the
functions' building blocks, one module per table. Writing transactions run one at a time, on
PostgreSQL too, so what such a function has read stays true until it commits.
"""
