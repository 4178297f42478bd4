"""`reticent peers`, as a user types it."""

import json
import shlex
import shutil
import stat
import sys
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ledger_kit import follow
from peers.support import PATIENCE, free_addresses, together
from scipy import optimize, special

from reticent._accounting import Cost
from reticent._cli import main, peers
from reticent.peers import _demo
from reticent.peers._accounts import open_ledger
from reticent.peers._keys import read_keys
from reticent.peers._network import read_network
from reticent.peers._rows import DataFile

SITES = "--site a --site b"
FEATURES = "--feature age=20:80 --feature 'dose (mg)=-5:5'"
FIT = f"{SITES} {FEATURES} --one-row-per-person --delta 1e-6 --size 300"
LINEAR = f"{FIT} --loss linear --target cost=0:400"
LOGISTIC = f"{FIT} --loss logistic --target cost --above 200"
MEETING = f"{SITES} {FEATURES} --loss meeting-point"
RUN = "run net/network.toml a.csv --key net/a.key"


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Simulated rows in the working folder: all.parquet, and a.csv and b.csv by site."""
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(4)
    age, dose = generator.uniform(20, 80, 600), generator.uniform(-5, 5, 600)
    cost = np.clip(100 + 2 * age - 6 * dose + generator.normal(0, 40, 600), 0, 400)
    rows = pd.DataFrame({"site": ["a", "b"] * 300, "age": age, "dose (mg)": dose, "cost": cost})
    rows.to_parquet("all.parquet")
    for site, part in rows.groupby("site"):
        part.to_csv(f"{site}.csv", index=False)
    return rows


@pytest.fixture
def command(table, capsys):
    def run(line, status=0):
        assert main(["peers", *shlex.split(line)]) == status
        return capsys.readouterr()

    return run


def result_of(printed):
    return list(json.loads(printed.out)["result"].values())


@pytest.mark.parametrize("loss", ["linear", "logistic"])
def test_coefficients_come_back_in_the_columns_own_units(command, table, loss):
    x = np.c_[np.ones(600), table[["age", "dose (mg)"]]]
    if loss == "linear":
        best = np.linalg.lstsq(x, table.cost)[0]
    else:
        gradient = lambda w: x.T @ (special.expit(x @ w) - (table.cost > 200))  # noqa: E731
        best = optimize.root(gradient, np.zeros(3)).x
    command(f"init net {LINEAR if loss == 'linear' else LOGISTIC} --epsilon 1e9 --clip 2")
    printed = command("simulate net/network.toml all.parquet --by site --format json --plot p.svg")
    assert result_of(printed) == pytest.approx(best, rel=0.01)
    assert "Round 500 of 500" in printed.err
    assert "No account was kept" in printed.err
    assert "Error" in Path("p.svg").read_text()

    network = read_network(Path("net/network.toml"))
    rows = [DataFile(Path(f"{site}.csv"), network.problem.columns, None).read() for site in "ab"]
    exact = network.problem.describe(network.problem.optimum(network.method, rows))
    assert list(exact.values()) == pytest.approx(best, rel=1e-5)


def test_a_meeting_point_with_bad_cells_and_values_out_of_bounds(command):
    Path("a.csv").write_text("age,dose (mg)\n30,1\nabc,2\n,3\nNaN,4\n1e308,-inf\n")
    Path("b.csv").write_text("age,dose (mg)\n")
    command(f"init net {MEETING} --epsilon 1e12")
    printed = command("simulate net/network.toml a.csv b.csv --format json")
    assert result_of(printed) == pytest.approx([(55 + 50) / 2, (-2 + 0) / 2], abs=1e-2)
    assert "(private) Site 'b' has no usable rows" in printed.err


def test_each_row_goes_to_the_one_site_that_it_names(tmp_path):
    path = tmp_path / "all.csv"
    path.write_text("site,x\n01,1\n1,2\n1.0,3\n 02,4\n2,5\n,6\n")
    parts = DataFile(path, ["x"], None, "site").split(["01", "1", "02"])
    assert [rows.values.ravel().tolist() for rows in parts] == [[1], [2, 3], [4]]


def test_plan_and_the_warning_before_a_useless_run(command):
    command(f"init net {MEETING} --epsilon 0.5 --epsilon 1")
    Path("a.csv").unlink()
    planned = command("plan net/network.toml").out
    assert "no better than the starting point" in planned
    assert "epsilon 0.5" in planned
    assert "no better" in command("simulate net/network.toml all.parquet --by site").err
    command(f"init fit {LINEAR} --epsilon 1")
    assert "each row at a site" in command("plan fit/network.toml").out


def test_a_simulation_can_keep_an_account(command):
    command(f"init net {LINEAR} --epsilon 1 --rounds 3")
    line = (
        "simulate net/network.toml a.csv b.csv --ledger s.ledger --budget 1.5 --budget-delta 1e-5"
    )
    assert "No account" not in command(line).err
    assert command(line, 3).out == ""


def test_a_simulation_on_the_same_files_cannot_take_a_second_ledger(command):
    command(f"init net {LINEAR} --epsilon 1 --rounds 3")
    line = "simulate net/network.toml a.csv b.csv --budget 1.5 --budget-delta 1e-5 --ledger"
    command(f"{line} s.ledger")
    refused = command(f"{line} other.ledger", 2)
    assert (refused.out, "second budget" in refused.err) == ("", True)


@pytest.mark.parametrize("name", ["renamed.csv", "archive/a.csv"])
def test_a_renamed_data_file_is_refused_until_its_ledger_follows(command, cli, capsys, name):
    sites = "--site a={} --site b={}".format(*free_addresses(2))
    command(f"init net {LINEAR.replace(SITES, sites)} --epsilon 1 --rounds 2")
    options = f"--budget 1.5 --budget-delta 1e-5 --timeout {PATIENCE}"
    lines = [f"peers run net/network.toml {s}.csv --key net/{s}.key {options}" for s in "ab"]
    assert together(*(partial(main, line.split()) for line in lines)) == [0, 0]
    capsys.readouterr()

    Path("archive").mkdir()
    Path("a.csv").rename(name)
    network = Path("net/network.toml")
    network.write_text(network.read_text().replace(read_network(network).run, "again"))
    line = f"{RUN.replace('a.csv', name)} {options}"
    message = command(line, 2).err
    assert f"spent budget in the ledger {Path('a.ledger').resolve()}" in message
    assert not Path(name).with_suffix(".ledger").exists()
    assert "has epsilon 0.5" in command(f"{line} --ledger a.ledger", 3).err
    follow(cli, message, "--move-from")
    assert "has epsilon 0.5" in command(line, 3).err


def test_the_demo_starts_again_where_one_was_deleted(tmp_path):
    folder, cost = tmp_path / "rand", Cost(1)
    for _ in range(2):
        _demo.set_up(folder)
        data = [folder / "site1.csv"]
        ledger = open_ledger(folder / "site1.ledger", 1, cost, "row", None, data)
        ledger.charge("peers", {}, {"everyone": cost})
        assert ledger.accounts()["everyone"].spent == cost
        shutil.rmtree(folder)


def test_a_site_can_bring_its_own_key(command):
    command("keygen b --folder home")
    command(f"init net {LINEAR} --epsilon 1 --public-key home/b.pub")
    assert sorted(path.name for path in Path("net").iterdir()) == ["a.key", "a.pub", "network.toml"]
    keys, text = read_keys(Path("home/b.key")), Path("net/network.toml").read_text()
    assert keys.public.hex() in text
    assert keys.secret.hex() not in text + Path("home/b.pub").read_text()
    assert stat.S_IMODE(Path("net/a.key").stat().st_mode) == 0o600
    assert "exists already" in command("keygen b --folder home", 2).err
    assert read_keys(Path("home/b.key")) == keys


def test_odd_column_names_survive_the_network_file(command):
    name = 'a "b\\c\n\x1b é'
    command(f"init net {MEETING} --epsilon 1 --feature {shlex.quote(name)}=0:1")
    assert list(read_network(Path("net/network.toml")).problem.features)[-1] == name


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{LINEAR} --feature x", "needs public bounds"),
        (f"{LINEAR} --site a", "one name twice"),
        (f"{LINEAR} --site ../c", "cannot name a site"),
        (f"{LINEAR} --site c=nowhere", "not an address"),
        (f"{LINEAR} --site c --epsilon 2", "2 times for 3 sites"),
        (f"{LINEAR} --person id", "exactly one way"),
        (f"{LINEAR} --graph star", "no graph named"),
        (f"{FIT} --loss linear --target cost", "needs public bounds"),
        (f"{FIT} --loss logistic", "needs target"),
        (f"{MEETING} --method fit", "no rows to fit"),
    ],
)
def test_a_bad_init_writes_nothing(command, flags, message):
    assert message in command(f"init net {flags} --epsilon 1", 2).err
    assert not Path("net").exists()


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (f"{RUN} --budget 0.5 --budget-delta 1e-5", 3, "lifetime budget is only"),
        (f"{RUN} --budget 2", 3, "with no delta"),
        (f"{RUN} --budget 2 --budget-delta 1e-5 --plot no/p.png", 2, "folder that exists"),
        (f"{RUN.replace('a.csv', 'c.csv')} --budget 2", 2, "no file c.csv"),
        (f"{RUN.replace('a.csv', 'thin.csv')} --budget 2", 2, "no column 'dose (mg)'"),
        (f"{RUN.replace('a.key', 'c.key')} --budget 2", 2, "cannot be read"),
        ("simulate net/network.toml a.csv", 2, "--by COLUMN"),
        ("simulate net/network.toml a.csv ./a.csv", 2, "a different file"),
    ],
)
def test_bad_input_opens_no_ledger(command, line, status, message):
    Path("thin.csv").write_text("age,cost\n")
    command(f"init net {LINEAR} --epsilon 1")
    assert message in command(line, status).err
    assert not list(Path().glob("*.ledger"))


def test_run_again_and_amend(command, capsys):
    sites = "--site a={} --site b={}".format(*free_addresses(2))
    command(f"init net {LINEAR.replace(SITES, sites)} --epsilon 1 --rounds 5")
    mine = f"{RUN} --budget 2 --budget-delta 1e-5"
    assert "Nothing was charged" in command(f"{mine} --timeout 0.1", 2).err

    def site(name):
        peers.run(
            Path("net/network.toml"),
            Path(f"{name}.csv"),
            Path(f"net/{name}.key"),
            "2",
            "1e-5",
            timeout=PATIENCE,
        )

    assert together(partial(site, "a"), partial(site, "b")) == [None, None]
    capsys.readouterr()
    again = json.loads(command(f"{mine} --format json --plot p.svg").out)
    assert again["remaining"] == {"epsilon": 1, "delta": 9e-6}
    assert "Disagreement" in Path("p.svg").read_text()
    richer = f"{RUN} --budget 5 --budget-delta 1e-5 --format json"
    assert "holds a lifetime budget of epsilon 2" in command(richer, 2).err
    amended = json.loads(command(f"{richer} --amend").out)
    assert (amended["result"], amended["remaining"]["epsilon"]) == (again["result"], 4)


def test_a_missing_extra_names_its_install_command(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "zmq", None)
    for line in "keygen a", f"{RUN} --budget 1", "demo":
        assert 'pip install ".[peers]"' in command(line, 2).err


def test_demo(command, monkeypatch):
    monkeypatch.setitem(_demo._PROBLEM, "rounds", 10)
    assert "6 of 6 sites hold exactly this model" in command("demo kept").out
    assert len(list(Path("kept").glob("site?.ledger"))) == 6


def test_nobody_in_the_demo_table_is_at_two_sites():
    rows = pd.read_csv(files("reticent._demo") / "rand_hie.csv")
    assert rows.groupby("person_id").site.nunique().max() == 1


def test_every_command_and_option_is_documented():
    import typer

    manual = (Path(__file__).parents[2] / "docs/guides/peers.md").read_text()
    for name, found in typer.main.get_command(peers.app).commands.items():
        assert f"reticent peers {name}" in manual
        flags = [flag for option in found.params for flag in option.opts if flag.startswith("--")]
        assert [flag for flag in flags if flag not in manual] == []
