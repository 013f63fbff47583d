"""The JSON that the database holds, which replicas of different releases read and write in turn.

A `Body` keeps the fields that a newer release has added: it writes them back as they were, for as
long as the object that holds them stays in place. A body with an enum value that this release does
not know is read as a harmless stand-in, and is never written, so nothing is done on a guess.

A change that an older replica must not work beside needs a migration, if only an empty one. That
stops the older replica: see `Database.begin`.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Generic, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from pydantic_core import from_json, to_json
from sqlalchemy import Select, Table, bindparam, select

from attachsvc.core.attachment.instance import Instance
from attachsvc.core.attachment.record import Asked, Phase, Record
from attachsvc.core.chunks import chunks
from attachsvc.core.errors import Code, Error
from attachsvc.core.volume.history import VolumeHistory
from attachsvc.store.transaction import Transaction

T = TypeVar("T")

NEWER_RELEASE = "a newer release has stored something here that this replica cannot act on"
_ROWS_AT_ONCE = 400


class Body(Generic[T]):
    """How values of one kind are stored.

    In a body with an unknown enum value, the fields that contain one take their defaults, and then
    the fields of `stand_in` are laid over the rest. Without a `stand_in`, reading it is refused.
    """

    def __init__(
        self, kind: type[T], *, stand_in: Mapping[str, Any] | None = None, cached: int = 0
    ) -> None:
        self._adapter, self._stand_in = TypeAdapter(kind), stand_in
        self.parse = lru_cache(maxsize=cached)(self._parse)

    def dump(self, value: T, replacing: str | None = None) -> str:
        """`replacing` is the text that is stored at present, whose unknown fields are kept."""
        if replacing is not None:
            try:
                before = self._adapter.validate_json(replacing)
            except ValidationError:
                raise _refusal() from None
            stored, known = from_json(replacing), self._plain(before)
            if stored != known:
                return to_json(_with_unknown(self._plain(value), stored, known)).decode()
        return self._adapter.dump_json(value).decode()

    def upsert(self, tx: Transaction, table: Table, rows: list[dict[str, Any]]) -> None:
        """Insert or replace rows, each of which has a value of this kind as its `body`."""
        names = [each.name for each in table.primary_key]
        for some in chunks(rows, _ROWS_AT_ONCE):
            keyed = [((table.name, *(row[name] for name in names)), row) for row in some]
            if unread := [row for key, row in keyed if key not in tx.bodies]:
                among = {name: list({row[name] for row in unread}) for name in names}
                found = tx.run(_bodies_of(table), **among)
                tx.bodies |= {(table.name, *key): body for body, *key in found}
            for key, row in keyed:
                tx.bodies[key] = self.dump(row["body"], tx.bodies.get(key))
            tx.upsert(table, [row | {"body": tx.bodies[key]} for key, row in keyed])

    def _parse(self, text: str) -> T:
        try:
            return self._adapter.validate_json(text)
        except ValidationError as error:
            if any(each["type"] not in ("enum", "literal_error") for each in error.errors()):
                raise
            unknown = {each["loc"][0] for each in error.errors()}
        if self._stand_in is None:
            raise _refusal()
        rest = {name: value for name, value in from_json(text).items() if name not in unknown}
        return self._adapter.validate_json(to_json({**rest, **self._stand_in}))

    def _plain(self, value: T) -> Any:
        return self._adapter.dump_python(value, mode="json")


def _with_unknown(new: Any, stored: Any, known: Any) -> Any:
    """`new`, and what `stored` has beyond `known`, which is this release's reading of it."""
    if all(isinstance(each, dict) for each in (new, stored, known)):
        unknown = {name: value for name, value in stored.items() if name not in known}
        return unknown | {
            name: _with_unknown(value, stored.get(name), known.get(name))
            for name, value in new.items()
        }
    if all(isinstance(each, list) for each in (new, stored, known)):
        return [stored[known.index(item)] if item in known else item for item in new]
    return new


@lru_cache
def _bodies_of(table: Table) -> Select[Any]:
    among = (each.in_(bindparam(each.name, expanding=True)) for each in table.primary_key)
    return select(table.c.body, *table.primary_key).where(*among)


def _refusal() -> Error:
    return Error(Code.UNAVAILABLE, f"{NEWER_RELEASE}; upgrade it")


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

RECORD = Body(
    with_config(_CONFIG)(Record),
    # It keeps its volume and its letter, and is neither mounted nor corrected.
    stand_in={"phase": Phase.ATTACHING, "uncertain": True, "waiting_for": NEWER_RELEASE},
    cached=2048,  # every attach on an instance reads all its neighbours, again and again
)
INSTANCE = Body(Instance)
VOLUME_HISTORY = Body(VolumeHistory)
PAUSE = Body(Asked)
