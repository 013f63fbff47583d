"""The shapes of HTTP: 202, ETags, long polls, device names, pages and metrics."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.api.deployment import GROUP, devices, pair, problem


@pytest.mark.parametrize("by_claim", [False, True])
def test_unfinished_work_is_202_and_is_followed_at_its_location(admin, ec2, by_claim):
    instance = ec2.add_instance()
    volume = ec2.add_volume(tags={"for": instance})
    url = f"/v1/instances/{instance}/claims/db" if by_claim else pair(instance, volume)
    body = {"tags": {"for": instance}} if by_claim else None

    for method, json, end in (("PUT", body, "attached"), ("DELETE", None, "detached")):
        accepted = admin.request(method, url, json=json, params={"wait": 0})

        assert accepted.status_code == 202 and accepted.json()["waiting_for"]
        # A pool's claim may end on another volume, so the claim itself is what to follow.
        assert accepted.headers["location"] == (url if method == "PUT" else pair(instance, volume))
        assert int(accepted.headers["retry-after"]) >= 1
        followed = admin.get(accepted.headers["location"], params={"wait": 30})
        assert (followed.status_code, followed.json()["state"]) == (200, end)


def test_a_failure_is_read_with_200_and_its_problem(admin, ec2):
    url = pair(ec2.add_instance(), ec2.add_volume(zone="us-east-1b"))
    assert admin.put(url, params={"wait": 0}).status_code == 202

    told = admin.get(url, params={"wait": 30}).json()

    assert (told["state"], told["error"]["code"]) == ("failed", "zone_mismatch")


def test_an_etag_stands_until_the_mapping_changes(admin, ec2):
    instance = ec2.add_instance()
    first = admin.get(devices(instance))
    etag = first.headers["etag"]

    def again(known, **query):
        return admin.get(devices(instance), headers={"If-None-Match": known}, params=query)

    for known in (etag, etag.removeprefix("W/"), f'"other", {etag}', "*"):
        same = again(known)
        assert (same.status_code, same.content, same.headers["etag"]) == (304, b"", etag)
    assert again(etag, wait=0.1).status_code == 304
    reread = again('"other"', fresh=True)
    assert reread.json()["observed_at"] > first.json()["observed_at"]
    assert reread.headers["etag"] == etag
    admin.put(pair(instance, ec2.add_volume()))
    assert again(etag, wait=300).headers["etag"] != etag


def test_a_long_poll_ends_with_the_change(api, ec2):
    (instance, agent), volume = api.agent(), ec2.add_volume(tags=GROUP)
    known = {"If-None-Match": agent.get(devices(instance)).headers["etag"]}
    with ThreadPoolExecutor() as pool:
        mapping = pool.submit(agent.get, devices(instance), headers=known, params={"wait": 300})
        events = pool.submit(api.events, volume_id=volume, wait=300)
        with pytest.raises(TimeoutError):
            mapping.result(0.3)
        assert not events.done()

        api.admin.put(pair(instance, volume))

        assert volume in mapping.result().text
        assert events.result()[0]["kind"] == "attach_requested"


def test_a_mapping_is_read_from_the_cache_unless_fresh(admin, ec2):
    instance, volume = ec2.add_instance(), ec2.add_volume()
    admin.get(devices(instance))
    ec2.attach_by_hand(volume, instance)

    assert volume not in admin.get(devices(instance)).text
    assert volume in admin.get(devices(instance), params={"fresh": "true"}).text


def test_a_device_is_found_by_every_spelling(admin, ec2):
    instance = ec2.add_instance(root="/dev/sda1")
    names = ("/dev/sdf", "/dev/xvdba", "/dev/sdg", "/dev/xvdg", "/dev/odd_name")
    f, ba, sdg, xvdg, odd = (ec2.add_volume(on=instance, device=name) for name in names)
    spellings = {
        f: "f F sdf xvdf sdf1 dev/sdf /dev/sdf /dev/xvdf /DEV/XVDF1 %2Fdev%2Fsdf %20sdf%20",
        ba: "ba xvdba /dev/xvdba sdba",
        sdg: "/dev/sdg dev/sdg sdg",
        xvdg: "/dev/xvdg dev/xvdg xvdg",
        odd: "/dev/odd_name",
        ec2.root_volume(instance): "a sda1 /dev/xvda",
    }
    wanted = {name: volume for volume, names in spellings.items() for name in names.split()}

    found = {name: admin.get(f"{devices(instance)}/{name}").json()["volume_id"] for name in wanted}

    assert found == wanted
    for name in ("b", "fa", "nvme1n1", "", "%00"):
        assert problem(admin.get(f"{devices(instance)}/{name}")).startswith("404 device_not_found")


@pytest.fixture(scope="module")
def fleet(shared):
    """Five instances, each with an attachment and a quarantined letter."""
    instances = sorted(shared.ec2.add_instance(tags={"Team": "100%_Paged"}) for _ in range(5))
    for each in instances:
        shared.ec2.hide_letter(each, "/dev/xvdaa")
        shared.admin.put(pair(each, shared.ec2.add_volume()), params={"wait": 0})
    for each in shared.admin.get("/v1/status").json()["unfinished"]:
        shared.admin.get(pair(each["instance_id"], each["volume_id"]), params={"wait": 30})
    return instances


def paged(http, path, limit, **query):
    query["limit"] = limit
    while True:
        page = http.get(path, params=query).json()
        assert len(page["items"]) <= limit
        yield from page["items"]
        if page["next"] is None:
            return
        query["cursor"] = page["next"]


@pytest.mark.parametrize("limit", [1, 2, 5])
@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("/v1/instances", {}),
        ("/v1/instances", {"search": "team=100%_paged"}),
        ("/v1/attachments", {}),
        ("/v1/attachments", {"state": "attached"}),
        ("/v1/quarantine", {}),
    ],
    ids=str,
)
def test_pages_neither_skip_nor_repeat(admin, fleet, path, query, limit):
    listed = [each["instance_id"] for each in paged(admin, path, limit, **query)]

    assert [each for each in listed if each in fleet] == fleet


def test_filters_leave_the_rest_out(admin, fleet):
    def instances(path, **query):
        return [each["instance_id"] for each in paged(admin, path, 100, **query)]

    assert instances("/v1/instances", search="%_") == fleet
    assert instances("/v1/instances", search="' OR 1=1 --") == []
    assert instances("/v1/quarantine", instance_id=fleet[2]) == [fleet[2]]
    assert not set(instances("/v1/attachments", state="failed")) & set(fleet)


def test_events_are_paged_both_ways_and_cut_by_time(api, fleet):
    def ids(**query):
        return [e["id"] for e in paged(api.admin, "/v1/events", 2, instance_id=fleet[0], **query)]

    whole = [each["id"] for each in api.events(instance_id=fleet[0])]

    assert len(whole) > 2 and ids() == whole == sorted(whole)
    assert ids(newest_first=True) == whole[::-1]
    assert ids(since="0001-01-01T00:00:00+23:59") == whole
    assert ids(since="9999-12-31T23:59:59") == []


def test_metrics_count_what_happened_and_name_no_id(admin, ec2):
    def scrape():
        reply = admin.get("/metrics")
        assert reply.headers["content-type"].startswith("text/plain") and "vol-" not in reply.text
        families = text_string_to_metric_families(reply.text)
        return {(s.name[10:], *s.labels.values()): s.value for f in families for s in f.samples}

    instance, before = ec2.add_instance(), scrape()
    admin.put(pair(instance, ec2.add_volume()))
    for _ in range(3):
        admin.get(f"{devices(instance)}/q")

    grown = {key: value - before.get(key, 0) for key, value in scrape().items()}
    assert grown["attachments", "attached"] == grown["attach_duration_seconds_count",] == 1
    assert grown["ec2_calls_total", "AttachVolume", "ok"] == 1
    assert grown["refusals_total", "device_not_found"] == 3
    assert grown["cache_reads_total", "hit"] + grown["cache_reads_total", "miss"] == 3
