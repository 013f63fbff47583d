"""A claim asks for a volume by its tags, and the service remembers that it has asked.

`claim.py` is what is stored, and `planner.py` says what to do next. It reads EC2 as `searches.py`
says, and takes the volume that `choice.py` ranks first. If there is none, it turns to `creation.py`
and then to `moves.py`.
"""
