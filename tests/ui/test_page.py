"""The page, in a browser, against the real service and the simulator."""

import re
import time
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from attachsvc import Client
from tests.support.ec2sim import Ec2Sim, SimServer
from tests.support.environment import eventually
from tests.support.process import ServiceProcess

pytestmark = pytest.mark.slow

FLEET = {"fleet": "test"}
MARKUP = '<img src=x onerror="document.title=1"><b id=planted>bold</b>'
SETTINGS = {"instance_tags": "fleet=test", "settle_time": 0.1, "reconcile_interval": 600}


def simulator():
    return Ec2Sim(now=time.time, attach_seconds=0.05, detach_seconds=0.05)


@pytest.fixture(scope="module")
def world(browser, tmp_path_factory):
    """1,000 instances behind a service with auth off."""
    ec2 = simulator()
    ec2.buckets.clear()
    fleet = [ec2.add_instance(tags=FLEET | {"Name": f"node-{n}"}) for n in range(1000)]
    folder = tmp_path_factory.mktemp("ui")
    settings = SETTINGS | {"detach_timeout": 0.3, "describe_rate": 1000}
    with SimServer(ec2) as server, ServiceProcess(server.url, folder, **settings) as service:
        eventually(lambda: service.client.status().swept_at, within=100)
        yield SimpleNamespace(ec2=ec2, fleet=fleet, client=service.client, ui=f"{service.url}/ui/")


def rows(page):
    return page.locator("#instances tr")


def test_a_large_fleet_is_paged_and_searched_by_the_service(page, world):
    page.goto(world.ui)
    expect(page.locator("#range")).to_have_text(re.compile(r"^1.50 of 1,0\d\d$"))
    first = page.locator("#instances .id").all_inner_texts()

    page.get_by_role("button", name="Next").click()
    expect(page.locator("#range")).to_have_text(re.compile(r"^51.100 of"))
    second = page.locator("#instances .id").all_inner_texts()
    assert len({*first, *second}) == 100 and len(first) == len(second)
    page.get_by_role("button", name="Previous").click()
    expect(rows(page).first).to_contain_text(first[0])

    page.get_by_role("button", name="Next").click()
    root = world.ec2.root_volume(world.fleet[888])
    for typed, name in [
        (f" {world.fleet[999].upper()} ", "node-999"),
        ("name=NODE-777", "node-777"),
        (f"aws://us-east-1a/{root}", "node-888"),
    ]:
        page.get_by_label("Search instances").fill(typed)
        expect(rows(page)).to_contain_text([name])
        expect(rows(page)).to_have_count(1)
    page.get_by_label("Search instances").fill("a&limit=1#%")
    expect(page.locator("#no-instances")).to_contain_text("matches “a&limit=1#%”")


def test_it_follows_a_volume_live_and_keeps_the_readers_place(page, world):
    instance, volume = world.fleet[0], world.ec2.add_volume()
    page.goto(f"{world.ui}#search={instance}&volume={volume}")
    letters = page.locator("#instances .letter")
    expect(letters).to_have_text(["✓a"])
    page.get_by_label("Search instances").focus()

    attachment = world.client.attach(volume, instance)
    # The slow refresh takes 15 s, so only the wait for events can bring this in time.
    expect(letters).to_have_text(["✓a", f"✓{attachment.letter}"], timeout=12_000)
    expect(page.locator("#explanation")).to_contain_text(attachment.device)
    world.client.detach(volume, instance)

    expect(letters).to_have_text(["✓a"])
    expect(page.locator("#events li").first.locator("strong")).to_have_text("detached")
    expect(page.locator("#events")).to_contain_text("AWS request")
    expect(page.get_by_label("Search instances")).to_be_focused()


def test_a_stuck_attachment_comes_first_with_its_reason_and_what_to_do(page, world):
    instance, slow, stuck = world.fleet[1], world.ec2.add_volume(), world.ec2.add_volume()
    world.client.attach(stuck, instance)
    world.ec2.set_times(slow, attach=600)
    world.client.attach(slow, instance, wait=0)
    world.ec2.hold(stuck)
    world.client.detach(stuck, instance, wait=0)
    eventually(lambda: world.client.attachment(stuck, instance).state == "uncertain")

    page.goto(f"{world.ui}#search={instance}")
    listed = page.locator("#unfinished li")
    expect(listed).to_contain_text([stuck, slow])
    expect(listed.first).to_contain_text(world.client.attachment(stuck, instance).waiting_for)
    expect(page).to_have_title(re.compile(r"^\(1 stuck\)"))
    expect(page.locator(".letter[data-state=uncertain] b")).to_have_text("!")

    listed.get_by_role("link", name=stuck).click()
    expect(page.locator("#explanation")).to_contain_text(world.client.explain(stuck).advice)
    expect(page.locator("#explanation pre")).to_have_text(world.client.explain(stuck).next_command)
    expect(page.locator("#events")).to_contain_text("detach requested")
    page.go_back()
    expect(page.locator("#history-title")).to_have_text("Latest events")
    world.ec2.release(stuck)
    world.ec2.unstick(slow, instance)


def test_tags_and_reasons_stay_text_and_break_no_layout(page, world):
    tags = {"Name": MARKUP, "<script>": "</td></table>", "__proto__": "x", "long": "W" * 256}
    instance = world.ec2.add_instance(tags=FLEET | tags)
    volume = world.ec2.add_volume(on=instance)
    world.client.detach(volume, instance, ignore_mounted=True, reason=MARKUP)
    world.client.pause(MARKUP)
    try:
        page.goto(f"{world.ui}#search={instance}&volume={volume}")
        for place in ("#instances strong", "#banners", "#events"):
            expect(page.locator(place)).to_contain_text(MARKUP)
    finally:
        world.client.resume()
    page.get_by_text("1 more").click()
    for key in tags.keys() - {"Name"}:
        expect(page.get_by_text(f"{key}={tags[key]}")).to_be_visible()
    expect(page.locator("#planted, main img, main script")).to_have_count(0)
    for width in (1440, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_trouble_with_ec2_is_said_once(page, world):
    volume = world.ec2.add_volume()
    world.ec2.denied = {"DescribeVolumes", "DescribeInstances"}
    try:
        world.client.explain(volume)
        page.goto(f"{world.ui}#volume={volume}")
        for place in ("#banners", "#explanation .error"):
            expect(page.locator(place)).to_contain_text("UnauthorizedOperation")
            assert page.locator(place).inner_text().count("cannot be read") == 1
    finally:
        world.ec2.calm()


def test_with_auth_on_it_asks_for_a_token_and_outlives_a_restart(page, tmp_path):
    ec2, urls = simulator(), []
    instance = ec2.add_instance(tags=FLEET)
    page.on("request", lambda request: urls.append(request.url))

    def enter(text):
        page.get_by_label("Token").fill(text)
        page.keyboard.press("Enter")

    with (
        SimServer(ec2) as server,
        ServiceProcess(server.url, tmp_path, auth="on", **SETTINGS) as service,
    ):
        token = service.run("token", "create", "--role", "viewer").stdout.strip()
        with Client(service.url, token=token) as viewer:
            eventually(lambda: viewer.status().swept_at)
        page.goto(f"{service.url}/ui")
        for wrong, cause in [("tökén", "stray characters"), ("wrong", "does not work here")]:
            enter(wrong)
            expect(page.locator("#refusal")).to_contain_text(cause)
        enter(f" {token} ")
        expect(rows(page)).to_contain_text([instance])
        page.reload()
        expect(page.locator("#connection")).to_have_text("Live")

        service.kill()
        expect(page.locator("#failure")).to_contain_text("not up to date")
        expect(rows(page)).to_contain_text([instance])
        service.start()
        expect(page.locator("#connection")).to_have_text("Live")

        assert not [url for url in [*urls, page.url] if token in url]
        assert page.evaluate("localStorage.length + document.cookie.length") == 0
        page.get_by_role("button", name="Forget token").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert instance not in page.content()
