"""The machine's own Chromium, which can reach nothing but loopback.

Playwright's synchronous API keeps an event loop running in this thread, so the browser lasts for
this package and no longer: asyncio tests could not run beside it.
"""

import shutil

import pytest

from tests.ui.site import serving

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="package")
def browser():
    from playwright.sync_api import expect, sync_playwright  # not for `make test` to load

    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("needs Chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def site(browser, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("ui")) as site:
        yield site


@pytest.fixture
def signed_out(browser):
    """Fails the test on a script error, a breach of the content policy or a foreign request."""
    page = browser.new_page(viewport={"width": 1440, "height": 900}, has_touch=True)
    faults = []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.on("request", lambda it: it.url.startswith("http://127.0.0.1:") or faults.append(it.url))
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def page(signed_out, site):
    signed_out.add_init_script(f"sessionStorage.setItem('attachsvc.token', '{site.viewer_token}')")
    return signed_out
