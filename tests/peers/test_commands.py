"""`reticent peers`, as a user types it."""

import io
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
from reticent._ledger import Ledger, Terms
from reticent.peers import _demo
from reticent.peers._accounts import open_ledger
from reticent.peers._keys import read_keys
from reticent.peers._network import read_network
from reticent.peers._rows import SiteTable

SITES = "--site a --site b"
FEATURES = "--feature age=20:80 --feature 'dose (mg)=-5:5'"
ROWS = "--one-row-per-person --delta 1e-6"
FIT = f"{SITES} {FEATURES} {ROWS} --size 300"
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
    assert result_of(printed) == pytest.approx(best, rel=1e-3)
    assert json.loads(printed.out)["converged"]
    assert "No account was kept" in printed.err
    assert "Error" in Path("p.svg").read_text()

    network = read_network(Path("net/network.toml"))
    rows = [SiteTable(Path(f"{site}.csv"), network.problem.columns, None).read() for site in "ab"]
    exact = network.problem.named(network.problem.optimum(network.method, rows))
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
    parts = SiteTable(path, {"x": None}, None, "site").split(["01", "1", "02"])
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
        (f"{MEETING} --colluding 0", "Remove colluding"),
        (f"{MEETING} --feature x=a,b", "bounds alone"),
        (f"{LINEAR} --colluding 2", "from 0 to 1"),
        (f"{LINEAR} --feature x=0:1,5", "needs public bounds"),
        (f"{LINEAR} --feature x=0:1/0", "per, for 'x', must be"),
        (f"{LINEAR} --feature x=a,,b", "not blank"),
        (FIT, "needs a loss"),
        (f"{FIT} --method describe --by age", "give its levels"),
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
    assert "Distance" in Path("p.svg").read_text()
    richer = f"{RUN} --budget 5 --budget-delta 1e-5 --format json"
    assert "holds a lifetime budget of epsilon 2" in command(richer, 2).err
    amended = json.loads(command(f"{richer} --amend").out)
    assert (amended["result"], amended["remaining"]["epsilon"]) == (again["result"], 4)


def test_a_missing_extra_names_its_install_command(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "zmq", None)
    for line in "keygen a", f"{RUN} --budget 1", "demo":
        assert 'pip install ".[peers]"' in command(line, 2).err


def test_demo(command):
    printed = command("demo kept --forest f.svg").out
    assert "6 of 6 sites hold exactly this model" in printed
    assert "at most 2 of the 6 sites" in printed
    (line,) = (line for line in printed.splitlines() if line.startswith("share_paid: 95"))
    assert line.endswith(" 0.48")  # as plain maximum likelihood has it
    assert "share_paid: 95" in Path("f.svg").read_text()
    assert len(list(Path("kept").glob("site?.ledger"))) == 6


def test_plan_shows_both_promises_and_the_result_and_ledger_say_which_was_used(command, cli):
    warned = command(f"init net {LINEAR} --site c --site d --epsilon 1 --colluding 1").err
    assert "could take the masks off" in warned
    planned = " ".join(command("plan net/network.toml").out.split())
    assert "at most 1 of the 4 sites. Noise in all: 1.15 times" in planned
    assert "all the other sites. Noise in all: 2 times" in planned
    account = "--ledger s.ledger --budget 1 --budget-delta 1e-5"
    printed = command(f"simulate net/network.toml all.parquet --by site --format json {account}")
    result = json.loads(printed.out)
    assert (result["colluding"], "at most 1" in result["promise"]) == (1, True)
    assert Ledger(Path("s.ledger"), Terms("", {})).history()[-1].request["colluding"] == 1


def test_levels_an_exposure_and_a_table_of_rate_ratios(command, table):
    table["arm"] = np.resize(["Placebo ", "low, once", "=high", "?"], 600)
    table["years"], table["events"] = 2.5, np.resize([1, 2, 4, 0], 600)
    table.to_csv("all.csv")
    features = """--feature 'arm=placebo,"low, once",=high' --feature age=20:80/10"""
    model = "--loss poisson --target events --exposure years --one-row-per-person"
    command(f"init net {SITES} {features} {model} --epsilon 1e9 --delta 1e-6 --size 300")
    printed = command("simulate net/network.toml all.csv --by site --format csv --forest f.svg")
    rows = pd.read_csv(io.StringIO(printed.out), index_col="term")
    assert list(rows.index) == ["(intercept)", "arm: low, once", "arm: =high", "age (per 10)"]
    assert list(rows.rate_ratio) == pytest.approx([0.4, 2, 4, 1], rel=1e-3)
    assert "(private) At site 'b', 150 of 300 rows are left out" in printed.err
    assert "Rate ratio" in Path("f.svg").read_text()
    assert "reference" in command("simulate net/network.toml all.csv --by site").out


def test_a_descriptive_table(command, table):
    features = "--feature site=a,b --feature age=20:80 --by site"
    command(f"init net {SITES} --method describe {features} {ROWS} --epsilon 1e9")
    assert "A count in a group is within 0" in command("plan net/network.toml").out
    rows = json.loads(command("simulate net/network.toml a.csv b.csv --format json").out)["rows"]
    means = [row["estimate"] for row in rows if row["statistic"] == "mean"]
    assert means == pytest.approx([*table.groupby("site").age.mean(), table.age.mean()], rel=1e-4)
    assert "600 (600 to 600)" in command("simulate net/network.toml a.csv b.csv").out
    assert (
        "Remove --forest" in command("simulate net/network.toml a.csv b.csv --forest f.png", 2).err
    )


def test_a_fit_that_the_noise_hides_says_so_in_every_format(command, seeded):
    command(f"init net {LOGISTIC} --epsilon 0.01")
    printed = command("simulate net/network.toml a.csv b.csv")
    assert "likely to hide the rows" in printed.err
    assert "has not converged" in printed.err
    assert "unknown" in printed.out
    result = json.loads(command("simulate net/network.toml a.csv b.csv --format json").out)
    assert (result["converged"], result["rows"][1]["high"]) == (False, "inf")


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
