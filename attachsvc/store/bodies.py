"""The JSON that the `body` columns hold."""

from pydantic import ConfigDict, TypeAdapter, with_config

from attachsvc.core.attachment.record import Record

# Fields that have a different name in the code than in the database.
_STORED_NAMES = {
    "made_by_our_call": "ours",
    "in_unique_indexes": "reserved",
    "has_other_holders": "crowded",
    "agent_may_release": "for_agent",
}
_CONFIG = ConfigDict(
    alias_generator=lambda name: _STORED_NAMES.get(name, name), serialize_by_alias=True
)

RECORD = TypeAdapter(with_config(_CONFIG)(Record))
