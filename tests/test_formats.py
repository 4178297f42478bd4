"""What users stored with earlier formats still opens whole. Never regenerate a fixture."""

import json
import shutil
from pathlib import Path

import pytest

import reticent as rt


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent / "fixtures/format-1", tmp_path / "stored")


def test_a_format_1_policy_and_ledger(stored):
    table, expected = (
        rt.open(stored / "tiers.toml"),
        json.loads((stored / "tiers.json").read_text()),
    )
    assert (table.budget(), table.history()) == (expected["budget"], expected["history"])
    assert table.budget()["strict"]["spent"] == {"epsilon": 0.21, "delta": 1e-6}
    for id, (rows, receipt) in expected["releases"].items():
        assert (table.show(id).rows, table.show(id).receipt) == (rows, receipt)
    sql = expected["history"][0]["request"]["sql"]
    assert table.query(sql, epsilon=0.1, id="first").rows == expected["releases"]["first"][0]
    with pytest.raises(rt.QueryError, match="no answer"):
        table.show("lost")
    receipt = table.query(sql, epsilon=0.29).receipt
    assert receipt["remaining"]["strict"]["epsilon"] == 0
    assert any("release sizes" in note for note in receipt["notes"])


def test_format_1_balances_and_ladder(stored):
    table = rt.open(stored / "individual.toml")
    assert table.balance("Jos\u00e9")["spent"] == {"epsilon": 0.2, "delta": 1e-6}
    for _ in range(3):
        table.query("SELECT COUNT(*) FROM individual", epsilon=0.1)
    assert [table.balance(id)["spent"]["epsilon"] for id in (7, "Jos\u00e9")] == [0.3, 0.5]


def test_format_1_balances_that_are_compressed(stored):
    shutil.copytree(stored / "compressed", stored, dirs_exist_ok=True)
    table = rt.open(stored / "individual.toml")
    assert table.balance("Jos\u00e9")["spent"] == {"epsilon": 0.3, "delta": 1e-6}


def test_a_format_1_zcdp_ledger_with_bounds_a_join_and_a_file_of_queries(cli, stored):
    policy = stored / "zcdp.toml"
    asked = "--file", str(stored / "queries.toml"), "--rho", "0.25", "--delta", "1e-6"
    printed = cli("query", str(policy), *asked, "--id", "both", "--format", "json")[1]
    assert json.loads(printed) == json.loads((stored / "zcdp.json").read_text())
    table = rt.open(policy)
    spent = table.budget()["everyone"]["spent"]
    assert (spent["rho"], spent["rho_delta"]) == (0.375, 1e-6)
    assert "bought in release range" in str(table.plan("SELECT SUM(amount) FROM zcdp", rho=0.1))
    policy.write_text(policy.read_text().replace('"who"', '"fee"'))
    with pytest.raises(rt.PolicyError, match="'who'"):
        rt.open(policy).plan("SELECT COUNT(*) FROM zcdp JOIN fees ON p = fee", rho=0.1)
