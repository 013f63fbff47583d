"""Claims and datasets are stored as such, and all that is known of a volume is one row.

A claim used to be a part of its attachment's record, or of its job. Which volume each claim had,
and which volumes were of a set, were tables of their own.
"""

import hashlib
import json
from typing import Any

from alembic import op
from sqlalchemy import Boolean, Column, Double, Index, Text, text

revision = "0009"
down_revision = "0008"

Json = dict[str, Any]

_GROUP = "attachsvc:group"


def upgrade() -> None:
    known = {each["volume_id"]: each for each in _bodies("lifecycles")}
    for history in _bodies("volumes"):
        volume_id = history.pop("volume_id")
        known.setdefault(volume_id, {"volume_id": volume_id})["history"] = history
    instances = {each["id"]: each.get("observed") or {} for each in _bodies("instances")}
    claims = _claims_of_records(instances) | _claims_of_jobs(instances)
    datasets = _datasets(known, list(claims.values()))
    for table in ("volumes", "lifecycles", "set_members", "claimed_volumes"):
        op.drop_table(table)
    op.drop_index("jobs_claim", "jobs")
    with op.batch_alter_table("jobs") as jobs:
        jobs.drop_column("instance_id")
        jobs.drop_column("claim_name")
    op.create_index("inventory_set_aside", "inventory", ["set_aside"])
    _store_known_volumes(list(known.values()))
    _store_datasets(datasets)
    _store_claims(list(claims.values()))


def _claims_of_records(instances: dict[str, Json]) -> dict[tuple[str, str], Json]:
    """The claims that have an attachment. Each record keeps only its claim's name and set."""
    claims = {}
    for record in _bodies("attachments"):
        if not (old := record.get("claim")):
            continue
        instance_id, volume_id, its_set = (
            record["instance_id"],
            record["volume_id"],
            old.get("volume_set"),
        )
        record["claim"] = {"name": old["name"], "set_value": its_set and its_set["value"]}
        _rewrite("attachments", record, instance_id=instance_id, volume_id=volume_id)
        if (attach := record.get("attach")) or record["phase"] != "apart":
            claim = _claim(instance_id, instances.get(instance_id, {}), old, record["updated_at"])
            claims[instance_id, old["name"]] = claim | {
                "phase": "attaching" if attach else "held",
                "volume_id": volume_id,
                "attach_number": attach["number"] if attach else 0,
            }
    return claims


def _claims_of_jobs(instances: dict[str, Json]) -> dict[tuple[str, str], Json]:
    """The claims that wait for a job. Each job keeps only its claim's name, and its own guard."""
    claims = {}
    for job in _bodies("jobs"):
        old, _ = job.pop("claimant", None), job.pop("evicted", None)
        if old:
            instance_id, name = old["instance_id"], old["claim"]["name"]
            job["claim"] = {"instance_id": instance_id, "name": name}
            job["rivals"] = old["unique_tags"] and {
                "tags": old["unique_tags"],
                "zone": old["unique_zone"],
                "searched_at": old["searched_at"],
                "excepted": old["no_rivals"],
            }
        if old and job["state"] == "running" and not old["withdrawn"]:
            claim = _claim(
                instance_id, instances.get(instance_id, {}), old["claim"], job["created_at"]
            )
            claim["terms"]["class_name"] = job["creations"][0]["spec"]["tags"].get(
                "attachsvc:class"
            )
            claims[instance_id, name] = claim | {"phase": "providing", "job_id": job["id"]}
        _rewrite("jobs", job, id=job["id"])
    return claims


def _claim(instance_id: str, instance: Json, old: Json, at: float) -> Json:
    # Release 0.1.0 stored no terms, but the names of its agent's claims tell.
    terms = old.get("terms") or {"actor": "attachsvc", "unique": old["name"].startswith("tags-")}
    kept = {
        key: terms[key]
        for key in ("actor", "takeover", "unique", "per_zone", "same")
        if key in terms
    }
    return {
        "instance_id": instance_id,
        "name": old["name"],
        "terms": kept | {"tags": old["tags"], "by_agent": terms.get("group") is not None},
        "request": 1,
        "accepted": True,
        "group": instance.get("tags", {}).get(_GROUP, ""),
        "zone": instance.get("zone"),
        "volume_set": old.get("volume_set"),
    } | dict.fromkeys(("since", "asked_until", "fresh_after", "place", "updated_at"), at)


def _datasets(known: dict[str, Json], claims: list[Json]) -> list[Json]:
    """One for each set, and for each other volume that a unique claim has had."""
    shown = {each["volume"]["id"]: each["volume"] for each in _bodies("inventory")}
    datasets: dict[str, Json] = {}  # by set, or by volume

    def live_copy(volume_id: str) -> str:
        line = [volume_id]
        while (later := known.get(line[-1], {}).get("replaced_by")) and later not in line:
            line.append(later)
        return line[-1]

    sets = {
        live_copy(id): name for name, id in _rows("SELECT set_name, volume_id FROM set_members")
    }
    keys = _rows("SELECT claim_key, volume_id FROM claimed_volumes ORDER BY claim_key")
    had = [(*json.loads(key), volume_id) for key, volume_id in keys]
    remembered = {volume_id for *_, volume_id in had}
    for each in claims:
        if each["terms"].get("unique") and each.get("volume_id") not in (None, *remembered):
            scope = {_GROUP: each["group"]} if each["group"] else {}
            zone = each["zone"] if each["terms"].get("per_zone") else None
            had.append((scope | each["terms"]["tags"], zone, each["volume_id"]))
    for tags, zone, volume_id in had:
        volume = shown.get(volume_id) or known.get(volume_id, {}).get("made") or {"tags": tags}
        its_set = sets.get(volume_id)
        dataset = datasets.setdefault(its_set or volume_id, _dataset(volume_id, volume, its_set))
        dataset |= {"per_zone": True, "zone": dataset["zone"] or zone} if zone else {}
        # A set's claim was remembered with the set's number, whether or not it had named that.
        set_key = json.loads(its_set)[0] if its_set else None
        spellings = [tags, {key: value for key, value in tags.items() if key != set_key}]
        claimed_by = dataset["members"].setdefault(volume_id, [])
        claimed_by += (each for each in spellings if each not in claimed_by)
    ids = {member: each["id"] for each in datasets.values() for member in each["members"]}
    for volume_id in {*known, *ids}:
        volume = known.setdefault(volume_id, {"volume_id": volume_id})
        was_in_one = [volume.pop(key, None) for key in ("set_key", "was_claimed_as_unique")]
        volume["dataset_id"] = ids.get(live_copy(volume_id), volume_id if any(was_in_one) else None)
    return [
        each
        | {"members": [{"volume_id": id, "claimed_by": by} for id, by in each["members"].items()]}
        for each in datasets.values()
    ]


def _dataset(volume_id: str, volume: Json, set_name: str | None) -> Json:
    its_set = set_name and dict(zip(("key", "value", "group"), json.loads(set_name), strict=True))
    return {
        "id": f"{volume_id}@0",
        "group": volume["tags"].get(_GROUP),
        "zone": volume.get("zone"),
        "members": {},
        "volume_set": its_set,
        "name_tag": volume["tags"].get("Name"),
        "class_name": volume["tags"].get("attachsvc:class"),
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
