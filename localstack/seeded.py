"""Exits 0 if the LocalStack at the given URL has run its hooks, and they all succeeded.

LocalStack's own health route answers before the hooks have run, and also after one has failed.
"""

import json
import sys
import urllib.request

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
try:
    with direct.open(f"{sys.argv[1]}/_localstack/init/ready", timeout=5) as reply:
        stage = json.load(reply)
except (OSError, ValueError) as error:
    sys.exit(f"no answer from LocalStack: {error}")

states = {script["name"]: script["state"] for script in stage["scripts"]}
if not stage["completed"] or set(states.values()) != {"SUCCESSFUL"}:
    sys.exit(f"LocalStack's hooks have not succeeded: {states}")
