"""Schemathesis calls every operation of a running service, with valid and invalid input.

For a longer run, with new inputs each time: FUZZ_EXAMPLES=300 pytest tests/api/test_fuzzing.py
"""

import os
from pathlib import Path

import hypothesis
import pytest
import schemathesis
from schemathesis.specs.openapi import checks

from tests.api.deployment import deployed, pair

pytestmark = pytest.mark.slow

LONGER = int(os.environ.get("FUZZ_EXAMPLES", 0))
SPEC = schemathesis.openapi.from_path(Path(__file__).parents[2] / "openapi/openapi.json")
OPERATIONS = {each.ok().label: each.ok() for each in SPEC.get_all_operations()}
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """Its own service, since it gets paused, and is left with requests that never end."""
    with deployed(tmp_path_factory.mktemp("fuzz")) as api:
        instance = api.ec2.add_instance(tags={"Name": "db"})
        api.real = {"instance_id": instance, "volume_id": api.ec2.add_volume(tags={"a": "b"})}
        api.admin.put(f"/v1/instances/{instance}/claims/f", json={"tags": {"a": "b"}})
        api.admin.put(pair(instance, api.ec2.add_volume()), json={"device": "f"})
        api.ec2.snapshot_seconds = 0
        job = api.admin.post("/v1/snapshots", json={"volume_ids": [api.real["volume_id"]]}).json()
        token = api.admin.post("/v1/tokens", json={"role": "viewer"}).json()
        api.real |= {
            "dataset": api.real["volume_id"],
            "job_id": job["id"],
            "snapshot_id": job["snapshot_ids"][0],
            "token_id": token["id"],
        }
        yield api


@pytest.mark.timeout(150 + LONGER)
@pytest.mark.parametrize("label", OPERATIONS)
def test_every_reply_is_as_the_spec_says(api, label):
    operation, modes = OPERATIONS[label], schemathesis.GenerationMode
    takes_wait = any(each.name == "wait" for each in operation.query)
    valid = operation.as_strategy(generation_mode=modes.POSITIVE)
    takes_input = operation.path_parameters or operation.query or operation.body
    cases = valid | operation.as_strategy(generation_mode=modes.NEGATIVE) if takes_input else valid

    @hypothesis.settings(
        max_examples=LONGER or 12,
        derandomize=not LONGER,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases, hypothesis.strategies.booleans())
    def call(case, with_real_ids):
        if with_real_ids and case.path_parameters:
            known = api.real | {"name": "f"}
            case.path_parameters = {name: known[name] for name in case.path_parameters}
        if takes_wait:
            case.query = {**(case.query or {}), "wait": 0}
        headers = {"Authorization": api.admin.headers["authorization"]}
        case.call_and_validate(base_url=api.service.url, headers=headers, checks=CHECKS)

    call()
