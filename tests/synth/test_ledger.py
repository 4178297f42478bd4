"""A synthetic table as a release: plans, refusals, ids, crashes and the stored format."""

import json
import shutil
import signal
from pathlib import Path

import pytest
from synth.kit import chain, distance, keyed, opened, spent

import reticent as rt
from reticent._synth import fitting, publish, release

pytestmark = pytest.mark.usefixtures("seeded")

USUAL, REAL = {"epsilon": 1, "delta": 1e-6}, chain(5000)
FIXTURE = Path(__file__).parents[1] / "fixtures/synth-1"


@pytest.fixture
def table(tmp_path):
    return opened(REAL, keyed(REAL), ledger=tmp_path / "t.ledger")


def test_a_plan_is_free_and_says_what_would_be_paid(table):
    planned = table.synthesize("a,b", plan=True, **USUAL)
    assert (spent(table), planned["synthetic"]["columns"]) == (0, ["a", "b"])
    made = table.synthesize("a,b", **USUAL)
    assert (planned["paid"], planned["remaining"]) == (
        made.receipt["paid"],
        made.receipt["remaining"],
    )
    marginals = made._generator.measurements.marginals[2:]
    assert 0.5 < planned["synthetic"]["margin"] / (2 * marginals[0].variances[0] ** 0.5) < 2


def test_an_id_gives_the_same_rows_again_and_any_number_more_for_free(table):
    first = table.synthesize(id="one", rows=700, **USUAL)
    for again in table.synthesize(id="one", **USUAL), table.synthesize(id="one"), table.show("one"):
        assert (again.rows, again.receipt) == (first.rows, first.receipt)
    more, other = table.synthesize(id="one", rows=30_000), first.sample(700)
    assert len(more.to_arrow()) == 30_000
    assert distance(REAL, more.to_pandas(), "abc") < 0.08
    assert other.rows != first.rows
    assert (spent(table), len(table.history())) == (1, 1)
    with pytest.raises(rt.QueryError, match="another request"):
        table.synthesize("a", id="one", **USUAL)
    with pytest.raises(rt.QueryError, match="No synthetic table has the id"):
        table.synthesize(id="two")


WIDE = {f"c{at}": {"keys": list(range(50))} for at in range(101)}
COLUMNS = keyed(REAL) | {"name": {"type": "text"}, "x": {"type": "number"}, "P": {"keys": [1]}}
WEIGHTED = {"weight": "w", "columns": COLUMNS | {"w": {"bounds": [0, 9]}}}


@pytest.mark.parametrize(
    ("changes", "asked", "words"),
    [
        ({}, {"columns": ["a", "bb"]}, "Did you mean 'b'"),
        ({}, {"columns": "a,A"}, "named twice"),
        ({}, {"columns": []}, "one or more columns"),
        ({}, {"columns": "a,name"}, "no public `keys`"),
        ({}, {"columns": "x"}, "reticent bounds"),
        ({}, {"columns": "P"}, "ids never come out"),
        (WEIGHTED, {"columns": "w"}, "--unweighted"),
        ({"budget": {"column": "a", "range": [0.1, 3]}}, {"columns": "a"}, "it is the tier"),
        ({"columns": {}}, {}, "no column to copy"),
        ({"columns": COLUMNS | {"absent": {"keys": [1]}}}, {}, "absent"),
        ({}, {"columns": "a,b", "focus": ["c"]}, "not among the columns to copy"),
        ({}, {"focus": ["a,b,c,d"]}, "up to 3"),
        ({}, {"focus": 3}, "focus must list"),
        ({}, {"rows": 0}, "rows must be a whole number"),
        ({}, {"rows": 1.5}, "rows must be a whole number"),
        ({}, {"sample": 0.5}, "Unknown option"),
        ({}, {"epsilon": None}, "how much budget"),
        ({}, {"epsilon": 1e10}, "Not enough budget"),
        ({"memory_gb": 1}, {"rows": 10**9}, "do not fit the memory"),
        ({"columns": WIDE}, {}, "the most is 100"),
        ({"columns": WIDE, "memory_gb": 0.5}, {"columns": [*WIDE][:60]}, "too wide"),
        ({"synth": {"impossible": ["a < 2", "a >= 2"]}}, {}, "rules out every row"),
        ({"synth": {"impossible": ["aa < 2"]}}, {}, "impossible 'aa < 2' cannot be read"),
        ({"synth": {"impossible": ["a = 1) GROUP BY (b"]}}, {}, "one condition"),
        ({"synth": {"impossible": ["a > (SELECT AVG(a) FROM t)"]}}, {}, "impossible"),
    ],
)
def test_a_refusal_names_its_cause_and_is_free(changes, asked, words):
    table = opened(REAL.assign(p=1), **{"columns": COLUMNS, "person": "p"} | changes)
    with pytest.raises(rt.ReticentError, match=words):
        table.synthesize(**USUAL | asked)
    assert table.history() == []


@pytest.mark.parametrize(
    ("synth", "words"),
    [
        ({"bins": {"z": [1]}}, "not under"),
        ({"bins": {"a": [1]}}, "keys are its bins"),
        ({"bins": {"x": [2, 1]}}, "must rise"),
        ({"bins": {"x": ["low"]}}, "not a valid number"),
        ({"imposible": []}, "Did you mean 'impossible'"),
    ],
)
def test_a_faulty_section_is_refused(synth, words):
    with pytest.raises(rt.PolicyError, match=words):
        opened(REAL, COLUMNS, synth=synth)


def before_fit(monkeypatch, number, act):
    real, calls = fitting.Fitter.fit, iter(range(1, 1000))

    def fit(*arguments):
        if next(calls) == number:
            act()
        return real(*arguments)

    monkeypatch.setattr(fitting.Fitter, "fit", fit)


def crash(*_):
    raise MemoryError


def share_measured(made):
    """Of mu squared, from the noise of the stored marginals."""
    marginals = made._generator.measurements.marginals
    return sum(1 / min(each.variances) for each in marginals) * 4.22468**2


def test_a_crash_in_the_last_fit_loses_nothing(table, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(release.Generator, "release", crash)
        with pytest.raises(MemoryError):
            table.synthesize(id="one", **USUAL)
    again = table.show("one")
    assert 0.9 < share_measured(again) < 0.95  # the rest chose them
    assert "Warning" not in str(again.receipt["notes"])


def test_a_crash_between_rounds_keeps_the_rounds_so_far(table, monkeypatch, cli):
    before_fit(monkeypatch, 5, crash)
    with pytest.raises(MemoryError):
        table.synthesize(id="one", **USUAL)
    assert not table.history()[0]["answered"]
    again = table.synthesize(id="one", **USUAL)
    assert "stopped before it had measured all" in str(again.receipt["notes"])
    assert distance(REAL, again.to_pandas(), "abc") < 0.1
    assert (spent(table), table.show("one").rows) == (1, again.rows)


@pytest.fixture
def usual_ctrl_c():
    """A Spark session of an earlier test leaves its own handler behind."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("usual_ctrl_c")
def test_ctrl_c_between_rounds_spends_the_rest_at_once_and_stores_it(table, monkeypatch, caplog):
    before_fit(monkeypatch, 2, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        table.synthesize(id="one", **USUAL)
    assert "its marginals are stored" in caplog.text
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert 0.9 < share_measured(stored := table.show("one")) < 0.95
    assert distance(REAL, stored.to_pandas(), "abc") < 0.05


def test_a_source_that_changes_while_it_is_read_leaves_no_marginal(tmp_path, monkeypatch):
    REAL.to_parquet(source := tmp_path / "t.parquet")
    table, steps = opened(None, keyed(REAL), source=source), publish.take_steps

    def changing(run):
        outcome = steps(run)
        REAL[:10].to_parquet(source)
        return outcome

    monkeypatch.setattr(publish, "take_steps", changing)
    with pytest.raises(rt.DataError, match="has no answer"):
        table.synthesize(id="one", **USUAL)
    with pytest.raises(rt.QueryError, match="has no answer"):
        table.show("one")


@pytest.mark.parametrize("id", ["whole", "stopped"])
def test_format_1_marginals(tmp_path, cli, id):
    """Never regenerate the fixture. The second release has only the notes of its first rounds."""
    folder = shutil.copytree(FIXTURE, tmp_path / "stored")
    made, expected = (
        rt.open(folder / "t.toml").show(id),
        json.loads((folder / "t.json").read_text()),
    )
    stored, copy = made._generator.measurements, made.to_pandas()
    assert [each.values for each in stored.marginals] == expected[id]["values"]
    assert [f"{each.name}: {each.type}" for each in made.to_arrow().schema] == expected["schema"]
    assert (len(copy), copy.fee.mean()) == pytest.approx(expected[id]["rows and fee"], rel=0.03)
    assert not ((copy.fee < 10) & (copy.kind == "long")).any()
    assert cli("budget", folder / "t.toml", "--verify")[0] == 0


def test_a_later_format_is_refused(table, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(publish, "VERSION", 2)
        table.synthesize("a", id="one", **USUAL)
    with pytest.raises(rt.PolicyError, match=r"format 2.*Upgrade"):
        table.show("one")


def test_a_zcdp_ledger_and_bought_bounds():
    budget = {"epsilon": 20, "delta": 1e-5, "composition": "zcdp"}
    table = opened({"x": REAL.a * 10 + 5}, {"x": {"type": "integer"}}, budget=budget)
    table.bounds("x", rho=0.5)
    made = table.synthesize(rho=0.25)
    assert table.budget()["everyone"]["spent"]["rho"] == 0.75
    assert made.to_pandas().x.mean() == pytest.approx(REAL.a.mean() * 10 + 5, abs=0.5)
