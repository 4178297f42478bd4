"""Pages in Chromium: wide tables fit, and lose no number by it."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from display_kit import printed, release_of, table
from playwright.sync_api import sync_playwright

pytestmark = pytest.mark.xdist_group("browser")

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
OVERFLOW = (
    "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.outerHTML.slice(0, 99))"
)
LONG = "North East and the Borders, with the outer islands"
NAMES = [LONG, "a_name_with_no_space_" * 4, "北海道と東北地方の太平洋側にあるすべての市町村", "Sex"]


@pytest.fixture(scope="module")
def tab():
    chromium = shutil.which("chromium")
    assert chromium, "Install Chromium: scripts/need_chromium.sh"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser.new_page()
        browser.close()


def overflowing(tab, html, width, what="html, .scroll, pre"):
    tab.set_viewport_size({"width": width, "height": 800})
    tab.set_content(html)
    tab.eval_on_selector_all("details", "all => all.forEach(e => e.open = true)")
    return tab.eval_on_selector_all(what, OVERFLOW)


def simulated(random, keys, aggregates):
    columns = {f"{random.choice(NAMES)} {at}": random.choice(NAMES, 4) for at in range(keys)}
    for at in range(aggregates):
        name = f"{random.choice([*NAMES, 'n', 'mean'])} {at}"
        value = random.uniform(-1, 9, 4) * 10.0 ** random.integers(-2, 12)
        margin = np.abs(value) * 10 ** random.uniform(-3, 0.5, 4)
        columns |= {name: value, f"{name}_low": value - margin, f"{name}_high": value + margin}
    return release_of(pa.table(columns))


@pytest.mark.parametrize("keys", [1, 2, 3])
def test_no_table_scrolls_at_a_thousand_pixels(tab, keys):
    random = np.random.default_rng(keys)
    for aggregates in 1, 2, 3, 4, 6, 13:
        release = simulated(random, keys, aggregates)
        assert overflowing(tab, release.to_html(), 1000) == []
        shown = "".join(tab.locator("section").first.locator("table").all_text_contents())
        assert [cell for row in printed(release)[0][1:] for cell in row if cell not in shown] == []


def test_a_file_of_wide_queries_fits_a_phone_too(tab):
    items = "COUNT(*), SUM(x), AVG(x), MEDIAN(x), VARIANCE(x), AVG(b)"
    where = " AND ".join(f"x<>{at}.5" for at in range(40)) + f" -- {'x' * 300}\n"
    asked = {
        LONG: f"SELECT g, b, {items} FROM t WHERE {where} GROUP BY g, b",
        NAMES[1]: f"SELECT {items} FROM t",
    }
    html = table().query(asked, epsilon=1).to_html(title=NAMES[1], labels={"sum_x": LONG})
    for width in 1000, 400:
        assert overflowing(tab, html, width) == []
