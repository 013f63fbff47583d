"""Claims, which ask for a volume by its tags.

`claim.py` is what is stored, and `planner.py` says what to do next. It reads EC2 as `searching.py`
says, takes the volume that `choosing.py` ranks first, and turns to `providing.py` if there is none.
"""
