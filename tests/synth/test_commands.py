"""`reticent synth` and `reticent compare`, their files, and the guide's examples."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from manual import blocks, run_examples
from playwright.sync_api import sync_playwright
from synth.kit import chain, distance, keyed, opened

import reticent as rt
from reticent._cli.results import Destination
from reticent._progress import shown_on

pytestmark = pytest.mark.usefixtures("seeded")

EVIL = "<script>alert(1)</script>"
POLICY = f"""source = "t.csv"
one_row_per_person = true
budget = {{ epsilon = 4, delta = 1e-5 }}
columns.a = {{ keys = [0, 1, 2, 3], label = "{EVIL}", labels = {{ 0 = "None <b>" }} }}
columns.b.keys = [0, 1, 2, 3]
columns.x.bounds = [0, 100]
columns."t, u".keys = ["=1+1", "say \\"no\\", twice"]
"""
PAYING = "synth", "t.toml", "--epsilon", "1", "--delta", "1e-6"


@pytest.fixture
def real(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = chain(4000)[["a", "b"]]
    rows["x"] = np.where(rows.index % 3, rows.a * 40.5, np.nan)
    rows["t, u"] = ["=1+1", 'say "no", twice'] * 2000
    rows.to_csv("t.csv", index=False)
    Path("t.toml").write_text(POLICY)
    return rows


def test_every_format_has_the_same_rows_and_says_that_they_are_synthetic(cli, real):
    status, output, message = cli(*PAYING, "--id", "one", "--output", "c.csv")
    assert (status, output, "Synthetic data" in message) == (0, "", True)
    assert "Synthetic data" in Path("c.csv.SYNTHETIC").read_text()
    assert cli("show", "t.toml", "one", "--output", "c.parquet")[0] == 0
    stored = pq.read_table("c.parquet")
    assert b"Synthetic data" in stored.schema.metadata[b"reticent.synthetic"]
    inert = stored.to_pandas().replace("=1+1", "'=1+1")
    pd.testing.assert_frame_equal(pd.read_csv("c.csv"), inert)
    printed = json.loads(cli("synth", "t.toml", "--id", "one", "--format", "json")[1])
    assert printed["rows"] == stored.to_pylist()
    assert printed["receipt"]["notes"][0].startswith("Synthetic data")
    assert "10 of 25 synthetic rows" in cli("synth", "t.toml", "--id", "one", "--rows", "25")[1]
    assert "synth all columns" in cli("history", "t.toml")[1]
    assert "Synthetic data" in rt.open("t.toml").show("one").to_pandas().attrs["synthetic"]


@pytest.mark.parametrize(
    "more",
    [
        ["--output", "t.csv"],
        ["--output", "nowhere/c.csv"],
        ["--output", "c.xlsx"],
        ["--report", "page.csv"],
        ["--report", "nowhere/page.html"],
        ["--plan", "--output", "c.csv"],
        ["--rows", "-3"],
    ],
)
def test_a_bad_flag_is_refused_before_the_charge(cli, real, more):
    assert cli(*PAYING, *more)[0] == 2
    assert rt.open("t.toml").history() == []


@pytest.mark.parametrize("source", ["t*.csv", "**/t*.csv", "./t*"])
def test_a_copy_is_not_written_where_it_would_be_read_as_real(cli, real, source):
    Path("t.toml").write_text(POLICY.replace("t.csv", source))
    status, _, message = cli(*PAYING, "--output", "t-copy.csv")
    assert (status, "its source" in message, rt.open("t.toml").history()) == (2, True, [])
    assert Destination(Path("t.toml"), None, Path("copy.csv")).output


def test_the_comparison_equals_pandas_and_is_marked_private(cli, real):
    cli(*PAYING, "--id", "one")
    found = json.loads(cli("compare", "t.toml", "one", "--format", "json")[1])
    copy = rt.open("t.toml").show("one").to_pandas()
    (pair,) = (each for each in found["pairs"] if each["columns"] == ["a", "b"])
    assert pair["distance"] == pytest.approx(distance(real, copy, "ab"))
    assert (pair["measured"], found["rows"]) == (True, {"real": 4000, "synthetic": len(copy)})
    for side, x in ("real", real.x.clip(upper=100)), ("synthetic", copy.x):
        assert found["columns"][2][side] == pytest.approx(
            {"null": x.isna().mean(), "mean": x.mean()}
        )
    assert cli("compare", "t.toml", "one")[1].startswith("(private)")
    assert len(rt.open("t.toml").history()) == 1


@pytest.mark.xdist_group("browser")
def test_the_page_fits_a_phone_and_keeps_text_as_text(cli, real):
    assert cli(*PAYING, "--id", "one", "--output", "c.csv", "--report", "page.html")[0] == 0
    made = rt.open("t.toml").show("one")
    assert "<script" not in made._repr_html_()
    with sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--disable-component-update"]
        tab = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=offline
        ).new_page(viewport={"width": 375, "height": 800})
        tab.set_content(Path("page.html").read_text())
        text = tab.inner_text("main")
        assert all(words in text for words in [EVIL, "None <b>", "Synthetic data", "may be lost"])
        assert tab.locator("script, b").count() == 0
        lost = len(made.receipt["synthetic"]["unmeasured"])
        assert (tab.locator(".lost").count(), tab.locator(".kept").count()) == (lost, 6 - lost)
        assert tab.evaluate("document.documentElement.scrollWidth") == 375


def test_progress_is_shown():
    real, said = chain(500), []
    with shown_on(lambda: nullcontext(said.append)):
        opened(real, keyed(real)).synthesize(epsilon=1)
    for words in "Measuring column 4 of 4", "round 2 of", "Fitting the model", "Drawing rows":
        assert any(words in line for line in said)


def test_the_guide(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("demo", ".")
    with Path("rand_hie.toml").open("a") as policy:
        policy.write(blocks("synthetic", "toml")[0])
    run_examples(cli, "synthetic")
    copy = pd.read_csv("copy.csv")
    assert not {"person_id", "simulated_consent"} & set(copy)
    assert copy.spending.corr(copy.doctor_visits, "spearman") > 0.4
