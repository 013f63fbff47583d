"""How the routes of jobs answer. What the jobs do is tested in tests/scenarios/jobs."""

import re

import pytest

from tests.api.deployment import problem
from tests.support.ec2sim import ZONE

RESTORE = {"replaces": "vol-01234567", "snapshot_id": "latest"}
NEW = {"zone": ZONE, "size_gib": 1}
NO_WAIT = {"wait": 0}
SNAPSHOT = "snap-0123456789abcdef0"


@pytest.fixture(autouse=True)
def _at_once(ec2):
    ec2.create_seconds = ec2.snapshot_seconds = ec2.delete_seconds = 0


def test_a_running_job_has_a_location_and_its_key_gives_it_again(api, admin):
    key, body = {"Idempotency-Key": "one"}, NEW | {"reason": "a trial"}

    accepted = admin.post("/v1/volumes", json=body, headers=key, params=NO_WAIT)
    job = admin.get(accepted.headers["Location"], params={"wait": 30}).json()
    again = admin.post("/v1/volumes", json=body, headers=key)

    assert (accepted.status_code, accepted.json()["state"]) == (202, "running")
    assert (job["state"], job["actor"], job["reason"]) == ("done", "on-call", "a trial")
    assert (again.status_code, again.json()) == (200, job)
    other = admin.post("/v1/volumes", json=NEW | {"size_gib": 2}, headers=key)
    assert problem(other).startswith("422") and job["id"] in problem(other)
    stranger = api.with_role("operator", name="ci").post("/v1/volumes", json=body, headers=key)
    assert stranger.json()["id"] != job["id"]


def test_a_failure_is_a_problem_and_stays_on_the_job(admin, ec2):
    ec2.refuse("CreateVolume", "InvalidParameterValue")

    reply = admin.post("/v1/volumes", json=NEW)

    [job] = admin.get("/v1/jobs", params={"state": "failed"}).json()["items"]
    assert problem(reply).startswith("409 create_failed") and job["id"] in problem(reply)
    assert job["error"]["aws_code"] == reply.json()["aws_code"] == "InvalidParameterValue"


def test_only_an_admin_replaces_a_volume(api, ec2):
    volume = ec2.add_volume()
    body = {"replaces": volume, "snapshot_id": ec2.add_snapshot(volume)}

    assert problem(api.with_role("operator").post("/v1/volumes", json=body)).startswith("403")


def test_jobs_and_snapshots_are_paged_newest_first(admin, ec2):
    volume = ec2.add_volume()
    snapshots = [ec2.add_snapshot(volume, started_at=10**9 + each) for each in range(3)]
    jobs = [admin.patch(f"/v1/volumes/{volume}", json={"size_gib": 8}).json() for _ in range(3)]

    def paged(path, field):
        query = {"volume_id": volume, "limit": 2}
        first = admin.get(path, params=query).json()
        second = admin.get(path, params=query | {"cursor": first["next"]}).json()
        assert second["next"] is None
        return [each[field] for each in first["items"] + second["items"]][::-1]

    assert paged("/v1/jobs", "id") == [each["id"] for each in jobs]
    assert paged("/v1/snapshots", "snapshot_id") == snapshots


@pytest.mark.parametrize(
    ("route", "body", "answer"),
    [
        ("POST /v1/volumes", {"size_gib": 1}, "422 .*zone"),
        ("POST /v1/volumes", NEW | {"size_gib": "1"}, "422 .*size_gib"),
        ("POST /v1/volumes", NEW | {"class": "db"}, "404 class_not_found"),
        ("POST /v1/volumes", NEW | {"snapshot_id": SNAPSHOT}, "404 snapshot_not_found"),
        ("POST /v1/volumes", {"replaces": "vol-01234567"}, "422 .*needs a snapshot_id"),
        ("PATCH /v1/volumes/{}", {}, "422 .*size_gib, type"),
        ("POST /v1/volumes/{}/move", {"zone": "us-east-1b"}, "409 volume_in_use"),
        ("DELETE /v1/volumes/{}?reason=%20", None, "422 .*reason"),
        ("DELETE /v1/volumes/{}?reason=x", None, "409 not_ours"),
        ("POST /v1/snapshots", {"volume_ids": []}, "422 .*volume_ids"),
        ("GET /v1/jobs/job-0123456789abcdef0", None, "404 job_not_found"),
        ("DELETE /v1/jobs/job-0123456789abcdef0", None, "422 .*reason"),
        ("DELETE /v1/jobs/job-0123456789abcdef0?reason=x", None, "404 job_not_found"),
        ("POST /v1/volumes", RESTORE | {"abandon": True}, "422 .*abandon needs a reason"),
        ("POST /v1/volumes", RESTORE | {"from_volume": "vol-01234567"}, "422 .*not both"),
        ("POST /v1/volumes", NEW | {"from_volume": "vol-01234567"}, "422 .*only for a restore"),
        ("POST /v1/restore-plan", NEW, "422 .*that the restore replaces"),
        ("POST /v1/restore-plan", RESTORE, "404 volume_not_found"),
    ],
)
def test_a_mistake_starts_no_job(admin, ec2, route, body, answer):
    method, path = route.format(ec2.add_volume(on=ec2.add_instance())).split()
    before = admin.get("/v1/jobs").json()

    assert re.match(answer, problem(admin.request(method, path, json=body)))
    assert admin.get("/v1/jobs").json() == before
