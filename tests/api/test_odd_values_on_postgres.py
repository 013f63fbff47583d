"""Values that SQLite would take and PostgreSQL would not never reach the database as they are."""

import json
from urllib.parse import quote

import pytest

from tests.api.deployment import GROUP, deployed
from tests.store.test_long_keys import noise
from tests.support.ec2sim import ZONE

pytestmark = pytest.mark.slow

ODD = ("a\0b", "a\ud800b", 2**70, noise(128), noise(1000))
METHODS = ("get", "put", "post", "patch", "delete")


def requests_with(odd, spec, ids):
    """For each route: the value in each parameter, and in each field of its body, in turn."""
    in_url = quote(str(odd), safe="", errors="surrogatepass")
    usual = {"tags": {"role": "x"}, "mounted": [], "role": "admin", "zone": ZONE, "reason": "why"}
    usual |= {"volume_id": ids["volume_id"], "volume_ids": [ids["volume_id"]]}
    for path, route in spec["paths"].items():
        for method in route.keys() & METHODS:
            parameters = route[method].get("parameters", [])
            names = {each["name"]: each["in"] for each in parameters}
            filled = {name: ids.get(name, "x") for name in names}
            query = "?wait=0&" if "wait" in names else "?"
            url, schema = path.format(**filled) + query, body_schema(spec, route[method])
            body = schema and {name: usual.get(name) for name in schema.get("required", [])}
            for name, where in names.items():
                if where == "path":
                    yield method, path.format(**filled | {name: in_url}) + query, body
                elif where == "query":
                    yield method, f"{url}{name}={in_url}", body
            for name in schema["properties"] if schema else ():
                for value in (odd, {"key": odd}, {odd: "value"}):
                    yield method, url, body | {name: value}


def body_schema(spec, operation):
    text = json.dumps(operation.get("requestBody"))
    schemas = spec["components"]["schemas"]
    return next((each for name, each in schemas.items() if f'/{name}"' in text), None)


def test_no_route_answers_an_odd_value_with_a_failure_of_its_own(postgres, tmp_path):
    with deployed(tmp_path, database=postgres.new_database(), caller_rate=10**6) as api:
        ids = {"instance_id": api.ec2.add_instance(tags=GROUP)}
        ids["volume_id"] = api.ec2.add_volume(tags=GROUP)
        spec, headers = api.admin.get("/openapi.json").json(), {"content-type": "application/json"}
        requests = [each for odd in ODD for each in requests_with(odd, spec, ids)]

        for method, url, body in requests:
            content = None if body is None else json.dumps(body)
            reply = api.admin.request(method, url, content=content, headers=headers)
            assert reply.status_code < 500, (method, url, content, reply.text)

        assert len(requests) > 500
        assert api.admin.get("/readyz").status_code == 200
        assert [each for each in api.log() if each["level"] == "error"] == []
