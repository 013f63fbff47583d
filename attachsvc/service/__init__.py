"""The server process: `server.py` runs it, and `doctor.py` checks its setup.

Requests come in through `api`. `control` stores them and carries them out, by asking `core` what to
do next. Only `store` speaks SQL, and only `ec2` calls AWS.
"""
