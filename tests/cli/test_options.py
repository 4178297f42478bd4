"""A release's options are declared once, for Python and for every command."""

import subprocess
import sys
from dataclasses import fields

import pytest
import typer

import reticent as rt
from reticent._cli import application
from reticent._tables.plan.options import Options, declared
from reticent._tables.plan.request import Request, read_request

SQL = "SELECT COUNT(*) FROM t"
POLICY = """
name = "t"
source = "t.csv"
person = "p"
budget = { epsilon = 10 }
"""


def test_every_option_has_a_place_in_the_request_and_a_flag():
    assert set(declared(Options)) == {each.name for each in fields(Request)} | {"id"}
    commands = typer.main.get_command(application()).commands
    for name in "query", "plan":
        assert set(declared(Options)) <= {each.name for each in commands[name].params}


def test_flags_and_keywords_make_the_same_request(cli, tmp_path):
    (tmp_path / "t.csv").write_text("p\n1\n")
    (policy := tmp_path / "t.toml").write_text(POLICY)
    flags = "--epsilon 0.1 --max-rows 3 --max-rows-per-group 2 --check-limits --unweighted --id it"
    assert cli("query", policy, SQL, *flags.split())[0] == 0
    table, limits = rt.open(policy), {"max_rows": 3, "max_rows_per_group": 2}
    table.query(SQL, epsilon=0.1, check_limits=True, weighted=False, id="it", **limits)
    (entry,) = table.history()
    switches = {"check_limits": True, "weighted": False}
    assert entry["request"] == {"sql": SQL, "epsilon": "1/10", **limits, **switches}


def test_weights_are_on_unless_turned_off_and_stored_requests_do_not_change():
    request, _ = read_request({"epsilon": 1, "weighted": True})
    assert (request.weighted, request.to_json()) == (True, {"epsilon": "1"})
    with pytest.raises(rt.QueryError, match="weighted must be True or False"):
        read_request({"epsilon": 1, "weighted": "no"})


def test_the_help_loads_no_engine():
    program = (
        "import sys; from reticent._cli import application; application();"
        "print(*{'duckdb', 'pyarrow', 'sqlglot'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
