"""`reticent audit` and `reticent.audit`. Each bound is a false alarm with chance 1e-8 at most."""

import json
import re
import shlex
import sys
from dataclasses import make_dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tables_kit import table

import reticent as rt
from reticent._audit import suite
from reticent._audit.bounds import FALSE_ALARM
from reticent._tables.measure import steps

MANUAL = (Path(__file__).parents[2] / "docs/privacy/audit.md").read_text()


def test_the_quick_audit_refutes_no_claim_and_comes_close_to_them(cli, seeded):
    status, output, message = cli("audit", "--quick", "--format", "json")
    rows = {row["name"]: row for row in json.loads(output)}
    assert (status, {row["verdict"] for row in rows.values()}) == (0, {"passed"}), message
    assert {name.partition(",")[0] for name in rows} == {check.name for check in suite.CHECKS}
    assert FALSE_ALARM * sum(row["lower_bound"] is not None for row in rows.values()) <= 1e-6
    # An audit whose neighbours were not the worst would pass anything.
    slack = {"tables/keys", "tables/every-step", "tables/every-step-gaussian"}
    slack |= {"tables/distinct", "tables/distinct-gaussian", "tables/weighted-limit"}
    slack |= {"synth/release", "synth/release-limits", "synth/release-skewed"}
    slack |= {f"{name}-sql" for name in slack}
    slack |= {name for name in rows if "newton" in name.lower()}  # weights keep one bound slack
    slack |= {
        name for name in rows if name.startswith(("tables/shared-limits", "tables/shared-keys"))
    }
    for name, row in rows.items():
        if row["replayed"] is not None and name not in slack and not name.endswith("zcdp"):
            assert row["replayed"] == pytest.approx(row["epsilon"], rel=0.01), name
    for check in suite.CHECKS:
        assert f"`{check.name.partition('/')[2].removesuffix('-gaussian')}`" in MANUAL


def test_a_part_without_its_extra_is_not_run_and_does_not_pass(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "dp_accounting", None)
    monkeypatch.setitem(sys.modules, "zmq", None)  # the peers' step needs no socket
    status, output, message = cli("audit", "--quick", "--only", "learn", "--only", "peers/min")
    verdicts = re.findall(r"^(learn|peers)/.*?(passed|not run)$", output, re.MULTILINE)
    assert (status, set(verdicts)) == (0, {("learn", "not run"), ("peers", "passed")})
    assert "2 passed, 3 not run" in message
    assert "[learn]" in message


def test_a_check_that_breaks_fails_the_audit_and_the_rest_still_run(cli, monkeypatch):
    monkeypatch.setattr(steps, "add_noise", None)
    status, _, message = cli("audit", "--quick", "--only", "tables/people", "--only", "local/grr")
    assert (status, "1 failed, 1 passed" in message, "TypeError" in message) == (1, True, True)


def test_an_endless_loss_is_strict_json(cli, monkeypatch):
    monkeypatch.setattr("reticent._tables.measure.private_keys.key_threshold", lambda plan: 0)
    status, output, _ = cli("audit", "--trials", 1000, "--only", "tables/keys", "--format", "json")
    assert (status, json.loads(output)[-1]["replayed"]) == (1, "inf")


def test_the_examples_in_the_manual(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine, program = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    Path("mine.py").write_text(mine)
    exec(mine + program, {})
    commands = re.findall(r"^\$ reticent (audit .*--(?:only|function) .*)", MANUAL, re.MULTILINE)
    assert [cli(*shlex.split(command))[0] for command in commands] == [0, 0, 1]


RNG = np.random.default_rng(4)


def answer(truth):
    """Randomised response, at epsilon log 3."""
    return truth if RNG.random() < 0.75 else not truth


@pytest.mark.parametrize(
    "shape",
    [
        bool,
        lambda said: "yes" if said else None,
        lambda said: {"rows": [{"n": int(said), "name": "a"}]},
        lambda said: [1] * said,
        lambda said: {"a", "b"} if said else {"b"},
        lambda said: np.array([[0, np.nan if said else np.inf]]),
        lambda said: 10**400 * said,
    ],
)
def test_any_kind_of_output_is_audited(shape):
    found = rt.audit(lambda truth: shape(answer(truth)), False, True, epsilon=0.3, trials=4000)
    assert found.violated
    assert 0.3 < found.lower_bound <= np.log(3)


@pytest.mark.parametrize(
    "shape", [make_dataclass("Noisy", ["value"]), Decimal, lambda value: pd.DataFrame([value])]
)
def test_numbers_are_found_inside_an_output(shape):
    assert rt.audit(lambda x: shape(RNG.laplace(x, 0.01)), 0, 1, epsilon=1, trials=1000).violated


def test_an_audit_spends_no_real_budget(tmp_path):
    opened = table(ledger=tmp_path / "t.ledger")
    with pytest.raises(rt.QueryError, match=":memory:"):
        rt.audit(lambda _: opened.query("SELECT COUNT(*) FROM t", epsilon=1).rows, 0, 1, epsilon=1)
    opened.query("SELECT COUNT(*) FROM t", epsilon=1)
    assert len(opened.history()) == 1


def test_inputs_that_are_no_neighbours_get_a_warning(caplog):
    assert not rt.audit(len, [1], [1], epsilon=1, trials=1000).violated
    assert "look alike" in caplog.text


def test_a_function_may_change_its_input_and_reuse_its_output():
    box = np.zeros(1)

    def careless(values):
        box[0] = values.pop()
        return box

    assert rt.audit(careless, [0], [1], epsilon=1, trials=1000).lower_bound > 3


@pytest.mark.parametrize(
    ("function", "options", "named"),
    [
        (3, {}, "needs a function"),
        (float, {"trials": 10}, "trials must be"),
        (float, {"epsilon": -1}, "epsilon"),
        (lambda _: object(), {}, "does not show its value"),
        (lambda x: f"about {RNG.laplace(x, 0.01)}", {}, "hardly ever recur"),
        (lambda _: [0] * 101, {}, "101 values"),
    ],
)
def test_bad_arguments(function, options, named):
    with pytest.raises(rt.QueryError, match=named):
        rt.audit(function, 0, 1, **{"epsilon": 1, "trials": 1000} | options)


OWN = "--first 0 --second 1 --epsilon 1 --function"


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--only tabels", "Did you mean 'tables'"),
        ("--quick --trials 1000", "not both"),
        ("--trials 0", "trials must be"),
        ("--epsilon 1", "go with --function"),
        ("--function mine.py:invert", "needs --first"),
        (f"{OWN} mine:invert", "names no file"),
        (f"{OWN} mine.py:inverse", "Did you mean 'invert'"),
        (f"{OWN} mine.py:invert", "raised ZeroDivisionError"),
        (f"{OWN} broken.py:invert", "raised SyntaxError"),
        (f"{OWN} mine.py:invert --first yes", "--first must be JSON"),
    ],
)
def test_bad_flags(cli, tmp_path, monkeypatch, arguments, named):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("print('loaded')\ndef invert(x): return 1 / x")
    Path("broken.py").write_text("def")
    status, output, message = cli("audit", *arguments.split())
    assert (status, output, named in message) == (2, "", True), message
