import csv
import io
import json
import shlex
import subprocess
import sys

import pytest
from tables_kit import spent, table

import reticent as rt

SQL = "SELECT g, COUNT(*) AS n, AVG(x) FROM t GROUP BY g"
POLICY = r"""
name = "t"
source = "t.csv"
person = "p"
budget = { epsilon = 4, delta = 1e-5 }
limits = { max_rows = 2 }
columns.x.bounds = [-10, 10]
columns.g.keys = ["north", "=1+1", "[bold]<script>", "\u001b[2J\u202e", "a,\"b\"\n"]
"""


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "t.csv").write_text("p,g,x\n" + "".join(f"{p},north,-5\n" for p in range(1000)))
    (tmp_path / "t.toml").write_text(POLICY)
    return tmp_path / "t.toml"


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_query_budget_history_and_show_as_json(cli, policy):
    status, out, err = cli("query", policy, SQL, "--epsilon", 1, "--id", "a", "--format", "json")
    assert status == 0
    assert err.startswith("Started a new ledger")
    release = strict_json(out)
    assert list(release) == ["id", "rows", "receipt"]
    assert list(release["rows"][0]) == [
        "g",
        "n",
        "n_low",
        "n_high",
        "avg_x",
        "avg_x_low",
        "avg_x_high",
    ]
    assert release["receipt"]["paid"] == {"everyone": {"epsilon": 1, "delta": 0}}
    assert release["receipt"]["remaining"] == {"everyone": {"epsilon": 3, "delta": 1e-5}}
    assert cli("show", policy, "a", "--format", "json") == (0, out, "")
    assert cli("query", policy, SQL, "--epsilon", 1, "--id", "a", "--format", "json") == (
        0,
        out,
        "",
    )
    assert strict_json(cli("budget", policy, "--format", "json")[1]) == {
        "everyone": {
            "limit": {"epsilon": 4, "delta": 1e-5},
            "spent": {"epsilon": 1, "delta": 0},
            "remaining": {"epsilon": 3, "delta": 1e-5},
        }
    }
    (entry,) = strict_json(cli("history", policy, "--format", "json")[1])
    assert (entry["id"], entry["request"], entry["answered"]) == (
        "a",
        {"sql": SQL, "epsilon": "1"},
        True,
    )


def test_the_terminal_table_shows_intervals_cost_and_keys_as_text(cli, policy):
    _, out, _ = cli("query", policy, SQL, "--share", "25%")
    assert out.split("\n")[0].split() == ["g", "n", "95%", "interval", "avg_x", "95%", "interval"]
    assert ["everyone", "100%", "1", "3"] in [line.split() for line in out.splitlines()]
    assert "[bold]<script>" in out
    assert r"\x1b[2J\u202e" in out
    cli("query", policy, f"{SQL} -- \x1b[2J", "--epsilon", 1)
    for text in (
        out,
        cli("history", policy)[1],
        cli("query", policy, 'SELECT "\x1b" FROM t', "--share", 1)[2],
    ):
        assert text.replace("\n", "").isprintable()


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(cli, policy):
    _, out, err = cli("query", policy, SQL, "--epsilon", 4, "--format", "csv")
    rows = list(csv.DictReader(io.StringIO(out)))
    assert [row["g"] for row in rows] == [
        "north",
        "'=1+1",
        "[bold]<script>",
        r"\x1b[2J\u202e",
        'a,"b"\n',
    ]
    assert float(rows[0]["avg_x"]) < 0
    assert "Privacy cost" in err


def test_output_takes_its_format_from_its_name(cli, policy):
    target = policy.with_name("out.json")
    status, out, err = cli("query", policy, SQL, "--epsilon", 1, "--output", target)
    assert (status, out) == (0, "")
    assert strict_json(target.read_text())["id"] in err


@pytest.mark.parametrize(
    "target", ["missing/out.csv", ".", "t.csv", "t.toml", "t.ledger", "t.ledger.key", "other"]
)
def test_a_bad_output_path_costs_nothing(cli, policy, target):
    table(ledger=policy.with_name("other"))
    status, _, err = cli("query", policy, SQL, "--epsilon", 1, "--output", policy.parent / target)
    assert (status, spent(rt.open(policy))) == (2, 0)
    assert "Pick another" in err


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([SQL], 2, "how much budget"),
        ([SQL, "--epsilon", "lots"], 2, "must be a number"),
        ([SQL, "--epsilon", 1, "--format", "xml"], 2, "xml"),
        (["SELECT PRODUCT(x) FROM t", "--epsilon", 1], 2, "PRODUCT"),
        ([SQL, "--epsilon", "4.00000000001"], 3, "Not enough budget"),
    ],
)
@pytest.mark.parametrize("command", ["query", "plan"])
def test_refusals(cli, policy, command, arguments, status, cause):
    found, out, err = cli(command, policy, *arguments)
    assert (found, out, spent(rt.open(policy))) == (status, "", 0)
    assert cause in err


def test_plan_reads_no_rows_and_spends_nothing(cli, policy):
    policy.with_suffix(".csv").write_text('p,g,x\n"broken')
    status, out, _ = cli("plan", policy, SQL, "--epsilon", 1)
    assert (status, spent(rt.open(policy))) == (0, 0)
    assert "expected 95% margin" in out
    assert list(
        strict_json(cli("plan", policy, SQL, "--epsilon", 1, "--format", "json")[1])["errors"]
    ) == ["n", "avg_x"]


def test_amend(cli, policy):
    cli("query", policy, SQL, "--epsilon", 1)
    policy.write_text(POLICY.replace("epsilon = 4", "epsilon = inf"))
    assert cli("budget", policy)[0] == 2
    status, out, err = cli("budget", policy, "--amend", "--format", "json")
    account = strict_json(out)["everyone"]
    assert (status, account["spent"]["epsilon"], account["limit"]["epsilon"]) == (0, 1, "inf")
    assert "was epsilon 4" in err


@pytest.mark.usefixtures("seeded")
def test_the_demo_answers_charges_and_is_refused(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, err = cli("demo")
    assert (status, err, list(tmp_path.iterdir())) == (0, "", [])
    assert all(part in out for part in ("simulated", "Yes: about 3.", "paid", "Refused: "))
    assert len(out.splitlines()) <= 70


def test_the_demo_leaves_a_folder_to_carry_on_from(cli, tmp_path):
    _, out, _ = cli("demo", tmp_path / "my demo")
    assert cli(*shlex.split(out.splitlines()[-1])[1:])[0] == 0
    status, _, err = cli("demo", tmp_path / "my demo")
    assert status == 2
    assert "exists already" in err
    assert len(rt.open(tmp_path / "my demo/rand_hie.toml").history()) == 3


def test_importing_loads_nothing_heavy():
    program = """
import sys, reticent
assert not {"duckdb", "sqlite3", "pyarrow", "numpy"} & set(sys.modules)
[getattr(reticent, name) for name in reticent.__all__]
assert not {"scipy", "matplotlib", "torch", "pyspark"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
