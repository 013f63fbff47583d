from dataclasses import replace

from attachsvc import wire
from attachsvc.service.control import present
from attachsvc.service.core.attachment.record import Phase, Record
from attachsvc.service.core.observation import ObservedAttachment
from attachsvc.wire import outgoing

OWN, OTHER = "i-0123456789abcdef0", "i-0fedcba9"
RECORD = Record(OWN, "vol-1", phase=Phase.RESERVED, updated_at=5000)


def test_a_reason_for_waiting_names_only_the_agents_own_instance():
    record = replace(RECORD, waiting_for=f"{OTHER} to let go, for {OWN} ({OTHER}'s ami-12345678)")
    page = wire.Page[wire.Attachment](items=[present.attachment(record)], next=None)

    [told] = outgoing.without_other_instances(page, OWN).items

    expected = f"another instance to let go, for {OWN} (another instance's ami-12345678)"
    assert (told.waiting_for, told.instance_id) == (expected, OWN)


def test_a_reply_with_nothing_to_change_is_not_copied():
    reply = present.attachment(RECORD)

    assert outgoing.without_other_instances(reply, OWN) is reply


def test_only_the_services_own_times_move_with_the_wall_clock():
    shown = ObservedAttachment(
        volume_id="vol-1", instance_id=OWN, device="/dev/sdf", state="attached", attach_time=7000
    )
    items = [
        present.attachment(RECORD),
        present.foreign(shown, 5000, nitro=False),
        present.attachment(replace(RECORD, updated_at=0)),
    ]

    page = outgoing.on_wall_clock(wire.Page[wire.Attachment](items=items, next=None), -3600)

    assert [each.updated_at.timestamp() for each in page.items] == [1400, 7000, 0]
    assert '"updated_at":"1970-01-01T01:23:20Z"' in items[0].model_dump_json()
