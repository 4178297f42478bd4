import csv
import json
import subprocess
import sys
import tomllib
from pathlib import Path

from manual import blocks, commands

SHOWN = "postgresql://reader@db.example.org:5432/clinic"


def test_from_an_address_to_an_answer(clinic, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clinic.run("ALTER TABLE visits ADD day date, ADD tags text[], ADD fee numeric(6, 2)")
    clinic.run("CREATE TYPE e AS ENUM ('b', 'a'); ALTER TABLE visits ALTER g TYPE e USING g::e")
    init = "init", clinic.address(), "--table", "public.visits", "--epsilon", "1e15"
    assert cli(*init, "--one-row-per-person")[0] == 0
    drafted = tomllib.loads(Path("visits.toml").read_text())
    assert (drafted["name"], drafted["source"]) == ("visits", clinic.address())
    assert drafted["read"]["table"] == "public.visits"
    assert drafted["columns"]["g"]["keys"] == ["b", "a"]
    types = {name: column["type"] for name, column in drafted["columns"].items()}
    assert types == {"p": "integer", "x": "number", "g": "text", "day": "date", "fee": "number"}

    status, report, _ = cli("check", "visits.toml", "--format", "json")
    assert (status, json.loads(report)["tables"]["visits"]["rows"]) == (0, 3)
    query = "query", "visits.toml", "SELECT COUNT(*) FROM visits", "--epsilon", "1e12", "--output"
    assert cli(*query, "count.csv")[0] == 0
    assert float(list(csv.reader(Path("count.csv").read_text().splitlines()))[1][0]) == 3
    assert cli(*query, "visits.toml", "--format", "csv")[0] == 2


def test_check_names_the_table_and_the_row(clinic, cli, tmp_path):
    (policy := tmp_path / "t.toml").write_text(
        f'source = "{clinic.address()}"\nread.table = "visits"\nperson = "p"\n'
        "budget.epsilon = 1\ncolumns.x.bounds = [0, 25]"
    )
    status, report, _ = cli("check", policy)
    assert status == 0
    assert "3 rows, 2 people" in report
    assert "public.visits, row 3" in report


def test_the_manuals_examples_run(clinic, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clinic.run("ALTER TABLE visits RENAME p TO person_id")
    for command in commands("postgresql"):
        words = [clinic.address() if word == SHOWN else word for word in command]
        assert not any("example.org" in word for word in words)
        status, _, message = cli(*words)
        assert status == 0, message
    (shown,) = map(tomllib.loads, blocks("postgresql", "toml"))
    drafted = tomllib.loads(Path("visits.toml").read_text())
    assert (shown["source"], shown["read"]["table"]) == (SHOWN, drafted["read"]["table"])


def test_a_snapshot_alone_does_not_load_the_driver():
    program = (
        "import sys; from reticent._sources.postgres import one_snapshot\n"
        "with one_snapshot(): print([name for name in sys.modules if 'adbc' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
