"""Searching instances and volumes by part of an id or of a tag, with exact matches first."""

import json

from sqlalchemy import Column, ColumnElement, Select, case, func, literal, or_, select, tuple_

from attachsvc.service.store.schema import instances, inventory

Condition = ColumnElement[bool]


def volume_has(text: str) -> Condition:
    return inventory.c.volume_id.contains(text.lower(), autoescape=True) | _tags_have("", text, "")


def volume_is(text: str) -> Condition:
    """The condition that the text is the volume's id, its name, or the whole of one of its tags."""
    whole = (_tags_have('\n"', each, '"\n') for each in (text, f"name={text}"))
    return or_(inventory.c.volume_id == text.lower(), *whole)


def instance_has(text: str) -> Condition:
    return instances.c.search_text.contains(text.lower(), autoescape=True)


def instance_is(text: str) -> Condition:
    lines = "\n" + instances.c.search_text + "\n"
    wanted = (f"\n{each.lower()}\n" for each in (text, f"name={text}"))
    return or_(*(lines.contains(each, autoescape=True) for each in wanted))


def exact_first(query: Select[str], key: Column[str], exact: Condition, after: str) -> Select[str]:
    """Order by exactness and then by key. The cursor is still a key, whose rank is looked up."""
    rank = case((exact, 0), else_=1)
    if after:
        rank_of_cursor = select(rank).where(key == after).correlate(None).scalar_subquery()
        query = query.where(tuple_(rank, key) > tuple_(func.coalesce(rank_of_cursor, 0), after))
    return query.order_by(rank, key)


def _tags_have(before: str, text: str, after: str) -> Condition:
    """The column has a JSON string for each tag, so SQL can fold the case of ASCII alone."""
    lines = func.lower(inventory.c.tags).concat(literal("\n"))
    spellings = {json.dumps(each)[1:-1].lower() for each in (text, text.lower(), text.title())}
    return or_(*(lines.contains(before + it + after, autoescape=True) for it in sorted(spellings)))
