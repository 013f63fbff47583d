"""What a user of the generated Python client would write. It prints what the service answered."""

import json
import sys

from generated import AuthenticatedClient
from generated.api.attachments import attach, detach
from generated.api.listings import list_events
from generated.api.mappings import get_mapping
from generated.api.operations import pause, resume
from generated.models import AttachRequest, Kind

url, token, instance, plain, placed = sys.argv[1:]
with AuthenticatedClient(url, token) as client:
    answers = {
        "plain": attach.sync(instance, plain, client=client),
        "placed": attach.sync(instance, placed, client=client, body=AttachRequest(device="sdf")),
        "mapping": get_mapping.sync(instance, client=client),
        "refused": attach.sync(instance, plain, client=client, body=AttachRequest(device="sdf")),
        "detached": detach.sync(instance, plain, client=client),
        "paused": pause.sync(client=client),
        "resumed": resume.sync(client=client),
        "events": list_events.sync(
            client=client, volume_id=plain, kind=[Kind.ATTACHED, Kind.DETACHED]
        ),
    }
print(json.dumps({name: each.to_dict() for name, each in answers.items()}))
