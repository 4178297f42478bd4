"""`reticent local`, and the manual's examples run as they are written."""

import csv
import io
import json
import math
import os
import re
import shlex
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reticent import local
from reticent._cli.local import app

pytestmark = pytest.mark.usefixtures("seeded")
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        done, out, err = cli("local", *shlex.split(command))
        assert done == status, err
        return out, err

    return run


def as_json(run, command):
    return json.loads(run(f"{command} --format json")[0], parse_constant=pytest.fail)


@pytest.mark.parametrize("page", ["local.md", "local-repeated.md"])
def test_the_manual_runs(run, page):
    names = {}
    blocks = re.findall(
        r"```(python|console)\n(.*?)```", next(DOCS.rglob(page)).read_text("utf-8"), re.S
    )
    assert len(blocks) > 3
    for kind, block in blocks:
        if kind == "python":
            exec(block, names)
            continue
        for command, shown in re.findall(r"^\$ reticent local (.*)\n((?:[^$].*\n)*)", block, re.M):
            out, err = run(command)
            if not command.startswith("estimate"):  # the rest print nothing random
                assert shown in out + err


def test_every_command_and_public_name_is_in_the_manual():
    manual = "".join(page.read_text("utf-8") for page in DOCS.rglob("local*.md"))
    for command in app.registered_commands:
        assert f"| `{command.name or command.callback.__name__}" in manual
    for name in set(local.__all__) - {"Protocol", "Rappor"}:
        assert re.search(rf"local\.{name}\b|`{name}`", manual)


def test_plan_matches_the_formulas(run):
    found = as_json(run, "plan --values yes,no --epsilon 1 --error 0.01")
    warner, laplace = math.e / (math.e - 1) ** 2, math.sqrt(2 * math.e) / (math.e - 1)
    assert found["auto"] == found["local"][0]["protocol"] == "grr"
    assert found["local"][0]["people"] == math.ceil(warner / 0.01**2)
    assert found["central"]["people"] == math.ceil(laplace / 0.01)

    found = as_json(run, "plan --bounds 0,24 --epsilon 1 --people 400")
    assert found["local"][0]["error"] == pytest.approx(12 * (math.e + 1) / (math.e - 1) / 20)
    assert found["central"]["error"] == pytest.approx(24 * math.sqrt(2) / 400)
    found = as_json(run, "plan --size 100000 --epsilon 1000 --people 1")
    assert [row["protocol"] for row in found["local"]] == ["grr", "olh", "hadamard"]
    assert as_json(run, "plan --bounds 0,1 --levels 1:500")["ratio"] == pytest.approx(1)


def test_personal_budgets_from_parquet_through_two_tallies(run):
    answers, consent = [0, 1, 1, 9, 1, 1], [50, 60.5, math.inf, 50, None, 0.1]
    pq.write_table(pa.table({"answer": answers * 100, "consent": consent * 100}), "people.parquet")
    run("new p.json --size 3 --other 2 --epsilon 50,60 --protocol grr")
    _, err = run("encode p.json people.parquet --column answer --epsilon-column consent --output r")
    assert "Wrote 400 reports" in err
    assert "Left out 200" in err
    lines = Path("r").read_text().splitlines()
    assert [line[-1] for line in lines[:4]] == list("0112")
    Path("one").write_text("\n".join(["junk", *lines[:150]]))
    Path("two").write_text("\n".join(lines[150:]))
    run("tally p.json one --output t.json")
    run("tally p.json two --tally t.json --output t.json")
    found = as_json(run, "estimate p.json --tally t.json")
    assert [row["count"] for row in found["rows"]] == pytest.approx([100, 200, 100])
    assert (found["reports"], found["malformed"], found["comparison"]["cutoff"]) == (400, 1, 50)


@pytest.mark.parametrize("options", ["", "--protocol counter --flip 0 --steps 2"])
def test_a_mean_from_csv(run, options):
    Path("d.csv").write_bytes(b"x\r\n" + b"0\r\n10\r\n99\r\ninf\r\n" * 50)
    run(f"new p.json --bounds 0,10 --epsilon 100 {options}")
    assert "(private) 100 values" in run("encode p.json d.csv --column x --output r")[1]
    assert as_json(run, "estimate p.json r")["rows"][0]["mean"] == pytest.approx(7.5)
    assert "95% interval" in run("estimate p.json r")[0]


def test_rappor_through_googles_files(run):
    Path("params.csv").write_text("k,h,m,p,q,f\n32,2,8,0.25,0.75,0.25\n")
    Path("d.csv").write_text("site\n" + "a\na\nb\n" * 2000)
    Path("sites").write_text("b\r\n\r\na\r\n")
    run("encode params.csv d.csv --column site --output r.csv --google")
    run("map params.csv sites --output map.csv")
    found = as_json(run, "estimate params.csv r.csv --candidates map.csv --google --significant")
    assert [row["value"] for row in found["rows"]] == ["a", "b"]
    assert found["rows"][0]["count"] == pytest.approx(4000, abs=600)  # over 7 standard errors


def test_users_text_stays_text(run):
    values = ["=1+1", "[bold]<script>", "\x1b[2J", 'a,"b"']
    protocol = local.protocol(domain=values, epsilon=1)
    protocol.save("p.json")
    protocol.encode(values).save("r")
    table = run("estimate p.json r")[0]
    assert "\x1b" not in table
    assert "[bold]<script>" in table
    rows = list(csv.reader(io.StringIO(run("estimate p.json r --format csv")[0])))
    assert [row[0] for row in rows[1:]] == ["'=1+1", "[bold]<script>", "\\x1b[2J", 'a,"b"']
    assert [row["value"] for row in as_json(run, "estimate p.json r")["rows"]] == values


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("plan --size 4 --error 0.1", "epsilon is missing"),
        ("plan --size 4 --epsilon 1", "either --error"),
        ("plan --size 4 --bounds 0,1 --epsilon 1 --people 5", "only one of"),
        ("plan --bounds 5 --epsilon 1 --people 5", "two numbers"),
        ("plan --size 4 --levels 1", "--levels must"),
        ("plan --size 4 --levels 1:0", "at least one person"),
        ("new p.json --size 4 --epsilon 1", "exists"),
        ("new q.json --size 4", "epsilon is missing"),
        ("new q.json --size 4 --epsilon 1 --flip 0.1", "--flip does not fit"),
        ("new q.json --bounds 0,1 --epsilon 1 --protocol oue", "--bounds goes with"),
        ("new q.json --bounds 0,1 --epsilon 1 --protocol counter", "flip is missing"),
        ("new no/q.json --size 4 --epsilon 1", "cannot be written"),
        ("encode p.json d.csv --column anser --output out", "Did you mean 'answer'"),
        ("encode p.json d.csv --column answer --output d.csv", "also an input"),
        ("encode p.json d.csv --column answer --output .", "not a plain file"),
        ("encode p.json d.csv --column answer --output out --epsilon 0.5", "below the lowest"),
        ("encode p.json d.csv --column answer --output out --google", "for RAPPOR"),
        ("encode p.json none.csv --column answer --output out", "not a file"),
        ("encode p.json broken.csv --column answer --output out", "Line 3"),
        ("estimate p.json", "nothing to count"),
        ("estimate p.json none", "cannot be read"),
        ("estimate p.json d.csv ./d.csv", "named twice"),
        ("estimate p.json --tally p.json", "not a tally"),
        ("estimate p.json d.csv --candidates d.csv", "Only cms"),
        ("estimate d.csv d.csv", "neither a protocol file"),
    ],
)
def test_bad_input_is_a_sentence_and_leaves_nothing(run, command, cause):
    local.protocol(domain=4, epsilon=1).save("p.json")
    Path("d.csv").write_text("answer\n1\n")
    Path("broken.csv").write_text('answer,b\n1,1\n"secret,1\n')
    out, err = run(command, status=2)
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert "secret" not in err
    assert {path.name for path in Path().iterdir()} == {"p.json", "d.csv", "broken.csv"}


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
@pytest.mark.parametrize("name", ["loop", "x" * 300], ids=["loop", "long"])
@pytest.mark.parametrize(
    "command",
    [
        "new {} --size 4 --epsilon 1",
        "encode p.json {} --column a --output out",
        "estimate p.json {}",
        "tally p.json r --output {}",
    ],
)
def test_a_path_that_leads_nowhere_is_a_sentence(run, command, name):
    local.protocol(domain=4, epsilon=1).save("p.json")
    Path("r").touch()
    Path("loop").symlink_to("loop")
    assert name in run(command.format(name), status=2)[1]


def test_answers_in_another_encoding(run):
    local.protocol(domain=["Łódź", "Radom"], epsilon=1).save("p.json")
    Path("d.csv").write_bytes("answer\nŁódź\n".encode("cp1250"))
    command = "encode p.json d.csv --column answer --output out"
    assert "--encoding" in run(command, status=2)[1]
    said = run(f"{command} --encoding cp1250")[1]
    assert ("Wrote 1 reports" in said, "not in the protocol" in said) == (True, False)
