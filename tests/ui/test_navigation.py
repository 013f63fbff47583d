"""Searching, paging, links, Back and the keyboard."""

import re

import pytest
from playwright.sync_api import expect

from tests.ui.site import GROUP, PHONE, failed, line, mounted, rows, search_box

pytestmark = pytest.mark.slow

HUNDRED = "#search=batch%3Dhundred"
IS_UNCOVERED = """() => {
    const { left, top, width, height } = document.activeElement.getClientRects()[0];
    const onTop = document.elementFromPoint(left + width / 2, top + height / 2);
    return document.activeElement.contains(onTop);
}"""


def test_search_finds_what_people_type_and_paste(page, site):
    twins = sorted(site.instance("twin") for _ in range(2))
    instance = twins[-1]  # which would come last by its id
    for each, name in zip(twins, ("db-20", "db-2"), strict=True):
        site.ec2.set_tags(each, GROUP | {"Name": name})
        site.admin.reconcile(each)
    volume = site.volume("invoices", on=instance, tags=GROUP | {"role": "billing"})
    site.volume("invoices-2019")
    page.goto(site.url)

    def finds(typed, names):
        search_box(page).fill("nothing is named so")
        expect(page.locator("#no-rows")).to_contain_text("nothing is named so")
        search_box(page).fill(typed)
        expect(rows(page).locator("h3 bdi")).to_have_text(names)

    for typed in ("db-2", "Name = DB-2", '"Name": "db-2",', "Name\tdb-2"):
        finds(typed, ["db-2", "db-20"])
    for typed in (f'"{instance.upper()}",', f"{instance}\trunning", f"aws://us-east-1a/{volume}"):
        finds(typed, ["db-2"])
    for typed in ('role = "billing"', "invoices\t"):
        finds(typed, ["db-2"])
    expect(page.locator("#shortcut")).to_have_text("Idle volumes that match: invoices-2019")
    expect(page.locator("#failure")).to_be_hidden()


@pytest.mark.parametrize(
    ("address", "way_out"),
    [
        ("search=a%09b%09%00c%26limit=1%23%25", "Clear the search"),
        ("list=nonsense&after=%09&volume=%09", "Start again"),
        ("after=i-fffffffffffffffff", "Go to the first page"),
    ],
)
def test_a_mangled_link_is_no_outage_and_has_a_way_out(page, site, address, way_out):
    page.goto(f"{site.url}#{address}")
    expect(page.locator("#connection")).to_have_text("Live")
    page.get_by_role("link", name=way_out).click()
    expect(rows(page)).to_have_count(50)


def test_the_page_is_in_the_link_and_the_last_one_has_no_next(page, site):
    page.goto(site.url + HUNDRED)
    expect(page.locator("#range")).to_have_text(re.compile("^1.50$"))
    first = rows(page).locator("h3 .id").all_inner_texts()

    page.get_by_role("link", name="Next").click()
    expect(page.locator("#range")).to_have_text(re.compile("^51.100$"))
    expect(rows(page).first).to_be_in_viewport()
    page.reload()
    expect(page.locator("#range")).to_have_text(re.compile("^51.100$"))
    assert len({*first, *rows(page).locator("h3 .id").all_inner_texts()}) == 100
    expect(page.get_by_role("link", name="Next")).to_have_count(0)

    page.get_by_role("link", name="Previous").click()
    expect(rows(page).first).to_contain_text(first[0])


def test_every_step_of_back_changes_something(page, site):
    page.goto(site.url)
    for typed in ("node-", "node-7", "node-77"):
        search_box(page).fill(typed)
        expect(page).to_have_url(re.compile(f"={typed}$"))
    expect(rows(page)).to_have_count(1)
    for _ in range(2):
        page.locator("#tabs").get_by_text("Instances").click()
        rows(page).get_by_role("link").click()
    page.get_by_role("button", name="Close").click()

    page.go_back()
    expect(page.locator("#panel")).to_be_visible()
    page.go_back()
    expect(page.locator("#panel")).to_be_hidden()
    expect(search_box(page)).to_have_value("node-77")
    page.go_back()
    expect(search_box(page)).to_have_value("")
    expect(rows(page)).to_have_count(50)


@pytest.mark.parametrize("width", [PHONE["width"], 1000, 1440])
def test_a_panel_opens_in_view_and_closing_it_keeps_the_readers_place(page, site, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(site.url + HUNDRED)
    link = rows(page).nth(30).get_by_role("link")
    link.scroll_into_view_if_needed()
    expect(rows(page).nth(30)).to_contain_text("GiB")  # its size is the last thing to arrive
    place = link.bounding_box()["y"]

    for close in (
        page.get_by_role("button", name="Close").tap,
        lambda: page.keyboard.press("Escape"),
    ):
        link.tap()
        expect(page.locator(".holder")).to_be_in_viewport()
        address = page.url
        close()
        expect(page.locator("#panel")).to_be_hidden()
        expect(link).to_be_focused()
        assert link.bounding_box()["y"] == pytest.approx(place, abs=2)

    page.goto(f"{site.service.url}/healthz")  # so that the link loads the page afresh
    page.goto(address)
    expect(page.locator(".holder")).to_be_in_viewport()
    expect(page.locator("#panel-title")).to_be_focused()


def test_the_focus_is_never_under_anything(page, site):
    page.set_viewport_size({"width": 1440, "height": 400})
    page.goto(site.url + HUNDRED)
    rows(page).first.get_by_role("link").focus()
    for key in ["Tab"] * 12 + ["Shift+Tab"] * 12:
        page.keyboard.press(key)
        assert page.evaluate(IS_UNCOVERED)


def test_the_focus_and_what_was_unfolded_outlast_live_updates(page, site):
    instance = site.instance("steady", a="1", b="2", c="3")
    volume = site.volume("watched", on=instance)
    page.goto(f"{site.url}#search={instance}")
    rows(page).get_by_text("2 more").click()
    link = line(page, volume).get_by_role("link")
    link.focus()

    site.volume("newcomer", on=instance)
    for mount in (mounted(volume), failed(volume, "it broke")):
        site.report(instance, mount)
        expect(line(page, volume)).to_contain_text(mount.state)
        expect(link).to_be_focused()
    expect(page.get_by_text("c=3")).to_be_visible()

    site.report(instance)
    site.admin.detach(volume, instance)
    expect(page.locator("#list-title")).to_be_focused()
