"""Claims and datasets are stored as such, and all that is known of a volume is one row.

A claim used to be a part of its attachment's record, or of its job. Which volume each claim had,
and which volumes were of a set, were tables of their own.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from alembic import op
from sqlalchemy import Boolean, Column, Double, Index, Text, text

revision = "0009"
down_revision = "0008"

Json = dict[str, Any]
Name = tuple[str, str]  # of a claim: its instance's id, and its own
VolumeSet = tuple[str, str, str | None]  # the key of its tag, that tag's value, and its group

_GROUP, _CLASS = "attachsvc:group", "attachsvc:class"


def upgrade() -> None:
    records, known = _bodies("attachments"), _known_volumes()
    instances = {each["id"]: each.get("observed") or {} for each in _bodies("instances")}
    claims = list((_claims_of_records(records, instances) | _claims_of_jobs(instances)).values())
    _note_attached_again(known, records)
    datasets = _datasets(known, claims)
    for table in ("volumes", "lifecycles", "set_members", "claimed_volumes"):
        op.drop_table(table)
    op.drop_index("jobs_claim", "jobs")
    with op.batch_alter_table("jobs") as jobs:
        jobs.drop_column("instance_id")
        jobs.drop_column("claim_name")
    op.create_index("inventory_set_aside", "inventory", ["set_aside"])
    _store_known_volumes(list(known.values()))
    _store_datasets(datasets)
    _store_claims(claims)


def _known_volumes() -> dict[str, Json]:
    known = {each["volume_id"]: each for each in _bodies("lifecycles")}
    for history in _bodies("volumes"):
        volume_id = history.pop("volume_id")
        known.setdefault(volume_id, {"volume_id": volume_id})["history"] = history
    return known


def _note_attached_again(known: dict[str, Json], records: list[Json]) -> None:
    """Mark the replaced volumes that are attached, or that the events show to have been since."""
    attached_at = dict(
        _rows("SELECT volume_id, max(at) FROM events WHERE kind = 'attached' GROUP BY volume_id")
    )
    held = {each["volume_id"] for each in records if each["phase"] not in ("apart", "reserved")}
    for volume_id, each in known.items():
        if each.get("replaced_by"):
            later = attached_at.get(volume_id, 0) > each["replaced_at"]
            each["attached_again"] = later or volume_id in held


def _claims_of_records(records: list[Json], instances: dict[str, Json]) -> dict[Name, Json]:
    """The claims that have an attachment. Each record keeps only its claim's name and set."""
    claims = {}
    # A claim's earlier volume may still be leaving, so the one that it is getting comes last.
    for record in sorted(records, key=lambda it: (bool(it["attach"]), not it["detach"])):
        if not (old := record.get("claim")):
            continue
        instance_id, volume_id = record["instance_id"], record["volume_id"]
        its_set, attach = old.get("volume_set"), record["attach"]
        label = {"name": old["name"], "set_value": its_set and its_set["value"]}
        key = {"instance_id": instance_id, "volume_id": volume_id}
        _rewrite("attachments", record | {"claim": label}, **key)
        if attach or record["phase"] != "apart":
            old["terms"] = old.get("terms") or _terms_from_0_1_0(record, instances)
            claims[instance_id, old["name"]] = _claim(
                instance_id, instances, old, record["updated_at"]
            ) | {
                "phase": "attaching" if attach else "held",
                "volume_id": volume_id,
                "attach_number": attach["number"] if attach else 0,
            }
    return claims


def _terms_from_0_1_0(record: Json, instances: dict[str, Json]) -> Json:
    """That release stored no terms, but the attach and the names that its agent gave claims tell.

    Any other claim that is still attaching is taken for unique, so it gets no other volume instead.
    """
    name, attach = record["claim"]["name"], record["attach"] or {}
    own_group = _group_of(instances.get(record["instance_id"], {}))
    return {
        "actor": attach.get("actor", "attachsvc"),
        "group": attach.get("group") or (own_group if record["for_agent"] else None),
        "takeover": attach.get("takeover", False),
        "unique": name.startswith("tags-") or bool(attach and not name.startswith("pool-")),
    }


def _claims_of_jobs(instances: dict[str, Json]) -> dict[Name, Json]:
    """The claims that wait for a job. Each job keeps only its claim's name, and its own guard."""
    claims = {}
    for job in _bodies("jobs"):
        old, _ = job.pop("claimant"), job.pop("evicted")
        if old:
            job["claim"] = {"instance_id": old["instance_id"], "name": old["claim"]["name"]}
            job["rivals"] = old["unique_tags"] and {
                "tags": old["unique_tags"],
                "zone": old["unique_zone"],
                "searched_at": old["searched_at"],
                "excepted": old["no_rivals"],
            }
        if old and job["state"] == "running" and not old["withdrawn"]:
            claim = _claim(old["instance_id"], instances, old["claim"], job["created_at"])
            claim["terms"]["class_name"] = job["creations"][0]["spec"]["tags"].get(_CLASS)
            # A move used to take its volumes from their holder. Now its claim does that first.
            is_unfreed = job["kind"] == "move" and not (job["has_called"] or job["free_since"])
            claims[claim["instance_id"], claim["name"]] = claim | (
                {"phase": "choosing", "volume_set": None}
                if is_unfreed
                else {"phase": "providing", "job_id": job["id"]}
            )
            if is_unfreed:
                _end(job, "the upgrade ended it before it began, and its claim starts another")
        _rewrite("jobs", job, id=job["id"])
    return claims


def _end(job: Json, detail: str) -> None:
    """Fail a job that has done nothing, and free its volumes."""
    job.update(state="failed", waiting_for=None, error={"code": "superseded", "detail": detail})
    for statement in (
        "UPDATE jobs SET state = 'failed' WHERE id = :id",
        "UPDATE job_volumes SET held_volume = NULL WHERE job_id = :id",
    ):
        op.get_bind().execute(text(statement), {"id": job["id"]})


def _claim(instance_id: str, instances: dict[str, Json], old: Json, at: float) -> Json:
    instance, terms = instances.get(instance_id, {}), old["terms"]
    kept = _only(terms, "actor", "takeover", "unique", "per_zone", "same")
    return {
        "instance_id": instance_id,
        "name": old["name"],
        "terms": kept | {"tags": old["tags"], "by_agent": terms["group"] is not None},
        "request": 1,
        "accepted": True,
        "group": terms["group"] or _group_of(instance),
        "zone": instance.get("zone"),
        "volume_set": old.get("volume_set"),
        **_only(terms, "tried", "unusable", "set_aside"),
        **dict.fromkeys(("since", "asked_until", "fresh_after", "place", "updated_at"), at),
    }


def _datasets(known: dict[str, Json], claims: list[Json]) -> list[Json]:
    """One for each set, and for each other volume that a unique claim has had.

    Each of the `known` volumes is told its dataset.
    """
    listed = {each["volume"]["id"]: each["volume"] for each in _bodies("inventory")}
    seen = {id: each["made"] for id, each in known.items() if each.get("made")} | listed
    sets = _sets(known, seen)
    datasets: dict[VolumeSet | str, Json] = {}  # by set, or by volume
    for tags, zone, volume_id in _had_by_claims(known, claims):
        its_set, volume = sets.get(volume_id), seen.get(volume_id, {"tags": tags, "zone": zone})
        # A claim looks for what it has lost in its own group, whichever the volume is in now.
        group = tags.get(_GROUP, _group_of(volume)) or None
        dataset = datasets.setdefault(
            its_set or volume_id, _dataset(volume_id, volume, group, its_set)
        )
        dataset["per_zone"] |= zone is not None
        # A set's claim was remembered with the set's number, whether or not it had named that.
        unnumbered = {key: value for key, value in tags.items() if not its_set or key != its_set[0]}
        claimed_by = dataset["members"].setdefault(volume_id, [])
        claimed_by += (each for each in (tags, unnumbered) if each not in claimed_by)
        claimed_by.sort(key=lambda each: each.items() <= volume["tags"].items())  # the latest last
    for volume_id, its_set in sets.items():
        if volume_id in listed and _set_of(listed[volume_id], its_set[0]) == its_set:
            new = _dataset(volume_id, listed[volume_id], its_set[2], its_set)
            datasets.setdefault(its_set, new)["members"].setdefault(volume_id, [])
    ids = {member: each["id"] for each in datasets.values() for member in each["members"]}
    for volume_id in {*known, *ids}:
        volume = known.setdefault(volume_id, {"volume_id": volume_id})
        live_id = _live_copy(known, volume_id)
        # One that has left its set still names a dataset, which keeps it from expiring as a cache.
        was_in_one = f"{live_id}@0" if volume.pop("set_key", None) else None
        volume["dataset_id"] = ids.get(live_id, was_in_one)
    return [
        each
        | {"members": [{"volume_id": id, "claimed_by": by} for id, by in each["members"].items()]}
        for each in datasets.values()
    ]


def _had_by_claims(
    known: dict[str, Json], claims: list[Json]
) -> Iterator[tuple[dict[str, str], str | None, str]]:
    """Each claim's tags with its group, its zone if it is per_zone, and the volume that it had."""
    remembered = set()
    for key, volume_id in _rows("SELECT claim_key, volume_id FROM claimed_volumes ORDER BY 1"):
        tags, zone = json.loads(key)
        remembered.add(live_id := _live_copy(known, volume_id))
        yield tags, zone, live_id
    for each in claims:  # release 0.1.0 remembered none
        terms = each["terms"]
        if terms["unique"] and each.get("volume_id") and each["volume_id"] not in remembered:
            scope = {_GROUP: each["group"]} if each["group"] else {}
            zone = each["zone"] if terms.get("per_zone") else None
            yield scope | terms["tags"], zone, each["volume_id"]


def _sets(known: dict[str, Json], seen: dict[str, Json]) -> dict[str, VolumeSet]:
    """The set of each live volume. Its tags tell only if it was claimed in none, or in several."""
    members = _rows("SELECT set_name, volume_id FROM set_members")
    claimed_in = {(_live_copy(known, id), tuple(json.loads(name))) for name, id in members}
    sets = dict(sorted(claimed_in, key=repr))
    for volume_id, each in sorted(known.items()):
        by_tags = _set_of(seen.get(volume_id, {}), each.get("set_key"))
        is_live = not (each.get("replaced_by") or each.get("gone_at"))
        if by_tags and is_live and (volume_id not in sets or (volume_id, by_tags) in claimed_in):
            sets[volume_id] = by_tags
    return sets


def _set_of(volume: Json, key: str | None) -> VolumeSet | None:
    tags = volume.get("tags", {})
    return (key, tags[key], tags.get(_GROUP)) if key and key in tags else None


def _live_copy(known: dict[str, Json], volume_id: str) -> str:
    line = [volume_id]
    while (later := known.get(line[-1], {}).get("replaced_by")) and later not in line:
        line.append(later)
    return line[-1]


def _dataset(volume_id: str, volume: Json, group: str | None, its_set: VolumeSet | None) -> Json:
    return {
        "id": f"{volume_id}@0",
        "group": group,
        "zone": volume["zone"],
        "members": {},
        "volume_set": its_set and dict(zip(("key", "value", "group"), its_set, strict=True)),
        "per_zone": False,
        "name_tag": volume["tags"].get("Name"),
        "class_name": volume["tags"].get(_CLASS),
    }


def _store_known_volumes(volumes: list[Json]) -> None:
    table = op.create_table(
        "known_volumes",
        Column("volume_id", Text, primary_key=True),
        Column("dataset_id", Text),
        Column("class_name", Text),
        Column("made_at", Double),
        Column("replaced_by", Text),
        Column("replaced_at", Double),
        Column("gone", Boolean, nullable=False),
        Column("has_snapshot", Boolean, nullable=False),
        Column("growth_blocked", Boolean, nullable=False),
        Column("body", Text, nullable=False),
        Index("known_volumes_dataset", "dataset_id"),
        Index("known_volumes_made", "made_at"),
        Index("known_volumes_successor", "replaced_by"),
        Index("known_volumes_replaced", "replaced_at"),
    )
    rows = [
        {key: each.get(key) for key in ("volume_id", "dataset_id", "replaced_by", "replaced_at")}
        | {
            "class_name": (each.get("made") or {}).get("class_name"),
            "made_at": (each.get("made") or {}).get("at"),
            "gone": each.get("gone_at") is not None,
            "has_snapshot": each.get("move_snapshot_id") is not None,
            "growth_blocked": each.get("growth_block") is not None,
            "body": json.dumps(each),
        }
        for each in volumes
    ]
    op.bulk_insert(table, rows)


def _store_datasets(datasets: list[Json]) -> None:
    table = op.create_table(
        "datasets",
        Column("id", Text, primary_key=True),
        Column("group_name", Text, nullable=False),
        Column("set_digest", Text),
        Column("claim_digests", Text, nullable=False),
        Column("body", Text, nullable=False),
        Index("datasets_group", "group_name"),
        Index("datasets_set", "set_digest"),
    )
    rows = [
        {
            "id": each["id"],
            "group_name": each["group"] or "",
            "set_digest": each["volume_set"] and _digest(list(each["volume_set"].values())),
            "claim_digests": " ".join(
                _digest(by) for e in each["members"] for by in e["claimed_by"]
            ),
            "body": json.dumps(each),
        }
        for each in datasets
    ]
    op.bulk_insert(table, rows)


def _store_claims(claims: list[Json]) -> None:
    table = op.create_table(
        "claims",
        Column("instance_id", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("phase", Text, nullable=False),
        Column("state", Text, nullable=False),
        Column("due", Boolean, nullable=False),
        Column("group_name", Text, nullable=False),
        Column("place", Double, nullable=False),
        Column("job_id", Text),
        Column("updated_at", Double, nullable=False),
        Column("body", Text, nullable=False),
        Index("claims_due", "due"),
        Index("claims_queue", "phase", "group_name", "place"),
    )
    rows = [
        {
            key: each.get(key)
            for key in ("instance_id", "name", "phase", "place", "job_id", "updated_at")
        }
        | {
            "state": "held" if each["phase"] == "held" else "working",
            "due": each["phase"] != "held",
            "group_name": each["group"],
            "body": json.dumps(each),
        }
        for each in claims
    ]
    op.bulk_insert(table, rows)


def _group_of(tagged: Json) -> str:
    return str(tagged.get("tags", {}).get(_GROUP, ""))


def _only(values: Json, *keys: str) -> Json:
    return {key: values[key] for key in keys if key in values}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _rows(query: str) -> list[Any]:
    return list(op.get_bind().execute(text(query)).all())


def _bodies(table: str) -> list[Json]:
    return [json.loads(body) for (body,) in _rows(f"SELECT body FROM {table}")]


def _rewrite(table: str, body: Json, **key: str) -> None:
    where = " AND ".join(f"{column} = :{column}" for column in key)
    statement = text(f"UPDATE {table} SET body = :body WHERE {where}")
    op.get_bind().execute(statement, {"body": json.dumps(body), **key})
