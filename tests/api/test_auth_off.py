"""With auth off, a page in the operator's browser must not be able to drive the service."""

import pytest

from tests.api.deployment import deployed, pair, problem


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("open"), auth="off") as api:
        yield api


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "evil.example:PORT"},
        {"Host": "evil.example:PORT", "Origin": "http://evil.example:PORT"},
        {"Host": "127.0.0.1.evil.example"},
        {"Host": "localhost.evil.example:PORT"},
        {"Host": "localhost:PORT@evil.example"},
        {"Host": ""},
        {"Origin": "https://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:3000"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_another_sites_page_can_neither_act_nor_read(api, ec2, headers):
    headers = {k: v.replace("PORT", str(api.service.port)) for k, v in headers.items()}
    volume = ec2.add_volume()

    replies = [
        api.stranger.put(pair(ec2.add_instance(), volume), headers=headers),
        api.stranger.post("/v1/reconcile", headers=headers),
        api.stranger.get("/v1/instances", headers=headers),
    ]

    assert {problem(each)[:28] for each in replies} == {"403 forbidden: with auth off"}
    assert not ec2.holders(volume)


@pytest.mark.parametrize("host", ["127.0.0.1:8470", "LOCALHOST:8470", "[::1]:8470", "localhost"])
def test_programs_and_the_services_own_page_get_through(api, host):
    own_page = {"Origin": f"http://{host.lower()}", "Sec-Fetch-Site": "same-origin"}

    for headers in ({}, own_page):
        reply = api.stranger.post("/v1/reconcile", headers=headers | {"Host": host})
        assert reply.status_code == 200


def test_no_preflight_succeeds_and_the_page_cannot_be_framed(api):
    asking = {"Origin": "https://evil.example", "Access-Control-Request-Method": "PUT"}

    preflight = api.stranger.options("/v1/pause", headers=asking)

    assert preflight.status_code == 405
    assert not [name for name in preflight.headers if name.startswith("access-control")]
    assert "frame-ancestors 'none'" in api.stranger.get("/ui/").headers["content-security-policy"]


def test_the_probes_stay_true_while_ec2_is_away_and_for_any_host(api, ec2):
    ec2.denied |= {"DescribeInstances", "DescribeVolumes"}
    assert api.stranger.get(f"/v1/volumes/{ec2.add_volume()}").status_code == 503

    for probe in ("/healthz", "/readyz"):
        assert api.stranger.get(probe, headers={"Host": "lb.example"}).json() == {"ok": True}
    ec2.calm()
