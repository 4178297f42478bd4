"""The analyst's page in Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from service_kit import add, serving, write

import reticent as rt

pytestmark = pytest.mark.xdist_group("browser")

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
HOSTILE = "<img src=x onerror=alert(1)>"
COLUMNS = f"""
limits.max_rows = 2
columns.amount.bounds = [0, 100]
columns.region = {{ keys = ["north", "south", {json.dumps(HOSTILE)}], label = "</script><b>" }}
"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    policy = write(tmp_path_factory.mktemp("page"), more=COLUMNS)
    with serving(policy) as (url, _), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        yield policy, url, browser
        browser.close()


@pytest.fixture
def page(served):
    """Fails on any error of script or policy, and on any request to elsewhere."""
    _, url, browser = served
    page, faults, requests = browser.new_page(), [], []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: "status of 4" in message.text or faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    assert "default-src 'none'" in page.goto(url).headers["content-security-policy"]
    yield page
    page.close()
    assert faults == []
    assert all(each.startswith(url) and "rt_" not in each for each in requests)


def sign_in(page, token):
    page.get_by_label("Your token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_label("SQL")).to_be_focused()


def tab_to(page, words):
    for _ in range(30):
        page.keyboard.press("Tab")
        if (
            page.evaluate(
                "document.activeElement.matches('button') && document.activeElement.textContent"
            )
            == words
        ):
            return page.keyboard.press("Enter")
    raise AssertionError(f"the keyboard does not reach {words!r}")


def test_from_signing_in_to_a_csv_by_keyboard(served, page):
    policy, answer = served[0], page.get_by_label("Answer", exact=True)
    sign_in(page, add(policy, "ann", 10))
    tab_to(page, "Try on simulated rows")
    expect(answer).to_contain_text("from simulated rows")
    page.get_by_label("SQL").press("Control+Enter")
    expect(page.get_by_label("Before you spend")).to_contain_text("expected 95% margin")
    assert rt.open(policy)._ledger.asked_by("ann") == []

    tab_to(page, "Confirm: spend epsilon 1")
    expect(page.locator("#allowance")).to_have_text("ann: epsilon 9 left of 10")
    (entry,) = rt.open(policy)._ledger.asked_by("ann")
    release = rt.open(policy).show(entry.id)
    north = release.rows[0]
    expect(answer.get_by_role("row", name="north")).to_contain_text(f"{north['n_low']} to ")
    assert answer.locator("svg rect").first.bounding_box()["width"] > 20
    with page.expect_download() as download:
        tab_to(page, "Download CSV")
    assert download.value.path().read_text() == release._csv()

    page.get_by_label("SQL").press("Control+Enter")
    expect(page.get_by_role("status")).to_contain_text("Nothing was charged")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Your token")).to_be_visible()


def test_text_stays_text_and_fits_a_phone(served, page):
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, add(served[0], "bob", 10))
    sql = f'SELECT region, SUM(amount) AS "{HOSTILE}" FROM visits GROUP BY 1 -- {"<b>" * 40}'
    page.get_by_label("SQL").fill(sql)
    page.get_by_role("button", name="Show the cost").click()
    expect(page.locator("#plan")).to_contain_text(HOSTILE)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("button", name="Confirm").click()
    page.locator("#history button").click()
    expect(page.get_by_role("status")).to_contain_text("stored answer")
    page.eval_on_selector_all("details", "all => all.forEach(e => e.open = true)")
    for place in "#answer table", "#tables", "#history":
        expect(page.locator(place).first).to_contain_text(HOSTILE)
    assert page.locator("img, b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_mistakes_are_explained_and_an_edit_withdraws_the_offer(served, page):
    page.get_by_label("Your token").fill("rt_wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("mistyped")
    sign_in(page, add(served[0], "cat", 1))
    page.get_by_role("button", name="Show the cost").click()
    expect(page.get_by_role("button", name="Confirm")).to_be_visible()
    page.get_by_label("Epsilon", exact=True).fill("2")
    expect(page.get_by_role("button", name="Confirm")).to_be_hidden()
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Not enough allowance")
