import json


def test_a_table_on_a_server_is_copied_and_compared(clinic, cli, tmp_path):
    clinic.run("INSERT INTO visits SELECT p + 2 * n, x, g FROM visits, generate_series(1, 199) n")
    (policy := tmp_path / "t.toml").write_text(
        f'source = "{clinic.address()}"\nread.table = "visits"\nperson = "p"\n'
        'budget.epsilon = 1e9\nlimits.max_rows = 3\ncolumns.g.keys = ["a", "b"]'
    )
    assert cli("synth", policy, "--epsilon", "1e9", "--id", "one")[0] == 0
    found = json.loads(cli("compare", policy, "one", "--format", "json")[1])
    assert found["rows"] == {"real": 600, "synthetic": 600}
    assert found["columns"][0]["distance"] < 0.01  # drawing can miss a count by a few rows
