"""Whether an attachment is the one that the agent had, if the service cannot vouch for it. Pure.

A generation lives only in the service's database. After that is lost or restored, the service
refuses the agent's generation just as it does when someone has attached the volume anew. The letter
tells the two apart: EC2 remembers it, and the service gives a new attachment another one.
"""

from attachsvc.agent.model.records import VolumeRecord
from attachsvc.common.letters import letter_of
from attachsvc.wire import Attachment


def is_own_attachment(record: VolumeRecord, present: Attachment) -> bool:
    if present.shared:
        return False
    if letter := letter_of(record.device or ""):
        return letter == present.letter
    return record.touched and record.has_data  # it was found mounted, with its record lost
