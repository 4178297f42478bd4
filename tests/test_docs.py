"""The examples in the manual run, and no command or link is missing from it."""

import re
import tomllib
from pathlib import Path

import pytest
import typer
from manual import PAGES, blocks, run_examples, text

import reticent as rt
from reticent._cli import application

TABLE_PAGES = [
    "queries",
    "personal-budgets",
    "ledger",
    "mechanisms",
    "advice",
    "analysis",
    "reports",
]
# These are run by their own part's tests, or by a test of their own below.
OTHER_PAGES = (
    "README tutorial dashboards joins files census audit learn local local-repeated peers spark "
    "synthetic postgresql service"
)


def test_no_page_has_examples_that_nothing_runs():
    with_examples = {page for page in PAGES if blocks(page, "console") or blocks(page, "python")}
    assert with_examples == {*TABLE_PAGES, *OTHER_PAGES.split()}


@pytest.mark.parametrize("page", ["files", "individual", "personal-budgets", "policy", "spark"])
def test_the_policies_and_their_parts_are_valid(page):
    assert blocks(page, "toml")
    for shown in blocks(page, "toml"):
        least = {"name": "t", "person": "p", "budget": {"epsilon": 1}, "ledger": ":memory:"}
        assert rt.open(least | tomllib.loads(shown) | {"source": "t.csv"}).budget()


@pytest.mark.parametrize("name", TABLE_PAGES)
def test_examples_run_in_the_demo_folder(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    cli("demo", ".")
    run_examples(cli, name)


def test_the_tutorial_runs_in_an_empty_folder(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bulletin.toml").write_text(blocks("tutorial", "toml")[0])
    run_examples(cli, "tutorial")
    page = Path("bulletin.html").read_text()
    assert all(words in page for words in ["Income and housing", "Islands", "Female", ">All<", "%"])


def test_the_examples_of_many_releases_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("demo", ".")
    Path("queries.toml").write_text(blocks("dashboards", "toml")[0])
    run_examples(cli, "dashboards")


def test_the_examples_of_joins_run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("visits.toml").write_text(blocks("joins", "toml")[0])
    Path("visits.csv").write_text("person_id,visit_id,clinic,day\n1,7,elm,2024-03-01\n")
    Path("doses.csv").write_text("visit,mg\n7,20\n")
    Path("clinics.csv").write_text("clinic,region\nelm,north\n")
    Path("bills.csv").write_text("patient,fee\n1,20\n")
    run_examples(cli, "joins")


def test_the_readme_works_on_a_file_of_ones_own(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("visits.toml").write_text(blocks("README", "toml")[0])
    Path("visits.csv").write_text("person_id,region,amount\n1,north,5\n")
    run_examples(cli, "README")


def test_the_first_steps_with_a_file_of_ones_own(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("visits.csv").write_text("Visits\nPerson ID;Region;Amount\n1;North;5,5\n")
    run_examples(cli, "files")


def test_every_command_and_flag_is_documented():
    manual = "".join(map(text, PAGES))
    for name, command in typer.main.get_command(application()).commands.items():
        assert f"reticent {name}" in manual
        flags = [flag for option in command.params for flag in option.opts if flag[0] == "-"]
        assert [flag for flag in flags if flag not in manual] == []


@pytest.mark.parametrize("page", PAGES.values(), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
