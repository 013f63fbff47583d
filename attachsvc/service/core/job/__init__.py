"""Jobs create, change, snapshot, restore, move and delete volumes.

`job.py` is what is stored, and `planner.py` says what to do next. Every kind of job is made of the
same few stages, each with a module of its own. A move, for one, is vacating, snapshotting and
creating.
"""
